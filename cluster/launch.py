"""Running one training under Ray Train."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray.util.placement_group import PlacementGroup

from cluster.faults import CERTAIN
from cluster.resources import Allocation


def storage_options(folder: Any) -> dict[str, Any]:
    """Return the options with which a `RunConfig` of Train or Tune stores in this folder or UPath."""
    if isinstance(folder, Path):
        return {"storage_path": str(folder)}
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    return {"storage_path": folder.path, "storage_filesystem": PyFileSystem(FSSpecHandler(folder.fs))}


def train_on_workers(
    loop: Callable[[], None], allocation: Allocation, reservation: PlacementGroup, storage: Any, cuda: bool
) -> None:
    """Call `loop` on every worker, inside a torch process group. Raises what a worker raised.

    The workers run in `reservation`, made for the same allocation. `storage` is a folder, or a UPath, that every node
    sees.
    """
    from ray.train import RunConfig, ScalingConfig, WorkerGroupError

    from cluster.process_group import process_group
    from cluster.reserved_trainer import ReservedTrainer

    name = uuid.uuid4().hex  # Train would resume whatever lay under an old name, and the loop has its own checkpoint
    run = RunConfig(name, **storage_options(storage))
    scaling = ScalingConfig(
        num_workers=allocation.workers, use_gpu=allocation.gpus > 0, resources_per_worker=allocation.bundle
    )
    # NCCL refuses two workers on one card.
    try:
        with process_group("nccl" if cuda and allocation.gpus > 0.5 else "gloo") as backend:
            configs = {"torch_config": backend, "scaling_config": scaling, "run_config": run}
            ReservedTrainer(lambda: loop(), reservation, **configs).fit()
    except WorkerGroupError as failure:
        # When one worker fails, the others fail in their next exchange, and any of them may be heard first.
        causes = sorted(failure.worker_failures.values(), key=lambda cause: not isinstance(cause, CERTAIN))
        raise next(iter(causes), failure) from None
