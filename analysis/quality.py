"""Measure how close generated images are to real ones, overall and per grade, on one network's features."""

from collections.abc import Callable, Sequence

import numpy as np

from analysis import distances

MEASURES: dict[str, dict[str, Callable[[np.ndarray, np.ndarray], float]]] = {
    "inception": {"fid": distances.frechet, "kid": distances.kid},
    "clip": {"cmmd": distances.cmmd},
    "vgg16": {"precision_vgg16": distances.precision, "recall_vgg16": distances.recall},
    "dinov2": {"fd_dinov2": distances.frechet},
}
FEWEST = 2


def matched_counts(real_counts: np.ndarray, most: int) -> np.ndarray:
    """Return the images per grade for both sides: the real mix, thinned until no grade needs more than `most`."""
    thinning = min(1, most / real_counts.max())
    return np.maximum(1, (real_counts * thinning).round().astype(int))


def quality_scores(
    family: str, candidates: Sequence[np.ndarray], real: Sequence[np.ndarray], most: int
) -> dict[str, float]:
    """Compare `candidates` with `real`. Each holds one array of features per grade, in no meaningful order.

    These metrics depend on the number of images and the mix of grades, so both sides are cut to the same of each.
    """
    by_grade = list(zip(candidates, real, strict=True))
    for candidate_rows, real_rows in by_grade:
        if len(candidate_rows) < len(real_rows):
            most = min(most, len(candidate_rows))
    counts = matched_counts(np.array([len(rows) for rows in real]), most)

    # Each comparison goes by the suffix of its metrics' names.
    comparisons = {"": (_first_of_each_grade(candidates, counts), _first_of_each_grade(real, counts))}
    for grade, (candidate_rows, real_rows) in enumerate(by_grade):
        count = min(most, len(real_rows))
        if count >= FEWEST:
            comparisons[f"/grade_{grade}"] = (candidate_rows[:count], real_rows[:count])

    scores = {}
    for suffix, (candidate_rows, real_rows) in comparisons.items():
        for name, measure in MEASURES[family].items():
            scores[f"{name}{suffix}"] = measure(candidate_rows, real_rows)
    for suffix, (candidate_rows, _) in comparisons.items():
        scores[f"compared_images{suffix}"] = len(candidate_rows)
    return scores


def _first_of_each_grade(features: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    return np.concatenate([rows[:count] for rows, count in zip(features, counts, strict=True)])
