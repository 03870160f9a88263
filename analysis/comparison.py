"""How much better one grader is than another, with an interval that covers both the patients and the training."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from analysis.cross_validation import Gain
from analysis.grading import Score, scores_of_totals, totals_by_group
from analysis.predictions import Predictions, require_every_fold
from search_spaces.errors import InputError

DRAWS_AT_ONCE = 100
MOST_DRAWS_OF_OTHER_METRICS = 500
"""A metric that does not follow from totals is called once for each draw, fold and side."""


def paired_gains(
    own: Sequence[Predictions],
    baseline: Sequence[Predictions],
    confidence: float = 0.95,
    comparisons: int = 1,
    chosen_from: int = 1,
    chosen_by_fold: bool = False,
    draws: int = 2000,
    seed: int = 0,
    other_metrics: Mapping[str, Score] = {},
) -> dict[str, Gain]:
    """For each grading metric, return the mean over folds of `own` minus `baseline`, which scored the same images.

    The variance is the sum of two: that over resampled patients, the same ones for every fold and both sides, and
    that of the mean of the folds' differences, which is where the luck of training shows. Student's t, with
    Satterthwaite's degrees of freedom, makes it an interval, and Bonferroni widens that for several `comparisons`.
    One fold cannot show the luck of training, and gets no interval.

    The best of several candidates on validation was also lucky in training, and keeps that luck on the test patients.
    It is at most the expected maximum of `chosen_from` normal draws, times the deviation of one side's mean over folds
    or, if each fold chose for itself, of one fold. Its square joins the training's variance.
    """
    _require_pairs(own, baseline)
    differences = _Differences(own, baseline)
    patient_count = len(differences.patients)
    random = np.random.default_rng(seed)
    shares = np.full(patient_count, 1 / patient_count)
    resampled = [
        differences.at(
            random.multinomial(patient_count, shares, DRAWS_AT_ONCE),
            other_metrics if drawn < MOST_DRAWS_OF_OTHER_METRICS else {},
        )
        for drawn in range(0, draws, DRAWS_AT_ONCE)
    ]

    fold_count = len(own)
    level = 1 - (1 - confidence) / comparisons
    luckiest = stats.norm.ppf((chosen_from - 0.375) / (chosen_from + 0.25))  # Blom's approximation
    widening = 1 + luckiest**2 * (fold_count if chosen_by_fold else 1) / 2
    gains = {}
    for name, observed in differences.at(np.ones((1, patient_count), int), other_metrics).items():
        gain = Gain(mean=float(observed.mean()), low=None, high=None, folds=observed[:, 0].tolist(), confidence=level)
        if fold_count > 1:
            means = np.concatenate([batch[name].mean(0) for batch in resampled if name in batch])
            of_patients = np.var(means[np.isfinite(means)], ddof=1)
            of_training = widening * observed.var(ddof=1) / fold_count
            spread = of_training**2 / (fold_count - 1) + of_patients**2 / max(1, patient_count - 1)
            freedom = (of_patients + of_training) ** 2 / spread if spread else 1
            half_width = float(stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(of_patients + of_training))
            gain["low"] = gain["mean"] - half_width
            gain["high"] = gain["mean"] + half_width
        if np.isfinite([gain["mean"], gain["low"] or 0]).all():
            gains[name] = gain
    return gains


def _require_pairs(first: Sequence[Predictions], second: Sequence[Predictions]) -> None:
    require_every_fold(first)
    require_every_fold(second)
    if len(first) != len(second) or not all(
        np.array_equal(one.grades, other.grades) and np.array_equal(one.patients, other.patients)
        for one, other in zip(first, second, strict=True)
    ):
        raise InputError("The two sides must have the same folds, with the same images in the same order.")


class _Differences:
    """The first side's scores minus the second's, when each patient counts a given number of times."""

    def __init__(self, first: Sequence[Predictions], second: Sequence[Predictions]) -> None:
        self.sides = first, second
        self.grade_count = first[0].grade_count
        self.patients = np.unique(np.concatenate([fold.patients for fold in first]))
        self.totals = np.stack([[self._totals(fold) for fold in side] for side in self.sides])

    def at(self, counts: np.ndarray, other_metrics: Mapping[str, Score]) -> dict[str, np.ndarray]:
        """For `counts` (draw, patient), return each metric's differences (fold, draw)."""
        scores = scores_of_totals(counts @ self.totals, self.grade_count)
        for name, score in other_metrics.items():
            scores[name] = np.array([[self._scored(fold, score, counts) for fold in side] for side in self.sides])
        return {name: first - second for name, (first, second) in scores.items()}

    def _totals(self, fold: Predictions) -> np.ndarray:
        patient_of_image = np.searchsorted(self.patients, fold.patients)
        return totals_by_group(fold.grades, fold.severities, self.grade_count, patient_of_image, len(self.patients))

    def _scored(self, fold: Predictions, score: Score, counts: np.ndarray) -> list[float]:
        repeats_by_draw = counts[:, np.searchsorted(self.patients, fold.patients)]
        return [
            score(fold.grades.repeat(repeats), fold.severities.repeat(repeats), self.grade_count)
            if repeats.any()
            else np.nan
            for repeats in repeats_by_draw
        ]
