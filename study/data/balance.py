"""Place patients so that every part holds its share of every grade."""

import numpy as np

MAX_PASSES = 30


def balance(counts: np.ndarray, shares: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """Place the unplaced patients so that each part holds its share of each grade, and return everyone's part.

    `counts` has a row of images per grade for each patient, and `places` has the index of their part, or -1.

    Each in turn moves to the part where it most lowers the sum of (held - share)^2 / share, until none would move.
    scikit-learn's StratifiedGroupKFold makes only equal parts, and cannot add to an assignment.
    """
    places = places.copy()
    # The extra column balances the number of patients.
    weights = np.column_stack([counts, np.ones(len(counts))])
    weights /= np.maximum(weights.sum(0), 1)
    held = np.stack([weights[places == part].sum(0) for part in range(len(shares))])
    movable_patients = np.random.default_rng(seed).permutation(np.flatnonzero(places < 0))
    for _ in range(MAX_PASSES):
        previous_places = places.copy()
        for patient in movable_patients:
            weight = weights[patient]
            is_placed = places[patient] >= 0
            if is_placed:
                held[places[patient]] -= weight
            cost = (2 * held + weight) @ weight / shares
            # Giving a part a grade that it lacks comes before any balance.
            gaps_filled = ((held < 1e-12) & (weight > 0)).sum(1)
            cost -= 1e3 * gaps_filled
            if not is_placed or cost.min() < cost[places[patient]] - 1e-12:
                places[patient] = cost.argmin()
            held[places[patient]] += weight
        if (places == previous_places).all():
            break
    return places
