"""The search-space grammar: a dotted setting name maps to a list of choices or to a range."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from search_spaces.errors import did_you_mean
from search_spaces.registry import MODEL_SECTIONS
from search_spaces.section import Positive, Section, explained

Params = dict[str, Any]
MAX_STEPS = 1000


def sweepable() -> list[str]:
    """List the dotted name of every setting that may vary within a study."""
    return [f"{section}.{name}" for section, kind in MODEL_SECTIONS.items() for name in kind.model_fields]


class Conditional(Section):
    when: dict[str, list[Any]] = Field(default_factory=dict)
    """Other settings, each with the values under which this one is swept."""

    @field_validator("when", mode="before")
    @classmethod
    def _names_settings(cls, given: Any) -> Params:
        return {name: value if isinstance(value, list) else [value] for name, value in _dotted(given).items()}


class Choices(Conditional):
    choices: Annotated[list[Any], Field(min_length=1)]


class Range(Conditional):
    """Numbers from `low` to `high`: any of them, those `step` apart, or any on a logarithmic scale."""

    low: float
    high: float
    step: Positive | None = None
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}).")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs a low above 0, and no step.")
        if self.step:
            steps = (self.high - self.low) / self.step
            if steps > MAX_STEPS:
                raise ValueError(f"step {self.step:g} gives more than {MAX_STEPS} values. Leave it out or widen it.")
            if not math.isclose(steps, round(steps)):
                raise ValueError(f"step {self.step:g} does not lead from {self.low:g} to {self.high:g}. Adjust one.")
        return self

    def at(self, share: float) -> float:
        """Return the number that lies this share of the way from `low` to `high`."""
        value = self.low * (self.high / self.low) ** share if self.log else self.low + (self.high - self.low) * share
        return tidy(value)

    def share_of(self, value: float) -> float:
        """Return how far along the range a number lies. This is the inverse of `at`."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


Dimension = list[Any] | Range | Choices


def condition(dimension: Dimension) -> dict[str, list[Any]]:
    """Return the values that other settings must have for this one to be swept."""
    return {} if isinstance(dimension, list) else dimension.when


def tidy(value: float) -> float:
    """Round away the float error that would make 0.1 + 0.2 a different setting from 0.3."""
    return float(f"{value:.12g}")


def without_folders(value: Any) -> Any:
    """Shorten an absolute path to its last part, so that what others read names no folder of this machine."""
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Drop the section from each dotted name, unless it would then read like another."""
    fields = {name: name.partition(".")[2] for name in names}
    uses = Counter(fields.values())
    return {name: field if uses[field] == 1 else name for name, field in fields.items()}


def is_whole(name: str) -> bool:
    """True if the setting takes whole numbers."""
    section, _, field = name.partition(".")
    return MODEL_SECTIONS[section].takes_whole_numbers(field)


def values(name: str, dimension: Dimension) -> list[Any] | None:
    """List every value of a dimension, or return None if there are too many."""
    if isinstance(dimension, list):
        return dimension
    if isinstance(dimension, Choices):
        return dimension.choices
    step = dimension.step or (1 if is_whole(name) and not dimension.log else None)
    if step is None or (steps := round((dimension.high - dimension.low) / step)) > MAX_STEPS:
        return None
    return [dimension.at(index / steps) for index in range(steps + 1)]


def landmarks(name: str, dimension: Dimension) -> list[Any]:
    """List every value if that can be done, or else both ends and the middle."""
    if listed := values(name, dimension):
        return listed
    assert isinstance(dimension, Range)
    return [round(value) if is_whole(name) else value for value in map(dimension.at, (0, 0.5, 1))]


def is_finite(space: Mapping[str, Dimension]) -> bool:
    return all(values(name, dimension) for name, dimension in space.items())


def grid(space: Mapping[str, Dimension]) -> Iterator[Params]:
    """Yield every combination of landmarks, with the last setting changing fastest."""
    for point in itertools.product(*(landmarks(name, dimension) for name, dimension in space.items())):
        yield dict(zip(space, point, strict=True))


def _dotted(given: Any) -> Params:
    """Return settings by dotted name, whether they were typed so or nested under their sections."""
    if not isinstance(given, dict | None):
        raise ValueError(f"expected settings by name, such as sampling.guidance_scale, but found {given!r}.")
    named: Params = {}
    for key, value in (given or {}).items():
        nested = key in MODEL_SECTIONS and isinstance(value, dict)
        named |= {f"{key}.{field}": inner for field, inner in value.items()} if nested else {str(key): value}
    for name in named:
        if name.partition(".")[0] in ("seed", "splits", "data", "objective", "resources", "tracking", "evaluation"):
            raise ValueError(f"{name} cannot vary within a study, whose scores must be comparable. Run one per value.")
        if name not in sweepable():
            raise ValueError(f"unknown setting {name!r}. {did_you_mean(name, sweepable())}")
    return named


def _dimensions(given: Any) -> Params:
    space = _dotted(given)
    for name, dimension in space.items():
        if isinstance(dimension, dict):
            with explained(name):
                space[name] = (Choices if "choices" in dimension else Range).model_validate(dimension)
        elif not isinstance(dimension, list | Conditional) or dimension == []:
            raise ValueError(f"{name}: {dimension!r} is neither choices, such as [1, 2], nor {{low: 1, high: 2}}.")
        names = list(space)
        not_above = names[names.index(name) :]
        if later := [other for other in not_above if other in condition(space[name])]:
            raise ValueError(f"{name}: its `when` names {later[0]}, which must then stand above it in the space.")
    return space


Space = Annotated[dict[str, Dimension], BeforeValidator(_dimensions)]
Fixed = Annotated[Params, BeforeValidator(_dotted)]
