"""Stages and their keys."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Kind:
    module: str
    """The module of `study.stages` with a function named after the kind."""
    runs_a_model: bool = True
    version: int = 1
    """Raise it with any change to what the stage computes, and stored results are no longer reused."""


KINDS = {
    "pack": Kind("", runs_a_model=False),  # the driver's own work
    "latents": Kind("generators"),
    "csgan": Kind("generators"),
    "diffusion": Kind("generators"),
    "sequences": Kind("generators"),
    "regressor": Kind("regressors"),
    "predictions": Kind("regressors"),
    "features": Kind("measures"),
    "quality": Kind("measures", runs_a_model=False),
    "consistency": Kind("regressors"),
    "memorisation": Kind("measures", runs_a_model=False),
    "umap": Kind("regressors"),
}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def key_of(kind: str, version: int, reads: Mapping[str, Any], input_keys: Mapping[str, Sequence[str]]) -> str:
    return digest([kind, version, reads, {name: keys for name, keys in input_keys.items() if keys}])


@dataclass(frozen=True, eq=False)
class Stage:
    """One computation. Its key covers everything that can change its result, and nothing else."""

    kind: str
    reads: Mapping[str, Any]
    """Settings, seed, grades and weights' revisions, as JSON."""
    inputs: Mapping[str, Sequence["Stage"]] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)
    """Outside the key: where weights lie, and settings that only trade memory for time."""
    work: float = 0
    """A rough cost, in training images of a regressor."""
    former_key: str | None = None
    """The key under which an earlier release stored this result, if that is not its `content_key`."""

    @cached_property
    def content_key(self) -> str:
        inputs = {name: [stage.content_key for stage in stages] for name, stages in self.inputs.items()}
        return key_of(self.kind, KINDS[self.kind].version, self.reads, inputs)

    @property
    def key(self) -> str:
        return self.former_key or self.content_key

    def __str__(self) -> str:
        """Its place in a store, by which records name it."""
        return f"{self.kind}/{self.key}"

    @property
    def needs(self) -> list["Stage"]:
        return [stage for stages in self.inputs.values() for stage in stages]

    @property
    def batch_size(self) -> int:
        """What its workers would have to share."""
        return self.reads.get("settings", {}).get("batch_size", 1)


def kind_of(place: str) -> str:
    return place.partition("/")[0]


def of_kind(kind: str, places: Iterable[str]) -> list[str]:
    return [place for place in places if kind_of(place) == kind]


def walk(stages: Iterable[Stage], is_stored: Callable[[Stage], bool] | None = None) -> dict[str, Stage]:
    """The stages and all that they rest on, by key. Given `is_stored`, only those that have yet to be computed."""
    found: dict[str, Stage] = {}
    waiting = list(stages)
    while waiting:
        stage = waiting.pop()
        if stage.key not in found and not (is_stored and is_stored(stage)):
            found[stage.key] = stage
            waiting += stage.needs
    return found
