"""The driver's hold on Ray. It starts only when a stage is missing, so a finished study runs again without it."""

import itertools
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray

from cluster.resources import Allocation
from cluster.session import on_node, ray_session, require_shared
from search_spaces.errors import InputError, StudyFailed
from search_spaces.settings import Resources
from study.broker import Broker
from study.records import Ledger, Scores
from study.store import Stage, Store
from study.workspace import StudyFolder


def cause_of(error: BaseException) -> BaseException:
    """What the stage raised, without Ray's wrappings."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return error


class Engine:
    def __init__(self, resources: Resources, store: Store, folder: StudyFolder, ledger: Ledger, stack: ExitStack):
        self.resources, self.store, self.folder, self.stack = resources, store, folder, stack
        self.ledger, self.ledger_file = ledger, folder.new_ledger_file()
        self.allocation: Allocation | None = None
        self.broker: Any = None
        self.name = f"broker-{uuid.uuid4().hex}"

    def start(self) -> Allocation:
        if self.allocation is None:
            self.stack.enter_context(ray_session(self.resources.address))
            require_shared(self.folder.path)
            self.allocation = Allocation.within(ray.cluster_resources(), self.resources)
            self.stack.enter_context(self._running(self.allocation))
        return self.allocation

    def poll(self) -> Ledger:
        """The latest that is known of the stages. Safe from any thread."""
        if broker := self.broker:
            with suppress(ray.exceptions.RayError):
                self.ledger = ray.get(broker.snapshot.remote(), timeout=5)
        return self.ledger

    def scores(self, asker: str, groups: Sequence[Sequence[Stage]]) -> list[Scores]:
        """Each group's scores, computing what is missing."""
        if all(map(self.store.has, itertools.chain(*groups))):
            return list(map(self.store.scores, groups))
        self.start()
        ray.get(self.broker.expect.remote(asker, groups))
        try:
            return ray.get([self.broker.scores.remote(asker, index) for index in range(len(groups))])
        except ray.exceptions.RayError as error:
            cause = cause_of(error)
            if isinstance(cause, InputError):
                raise cause from None
            raise StudyFailed(f"A stage of the {asker} failed: {type(cause).__name__}: {cause}") from error

    @contextmanager
    def _running(self, allocation: Allocation) -> Iterator[None]:
        # On the driver's node, whose loss ends the run in any case. Every waiting fold is one call in progress.
        here = on_node(ray.get_runtime_context().get_node_id())
        actor = ray.remote(Broker).options(
            name=self.name, num_cpus=0, max_concurrency=100_000, scheduling_strategy=here
        )
        seconds = self.resources.checkpoint_seconds
        broker: Any = actor.remote(self.store, self.folder.scratch, allocation, seconds, self.ledger, self.ledger_file)
        self.broker = broker
        try:
            yield
        finally:
            self.broker = None
            with suppress(ray.exceptions.RayError):
                ray.get(broker.save.remote(), timeout=10)
            ray.kill(broker)
