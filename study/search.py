"""Which configuration to score next."""

import heapq
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna

from search_spaces.errors import InputError
from search_spaces.resources import GENERATORS
from search_spaces.settings import Settings
from search_spaces.space import Params, grid, is_finite
from study.graph import FoldGraph, Graph
from study.investments import Investments
from study.optuna_view import OptunaView, holds
from study.racing import Merits, Race
from study.records import Configuration
from study.stage import Stage
from study.store import Store

BASELINE = {"augmentation.source": "none"}
ATTEMPTS, LAST_ATTEMPTS = 8, 100
RANDOM_FIRST = 8
REMEMBERED = 32
"""TPE sees this many of the best configurations and as many of the latest, so that its cost stops growing."""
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
        # Only TPE adapts. The other samplers give the same points whatever is stored and however fast it runs.
        self.adapts, self.blind = settings.search.sampler == "tpe", blind
        self.investments = Investments(settings, graph, store.has if self.adapts else lambda _: False)
        self.known = {(own.role, own.arm, own.identity) for own in known}
        self.searched = [own for own in known if own.role == "search"]
        self._scored: list[tuple[Configuration, list[float]]] = []
        self._grid, self._ready = grid(settings.search.space), deque[Configuration]()
        for own in self.searched:
            self.investments.add(own, is_resumed=True)
            self._add_baseline(own.params)
            self.tell(own)
        if self.adapts and self.investments.costly:
            self.investments.adopt(_stored_generators(store), self._allows)
        self._arms = ((name, params) for name in settings.arms for params in arm_candidates(settings, name))

    def merits(self, own: Configuration) -> Merits:
        return {fold: self.settings.merits(scores) for fold, scores in own.scores.items()}

    def tell(self, own: Configuration) -> None:
        """Learn from a configuration that has ended."""
        if own.role == "search" and own.state in ("complete", "pruned"):
            if own.state == "complete":
                self.race.add(self.merits(own))
            self._scored.append((own, self.race.estimate(self.merits(own))))

    def propose(self, is_wanted: Wanted = lambda _: True) -> Configuration | None:
        """The next configuration. TPE offers only one whose first fold `is_wanted` now, and may have more later."""
        self.is_over |= len(self.searched) >= self.settings.search.most_trials
        if not self._ready and not self.is_over and (params := self._next(is_wanted)) is not None:
            self._add_baseline(params)
            self._add("search", None, params)
            self.searched.append(self.configurations[-1])
            self.investments.add(self.configurations[-1])
        while not self._ready and self.is_over and (arm := next(self._arms, None)):
            self._add("arm", *arm)
        return self._ready.popleft() if self._ready else None

    def _add_baseline(self, params: Params) -> None:
        """The same without synthetic images. So the baseline gets every regressor setting that the search tried."""
        if self.settings.metric.family == "grading":
            about_lists = ("regressor.listnet_weight", "regressor.lists")
            kept = {
                name: own for name, own in params.items() if name.startswith("regressor.") and name not in about_lists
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
        search, investments = self.settings.search, self.investments
        if search.sampler != "grid":
            seed = (self.settings.seed * 100_003 + len(self.configurations)) % 2**32
            study, chooser = self._study(seed), random.Random(seed)
            asked: list[Params] = []

            def suggestions() -> Iterator[Params]:
                for attempt in range(ATTEMPTS):
                    if attempt == len(asked):
                        asked.append(self.optuna.ask(study))
                    yield asked[attempt]

            def cheap() -> Iterator[Params]:
                for params in suggestions():
                    yield from [params] if self.adapts and investments.is_free(params) else []
                    yield from investments.on_trained(params)

            def dear() -> Iterator[Params]:
                # With the leader's cheap settings, a new generator is judged on its own merit.
                leader = max(self._scored, key=lambda own: own[1])[0].params if self._learns and self._scored else {}
                kept = {name: value for name, value in leader.items() if name not in investments.costly}
                for params in suggestions():
                    moved = investments.somewhere_new(params, chooser), params
                    yield from (own | kept for own in moved if not investments.is_free(own | kept))

            if not self.searched:  # the study's own values come first: in a preset, the papers'
                fixed = {name: self.settings.value(name) for name in search.space}
                fixed = {name: value for name, value in fixed.items() if self._allows(name, value)}
                yield from (params | fixed for params in suggestions())
            if investments.is_due(len(self.searched)):
                yield from dear()
            yield from cheap()
            # Machines are idle, or the generators at hand have no new configuration left.
            if investments.is_affordable() or not self._is_held_back:
                yield from dear()
        if self._is_held_back:
            return
        # A sampler's repeats must not end the search early.
        if is_finite(search.space):
            yield from grid(search.space) if self.adapts else iter(lambda: next(self._grid, None), None)
        else:
            anywhere = self.optuna.for_proposing(optuna.samplers.RandomSampler(len(self.configurations)), [])
            yield from (self.optuna.ask(anywhere) for _ in range(LAST_ATTEMPTS))

    @property
    def _learns(self) -> bool:
        return self.adapts and not self.blind

    def _study(self, seed: int) -> optuna.Study:
        if not self._learns:
            return self.optuna.for_proposing(optuna.samplers.RandomSampler(seed), [])
        earlier, latest = self._scored[:-REMEMBERED], self._scored[-REMEMBERED:]
        count = len(self.settings.objectives)
        best = [own for i in range(count) for own in heapq.nlargest(REMEMBERED // count, earlier, lambda x: x[1][i])]  # noqa: B023
        return self.optuna.for_proposing(
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_FIRST), best + latest
        )

    def _allows(self, name: str, value: Any) -> bool:
        return holds(self.optuna.distributions[name], value)


def arm_candidates(settings: Settings, name: str) -> list[Params]:
    space = settings.arm_space(name)
    return [settings.applicable(settings.arms[name].set | point, space) for point in grid(space)]


def _stored_generators(store: Store) -> Iterator[Params]:
    """The settings of every generator in the store, by dotted name."""
    for kind in GENERATORS:
        for place in filter(store.has, store.places(kind)):
            settings = store.facts(place)["reads"]["settings"]
            yield {f"{kind}.{name}": value for name, value in settings.items()} | {"augmentation.source": kind}
