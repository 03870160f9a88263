"""Values worth trying, in the order in which they deserve it."""

import heapq
import random
from collections.abc import Iterator, Sequence

import optuna

from search_spaces.settings import Settings
from search_spaces.space import Params
from study.search.generator_budget import GeneratorBudget
from study.search.optuna_view import OptunaView
from study.workspace.records import Configuration

ATTEMPTS = 8
RANDOM_FIRST = 8
REMEMBERED = 32
"""TPE sees this many of the best configurations and as many of the latest, so that its cost stops growing."""
Scored = Sequence[tuple[Configuration, list[float]]]
"""Configurations that have ended, with their estimated merits."""


class Candidates:
    """For the configuration of this `number`. With `scored`, TPE suggests them, and otherwise chance."""

    def __init__(self, view: OptunaView, generator_budget: GeneratorBudget, number: int, scored: Scored | None) -> None:
        self.view, self.generator_budget, self.scored = view, generator_budget, scored
        self.settings, self.asked = view.settings, list[Params]()
        seed = (self.settings.seed * 100_003 + number) % 2**32
        self.chooser = random.Random(seed)
        if scored is None:
            self.study = view.for_proposing(optuna.samplers.RandomSampler(seed), [])
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_FIRST)
            self.study = view.for_proposing(sampler, _remembered(scored, self.settings))

    def own_values(self) -> Iterator[Params]:
        """The study's fixed values, where the space holds them: in a preset, the papers'."""
        fixed = {name: self.settings.value(name) for name in self.settings.search.space}
        fixed = {name: value for name, value in fixed.items() if self.view.allows(name, value)}
        return (params | fixed for params in self._suggestions())

    def on_trained_generators(self) -> Iterator[Params]:
        for params in self._suggestions():
            if self.settings.search.adapts and self.generator_budget.is_free(params):
                yield params
            yield from self.generator_budget.on_trained(params)

    def on_a_new_generator(self) -> Iterator[Params]:
        """With the leader's cheap settings, so that the generator is judged on its own merit."""
        leader = max(self.scored, key=lambda own: own[1])[0].params if self.scored else {}
        kept = {name: value for name, value in leader.items() if name not in self.generator_budget.costly}
        for params in self._suggestions():
            moved = self.generator_budget.somewhere_new(params, self.chooser), params
            yield from (own | kept for own in moved if not self.generator_budget.is_free(own | kept))

    def _suggestions(self) -> Iterator[Params]:
        """The same ones each time, since asking TPE is what a proposal costs."""
        for attempt in range(ATTEMPTS):
            if attempt == len(self.asked):
                self.asked.append(self.view.ask(self.study))
            yield self.asked[attempt]


def _remembered(scored: Scored, settings: Settings) -> Scored:
    earlier, count = scored[:-REMEMBERED], len(settings.objectives)
    best = [own for i in range(count) for own in heapq.nlargest(REMEMBERED // count, earlier, lambda x: x[1][i])]  # noqa: B023
    return [*best, *scored[-REMEMBERED:]]
