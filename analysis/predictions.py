"""One model's output for one set of graded images, made here or anywhere else, and what follows from it."""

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
    """An item per image. Grades count from 0, and `severities` are on their scale, whole or not."""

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
        return to_grades(self.severities, self.grade_count)

    def scores(self) -> dict[str, float]:
        return grading_scores(self.grades, self.severities, self.grade_count)

    def confusion(self) -> np.ndarray:
        """Images by true grade (rows) and predicted grade."""
        return confusion_matrix(self.grades, self.predicted, labels=range(self.grade_count))

    def by_grade(self) -> dict[str, float]:
        """Precision, recall and F1 of each grade, named such as `recall/2`."""
        found = precision_recall_fscore_support(
            self.grades, self.predicted, labels=range(self.grade_count), zero_division=0
        )
        named = zip(("precision", "recall", "f1"), found, strict=False)
        return {f"{name}/{grade}": float(value) for name, values in named for grade, value in enumerate(values)}

    def remission(self, active_from: int) -> dict[str, float]:
        """Active disease, which is this grade or worse, against remission. Empty if only one of them occurs."""
        truth, called = self.grades >= active_from, self.predicted >= active_from
        if truth.all() or not truth.any():
            return {}
        return {
            "accuracy": float((truth == called).mean()),
            "sensitivity": float(called[truth].mean()),
            "specificity": float((~called[~truth]).mean()),
            "f1": float(2 * (truth & called).sum() / (truth.sum() + called.sum())),
            "auc": float(roc_auc_score(truth, self.severities)),
        }


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Summary]
    by_grade: dict[str, Summary]
    remission: dict[str, Summary]
    confusion: np.ndarray
    """Summed over the folds."""
    active_from: int

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"confusion": self.confusion.tolist()}


def evaluate(folds: Sequence[Predictions], active_from: int | None = None) -> Evaluation:
    """Every fold's value, and their mean and deviation. Disease is active from half-way up the scale, unless told."""
    require_every_fold(folds)
    active_from = folds[0].grade_count // 2 if active_from is None else active_from
    return Evaluation(
        summarise([own.scores() for own in folds]),
        summarise([own.by_grade() for own in folds]),
        summarise([own.remission(active_from) for own in folds]),
        np.sum([own.confusion() for own in folds], axis=0),
        active_from,
    )


def require_every_fold(folds: Sequence[Predictions | None]) -> None:
    if not folds or any(own is None for own in folds):
        raise InputError("A fold has no predictions. A mean without it would favour whatever failed on the hardest.")
