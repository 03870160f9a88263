"""From scores per fold to what is reported."""

import math
import operator
import statistics
from collections.abc import Mapping, Sequence

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Scores = Mapping[str, float]


class Summary(TypedDict):
    mean: float
    sd: float | None
    folds: list[float]


class Gain(TypedDict):
    """A metric minus the baseline's: the mean over folds, its interval at this `confidence`, and each fold's own."""

    mean: float
    low: float | None
    high: float | None
    folds: list[float]
    confidence: float


def summarise(folds: Sequence[Scores]) -> dict[str, Summary]:
    """Mean and sample deviation of each metric that is finite in every fold. A missing fold is never averaged away."""
    columns = {name: [fold.get(name, math.nan) for fold in folds] for name in (folds[0] if folds else ())}
    return {
        name: Summary(mean=statistics.fmean(own), sd=statistics.stdev(own) if len(own) > 1 else None, folds=own)
        for name, own in columns.items()
        if all(map(math.isfinite, own))
    }


def flat(summaries: Mapping[str, Summary], prefix: str = "", ending: str = "_sd") -> dict[str, float | None]:
    """Each mean under its metric's name, and each deviation under that name with the `ending`."""
    columns: dict[str, float | None] = {}
    for name, own in summaries.items():
        columns |= {f"{prefix}{name}": own["mean"], f"{prefix}{name}{ending}": own["sd"]}
    return columns


def best_per_fold(merits: Sequence[Sequence[float]], each_fold_alone: bool) -> list[int]:
    """For validation merits (candidate, fold), the candidate to report in each fold. Ties go to the earliest.

    Where one fold's test patients validate another, the mean over folds has seen them, so each fold chooses alone.
    """
    candidates, folds = range(len(merits)), range(len(merits[0]))
    if each_fold_alone:
        return [max(candidates, key=lambda candidate: merits[candidate][fold]) for fold in folds]
    return [max(candidates, key=lambda candidate: statistics.fmean(merits[candidate]))] * len(folds)


def pareto_set(merits: Sequence[Sequence[float]]) -> list[int]:
    """For merits (candidate, objective), those that no other equals or beats on all. Ties go to the earliest."""
    kept: list[int] = []
    for index in sorted(range(len(merits)), key=lambda index: [-own for own in merits[index]]):
        if not any(all(map(operator.ge, merits[other], merits[index])) for other in kept):
            kept.append(index)
    return kept
