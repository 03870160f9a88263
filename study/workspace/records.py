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
"""A configuration's error ends with this if its stages are stored, but lack an objective's score."""


@dataclass(frozen=True)
class Fold:
    """A fold names the parts of the patients that it trains, validates and tests on."""

    train: tuple[str, ...]
    validation: str
    test: str


class StudyRecord(BaseModel):
    """This is a study's `study.json`: its settings, and what it learned of its data."""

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
    """It rises when the data, the weights or a stage's version changes. Scores of different revisions never mix."""
    defaults: Defaults
    """The defaults that the study began with. It keeps them when a later release changes its own."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_from_0_2_0(cls, stored: Any) -> Any:
        match stored:
            case {"settings": {"data": dict(data)} as settings} if "defaults" not in stored:
                settings = {**settings, "data": DATA_AS_0_2_0_READ_IT | data}
                return {**stored, "settings": settings, "defaults": defaults_of_0_2_0()}
        return stored


class PartMembers(BaseModel):
    """Each sequence here has an item per image, in the order of the part's pack and of every prediction for it."""

    pack: str
    grades: str
    patients: list[int]
    """Patients are numbered across the study."""
    digests: list[str]


class Membership(BaseModel):
    """This says which images and patients are in each part, so that results can be analysed without the data."""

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
    """A configuration is one choice of the swept settings, with the scores that it has so far."""

    number: int
    role: Literal["search", "baseline", "arm"]
    arm: str | None = None
    params: Params
    identity: str
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    scores: dict[int, Scores] = {}
    """The scores of each finished fold, on its validation patients."""
    targets: list[list[str]] = []
    """For each fold, the ids of the stages that hold those scores."""
    error: str | None = None
    retry: bool = False
    """Whether the failure lay with the machines, so that the next run tries again."""

    def fail(self, error: str, retry: bool) -> None:
        self.error = error
        self.retry = retry
        self.state = "failed"  # last, because other threads read it first

    def unscored(self, identity: str) -> "Configuration":
        """Return the same proposal, to be scored from the start."""
        return Configuration(**self.model_dump(include={"number", "role", "arm", "params"}), identity=identity)

    def summary(self) -> dict[str, Summary]:
        """Return each metric's mean and deviation over the folds, or nothing unless it is complete."""
        return summarise([self.scores[fold] for fold in sorted(self.scores)] if self.state == "complete" else [])

    def means(self) -> Scores:
        return {name: summary["mean"] for name, summary in self.summary().items()}

    def merits(self, settings: Settings) -> dict[int, list[float]]:
        return {fold: settings.merits(scores) for fold, scores in self.scores.items()}

    def values(self, metric: str) -> list[float]:
        return [self.scores[fold][metric] for fold in sorted(self.scores)]

    def value(self, metric: str) -> float | None:
        """Return the mean over folds, which only a complete configuration has."""
        return statistics.fmean(self.values(metric)) if self.state == "complete" else None


class Finalist(BaseModel):
    """A finalist is the winner, the baseline or an arm. Each list has an item per fold, and names stages by id."""

    numbers: list[int]
    params: list[Params]
    validation: list[Scores]
    test: list[Scores]
    regressors: list[str]
    generators: list[str | None]
    sources: list[list[str]]
    """The training packs, whose images a generator may edit."""
    tested: list[list[str]] = []
    """The stages that hold the test scores."""
    gains: dict[str, Gain] = {}
    """Its gains over the baseline, on the test patients."""

    @property
    def predictions(self) -> list[str]:
        return self.tested_by("predictions")

    def tested_by(self, kind: str) -> list[str]:
        return of_kind(kind, itertools.chain(*self.tested))


class Conclusion(BaseModel):
    """A conclusion holds the finalists of a run that ended, with their test scores."""

    configurations: int
    """How many configurations had been scored when it was drawn."""
    winner: Finalist
    baseline: Finalist
    arms: dict[str, Finalist]

    def arm_looks(self, configurations: Sequence[Configuration]) -> list[str]:
        """Return the `look_of` each arm whose configurations are still known."""
        by_number = {configuration.number: configuration for configuration in configurations}
        known = {number for number, configuration in by_number.items() if configuration.identity}
        arms = [arm for arm in self.arms.values() if known.issuperset(arm.numbers)]
        return [look_of([by_number[number] for number in arm.numbers]) for arm in arms]


def look_of(by_fold: Sequence[Configuration]) -> str:
    """Name the look at the test patients that is taken with these configurations' models, one for each fold."""
    return digest([configuration.identity for configuration in by_fold])


class Variation(BaseModel):
    """A variation scores the winner with one setting changed, on validation patients, or has an `error`."""

    setting: str
    value: Any
    scores: list[Scores] = []
    error: str | None = None


class Repeat(BaseModel):
    """A repeat trains the winner and the baseline again from another seed, and scores them on the test patients."""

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
    """A tally counts the stages of one kind in one run."""

    computed: int = 0
    reused: int = 0
    seconds: float = 0
    work: float = 0


class Running(BaseModel):
    """This is the progress of a stage that is waiting or being computed."""

    kind: str
    work: float
    has_started: bool = False
    share: float = 0
    seconds: float = 0
    curve: Curve = Field(default=[], exclude=True)


class Ledger(BaseModel):
    """A ledger accounts for the stages of one run of a study."""

    kinds: dict[str, Tally] = {}
    running: dict[str, Running] = {}
    seconds: float = 0
    """How long the run has lasted."""

    def tally(self, kind: str) -> Tally:
        if kind not in self.kinds:
            self.kinds = self.kinds | {kind: Tally()}  # other threads may be reading the old one
        return self.kinds[kind]
