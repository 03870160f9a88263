"""How close generated images are to real ones, overall and per grade, on one network's features."""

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
    """Images per grade for both sides: the real mix, thinned until no grade needs more than `most`."""
    return np.maximum(1, (real_counts * min(1, most / real_counts.max())).round().astype(int))


def quality_scores(
    family: str, candidates: Sequence[np.ndarray], real: Sequence[np.ndarray], most: int
) -> dict[str, float]:
    """Both sides hold one array of features per grade, in no meaningful order.

    These metrics depend on the number of images and the mix of grades, so both sides are cut to the same of each.
    """
    most = min([most, *(len(mine) for mine, theirs in zip(candidates, real, strict=True) if len(mine) < len(theirs))])
    counts = matched_counts(np.array([len(rows) for rows in real]), most)
    pairs = {"": [np.concatenate([r[:n] for r, n in zip(side, counts, strict=True)]) for side in (candidates, real)]}
    for grade, (mine, theirs) in enumerate(zip(candidates, real, strict=True)):
        if (count := min(most, len(theirs))) >= FEWEST:
            pairs[f"/grade_{grade}"] = [mine[:count], theirs[:count]]
    scores = {f"{name}{of}": measure(*pair) for of, pair in pairs.items() for name, measure in MEASURES[family].items()}
    return scores | {f"compared_images{of}": len(pair[0]) for of, pair in pairs.items()}
