"""Stages, their keys, and the store of their results."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from study.files import flush, read_json, write_json


@dataclass(frozen=True)
class Kind:
    module: str
    """The module of `study.stages` with a function named after the kind."""
    needs: Literal["driver", "cpu", "device", "workers"]
    version: int = 1
    """Raise it with any change to what the stage computes, and stored results are no longer reused."""


KINDS = {
    "pack": Kind("", "driver"),
    "latents": Kind("generators", "device"),
    "csgan": Kind("generators", "workers"),
    "diffusion": Kind("generators", "workers"),
    "sequences": Kind("generators", "device"),
    "regressor": Kind("regressors", "device"),
    "predictions": Kind("regressors", "device"),
    "features": Kind("measures", "device"),
    "quality": Kind("measures", "cpu"),
    "consistency": Kind("regressors", "device"),
    "memorisation": Kind("measures", "cpu"),
    "umap": Kind("regressors", "device"),
}


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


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
    """A rough cost, in training images of a regressor, for the estimate of time left."""

    @cached_property
    def key(self) -> str:
        inputs = {name: [stage.key for stage in stages] for name, stages in self.inputs.items() if stages}
        return digest([self.kind, KINDS[self.kind].version, self.reads, inputs])

    @property
    def needs(self) -> list["Stage"]:
        return [stage for stages in self.inputs.values() for stage in stages]


def walk(stages: Iterable[Stage], stored: "Store | None" = None) -> dict[str, Stage]:
    """The stages and all that they rest on, by key. Given a store, only those that have yet to be computed."""
    found: dict[str, Stage] = {}
    waiting = list(stages)
    while waiting:
        stage = waiting.pop()
        if stage.key not in found and not (stored and stored.has(stage)):
            found[stage.key] = stage
            waiting += stage.needs
    return found


@dataclass(frozen=True)
class Store:
    """A folder per result, which appears whole or not at all and never changes."""

    root: Path

    def folder(self, stage: Stage) -> Path:
        return self.root / stage.kind / stage.key

    def has(self, stage: Stage) -> bool:
        return (self.folder(stage) / "stage.json").exists()

    def facts(self, stage: Stage) -> dict[str, Any]:
        """What the stage read, and the hardware, precision, versions and seconds of its computation."""
        return read_json(self.folder(stage) / "stage.json")

    def scores(self, stages: Iterable[Stage]) -> dict[str, float]:
        """The scores of those stages that measure something."""
        files = filter(Path.exists, (self.folder(stage) / "scores.json" for stage in stages))
        return {name: value for file in files for name, value in read_json(file).items()}

    @contextmanager
    def writing(self, stage: Stage, scratch: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
        """A folder to fill, and facts to record with it. If another study commits first, its result stands."""
        out, facts = scratch / f"out-{uuid.uuid4().hex}", dict[str, Any]()
        out.mkdir(parents=True)
        try:
            yield out, facts
            for file in filter(Path.is_file, out.rglob("*")):
                flush(file)
            inputs = {name: [f"{own.kind}/{own.key}" for own in stages] for name, stages in stage.inputs.items()}
            write_json(out / "stage.json", {"kind": stage.kind, "reads": stage.reads, "inputs": inputs, **facts})
            self.folder(stage).parent.mkdir(parents=True, exist_ok=True)
            try:
                out.rename(self.folder(stage))
            except OSError:
                if not self.has(stage):
                    raise
        finally:
            shutil.rmtree(out, ignore_errors=True)
