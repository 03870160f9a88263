"""Stages and their keys."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from search_spaces.stage_kinds import stage_kind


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
    """Outside the key: where weights lie, the plug-ins to load, and settings that only trade memory for time."""
    work: float = 0
    """A rough cost, in training images of a regressor."""
    former_key: str | None = None
    """The key under which an earlier release stored this result, if that is not its `content_key`."""
    version: int | None = None
    """A generator's training has the version of its spec. Any other stage has that of its kind."""

    @cached_property
    def content_key(self) -> str:
        inputs = {name: [stage.content_key for stage in stages] for name, stages in self.inputs.items()}
        return key_of(self.kind, self.version or stage_kind(self.kind).version, self.reads, inputs)

    @property
    def key(self) -> str:
        return self.former_key or self.content_key

    def __str__(self) -> str:
        """Return its id, by which the store and the records know it."""
        return f"{self.kind}/{self.key}"

    @property
    def needs(self) -> list["Stage"]:
        return [stage for stages in self.inputs.values() for stage in stages]

    @property
    def batch_size(self) -> int:
        """The batch that its workers would share."""
        return self.reads.get("settings", {}).get("batch_size", 1)


def kind_of(stage_id: str) -> str:
    return stage_id.partition("/")[0]


def of_kind(kind: str, stage_ids: Iterable[str]) -> list[str]:
    return [stage_id for stage_id in stage_ids if kind_of(stage_id) == kind]


def walk(stages: Iterable[Stage], is_stored: Callable[[Stage], bool] | None = None) -> dict[str, Stage]:
    """Return the stages and all that they rest on, by key. Given `is_stored`, return only those yet to compute."""
    found: dict[str, Stage] = {}
    waiting = list(stages)
    while waiting:
        stage = waiting.pop()
        if stage.key not in found and not (is_stored and is_stored(stage)):
            found[stage.key] = stage
            waiting += stage.needs
    return found
