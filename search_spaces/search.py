"""The settings of the sweep, and of the arms beside it."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from search_spaces.errors import did_you_mean
from search_spaces.section import Count, Positive, Section
from search_spaces.space import (
    Fixed,
    Space,
)

MAX_TRIALS = 10_000
SAMPLERS = ("tpe", "random", "grid")


class Search(Section):
    """The sweep."""

    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = 40
    """Configurations to try; raise it to go on. A grid runs whole unless you set it. null leaves it to `hours`."""
    hours: Positive | None = None
    """No configuration starts once the study's runs have lasted this long in all. Those under way finish."""
    sampler: str = "tpe"
    """`tpe`, `random`, `grid`, or an Optuna sampler's import string, such as `optuna.samplers.GPSampler`."""
    race: bool = True
    """Stop a configuration that is clearly behind on the folds that it has."""
    trials_per_generator: Count | None = None
    """Configurations tried for each generator that is paid for. Unset: from what each costs."""
    space: Space = Field(default_factory=dict)
    """Dotted setting names, each with choices or a range `{low, high}` with `step` or `log`."""

    @field_validator("sampler")
    @classmethod
    def _names_a_sampler(cls, sampler: str) -> str:
        if sampler not in SAMPLERS and not re.fullmatch(r"\w+([.:]\w+)+", sampler):
            raise ValueError(
                f"{sampler!r} is neither a sampler nor an import string. {did_you_mean(sampler, SAMPLERS)}"
            )
        return sampler

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.trials is None and self.hours is None and self.sampler != "grid":
            raise ValueError("without trials and hours it would never end. Set one.")
        return self

    @property
    def most_trials(self) -> int:
        return self.trials or MAX_TRIALS

    @property
    def adapts(self) -> bool:
        """Whether the sampler may learn from scores. Random and grid search give the same points whatever happens."""
        return self.sampler not in ("random", "grid")


class Arm(Section):
    """A named comparison that is always scored on every fold, and on the test patients."""

    set: Fixed = Field(default_factory=dict)
    """How it differs from the study's fixed settings, by dotted name."""
    space: Space | None = None
    """A grid of its own, tuned on validation. Unset: the ListNet weights that the search sweeps."""
