"""Measure whether generated sequences get worse as asked, and stay the same anatomy while they do."""

import math

import numpy as np
from scipy.stats import rankdata

from analysis.grading import agreement_scores, error_scores
from analysis.likeness import thumbnails, unit_rows
from search_spaces.scale import to_grades

KEPT_SHARE = 0.8


def consistency_scores(levels: np.ndarray, judged: np.ndarray, real_mix: np.ndarray) -> dict[str, float]:
    """Score a judge's outputs (sequence, level) at rising `levels`. `real_mix` counts real images per grade.

    Plain names cover every sequence, `/best80` the 80% with the lowest MAE, and `/real_mix` the whole grades alone,
    weighted as in the real data, which is the row to set beside the judge's score on real images.
    """
    grade_count = len(real_mix)
    scores = _sequence_scores(levels, judged, grade_count)

    sequence_errors = np.abs(judged - levels).mean(1)
    kept_count = math.ceil(KEPT_SHARE * len(judged))
    best_sequences = np.argsort(sequence_errors, kind="stable")[:kept_count]
    best_scores = _sequence_scores(levels, judged[best_sequences], grade_count)
    scores |= {f"{name}/best80": value for name, value in best_scores.items()}

    is_whole_grade = np.isclose(levels, levels.round())
    judged_at_grades = judged[:, is_whole_grade]
    grades = np.tile(np.arange(grade_count), len(judged))
    real_mix_scores = agreement_scores(grades, judged_at_grades.ravel(), grade_count, real_mix[grades])
    scores |= {f"consistency_{name}/real_mix": value for name, value in real_mix_scores.items()}
    for grade, outputs in enumerate(judged_at_grades.T):
        errors = error_scores(np.full(len(outputs), grade), outputs)
        scores |= {f"consistency_{name}/grade_{grade}": value for name, value in errors.items()}
    return scores


def judged_scores(levels: np.ndarray, judged: np.ndarray, grade_count: int) -> dict[str, float]:
    """Score single images. Accuracy and QWK leave out levels exactly half-way, which belong to no grade."""
    has_grade = ~np.isclose(levels % 1, 0.5)
    scores = error_scores(levels, judged)
    scores |= agreement_scores(to_grades(levels[has_grade], grade_count), judged[has_grade], grade_count)
    return {f"consistency_{name}": value for name, value in scores.items()} | {"judged_images": len(levels)}


def anatomy(mildest: np.ndarray, severest: np.ndarray) -> float:
    """Return the chance that a sequence's last image is more like its own first than like another's first.

    1 means that every sequence keeps its anatomy; 0.5 means that its ends are strangers, or that all look the same.
    """
    likeness = (thumbnails(severest) @ thumbnails(mildest).T).round(5)
    count = len(likeness)
    within_sequence = np.diag(likeness)[:, None]
    wins = (within_sequence > likeness).sum()
    ties = (within_sequence == likeness).sum() - count  # without the diagonal, which ties with itself
    return float((wins + ties / 2) / (count * (count - 1)))


def _sequence_scores(levels: np.ndarray, judged: np.ndarray, grade_count: int) -> dict[str, float]:
    # A sequence that the judge sees as constant has a correlation of 0, where SciPy's would be NaN.
    spearman = unit_rows(rankdata(judged, axis=1)) @ unit_rows(rankdata(levels)[None])[0]
    rises = np.diff(judged, axis=1) > 0
    ordering = {"spearman": float(spearman.mean()), "monotonicity": float(rises.mean())}
    return ordering | judged_scores(np.tile(levels, len(judged)), judged.ravel(), grade_count)
