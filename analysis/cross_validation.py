"""Turn scores per fold into what is reported."""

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
    """A gain is a metric minus the baseline's: the mean over folds, its interval at `confidence`, and each fold's."""

    mean: float
    low: float | None
    high: float | None
    folds: list[float]
    confidence: float


def summarise(folds: Sequence[Scores]) -> dict[str, Summary]:
    """Return the mean and sample deviation of each metric that is finite in every fold.

    A missing fold is never averaged away.
    """
    if not folds:
        return {}
    summaries = {}
    for name in folds[0]:
        values = [fold.get(name, math.nan) for fold in folds]
        if all(map(math.isfinite, values)):
            deviation = statistics.stdev(values) if len(values) > 1 else None
            summaries[name] = Summary(mean=statistics.fmean(values), sd=deviation, folds=values)
    return summaries


def flat(summaries: Mapping[str, Summary], prefix: str = "", ending: str = "_sd") -> dict[str, float | None]:
    """Return each mean under its metric's name, and each deviation under that name with the `ending`."""
    columns: dict[str, float | None] = {}
    for name, summary in summaries.items():
        columns[f"{prefix}{name}"] = summary["mean"]
        columns[f"{prefix}{name}{ending}"] = summary["sd"]
    return columns


def best_per_fold(merits: Sequence[Sequence[float]], each_fold_alone: bool) -> list[int]:
    """From validation merits (candidate, fold), choose the candidate to report in each fold. Ties go to the earliest.

    Where one fold's test patients validate another, the mean over folds has seen them, so each fold chooses alone.
    """
    candidates = range(len(merits))
    folds = range(len(merits[0]))
    if each_fold_alone:
        return [max(candidates, key=lambda candidate: merits[candidate][fold]) for fold in folds]
    best_on_average = max(candidates, key=lambda candidate: statistics.fmean(merits[candidate]))
    return [best_on_average] * len(folds)


def pareto_set(merits: Sequence[Sequence[float]]) -> list[int]:
    """From merits (candidate, objective), return the candidates that no other equals or beats on every objective.

    Ties go to the earliest.
    """

    def is_dominated(candidate: int, rival: int) -> bool:
        return all(map(operator.ge, merits[rival], merits[candidate]))

    best_first = sorted(range(len(merits)), key=lambda candidate: [-merit for merit in merits[candidate]])
    front: list[int] = []
    for candidate in best_first:
        if not any(is_dominated(candidate, rival) for rival in front):
            front.append(candidate)
    return front
