"""What a workspace remembers of a study, besides the results of its stages."""

import statistics
from typing import Any, Literal

from pydantic import BaseModel

from analysis.cross_validation import Summary, summarise
from search_spaces.space import Params

Scores = dict[str, float]


class StudyRecord(BaseModel):
    id: str
    settings: dict[str, Any]
    grades: list[str]
    preprocessing: dict[str, Any]
    folds: int
    images: int
    patients: int
    assignment: dict[str, str]
    """Each patient's part, for the life of the study."""
    split_is_fresh: bool
    """Whether the settings alone would divide today's patients in this way."""
    revision: int = 0
    """Rises when the data, the weights or a stage's version changes. Scores of different revisions never mix."""


class Configuration(BaseModel):
    number: int
    role: Literal["search", "baseline", "arm"]
    arm: str | None = None
    params: Params
    identity: str
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    scores: dict[int, Scores] = {}
    """On validation patients, for each finished fold."""
    error: str | None = None
    retry: bool = False
    """Whether the failure lay with the machines, so that the next run tries again."""

    def fail(self, error: str, retry: bool) -> None:
        self.error, self.retry, self.state = error, retry, "failed"  # the state last: other threads read it first

    def summary(self) -> dict[str, Summary]:
        """Empty unless it is complete."""
        return summarise([self.scores[fold] for fold in sorted(self.scores)] if self.state == "complete" else [])

    def values(self, metric: str) -> list[float]:
        return [self.scores[fold][metric] for fold in sorted(self.scores)]

    def value(self, metric: str) -> float | None:
        """The mean over folds, which only a complete configuration has."""
        return statistics.fmean(self.values(metric)) if self.state == "complete" else None


class Finalist(BaseModel):
    """The winner, the baseline or an arm. Each list has an item per fold; folders are relative to the store."""

    numbers: list[int]
    params: list[Params]
    validation: list[Scores]
    test: list[Scores]
    regressors: list[str]
    generators: list[str | None]
    sources: list[list[str]]
    """The training packs, whose images a csGAN translates."""


class Conclusion(BaseModel):
    configurations: int
    """How many had been scored when it was drawn."""
    winner: Finalist
    baseline: Finalist
    arms: dict[str, Finalist]


class Tally(BaseModel):
    computed: int = 0
    reused: int = 0
    seconds: float = 0
    work: float = 0


class Running(BaseModel):
    kind: str
    work: float
    share: float = 0
    seconds: float = 0


class Ledger(BaseModel):
    """The stages of one run of a study."""

    kinds: dict[str, Tally] = {}
    running: dict[str, Running] = {}

    def tally(self, kind: str) -> Tally:
        return self.kinds.setdefault(kind, Tally())
