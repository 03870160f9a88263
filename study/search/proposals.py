"""Which configuration to score next."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from optuna.samplers import BaseSampler

from search_spaces.errors import InputError
from search_spaces.ranking import RANKING_SETTINGS
from search_spaces.settings import Settings
from search_spaces.space import Params, grid
from study.search.generator_budget import GeneratorBudget
from study.search.optuna_view import OptunaView
from study.search.racing import Race
from study.search.samplers import GridProposer, Proposer, RandomProposer, SamplerProposer, load_sampler
from study.search.shared_tpe import SharedTpeProposer
from study.stages.graph import FoldGraph, Graph
from study.workspace.records import Configuration
from study.workspace.stage import Stage
from study.workspace.store import Store

BASELINE = {"augmentation.source": "none"}
CouldStart = Callable[[Sequence[Stage]], bool]


class Search:
    """Proposes each distinct configuration once: the search's, for each of them its baseline, and then the arms.

    A `blind` search is for counting the work ahead. It looks at no score, and draws at random in place of a user's
    sampler. `sampler` stands in for the one that the settings name.
    """

    def __init__(
        self,
        settings: Settings,
        graph: Graph,
        known: Sequence[Configuration],
        store: Store,
        blind: bool = False,
        sampler: BaseSampler | None = None,
    ) -> None:
        self.settings = settings
        self.graph = graph
        self.configurations = list(known)
        self.inherited = len(known)
        """This many of the configurations come from earlier runs."""
        self.searched = [configuration for configuration in known if configuration.role == "search"]
        self.is_over = False
        """Whether the search's own budget or space is used up."""
        self.race = Race(len(graph.division.folds))
        self._by_identity = {(earlier.role, earlier.arm, earlier.identity): earlier for earlier in known}
        self._scored: list[tuple[Configuration, list[float]]] = []
        self._queue = deque[Configuration]()
        self._arms = ((name, params) for name in settings.arms for params in arm_candidates(settings, name))
        self._proposer = self._new_proposer(store, blind, sampler)
        for configuration in self.searched:
            self._add_baseline(configuration.params)
            self.tell(configuration)

    def tell(self, configuration: Configuration) -> None:
        """Learn from a configuration that has ended."""
        if configuration.role != "search" or configuration.state == "running":
            return
        self._proposer.ended(configuration)
        merits = configuration.merits(self.settings)
        if configuration.state == "complete":
            self.race.add(merits)
        if configuration.state != "failed":
            self._scored.append((configuration, self.race.estimate(merits)))

    def propose(self, could_start: CouldStart = lambda _: True) -> Configuration | None:
        """Return the next configuration, or None if there is none for now.

        The default sampler offers only one whose first fold `could_start` at once.
        """
        self.is_over |= len(self.searched) >= self.settings.search.most_trials
        if not self._queue and not self.is_over and (params := self._next_params(could_start)) is not None:
            self._add_baseline(params)
            self._add("search", None, params)
            self.searched.append(self.configurations[-1])
            self._proposer.accepted(self.configurations[-1])
        while not self._queue and self.is_over and (arm := next(self._arms, None)):
            self._add("arm", *arm)
        return self._queue.popleft() if self._queue else None

    def _new_proposer(self, store: Store, blind: bool, sampler: BaseSampler | None) -> Proposer:
        name = self.settings.search.sampler
        view = OptunaView(self.settings)
        if name == "grid":
            return GridProposer(self.settings)
        if name == "tpe":
            budget = GeneratorBudget(self.settings, self.graph, store)
            for configuration in self.searched:
                budget.add(configuration, is_resumed=True)
            budget.adopt_stored(view.allows)
            return SharedTpeProposer(view, budget, [] if blind else self._scored)
        if not blind and (sampler := sampler or load_sampler(self.settings, len(self.searched))):
            return SamplerProposer(view, sampler, self.searched)
        return RandomProposer(view)

    def _add_baseline(self, params: Params) -> None:
        """Add the same configuration without synthetic images, so that the baseline tries every regressor setting."""
        if self.settings.metric.family == "grading":
            about_ranking = {f"regressor.{name}" for name in RANKING_SETTINGS}
            kept = [name for name in params if self.settings.is_about_the_grader(name) and name not in about_ranking]
            self._add("baseline", None, {name: params[name] for name in kept} | BASELINE)

    def _add(self, role: Any, arm: str | None, params: Params) -> None:
        identity = self.graph.identity(self.settings.configured(params))
        if (role, arm, identity) not in self._by_identity:
            number = self.configurations[-1].number + 1 if self.configurations else 0
            configuration = Configuration(number=number, role=role, arm=arm, params=params, identity=identity)
            self._by_identity[role, arm, identity] = configuration
            self.configurations.append(configuration)
            self._queue.append(configuration)

    def _next_params(self, could_start: CouldStart) -> Params | None:
        """Return the first point on offer that is valid, is new, and need not wait."""
        proposer = self._proposer
        for point in proposer.points(len(self.searched)):
            try:
                params = self.settings.applicable(point, self.settings.search.space)
                configured = self.settings.configured(params)
                if proposer.can_wait and not could_start(FoldGraph(self.graph, configured, 0).objective()):
                    proposer.is_waiting = True
                elif repeated := self._by_identity.get(("search", None, self.graph.identity(configured))):
                    proposer.passed_over(repeated)
                else:
                    return params
            except InputError:  # each value was checked, but not every combination
                proposer.passed_over(None)
        self.is_over = not proposer.is_waiting
        return None


def arm_candidates(settings: Settings, name: str) -> list[Params]:
    """Return the settings of each configuration that an arm chooses among."""
    space = settings.arm_space(name)
    return [settings.applicable(settings.arms[name].set | point, space) for point in grid(space)]
