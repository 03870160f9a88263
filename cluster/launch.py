"""Running one training under Ray Train."""

from collections.abc import Callable
from pathlib import Path

from cluster.resources import Allocation


def train_on_workers(loop: Callable[[], None], allocation: Allocation, name: str, storage: Path) -> None:
    """Call `loop` on every worker, inside a torch process group. Raises what a worker raised."""
    from ray.train import RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer

    each = {"CPU": allocation.cpus, "GPU": allocation.gpus}
    scaling = ScalingConfig(num_workers=allocation.workers, use_gpu=allocation.gpus > 0, resources_per_worker=each)
    trainer = TorchTrainer(lambda: loop(), scaling_config=scaling, run_config=RunConfig(name, str(storage)))
    try:
        trainer.fit()
    except WorkerGroupError as failure:
        raise next(iter(failure.worker_failures.values()), failure) from None
