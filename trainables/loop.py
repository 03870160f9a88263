"""Every model shares this training loop. It steps a trainer, reports progress, checkpoints and resumes."""

import json
import math
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainables.datasets import stream
from trainables.devices import average_over_workers, rank
from trainables.saving import write_tensors

Curve = list[dict[str, float]]
CURVE_POINTS = 100


class Trainer(Protocol):
    """A trainer is what the loop needs of a model in training."""

    seed: int
    steps: int

    @property
    def state(self) -> Mapping[str, Any]:
        """This names everything that changes in training, each with a `state_dict` of tensors."""

    def step(self, step: int) -> dict[str, Tensor]:
        """Take step number `step`, whose draws follow from the seed and that number alone. Returns its losses."""

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is a file that is replaced every so many seconds.

    `publish` moves a newly written one to where it is kept.
    """

    file: Path
    seconds: float
    publish: Callable[[Path, Path], object] = Path.replace

    def write(self, trainer: Trainer, done: int, curve: Curve) -> None:
        """Save the trainer's state after `done` steps, with the loss curve so far."""
        tensors = {}
        for part_name, part in trainer.state.items():
            for name, tensor in part.state_dict().items():
                tensors[f"{part_name}/{name}"] = tensor
        partial = self.file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            write_tensors(tensors, partial, {"done": str(done), "curve": json.dumps(curve)})
            self.publish(partial, self.file)
        finally:
            partial.unlink(missing_ok=True)

    def restore(self, trainer: Trainer) -> tuple[int, Curve]:
        """Load the trainer's state, if any was written whole. Returns the number of steps done and their curve."""
        try:
            saved = safe_open(self.file, "pt")
        except (FileNotFoundError, SafetensorError):
            return 0, []
        with saved:
            names = saved.keys()
            for part_name, part in trainer.state.items():
                prefix = f"{part_name}/"
                names_in_part = [name for name in names if name.startswith(prefix)]
                part.load_state_dict({name.removeprefix(prefix): saved.get_tensor(name) for name in names_in_part})
            metadata = saved.metadata()
            return int(metadata["done"]), json.loads(metadata["curve"])


def train(
    trainer: Trainer, checkpoint: Checkpoint | None = None, report: Callable[[float, Curve], None] | None = None
) -> Curve:
    """Run the trainer to its last step, telling `report` how far it is. Raises FloatingPointError if it diverges."""
    start, curve = checkpoint.restore(trainer) if checkpoint else (0, [])
    steps_per_point = math.ceil(trainer.steps / CURVE_POINTS)
    saved_at = time.monotonic()
    for step in range(start, trainer.steps):
        dropout_seed = int(stream(trainer.seed, "dropout", step).integers(2**62))
        _seed_dropout(dropout_seed + rank())
        losses = trainer.step(step)
        steps_done = step + 1
        # Reading a loss waits for the GPU, so only the curve's points are read.
        if steps_done % steps_per_point == 0 or steps_done == trainer.steps:
            curve.append({"step": steps_done, **_read_losses(losses, steps_done)})
            if report and rank() == 0:
                report(steps_done / trainer.steps, curve)
        if checkpoint and rank() == 0 and time.monotonic() - saved_at >= checkpoint.seconds:
            checkpoint.write(trainer, steps_done, curve)
            saved_at = time.monotonic()
    return curve


def _seed_dropout(seed: int) -> None:
    """Seed torch, but not by `torch.manual_seed`, which takes a stack trace for every kind of unused device."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def _read_losses(losses: dict[str, Tensor], done: int) -> dict[str, float]:
    """Return the losses' means over the workers. Raises FloatingPointError if one is not finite."""
    values = torch.stack([loss.detach().float() for loss in losses.values()])
    average_over_workers([values])
    point = dict(zip(losses, values.tolist(), strict=True))
    for name, value in point.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"training diverged: {name} is {value} at step {done}; lower the learning rate")
    return point
