"""The executor that uses Ray. Ray starts only when a stage is missing, so a finished study runs again without it."""

import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import ray

from cluster import supply
from cluster.resources import Provision
from cluster.session import ray_session
from study.execution.broker import Broker
from study.execution.engine import Engine, allocate
from study.execution.news import News
from study.execution.preflight import provide, require_plugins, require_room, require_shared, require_weights, uses_cuda
from study.workspace.stage import Stage, walk

NODES_SECONDS = 2
GROWTH = 1.5
"""A cluster that can grow is kept supplied with this much more than it holds, so that it does."""


class RayEngine(Engine):
    """Hands stages to the broker, which runs them on the cluster."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.broker_name = f"broker-{uuid.uuid4().hex}"
        self.broker: Any = None
        self._provision: Provision | None = None
        self._is_elastic = False
        self._nodes_read_at = 0.0
        self._fitting: set[tuple[str, int]] = set()
        """The kinds and batch sizes of the stages that are known to fit the cluster."""

    def start(self) -> Provision:
        """Start or join Ray unless that has been done. Raises InputError if the cluster cannot run the study."""
        if self._provision is None:
            self.enter_context(ray_session(self.settings.resources.address))
            provision = provide(self.settings.resources, self.settings.splits.folds, self.say)
            self._require_room(provision, self.expected)
            cuda = uses_cuda(provision, self.say)
            require_shared(self.folder.path)
            require_weights(self.revisions)
            require_plugins(self.settings.loaded_plugins)
            self._is_elastic = supply.is_elastic()
            self.nodes = supply.nodes()
            actor = ray.remote(Broker).options(
                name=self.broker_name, num_cpus=0, max_concurrency=100_000, scheduling_strategy=supply.beside_me()
            )
            self.broker = actor.remote(self.store, self.folder.scratch, provision, self.nodes, cuda)
            self._provision = provision
            self.callback(self._stop)
        return self._provision

    @property
    def supply(self) -> float:
        return GROWTH if self._is_elastic else 1

    def load(self, stage: Stage) -> float:
        return allocate(self.start(), stage, self.nodes).load(self.nodes)

    def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        # A stage that was not foreseen, and fits no node, would wait for ever.
        self._require_room(self.start(), walk(stages, self.store.has).values())
        self.broker.open.remote(requester, group, stages)

    def dismiss(self, requester: str) -> None:
        if self.broker:
            self.broker.close.remote(requester)

    def _next_news(self, seconds: float) -> News:
        if time.monotonic() - self._nodes_read_at > NODES_SECONDS:
            self.nodes = supply.nodes()
            self._nodes_read_at = time.monotonic()
        return ray.get(self.broker.news.remote(self.nodes, seconds))

    def _require_room(self, provision: Provision, stages: Iterable[Stage]) -> None:
        sizes = {(stage.kind, stage.batch_size): stage for stage in stages if stage.kind != "pack"}
        require_room(provision, [stage for size, stage in sizes.items() if size not in self._fitting], self.say)
        self._fitting.update(sizes)

    def _stop(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self.broker.stop.remote(), timeout=10)
            last_news = ray.get(self.broker.news.remote(self.nodes, 0), timeout=10)
            self.usage.update(last_news.finished, {})
        ray.kill(self.broker)
        self.broker = None
        with suppress(ray.exceptions.RayError, OSError):
            supply.on_every_node(self.store.cache.clear, seconds=10)
