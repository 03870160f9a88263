"""What the driver asks of an executor, whether that is Ray or this process."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from cluster.resources import Allocation, Node, Provision
from search_spaces.errors import InputError, StudyFailed
from search_spaces.settings import Settings
from search_spaces.stage_kinds import stage_kind
from study.execution.news import News, Outcome
from study.execution.usage import Usage
from study.stages.scores import scores_of
from study.stages.weights import Revisions
from study.workspace.layout import StudyFolder
from study.workspace.records import Scores
from study.workspace.stage import Stage
from study.workspace.store import Store

Groups = Sequence[Sequence[Stage]]
WAIT_SECONDS = 0.5


def allocate(provision: Provision, stage: Stage, nodes: Sequence[Node]) -> Allocation:
    """Return the cores, GPUs and workers that the stage takes on these nodes."""
    return provision.allocation(stage.kind, stage_kind(stage.kind).runs_a_model, stage.batch_size, nodes)


class Engine(ExitStack, ABC):
    """Computes stages. A requester, such as a trial, opens groups of them, such as its folds, and hears how each ends.

    The machines must fit the `expected` stages, and have all the weights in `revisions`.
    """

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
        self.settings = settings
        self.store = store
        self.folder = folder
        self.usage = usage
        self.expected = expected
        self.revisions = revisions
        self.say = say
        self.nodes: list[Node] = []
        self._unread: dict[str, list[Outcome]] = defaultdict(list)

    @property
    @abstractmethod
    def supply(self) -> float:
        """How much load to keep ready, where 1 fills the machines."""

    @abstractmethod
    def load(self, stage: Stage) -> float:
        """Return the share of the machines, as they are now, that the stage would take."""

    @abstractmethod
    def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        """Request these stages and all that they rest on. A later `poll` brings the outcome."""

    @abstractmethod
    def dismiss(self, requester: str) -> None:
        """Drop the requester's open groups, and stop the stages that nobody else waits for."""

    @abstractmethod
    def _next_news(self, seconds: float) -> News:
        """Let the work advance, and return what has happened."""

    def poll(self, seconds: float = WAIT_SECONDS) -> News:
        """Return the news, and bring the usage up to date. Ray waits up to `seconds` for an outcome."""
        news = self._next_news(seconds)
        for note in news.notes:
            self.say(note)
        self.usage.update(news.finished, news.running)
        return news

    def ask(self, requester: str, groups: Groups) -> Callable[[], list[Scores]]:
        """Request whatever is missing. The function that is returned waits, and gives each group's scores."""
        stages = list(itertools.chain(*groups))
        self.usage.claim(requester, stages)
        missing = [index for index, group in enumerate(groups) if not all(map(self.store.has, group))]
        for index in missing:
            self.open(requester, index, groups[index])

        def answer() -> list[Scores]:
            for _ in missing:
                self._require_success(self._next_outcome(requester))
            if missing:
                self.usage.used(requester, stages)
            return [scores_of(self.store, group) for group in groups]

        return answer

    def _next_outcome(self, requester: str) -> Outcome:
        while not self._unread[requester]:
            for outcome in self.poll().outcomes:
                self._unread[outcome.requester].append(outcome)
        return self._unread[requester].pop(0)

    def _require_success(self, outcome: Outcome) -> None:
        if outcome.error:
            self.dismiss(outcome.requester)
            if outcome.error == "InputError":
                raise InputError(outcome.message)
            raise StudyFailed(f"A stage of the {outcome.requester} failed: {outcome.error}: {outcome.message}")
