"""Evaluate a model's predictions for graded images, whether they were made here or anywhere else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score

from analysis.cross_validation import Summary, summarise
from analysis.grading import grading_scores
from search_spaces.errors import InputError
from search_spaces.scale import to_grades


@dataclass(frozen=True)
class Predictions:
    """This holds one model's predictions for one set of graded images, with an item per image in each array.

    Args:
        grades: The true grades, as whole numbers that count from 0.
        severities: The model's outputs on the scale of the grades, whole or not.
        patients: The id of each image's patient, by which intervals are resampled.
        grade_count: The number of grades on the scale, whether or not all of them occur.

    Raises:
        InputError: If the arrays are empty or differ in length, a grade is off the scale, or a severity is not finite.

    Example:
        >>> fold = Predictions(grades=[0, 1, 2], severities=[0.2, 1.4, 1.3], patients=["a", "a", "b"], grade_count=3)
        >>> fold.predicted.tolist()
        [0, 1, 1]
    """

    grades: np.ndarray
    severities: np.ndarray
    patients: np.ndarray
    grade_count: int

    def __post_init__(self) -> None:
        for name in ("grades", "severities", "patients"):
            object.__setattr__(self, name, np.asarray(getattr(self, name)))
        if not (
            self.grades.ndim == 1
            and self.grades.size
            and self.grades.shape == self.severities.shape == self.patients.shape
        ):
            raise InputError("grades, severities and patients need one item each for every image.")
        if not np.isin(self.grades, range(self.grade_count)).all():
            raise InputError(f"Every grade must be a whole number from 0 to {self.grade_count - 1}.")
        if not np.isfinite(self.severities).all():
            raise InputError("Some severities are missing or not finite. Every image needs one.")
        object.__setattr__(self, "grades", self.grades.astype(int))

    @property
    def predicted(self) -> np.ndarray:
        """Return the grade that is nearest to each severity."""
        return to_grades(self.severities, self.grade_count)

    def scores(self) -> dict[str, float]:
        """Return the grading metrics, such as `qwk`, by name."""
        return grading_scores(self.grades, self.severities, self.grade_count)

    def confusion(self) -> np.ndarray:
        """Count the images by true grade (rows) and predicted grade (columns)."""
        return confusion_matrix(self.grades, self.predicted, labels=range(self.grade_count))

    def by_grade(self) -> dict[str, float]:
        """Return the precision, recall and F1 of each grade, under names such as `recall/2`."""
        per_grade = precision_recall_fscore_support(
            self.grades, self.predicted, labels=range(self.grade_count), zero_division=0
        )
        metrics = zip(("precision", "recall", "f1"), per_grade, strict=False)
        return {f"{name}/{grade}": float(value) for name, values in metrics for grade, value in enumerate(values)}

    def remission(self, active_from: int) -> dict[str, float]:
        """Score active disease, which is grade `active_from` or worse, against remission.

        The result is empty if only one of them occurs.
        """
        is_active, predicted_active = self.grades >= active_from, self.predicted >= active_from
        if is_active.all() or not is_active.any():
            return {}
        return {
            "accuracy": float((is_active == predicted_active).mean()),
            "sensitivity": float(predicted_active[is_active].mean()),
            "specificity": float((~predicted_active[~is_active]).mean()),
            "f1": float(2 * (is_active & predicted_active).sum() / (is_active.sum() + predicted_active.sum())),
            "auc": float(roc_auc_score(is_active, self.severities)),
        }


@dataclass(frozen=True)
class Evaluation:
    """An evaluation summarises a model's metrics over the folds."""

    scores: dict[str, Summary]
    by_grade: dict[str, Summary]
    remission: dict[str, Summary]
    confusion: np.ndarray
    """The confusion matrix is summed over the folds."""
    active_from: int

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"confusion": self.confusion.tolist()}


def evaluate(folds: Sequence[Predictions], active_from: int | None = None) -> Evaluation:
    """Compute every metric in each fold, with its mean and deviation over the folds.

    Args:
        folds: One model's predictions in each fold.
        active_from: The mildest grade that counts as active disease. By default it is half-way up the scale.

    Raises:
        InputError: If there is no fold, or a fold has no predictions.

    Example:
        >>> first = Predictions([0, 1], [0.1, 0.9], ["a", "b"], grade_count=2)
        >>> second = Predictions([0, 1], [0.2, 0.4], ["c", "d"], grade_count=2)
        >>> evaluate([first, second]).remission["sensitivity"]["folds"]
        [1.0, 0.0]
    """
    require_every_fold(folds)
    active_from = folds[0].grade_count // 2 if active_from is None else active_from
    return Evaluation(
        summarise([fold.scores() for fold in folds]),
        summarise([fold.by_grade() for fold in folds]),
        summarise([fold.remission(active_from) for fold in folds]),
        np.sum([fold.confusion() for fold in folds], axis=0),
        active_from,
    )


def require_every_fold(folds: Sequence[Predictions | None]) -> None:
    if not folds or any(fold is None for fold in folds):
        raise InputError("A fold has no predictions. A mean without it would favour whatever failed on the hardest.")
