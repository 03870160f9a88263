"""Ray Train inside a placement group that it did not make. Train has no public way to be given one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray.util.placement_group import PlacementGroup

from cluster.ray_internals import (
    FixedScalingPolicy,
    PlacementGroupCleanerCallback,
    PlacementGroupHandle,
    TorchTrainer,
    WorkerGroup,
    WorkerGroupCallback,
)


class ReservedTrainer(TorchTrainer):
    """A TorchTrainer whose workers run in `reservation`, which it never removes."""

    def __init__(self, loop: Callable[[], None], reservation: PlacementGroup, **configs: Any) -> None:
        super().__init__(loop, **configs)
        self.reservation = reservation

    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner is a detached actor. With no dashboard to tell it of a kill, it would outlive even the job.
        usual = super()._create_default_callbacks()
        kept = [callback for callback in usual if not isinstance(callback, PlacementGroupCleanerCallback)]
        return [*kept, _UseReservation(self.reservation)]

    def _initialize_and_run_controller(self, **parts: Any) -> Any:
        parts["scaling_policy"] = _AskForNothing(parts["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**parts)


class _AskForNothing(FixedScalingPolicy):
    """Train would ask the autoscaler for nodes through a detached actor, which keeps them for minutes after a kill."""

    def after_controller_start(self, train_run_context: Any) -> None:
        """The reservation has already asked."""

    def _maybe_send_resource_request(self) -> None:
        """The reservation keeps its nodes up for as long as it is held."""


class _Borrowed(PlacementGroupHandle):
    def shutdown(self) -> None:
        """Leave the group to its holder. Train may start its workers in it again."""


class _UseReservation(WorkerGroupCallback):
    def __init__(self, reservation: PlacementGroup) -> None:
        self.reservation = reservation

    @contextmanager
    def on_worker_group_start(self) -> Iterator[None]:
        # This runs in the controller's process, which serves one training. `patch` fails if Ray drops the method.
        with patch.object(WorkerGroup, "_create_placement_group", return_value=_Borrowed(self.reservation)):
            yield
