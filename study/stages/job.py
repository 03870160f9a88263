"""A stage as a worker meets it."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from study.files import write_json
from study.store import KINDS, Stage, Store
from trainables.datasets import Graded, Sequences, Stack

if TYPE_CHECKING:
    from trainables.devices import Device
    from trainables.loop import Trainer

IMAGES = "images.npy"


def digits(grades: str) -> np.ndarray:
    return np.frombuffer(grades.encode(), np.uint8).astype(int) - ord("0")


def open_array(folder: Path, name: str = IMAGES) -> np.ndarray:
    return np.load(folder / name, mmap_mode="r")


def open_sequences(store: Store, stages: list[Stage]) -> Sequences:
    levels = np.array([level for stage in stages for level in stage.reads["levels"]])
    return Sequences([open_array(store.folder(stage)) for stage in stages], levels)


@dataclass
class Job:
    stage: Stage
    store: Store
    scratch: Path
    """This stage's own folder for checkpoints and unfinished output."""
    threads: int = 1
    gpu: bool = False
    checkpoint_seconds: float = 300
    on_progress: Callable[[float], object] | None = None
    _reported_at: float = 0

    def run(self) -> None:
        """Compute the stage and commit its result."""
        self._started = time.monotonic()
        getattr(import_module(f"study.stages.{KINDS[self.stage.kind].module}"), self.stage.kind)(self)

    @cached_property
    def device(self) -> "Device":
        import torch

        from trainables.devices import Device

        torch.set_num_threads(self.threads)
        self._started = time.monotonic()  # importing torch is not the stage's cost
        return Device.choose(self.stage.reads["precision"], self.gpu)

    def report(self, share: float) -> None:
        if self.on_progress and time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.on_progress(share)

    def folders(self, name: str) -> list[Path]:
        return [self.store.folder(stage) for stage in self.stage.inputs.get(name, ())]

    def images(self, name: str) -> list[np.ndarray]:
        """An input's images, a pack's or those of sequences, as arrays (image, height, width, channel)."""
        return [array.reshape(-1, *array.shape[-3:]) for array in map(open_array, self.folders(name))]

    def graded(self, name: str = "train") -> Graded:
        return Graded(Stack(self.images(name)), digits(self.stage.reads["grades"]))

    def sequences(self) -> Sequences:
        return open_sequences(self.store, list(self.stage.inputs["sequences"]))

    def weights(self, name: str) -> Path | None:
        """The folder of the pretrained weights in the key, on this node."""
        if (weights := self.stage.hints.get(name)) is None:
            return None
        folder = weights.obtain(self.stage.reads[name])
        return folder / "vae" if weights.use == "checkpoint's vae" else folder

    @contextmanager
    def result(self, scores: dict[str, float] | None = None, **facts: Any) -> Iterator[Path]:
        with self.store.writing(self.stage, self.scratch) as (out, recorded):
            yield out
            if scores is not None:
                write_json(out / "scores.json", scores)
            if "device" in vars(self):
                recorded |= {"device": self.device.name, "precision": self.device.precision, "threads": self.threads}
            versions = {name: version(name) for name in ("torch", "diffusers", "timm", "numpy")}
            recorded |= {"seconds": time.monotonic() - self._started, "versions": versions, **facts}
        shutil.rmtree(self.scratch, ignore_errors=True)

    def commit(self, scores: dict[str, float] | None = None, **arrays: np.ndarray) -> None:
        with self.result(scores) as out:
            for name, array in arrays.items():
                np.save(out / f"{name}.npy", array)

    def train(self, trainer: "Trainer") -> list[dict[str, float]]:
        from trainables.loop import Checkpoint, train

        self.scratch.mkdir(parents=True, exist_ok=True)
        return train(trainer, Checkpoint(self.scratch / "checkpoint.safetensors", self.checkpoint_seconds), self.report)
