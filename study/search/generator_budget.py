"""The generators that a search has paid for or found stored, and when it is time to pay for another."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from search_spaces.components import GeneratorSpec
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.space import Params, Range, landmarks
from search_spaces.stage_kinds import trains_a_generator
from study.stages.graph import FoldGraph, Graph
from study.workspace.records import Configuration
from study.workspace.stage import Stage, digest, walk

FEWEST_TRIALS, MOST_TRIALS = 2, 12


class GeneratorBudget:
    """A generator is known by the values of the costly settings: those of a generator's training, and the source."""

    def __init__(self, settings: Settings, graph: Graph, is_stored: Callable[[Stage], bool]) -> None:
        self.settings, self.graph, self.is_stored = settings, graph, is_stored
        about_generators = ("augmentation.source", *(f"{name}." for name in settings.specs(GeneratorSpec)))
        self.costly = [name for name in settings.search.space if name.startswith(about_generators)]
        self.values: dict[str, Params] = {}
        self.tried: dict[str, list[Configuration]] = defaultdict(list)
        self.paid = 0
        self.trials_each = settings.search.trials_per_generator or FEWEST_TRIALS

    def add(self, own: Configuration, is_resumed: bool = False) -> None:
        name, trainings, rest = self._split(own.params)
        if name not in self.values and trainings and (is_resumed or not all(map(self.is_stored, trainings))):
            self.paid += 1
        self.values.setdefault(name, {key: value for key, value in own.params.items() if key in self.costly})
        self.tried[name].append(own)
        if trainings and not self.settings.search.trials_per_generator:
            # The dearer a training is beside a trial on it, the more trials it should serve: as the square root, which
            # is how two-level sampling divides a budget.
            ratio = trainings[0].work / max(1, sum(stage.work for stage in rest))
            self.trials_each = min(MOST_TRIALS, max(FEWEST_TRIALS, round(2 * math.sqrt(ratio))))

    def adopt(self, stored: Iterable[Mapping[str, Any]], allows: Callable[[str, Any], bool]) -> None:
        """Learn of the generators that other studies trained, from their settings by dotted name."""
        for settings in stored:
            values = {name: settings.get(name, self.settings.value(name)) for name in self.costly}
            if all(allows(name, value) for name, value in values.items()) and self.is_free(values):
                self.values.setdefault(self._split(values)[0], values)

    def is_free(self, params: Params) -> bool:
        name, trainings, _ = self._split(params)
        return name in self.values or all(map(self.is_stored, trainings))

    def is_due(self, trials: int) -> bool:
        """Whether the generators paid for have served their trials, and another would still get some."""
        return trials >= self.trials_each * max(1, self.paid) and self.is_affordable()

    def is_affordable(self) -> bool:
        return self.paid < max(1, round(self.settings.search.most_trials / self.trials_each + 0.01))

    def on_trained(self, params: Params) -> list[Params]:
        """The same cheap settings on each generator at hand: first on any that is hardly tried, then on the nearest."""
        alive = [name for name in self.values if {own.state for own in self.tried[name]} != {"failed"}]

        def order(name: str) -> tuple[bool, float, int]:
            trials = len(self.tried[name])
            distance = sum(self._apart(key, params[key], value) for key, value in self.values[name].items())
            return not 0 < trials < FEWEST_TRIALS, distance, trials

        return [params | self.values[name] for name in sorted(alive, key=order)]

    def somewhere_new(self, params: Params, chooser: random.Random) -> Params:
        """With each costly setting moved to a landmark that no generator is near, while there is one."""
        moved = dict(params)
        for name in self.costly:
            options, seen = self._landmarks(name), [own[name] for own in self.values.values() if name in own]
            if far := [own for own in options if all(self._apart(name, own, other) > 0.25 for other in seen)]:
                moved[name] = chooser.choice(far)
        return moved

    def _landmarks(self, name: str) -> Sequence[Any]:
        return [self.settings.canonical({name: own})[name] for own in landmarks(name, self.settings.search.space[name])]

    def _apart(self, name: str, one: Any, other: Any) -> float:
        """From 0 to 1."""
        dimension = self.settings.search.space[name]
        if isinstance(dimension, Range):
            return abs(dimension.share_of(one) - dimension.share_of(other))
        return float(one != other)

    def _split(self, params: Params) -> tuple[str, list[Stage], list[Stage]]:
        """In the first fold: the generator's name, its trainings from last to first, and the stages after them."""
        try:
            wanted = FoldGraph(self.graph, self.settings.configured(params), 0).objective()
        except InputError:
            return "", [], []
        trainings = [stage for stage in walk(wanted).values() if trains_a_generator(stage.kind)]
        rest = list(walk(wanted, lambda stage: trains_a_generator(stage.kind)).values())
        return digest(sorted(map(str, trainings))), trainings, rest
