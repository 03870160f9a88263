"""How well continuous severities match whole grades.

Every built-in metric follows from a few totals. They add up over patients, so a bootstrap draw is one matrix product.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from search_spaces.scale import to_grades

Score = Callable[[np.ndarray, np.ndarray, int], float]
"""A metric as a function of the true grades, the predicted severities and the number of grades."""


def totals_by_group(
    grades: np.ndarray, severities: np.ndarray, grade_count: int, groups: np.ndarray, group_count: int
) -> np.ndarray:
    """Return a row for each group of images: its flat confusion matrix, its absolute error and its squared error."""
    cell_count = grade_count**2
    totals = np.zeros((group_count, cell_count + 2))
    np.add.at(totals, (groups, grades.astype(int) * grade_count + to_grades(severities, grade_count)), 1)
    errors = severities.astype(float) - grades
    np.add.at(totals[:, cell_count:], groups, np.column_stack([np.abs(errors), errors**2]))
    return totals


def scores_of_totals(totals: np.ndarray, grade_count: int) -> dict[str, np.ndarray]:
    """Compute every metric from totals that lie along the last axis. An undefined QWK is NaN."""
    confusion = totals[..., :-2].reshape(*totals.shape[:-1], grade_count, grade_count)
    true = confusion.sum(-1)
    predicted = confusion.sum(-2)
    correct = np.diagonal(confusion, axis1=-2, axis2=-1)
    count = true.sum(-1)
    squared_distance = np.subtract.outer(range(grade_count), range(grade_count)) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        disagreement_by_chance = np.einsum("...i,...j,ij->...", true, predicted, squared_distance) / count
        return {
            "qwk": 1 - (confusion * squared_distance).sum((-2, -1)) / disagreement_by_chance,
            "accuracy": correct.sum(-1) / count,
            "f1": np.nan_to_num(2 * correct / (true + predicted)).mean(-1),
            "precision": np.nan_to_num(correct / predicted).mean(-1),
            "recall": np.nan_to_num(correct / true).mean(-1),
            "mae": totals[..., -2] / count,
            "rmse": np.sqrt(totals[..., -1] / count),
        }


def grading_scores(
    grades: np.ndarray, severities: np.ndarray, grade_count: int, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Return QWK, accuracy and macro precision, recall and F1 of the rounded output, and MAE and RMSE of the raw one.

    `weights` says how much each image counts.
    """
    by_image = totals_by_group(grades, severities, grade_count, np.arange(len(grades)), len(grades))
    totals = by_image.sum(0) if weights is None else weights @ by_image
    return {name: float(value) for name, value in scores_of_totals(totals, grade_count).items()}


def agreement_scores(
    grades: np.ndarray, severities: np.ndarray, grade_count: int, weights: np.ndarray | None = None
) -> dict[str, float]:
    scores = grading_scores(grades, severities, grade_count, weights)
    return {"qwk": scores["qwk"], "accuracy": scores["accuracy"]}


def error_scores(levels: np.ndarray, severities: np.ndarray) -> dict[str, float]:
    """Return MAE and RMSE against levels, which need not be whole grades."""
    errors = severities.astype(float) - levels
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}


def _score(name: str, grades: np.ndarray, severities: np.ndarray, grade_count: int) -> float:
    return grading_scores(grades, severities, grade_count)[name]


# The registered metrics name these.
qwk: Score = partial(_score, "qwk")
accuracy: Score = partial(_score, "accuracy")
f1: Score = partial(_score, "f1")
precision: Score = partial(_score, "precision")
recall: Score = partial(_score, "recall")
mae: Score = partial(_score, "mae")
rmse: Score = partial(_score, "rmse")
