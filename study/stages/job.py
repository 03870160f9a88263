"""A stage as a worker meets it."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from search_spaces.registry import load_components
from search_spaces.stage_kinds import stage_kind
from study.workspace import files
from study.workspace.arrays import digits, open_array, open_sequences
from study.workspace.files import Location, write_json
from study.workspace.records import Curve
from study.workspace.stage import Stage
from study.workspace.store import CHECKPOINT, SCORES, Store
from trainables.datasets import Graded, Sequences, Stack
from trainables.memory import HUGE_PAGES

if TYPE_CHECKING:
    from trainables.devices import Device
    from trainables.loop import Trainer

OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|ALLOC_FAILED")  # CUDA, the CPU, cuBLAS and cuDNN
MEMORY_ADVICE = {
    "diffusion": "set or lower diffusion.micro_batch and run the study again",
    "sequences": "lower sampling.batch_size and run the study again",
}
SMALLER_BATCH = "give it more memory, or lower its batch size in a study of a new name"


@dataclass
class Job:
    """One stage on a worker. A stage's function reads its inputs and commits its result through this."""

    stage: Stage
    store: Store
    scratch: Location
    """This stage's own folder in the workspace, for checkpoints and unfinished output."""
    threads: int = 1
    gpu: bool = False
    checkpoint_seconds: float = 300
    gpu_share: float = 0
    on_progress: Callable[[float, Curve], object] | None = None

    def run(self) -> None:
        """Compute the stage and commit its result. Raises MemoryError for every kind of exhausted memory."""
        os.environ.setdefault(*HUGE_PAGES)
        self._started = time.monotonic()
        self._reported_at = 0.0
        self._progress_times: list[tuple[float, float]] = []
        if self.on_progress:
            self.on_progress(0, [])
        try:
            load_components(self.stage.hints.get("plugins", ()))
            resolve_name(f"study.stages.{stage_kind(self.stage.kind).function}")(self)
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
                raise
            raise MemoryError(
                f"out of memory in the {self.stage.kind} stage; {MEMORY_ADVICE.get(self.stage.kind, SMALLER_BATCH)} "
                f"({str(error).strip()[:200]})"
            ) from None

    @cached_property
    def device(self) -> "Device":
        import torch

        from trainables.devices import Device

        torch.set_num_threads(self.threads)
        self._started = time.monotonic()  # importing torch is not the stage's cost
        return Device.choose(self.stage.reads["precision"], self.gpu)

    def report(self, share: float, curve: Curve | None = None) -> None:
        """Note that this share of the work is done, and pass it on at most once a second."""
        self._progress_times.append((time.monotonic(), share))
        if self.on_progress and time.monotonic() - self._reported_at > 1:
            self._reported_at = time.monotonic()
            self.on_progress(share, curve or [])

    def has(self, name: str) -> bool:
        return bool(self.stage.inputs.get(name))

    def folders(self, name: str) -> list[Path]:
        return [self.store.open(stage) for stage in self.stage.inputs.get(name, ())]

    def images(self, name: str) -> list[np.ndarray]:
        """Return the images of an input's packs or sequences, as arrays (image, height, width, channel)."""
        return [array.reshape(-1, *array.shape[-3:]) for array in map(open_array, self.folders(name))]

    def graded(self, name: str = "train") -> Graded:
        return Graded(Stack(self.images(name)), digits(self.stage.reads["grades"]))

    def sequences(self) -> Sequences:
        return open_sequences(self.store, list(self.stage.inputs["sequences"]))

    def weights(self, name: str) -> Path | None:
        """Return the folder of the pretrained weights in the key, on this node."""
        if (weights := self.stage.hints.get(name)) is None:
            return None
        folder = weights.obtain(self.stage.reads[name])
        return folder / "vae" if weights.use == "checkpoint's vae" else folder

    @contextmanager
    def result(self, scores: dict[str, float] | None = None, **facts: Any) -> Iterator[Path]:
        """Yield a folder to fill. `facts` replace what was measured, such as a precision that the model changed."""
        with self.store.writing(self.stage, self.scratch) as (out, recorded):
            yield out
            if scores is not None:
                write_json(out / SCORES, scores)
            recorded |= self._measurements() | facts
        files.remove(self.scratch)

    def _measurements(self) -> dict[str, Any]:
        measured: dict[str, Any] = {"seconds": time.monotonic() - self._started, "threads": self.threads}
        measured["versions"] = {name: version(name) for name in ("torch", "diffusers", "timm", "numpy")}
        if "device" in vars(self):
            measured |= {"device": self.device.name, "precision": self.device.precision, "gpus": self.gpu_share}
            measured["peak_bytes"] = self.device.peak_bytes()
        if len(self._progress_times) > 2:  # at the median pace, so without loading and warming up
            seconds, shares = np.diff(self._progress_times, axis=0).T
            measured["steady_seconds"] = float(np.median(seconds / shares))
        return measured

    def commit(self, scores: dict[str, float] | None, arrays: Mapping[str, np.ndarray] = {}, **facts: Any) -> None:
        """Store a result that consists of scores and arrays."""
        with self.result(scores, **facts) as out:
            for name, array in arrays.items():
                np.save(out / f"{name}.npy", array)

    def train(self, trainer: "Trainer") -> Curve:
        """Train from the stage's checkpoint, if it has one. A checkpoint on remote storage is written locally first."""
        from trainables.loop import Checkpoint, train

        stored_checkpoint = self.scratch / CHECKPOINT
        with ExitStack() as stack:
            if isinstance(stored_checkpoint, Path):
                stored_checkpoint.parent.mkdir(parents=True, exist_ok=True)
                file = stored_checkpoint
            else:
                file = stack.enter_context(self.store.cache.temporary()) / stored_checkpoint.name
                with suppress(FileNotFoundError):
                    files.download(stored_checkpoint, file)
            checkpoint = Checkpoint(
                file, self.checkpoint_seconds, lambda written, _: files.publish(written, stored_checkpoint)
            )
            return train(trainer, checkpoint, self.report)
