"""The default sampler: TPE on trials that share their generators.

The generator budget fixes a trial's generator, as `Study.enqueue_trial` does, and TPE suggests the other settings.
"""

import heapq
import itertools
import random
from collections.abc import Iterator

import optuna

from search_spaces.settings import Settings
from search_spaces.space import Params
from study.search.generator_budget import GeneratorBudget
from study.search.optuna_view import OptunaView, Scored, as_choices
from study.search.samplers import Proposer, RandomProposer, seed_for
from study.workspace.records import Configuration

ATTEMPTS = 8
FEWEST_STARTUP_TRIALS = 2
MOST_STARTUP_TRIALS = 8
REMEMBERED = 32
"""TPE sees this many of the best configurations and as many of the latest, so that its cost stops growing."""


def startup_trials(settings: Settings) -> int:
    """Return how many trials must have ended before TPE takes over from chance: a fifth of the study's, from 2 to 8."""
    return min(MOST_STARTUP_TRIALS, max(FEWEST_STARTUP_TRIALS, settings.search.most_trials // 5))


class SharedTpeProposer(Proposer):
    """Offers points on the generators at hand, and on a new one when that is due. The search keeps `scored` current."""

    can_wait = True

    def __init__(self, view: OptunaView, budget: GeneratorBudget, scored: Scored) -> None:
        self.view = view
        self.settings = view.settings
        self.budget = budget
        self.scored = scored

    def points(self, number: int) -> Iterator[Params]:
        self.is_waiting = False
        seed = seed_for(self.settings, number)
        chooser = random.Random(seed)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trials(self.settings))
        study = self.view.for_proposing(sampler, self._remembered())
        if number == 0:
            yield from (self._ask(study, self._default_values()) for _ in range(ATTEMPTS))
        if self.budget.is_due(number):
            yield from self._on_a_new_generator(study, chooser)
        yield from self._on_trained_generators(study)
        # Machines are idle, or the generators at hand have no new configuration left.
        if self.budget.is_affordable() or not self.is_waiting:
            yield from self._on_a_new_generator(study, chooser)
        if not self.is_waiting:  # TPE's repeats must not end the search early
            yield from RandomProposer(self.view).points(number)

    def accepted(self, configuration: Configuration) -> None:
        self.budget.add(configuration)

    def _default_values(self) -> Params:
        """Return the study's fixed values, where the space holds them. In a preset they are the papers'."""
        values = {name: self.settings.value(name) for name in self.view.space}
        return {name: value for name, value in values.items() if self.view.allows(name, value)}

    def _on_trained_generators(self, study: optuna.Study) -> Iterator[Params]:
        generators = self.budget.ranked(self.scored)
        for generator in itertools.islice(itertools.cycle(generators), max(ATTEMPTS, len(generators))):
            yield self._ask(study, generator)

    def _on_a_new_generator(self, study: optuna.Study, chooser: random.Random) -> Iterator[Params]:
        """Yield points with the leader's cheap settings, so that the generator is judged on its own merit."""
        leader = max(self.scored, key=lambda entry: entry[1])[0].params if self.scored else {}
        cheap = {name: value for name, value in leader.items() if name not in self.budget.costly}
        for _ in range(ATTEMPTS if self.budget.costly else 0):
            # Unexplored values may have to wait for another training, so TPE also gets to choose the generator.
            for generator in (self.budget.unexplored_values(chooser), {}):
                params = self._ask(study, cheap | generator)
                if not self.budget.is_trained(params):
                    yield params

    def _ask(self, study: optuna.Study, fixed: Params) -> Params:
        study.enqueue_trial(as_choices(fixed))
        trial = study.ask()
        params = self.view.suggest(trial)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # so that it does not sway the next attempt
        return params

    def _remembered(self) -> Scored:
        earlier = self.scored[:-REMEMBERED]
        objectives = len(self.settings.objectives)

        def best_on(objective: int) -> Scored:
            return heapq.nlargest(REMEMBERED // objectives, earlier, key=lambda entry: entry[1][objective])

        return [*itertools.chain(*map(best_on, range(objectives))), *self.scored[-REMEMBERED:]]
