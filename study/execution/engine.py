"""The driver's hold on Ray. It starts only when a stage is missing, so a finished study runs again without it."""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import ray

from cluster import supply
from cluster.resources import Node, Provision
from cluster.session import ray_session
from search_spaces.errors import InputError, StudyFailed
from search_spaces.settings import Settings
from study.execution.broker import Broker, allocate
from study.execution.preflight import provide, require_room, require_shared, require_weights, uses_cuda
from study.execution.usage import Usage
from study.stages.scores import scores_of
from study.stages.weights import Revisions
from study.workspace.layout import StudyFolder
from study.workspace.records import Scores
from study.workspace.stage import Stage, walk
from study.workspace.store import Store

Groups = Sequence[Sequence[Stage]]
NODES_SECONDS = 2


class Engine(ExitStack):
    """The cluster must fit the `expected` stages, and its nodes must have all the weights in `revisions`."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        folder: StudyFolder,
        usage: Usage,
        expected: Sequence[Stage],
        revisions: Revisions,
        say: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.settings, self.store, self.folder, self.usage = settings, store, folder, usage
        self.expected, self.say = expected, say
        self.revisions = revisions
        self.fitting: set[tuple[str, int]] = set()
        """The kinds and batch sizes of the stages that are known to fit the cluster."""
        self.name = f"broker-{uuid.uuid4().hex}"
        self.broker: Any = None
        self.provision: Provision | None = None
        self.nodes: list[Node] = []
        self.is_elastic, self.nodes_read_at = False, 0.0

    def start(self) -> Provision:
        if self.provision is None:
            self.enter_context(ray_session(self.settings.resources.address))
            provision = provide(self.settings.resources, self.settings.splits.folds, self.say)
            self._require_room(provision, self.expected)
            cuda = uses_cuda(provision, self.say)
            require_shared(self.folder.path)
            require_weights(self.revisions)
            self.is_elastic, self.nodes = supply.is_elastic(), supply.nodes()
            actor = ray.remote(Broker).options(
                name=self.name, num_cpus=0, max_concurrency=100_000, scheduling_strategy=supply.beside_me()
            )
            self.broker = actor.remote(self.store, self.folder.scratch, provision, self.nodes, cuda)
            self.provision = provision
            self.callback(self._stop)
        return self.provision

    def load(self, stage: Stage) -> float:
        """The share of the cluster, as it is now, that the stage would take."""
        return allocate(self.start(), stage, self.nodes).load(self.nodes)

    def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        # A stage that was not foreseen, and fits no node, would wait for ever.
        self._require_room(self.start(), walk(stages, self.store.has).values())
        self.broker.open.remote(requester, group, stages)

    def dismiss(self, requester: str) -> None:
        if self.broker:
            self.broker.close.remote(requester)

    def poll(self) -> list[str]:
        """Bring the usage up to date. Returns the places of the stages that have finished since the last poll."""
        if not self.broker:
            return []
        if time.monotonic() - self.nodes_read_at > NODES_SECONDS:
            self.nodes, self.nodes_read_at = supply.nodes(), time.monotonic()
        news = ray.get(self.broker.news.remote(self.nodes))
        for note in news.notes:
            self.say(note)
        self.usage.update(news.finished, news.running)
        return news.finished

    def ask(self, requester: str, groups: Groups) -> Callable[[], list[Scores]]:
        """Start on whatever is missing. The function that is returned waits, and gives each group's scores."""
        self.usage.claim(requester, [stage for group in groups for stage in group])
        missing = [index for index, group in enumerate(groups) if not all(map(self.store.has, group))]
        for index in missing:
            self.open(requester, index, groups[index])

        def answer() -> list[Scores]:
            for index in range(len(missing)):
                coming = self.broker.outcome.remote(requester, index)
                while not ray.wait([coming], timeout=0.5)[0]:
                    self.poll()
                if (outcome := ray.get(coming)).error:
                    self.dismiss(requester)
                    if outcome.error == "InputError":
                        raise InputError(outcome.message)
                    raise StudyFailed(f"A stage of the {requester} failed: {outcome.error}: {outcome.message}")
            if missing:
                self.poll()
                self.usage.used(requester, [stage for group in groups for stage in group])
            return [scores_of(self.store, group) for group in groups]

        return answer

    def _require_room(self, provision: Provision, stages: Iterable[Stage]) -> None:
        sizes = {(stage.kind, stage.batch_size): stage for stage in stages if stage.kind != "pack"}
        require_room(provision, [stage for size, stage in sizes.items() if size not in self.fitting], self.say)
        self.fitting.update(sizes)

    def _stop(self) -> None:
        cache = self.store.cache
        with suppress(ray.exceptions.RayError):
            ray.get(self.broker.stop.remote(), timeout=10)
            self.usage.update(ray.get(self.broker.news.remote(self.nodes), timeout=10).finished, {})
        ray.kill(self.broker)
        self.broker = None
        with suppress(ray.exceptions.RayError, OSError):
            supply.on_every_node(cache.clear, seconds=10)
