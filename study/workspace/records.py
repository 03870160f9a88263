"""What a workspace remembers of a study, besides the results of its stages."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from analysis.cross_validation import Gain, Summary, summarise
from search_spaces.defaults import DATA_AS_0_2_0_READ_IT, Defaults, defaults_of_0_2_0
from search_spaces.settings import Settings
from search_spaces.space import Params
from study.workspace.stage import digest, of_kind

Scores = dict[str, float]
Curve = list[dict[str, float]]
NOT_FINITE = "is not finite"
"""How the error of a configuration ends whose stages are stored, but lack an objective's score."""


@dataclass(frozen=True)
class Fold:
    """The names of the parts in each role."""

    train: tuple[str, ...]
    validation: str
    test: str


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
    defaults: Defaults
    """Those that the study began with. It keeps them when a later release changes its own."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_from_0_2_0(cls, stored: Any) -> Any:
        match stored:
            case {"settings": {"data": dict(data)} as settings} if "defaults" not in stored:
                settings = {**settings, "data": DATA_AS_0_2_0_READ_IT | data}
                return {**stored, "settings": settings, "defaults": defaults_of_0_2_0()}
        return stored


class PartMembers(BaseModel):
    """An item per image, in the order of the part's pack and of every prediction for it."""

    pack: str
    grades: str
    patients: list[int]
    """Numbered across the study."""
    digests: list[str]


class Membership(BaseModel):
    """Who is where, so that results can be analysed without the data."""

    grade_count: int
    parts: dict[str, PartMembers]
    folds: list[Fold]
    left_out: dict[str, int] = {}
    """How many files were not used, by reason."""
    groups: dict[int, int] = {}
    """For each patient whom twins join to others, one of them. The statistics resample such a group whole."""
    twins: int = 0
    """How many files show a picture that another patient has too."""
    left_test: int = 0
    """How many images were kept out of the test set, because training shows them too."""


class Configuration(BaseModel):
    number: int
    role: Literal["search", "baseline", "arm"]
    arm: str | None = None
    params: Params
    identity: str
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    scores: dict[int, Scores] = {}
    """On validation patients, for each finished fold."""
    targets: list[list[str]] = []
    """For each fold, the places of the stages that hold those scores."""
    error: str | None = None
    retry: bool = False
    """Whether the failure lay with the machines, so that the next run tries again."""

    def fail(self, error: str, retry: bool) -> None:
        self.error, self.retry, self.state = error, retry, "failed"  # the state last: other threads read it first

    def unscored(self, identity: str) -> "Configuration":
        """The same proposal, to be scored from the start."""
        return Configuration(**self.model_dump(include={"number", "role", "arm", "params"}), identity=identity)

    def summary(self) -> dict[str, Summary]:
        """Empty unless it is complete."""
        return summarise([self.scores[fold] for fold in sorted(self.scores)] if self.state == "complete" else [])

    def means(self) -> Scores:
        return {name: own["mean"] for name, own in self.summary().items()}

    def merits(self, settings: Settings) -> dict[int, list[float]]:
        return {fold: settings.merits(scores) for fold, scores in self.scores.items()}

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
    tested: list[list[str]] = []
    """The stages that hold the test scores."""
    gains: dict[str, Gain] = {}
    """Over the baseline, on the test patients."""

    @property
    def predictions(self) -> list[str]:
        return self.tested_by("predictions")

    def tested_by(self, kind: str) -> list[str]:
        return of_kind(kind, itertools.chain(*self.tested))


class Conclusion(BaseModel):
    configurations: int
    """How many had been scored when it was drawn."""
    winner: Finalist
    baseline: Finalist
    arms: dict[str, Finalist]

    def arm_looks(self, configurations: Sequence[Configuration]) -> list[str]:
        """The `look_of` each arm."""
        by_number = {configuration.number: configuration for configuration in configurations}
        known = {number for number, configuration in by_number.items() if configuration.identity}
        arms = [arm for arm in self.arms.values() if known.issuperset(arm.numbers)]
        return [look_of([by_number[number] for number in arm.numbers]) for arm in arms]


def look_of(by_fold: Sequence[Configuration]) -> str:
    """Names one look at the test patients: that with these configurations' models, one for each fold."""
    return digest([configuration.identity for configuration in by_fold])


class Variation(BaseModel):
    """The winner with one setting changed, on validation patients. Without `scores`, it failed with `error`."""

    setting: str
    value: Any
    scores: list[Scores] = []
    error: str | None = None


class Repeat(BaseModel):
    """The winner and the baseline, trained again from another seed, on the test patients."""

    seed: int
    winner: list[Scores] = []
    baseline: list[Scores] = []
    error: str | None = None


class Ablation(BaseModel):
    around: list[Params]
    """The winner's settings in each fold."""
    variations: list[Variation]
    repeats: list[Repeat]


class Tally(BaseModel):
    computed: int = 0
    reused: int = 0
    seconds: float = 0
    work: float = 0


class Running(BaseModel):
    kind: str
    work: float
    has_started: bool = False
    share: float = 0
    seconds: float = 0
    curve: Curve = Field(default=[], exclude=True)


class Ledger(BaseModel):
    """The stages of one run of a study."""

    kinds: dict[str, Tally] = {}
    running: dict[str, Running] = {}
    seconds: float = 0
    """How long the run has lasted."""

    def tally(self, kind: str) -> Tally:
        if kind not in self.kinds:
            self.kinds = self.kinds | {kind: Tally()}  # other threads may be reading the old one
        return self.kinds[kind]
