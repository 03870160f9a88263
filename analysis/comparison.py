"""How much better one grader is than another, with an interval that covers both the patients and the training."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from analysis.cross_validation import Gain
from analysis.predictions import Predictions, require_every_fold
from search_spaces.errors import InputError

DRAWS_AT_ONCE = 100


def paired_gains(
    own: Sequence[Predictions],
    baseline: Sequence[Predictions],
    confidence: float = 0.95,
    comparisons: int = 1,
    chosen_from: int = 1,
    chosen_by_fold: bool = False,
    draws: int = 2000,
    seed: int = 0,
) -> dict[str, Gain]:
    """For each grading metric, the mean over folds of `own` minus `baseline`, which scored the same images.

    The variance is the sum of two: that over resampled patients, the same ones for every fold and both sides, and
    that of the mean of the folds' differences, which is where the luck of training shows. Student's t, with
    Satterthwaite's degrees of freedom, makes it an interval, and Bonferroni widens that for several `comparisons`.
    One fold cannot show the luck of training, and gets no interval.

    The best of several candidates on validation was also lucky in training, and keeps that luck on the test patients.
    It is at most the expected maximum of `chosen_from` normal draws, times the deviation of one side's mean over folds
    or, if each fold chose for itself, of one fold. Its square joins the training's variance.
    """
    for side in (own, baseline):
        require_every_fold(side)
    if len(own) != len(baseline) or not all(
        np.array_equal(a.grades, b.grades) and np.array_equal(a.patients, b.patients)
        for a, b in zip(own, baseline, strict=True)
    ):
        raise InputError("The two sides must have the same folds, with the same images in the same order.")
    patients, folds = np.unique(np.concatenate([fold.patients for fold in own])), len(own)
    sums = np.stack([[_sums_by_patient(fold, patients) for fold in side] for side in (own, baseline)])

    def differences(weights: np.ndarray) -> dict[str, np.ndarray]:
        """(fold, draw) for each metric."""
        return {name: a - b for name, (a, b) in _metrics(weights @ sums, own[0].grade_count).items()}

    random, shares = np.random.default_rng(seed), np.full(len(patients), 1 / len(patients))
    resampled = [
        differences(random.multinomial(len(patients), shares, DRAWS_AT_ONCE)) for _ in range(0, draws, DRAWS_AT_ONCE)
    ]
    gains, level = {}, 1 - (1 - confidence) / comparisons
    luckiest = stats.norm.ppf((chosen_from - 0.375) / (chosen_from + 0.25))  # Blom's approximation
    widening = 1 + luckiest**2 * (folds if chosen_by_fold else 1) / 2
    for name, observed in differences(np.ones((1, len(patients)))).items():
        gain = Gain(mean=float(observed.mean()), low=None, high=None, folds=observed[:, 0].tolist(), confidence=level)
        if folds > 1:
            means = np.concatenate([batch[name].mean(0) for batch in resampled])
            of_patients, of_training = (
                np.var(means[np.isfinite(means)], ddof=1),
                widening * observed.var(ddof=1) / folds,
            )
            spread = of_training**2 / (folds - 1) + of_patients**2 / max(1, len(patients) - 1)
            freedom = (of_patients + of_training) ** 2 / spread if spread else 1
            half = float(stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(of_patients + of_training))
            gain["low"], gain["high"] = gain["mean"] - half, gain["mean"] + half
        if np.isfinite([gain["mean"], gain["low"] or 0]).all():
            gains[name] = gain
    return gains


def _sums_by_patient(fold: Predictions, patients: np.ndarray) -> np.ndarray:
    """All that the metrics need, so that a resample is one matrix product: confusion counts, then summed errors."""
    rows, cells = np.searchsorted(patients, fold.patients), fold.grade_count**2
    errors, sums = fold.severities.astype(float) - fold.grades, np.zeros((len(patients), cells + 2))
    np.add.at(sums, (rows, fold.grades * fold.grade_count + fold.predicted), 1)
    np.add.at(sums[:, cells:], rows, np.column_stack([np.abs(errors), errors**2]))
    return sums


def _metrics(sums: np.ndarray, grade_count: int) -> dict[str, np.ndarray]:
    """`grading_scores` for many confusion matrices at once, which scikit-learn would take one by one."""
    confusion = sums[..., :-2].reshape(*sums.shape[:-1], grade_count, grade_count)
    true, called, right = confusion.sum(-1), confusion.sum(-2), np.diagonal(confusion, axis1=-2, axis2=-1)
    count, apart = true.sum(-1), np.subtract.outer(range(grade_count), range(grade_count)) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        by_chance = np.einsum("...i,...j,ij->...", true, called, apart) / count
        return {
            "qwk": 1 - (confusion * apart).sum((-2, -1)) / by_chance,
            "accuracy": right.sum(-1) / count,
            "f1": np.nan_to_num(2 * right / (true + called)).mean(-1),
            "precision": np.nan_to_num(right / called).mean(-1),
            "recall": np.nan_to_num(right / true).mean(-1),
            "mae": sums[..., -2] / count,
            "rmse": np.sqrt(sums[..., -1] / count),
        }
