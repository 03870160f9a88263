"""The generators that a search has trained or found stored, and when it is time to train another."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from search_spaces.errors import InputError
from search_spaces.registry import generator_names
from search_spaces.settings import Settings
from search_spaces.space import Params, Range, landmarks
from search_spaces.stage_kinds import trains_a_generator
from study.search.optuna_view import Scored
from study.stages.graph import FoldGraph, Graph
from study.workspace.records import Configuration
from study.workspace.stage import Stage, digest, walk
from study.workspace.store import Store

FEWEST_TRIALS = 2
MOST_TRIALS = 12
NEAR = 0.25
"""Two values are near if at most this share of their range lies between them."""


class FirstFold(NamedTuple):
    """A configuration's stages in its first fold."""

    generator_id: str
    trainings: list[Stage]
    """The trainings of generators, from last to first."""
    later_stages: list[Stage]


class GeneratorBudget:
    """Shares generators among trials. The costly settings, those of a training and the source, define a generator."""

    def __init__(self, settings: Settings, graph: Graph, store: Store) -> None:
        self.settings = settings
        self.graph = graph
        self.store = store
        self.costly = settings.swept_generator_settings
        self.generators: dict[str, Params] = {}
        """The costly settings of each generator at hand, by its id."""
        self.trials: dict[str, list[Configuration]] = defaultdict(list)
        self.trained_here: set[str] = set()
        self.trials_each = settings.search.trials_per_generator or FEWEST_TRIALS

    def add(self, configuration: Configuration, is_resumed: bool = False) -> None:
        """Count a trial towards its generator's quota."""
        generator_id, trainings, later_stages = self._first_fold(configuration.params)
        if generator_id not in self.generators:
            costly_values = {name: value for name, value in configuration.params.items() if name in self.costly}
            self.generators[generator_id] = costly_values
            if trainings and (is_resumed or not all(map(self.store.has, trainings))):
                self.trained_here.add(generator_id)
        self.trials[generator_id].append(configuration)
        if trainings and not self.settings.search.trials_per_generator:
            # A new generator is trained every N trials. N is 2 sqrt(generator cost / trial cost), which is how
            # two-level sampling divides a budget.
            ratio = trainings[0].work / max(1, sum(stage.work for stage in later_stages))
            self.trials_each = min(MOST_TRIALS, max(FEWEST_TRIALS, round(2 * math.sqrt(ratio))))

    def adopt_stored(self, allows: Callable[[str, Any], bool]) -> None:
        """Take in the generators that other studies trained, if the space `allows` their settings."""
        for stored in _stored_generators(self.store) if self.costly else ():
            values = {name: stored.get(name, self.settings.value(name)) for name in self.costly}
            if all(allows(name, value) for name, value in values.items()) and self.is_trained(values):
                self.generators.setdefault(self._first_fold(values).generator_id, values)

    def is_trained(self, params: Params) -> bool:
        """Return whether these settings need no training that is not already stored or requested."""
        fold = self._first_fold(params)
        return fold.generator_id in self.generators or all(map(self.store.has, fold.trainings))

    def is_due(self, trials: int) -> bool:
        """Return True if every trained generator has had its quota of trials, and the budget allows another."""
        return trials >= self.trials_each * max(1, len(self.trained_here)) and self.is_affordable()

    def is_affordable(self) -> bool:
        """Return whether the study has enough trials for one more generator."""
        return len(self.trained_here) < max(1, round(self.settings.search.most_trials / self.trials_each + 0.01))

    def ranked(self, scored: Scored) -> list[Params]:
        """Return the costly settings of each generator at hand: first any that is hardly tried, and then the best."""
        merit_of = {configuration.number: merits[0] for configuration, merits in scored}

        def priority(generator_id: str) -> tuple[bool, float, int]:
            trials = self.trials[generator_id]
            is_hardly_tried = len(trials) < (FEWEST_TRIALS if generator_id in self.trained_here else 1)
            best = max((merit_of.get(trial.number, -math.inf) for trial in trials), default=-math.inf)
            return is_hardly_tried, best, -len(trials)

        working = [key for key in self.generators if {trial.state for trial in self.trials[key]} != {"failed"}]
        return [self.generators[key] for key in sorted(working, key=priority, reverse=True)]

    def unexplored_values(self, chooser: random.Random) -> Params:
        """Return a landmark that no generator is near, for each costly setting that still has one."""
        unexplored = {}
        for name in self.costly:
            seen = [generator[name] for generator in self.generators.values() if name in generator]
            far = [value for value in self._landmarks(name) if not any(self._is_near(name, value, s) for s in seen)]
            if far:
                unexplored[name] = chooser.choice(far)
        return unexplored

    def _landmarks(self, name: str) -> Sequence[Any]:
        dimension = self.settings.search.space[name]
        return [self.settings.canonical({name: value})[name] for value in landmarks(name, dimension)]

    def _is_near(self, name: str, value: Any, other: Any) -> bool:
        dimension = self.settings.search.space[name]
        if isinstance(dimension, Range):
            return abs(dimension.share_of(value) - dimension.share_of(other)) <= NEAR
        return value == other

    def _first_fold(self, params: Params) -> FirstFold:
        try:
            targets = FoldGraph(self.graph, self.settings.configured(params), 0).objective()
        except InputError:
            return FirstFold("", [], [])
        trainings = [stage for stage in walk(targets).values() if trains_a_generator(stage.kind)]
        later_stages = list(walk(targets, lambda stage: trains_a_generator(stage.kind)).values())
        return FirstFold(digest(sorted(map(str, trainings))), trainings, later_stages)


def _stored_generators(store: Store) -> Iterator[Params]:
    """Yield the settings of every generator in the store, by dotted name."""
    for kind in generator_names():
        for stage_id in filter(store.has, store.stage_ids(kind)):
            settings = store.facts(stage_id)["reads"]["settings"]
            yield {f"{kind}.{name}": value for name, value in settings.items()} | {"augmentation.source": kind}
