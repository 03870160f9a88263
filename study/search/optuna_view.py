"""Optuna studies made from a study's records, which are the state."""

import json
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from search_spaces.metrics import METRICS
from search_spaces.settings import Settings
from search_spaces.space import Dimension, Params, Range, is_whole, tidy, values
from study.workspace.records import Configuration

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def _choice(value: Any) -> Any:
    """Optuna's choices must be plain values."""
    return json.dumps(value) if isinstance(value, list) else value


def params_of(trial: optuna.trial.BaseTrial) -> Params:
    params = {name: tidy(value) if isinstance(value, float) else value for name, value in trial.params.items()}
    return {name: json.loads(v) if isinstance(v, str) and v.startswith("[") else v for name, v in params.items()}


def distribution(settings: Settings, name: str, dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        held = (settings.canonical({name: value})[name] for value in values(name, dimension) or ())
        return CategoricalDistribution(list(dict.fromkeys(map(_choice, held))))
    if is_whole(name):
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


class OptunaView:
    def __init__(self, settings: Settings) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.settings = settings
        self.distributions = {name: distribution(settings, name, own) for name, own in settings.search.space.items()}

    def allows(self, name: str, value: Any) -> bool:
        own = self.distributions[name]
        try:
            return own._contains(own.to_internal_repr(_choice(value)))
        except (ValueError, TypeError):
            return False

    def of_finished(self, configurations: Sequence[Configuration]) -> optuna.Study:
        """The search as it went, for Optuna's plots."""
        names = self.settings.objectives
        directions: Any = ["maximize" if METRICS[name].maximise else "minimize" for name in names]
        study = optuna.create_study(study_name=self.settings.name, directions=directions)
        for own in configurations:
            if own.role == "search" and own.state in STATES:
                means = [own.value(name) for name in names] if own.state == "complete" else None
                study.add_trial(self.trial(own, STATES[own.state], means))
        return study

    def trial(self, own: Configuration, state: TrialState, scores: Any) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=state,
            values=scores,
            params={name: _choice(value) for name, value in own.params.items()},
            distributions={name: self.distributions[name] for name in own.params},
            user_attrs={"configuration": own.number},
        )

    def for_proposing(
        self, sampler: optuna.samplers.BaseSampler, scored: Sequence[tuple[Configuration, Sequence[float]]]
    ) -> optuna.Study:
        """A study in which each configuration counts as complete, with the given merits."""
        study = optuna.create_study(directions=["maximize"] * len(self.settings.objectives), sampler=sampler)
        study.add_trials([self.trial(own, TrialState.COMPLETE, merits) for own, merits in scored])
        return study

    def ask(self, study: optuna.Study) -> Params:
        trial = study.ask(self.distributions)
        study.tell(trial, state=TrialState.FAIL)  # what is run may differ from it, and samplers pass over a failure
        return params_of(trial)
