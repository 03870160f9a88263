"""Placing patients so that every part holds its share of every grade."""

import numpy as np

PASSES = 30


def balance(counts: np.ndarray, shares: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """Place the patients (rows of images per grade) whose place is -1, so that each part holds its share of each grade.

    Each in turn moves to the part where it most lowers the sum of (held - share)^2 / share, until none would move.
    scikit-learn's StratifiedGroupKFold makes only equal parts, and cannot add to an assignment.
    """
    places = places.copy()
    # The extra column balances the number of patients.
    weights = np.column_stack([counts, np.ones(len(counts))])
    weights /= np.maximum(weights.sum(0), 1)
    held = np.stack([weights[places == part].sum(0) for part in range(len(shares))])
    free = np.random.default_rng(seed).permutation(np.flatnonzero(places < 0))
    for _ in range(PASSES):
        before = places.copy()
        for patient in free:
            weight = weights[patient]
            if places[patient] >= 0:
                held[places[patient]] -= weight
            cost = (2 * held + weight) @ weight / shares
            # Giving a part a grade that it lacks comes before any balance.
            cost -= 1e3 * ((held < 1e-12) & (weight > 0)).sum(1)
            if places[patient] < 0 or cost.min() < cost[places[patient]] - 1e-12:
                places[patient] = cost.argmin()
            held[places[patient]] += weight
        if (places == before).all():
            break
    return places
