"""Which configuration to score next."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna

from search_spaces.errors import InputError
from search_spaces.registry import generator_names
from search_spaces.settings import Settings
from search_spaces.space import Params, grid, is_finite
from study.search.candidates import Candidates
from study.search.generator_budget import GeneratorBudget
from study.search.optuna_view import OptunaView
from study.search.racing import Race
from study.stages.graph import FoldGraph, Graph
from study.workspace.records import Configuration
from study.workspace.stage import Stage
from study.workspace.store import Store

BASELINE = {"augmentation.source": "none"}
LAST_ATTEMPTS = 100
Wanted = Callable[[Sequence[Stage]], bool]


class Search:
    """Proposes each distinct configuration once: the search's, for each of them its baseline, and then the arms.

    A `blind` search does not look at scores. It is for counting the work ahead.
    """

    def __init__(
        self, settings: Settings, graph: Graph, known: Sequence[Configuration], store: Store, blind: bool = False
    ) -> None:
        self.settings, self.graph, self.configurations = settings, graph, list(known)
        self.inherited, self.is_over = len(known), False
        """Whether the search's own budget or space is used up."""
        self.race, self.optuna = Race(len(graph.division.folds)), OptunaView(settings)
        self.adapts = settings.search.adapts
        self.learns, self._is_held_back = self.adapts and not blind, False
        self.generator_budget = GeneratorBudget(settings, graph, store.has if self.adapts else lambda _: False)
        self.known = {(own.role, own.arm, own.identity) for own in known}
        self.searched = [own for own in known if own.role == "search"]
        self._scored: list[tuple[Configuration, list[float]]] = []
        self._grid, self._ready = grid(settings.search.space), deque[Configuration]()
        for own in self.searched:
            self.generator_budget.add(own, is_resumed=True)
            self._add_baseline(own.params)
            self.tell(own)
        if self.adapts and self.generator_budget.costly:
            self.generator_budget.adopt(_stored_generators(store), self.optuna.allows)
        self._arms = ((name, params) for name in settings.arms for params in arm_candidates(settings, name))

    def tell(self, own: Configuration) -> None:
        """Learn from a configuration that has ended."""
        if own.role == "search" and own.state in ("complete", "pruned"):
            merits = own.merits(self.settings)
            if own.state == "complete":
                self.race.add(merits)
            self._scored.append((own, self.race.estimate(merits)))

    def propose(self, is_wanted: Wanted = lambda _: True) -> Configuration | None:
        """The next configuration. TPE offers only one whose first fold `is_wanted` now, and may have more later."""
        self.is_over |= len(self.searched) >= self.settings.search.most_trials
        if not self._ready and not self.is_over and (params := self._next(is_wanted)) is not None:
            self._add_baseline(params)
            self._add("search", None, params)
            self.searched.append(self.configurations[-1])
            self.generator_budget.add(self.configurations[-1])
        while not self._ready and self.is_over and (arm := next(self._arms, None)):
            self._add("arm", *arm)
        return self._ready.popleft() if self._ready else None

    def _add_baseline(self, params: Params) -> None:
        """The same without synthetic images. So the baseline gets every regressor setting that the search tried."""
        if self.settings.metric.family == "grading":
            about_lists = ("regressor.listnet_weight", "regressor.lists")
            kept = {
                name: own
                for name, own in params.items()
                if self.settings.is_about_the_grader(name) and name not in about_lists
            }
            self._add("baseline", None, kept | BASELINE)

    def _add(self, role: Any, arm: str | None, params: Params) -> None:
        identity = self.graph.identity(self.settings.configured(params))
        if (role, arm, identity) not in self.known:
            self.known.add((role, arm, identity))
            number = self.configurations[-1].number + 1 if self.configurations else 0
            own = Configuration(number=number, role=role, arm=arm, params=params, identity=identity)
            self.configurations.append(own)
            self._ready.append(own)

    def _next(self, is_wanted: Wanted) -> Params | None:
        """The first candidate that is valid, unseen and wanted."""
        self._is_held_back = False
        for candidate in self._candidates():
            try:
                params = self.settings.applicable(candidate, self.settings.search.space)
                configured = self.settings.configured(params)
                if self.adapts and not is_wanted(FoldGraph(self.graph, configured, 0).objective()):
                    self._is_held_back = True
                elif ("search", None, self.graph.identity(configured)) not in self.known:
                    return params
            except InputError:  # each value was checked, but not every combination
                continue
        self.is_over = not self._is_held_back
        return None

    def _candidates(self) -> Iterator[Params]:
        search, generator_budget, number = self.settings.search, self.generator_budget, len(self.configurations)
        if search.sampler != "grid":
            offers = Candidates(self.optuna, generator_budget, number, self._scored if self.learns else None)
            if not self.searched:
                yield from offers.own_values()
            if generator_budget.is_due(len(self.searched)):
                yield from offers.on_a_new_generator()
            yield from offers.on_trained_generators()
            # Machines are idle, or the generators at hand have no new configuration left.
            if generator_budget.is_affordable() or not self._is_held_back:
                yield from offers.on_a_new_generator()
        if self._is_held_back:
            return
        # A sampler's repeats must not end the search early.
        if is_finite(search.space):
            yield from grid(search.space) if self.adapts else iter(lambda: next(self._grid, None), None)
        else:
            anywhere = self.optuna.for_proposing(optuna.samplers.RandomSampler(number), [])
            yield from (self.optuna.ask(anywhere) for _ in range(LAST_ATTEMPTS))


def arm_candidates(settings: Settings, name: str) -> list[Params]:
    space = settings.arm_space(name)
    return [settings.applicable(settings.arms[name].set | point, space) for point in grid(space)]


def _stored_generators(store: Store) -> Iterator[Params]:
    """The settings of every generator in the store, by dotted name."""
    for kind in generator_names():
        for place in filter(store.has, store.stage_ids(kind)):
            settings = store.facts(place)["reads"]["settings"]
            yield {f"{kind}.{name}": value for name, value in settings.items()} | {"augmentation.source": kind}
