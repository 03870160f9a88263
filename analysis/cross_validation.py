"""From scores per fold to what is reported."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TypedDict

Scores = Mapping[str, float]


class Summary(TypedDict):
    mean: float
    sd: float | None
    folds: list[float]


def summarise(folds: Sequence[Scores]) -> dict[str, Summary]:
    """Mean and sample deviation of each metric that is finite in every fold. A missing fold is never averaged away."""
    columns = {name: [fold.get(name, math.nan) for fold in folds] for name in (folds[0] if folds else ())}
    return {
        name: Summary(mean=statistics.fmean(own), sd=statistics.stdev(own) if len(own) > 1 else None, folds=own)
        for name, own in columns.items()
        if all(map(math.isfinite, own))
    }


def best_per_fold(merits: Sequence[Sequence[float]], each_fold_alone: bool) -> list[int]:
    """For validation merits (candidate, fold), the candidate to report in each fold. Ties go to the earliest.

    Where one fold's test patients validate another, the mean over folds has seen them, so each fold chooses alone.
    """
    candidates, folds = range(len(merits)), range(len(merits[0]))
    if each_fold_alone:
        return [max(candidates, key=lambda candidate: merits[candidate][fold]) for fold in folds]
    return [max(candidates, key=lambda candidate: statistics.fmean(merits[candidate]))] * len(folds)
