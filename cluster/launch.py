"""Running one training under Ray Train."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster.resources import Allocation
from search_spaces.errors import InputError

CERTAIN = (FloatingPointError, InputError, MemoryError)
"""Faults that another attempt on the same machines would meet again."""


def train_on_workers(loop: Callable[[], None], allocation: Allocation, storage: Any, cuda: bool) -> None:
    """Call `loop` on every worker, inside a torch process group. Raises what a worker raised.

    `storage` is a folder, or a UPath, that every node sees. Train waits for its workers for as long as it takes.
    """
    from pyarrow.fs import FSSpecHandler, PyFileSystem
    from ray.train import RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer

    from cluster.process_group import process_group

    name = uuid.uuid4().hex  # Train would resume whatever lay under an old name, and the loop has its own checkpoint
    if isinstance(storage, Path):
        run = RunConfig(name, str(storage))
    else:
        run = RunConfig(name, storage.path, PyFileSystem(FSSpecHandler(storage.fs)))
    scaling = ScalingConfig(
        num_workers=allocation.workers, use_gpu=allocation.gpus > 0, resources_per_worker=allocation.bundle
    )
    # NCCL refuses two workers on one card.
    try:
        with process_group("nccl" if cuda and allocation.gpus > 0.5 else "gloo") as backend:
            TorchTrainer(lambda: loop(), torch_config=backend, scaling_config=scaling, run_config=run).fit()
    except WorkerGroupError as failure:
        # When one worker fails, the others fail in their next exchange, and any of them may be heard first.
        causes = sorted(failure.worker_failures.values(), key=lambda cause: not isinstance(cause, CERTAIN))
        raise next(iter(causes), failure) from None
