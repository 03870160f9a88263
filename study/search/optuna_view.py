"""A study's space and configurations in Optuna's terms. The records are the state, and Optuna's studies follow them."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from search_spaces.errors import InputError
from search_spaces.metrics import METRICS
from search_spaces.settings import Settings
from search_spaces.space import Dimension, Params, Range, condition, is_whole, landmarks, tidy, values
from study.workspace.records import Configuration

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
Scored = Sequence[tuple[Configuration, list[float]]]
"""Configurations that have ended, each with its estimated merit on every objective."""


def as_choices(params: Params) -> Params:
    """Return the settings as Optuna holds them. Its choices must be plain values, so a list becomes JSON."""
    return {name: _to_choice(value) for name, value in params.items()}


def params_of(trial: optuna.trial.BaseTrial) -> Params:
    """Return the settings that an Optuna trial stands for."""
    return {name: _from_choice(choice) for name, choice in trial.params.items()}


def _to_choice(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _from_choice(choice: Any) -> Any:
    if isinstance(choice, float):
        return tidy(choice)
    return json.loads(choice) if isinstance(choice, str) and choice.startswith("[") else choice


def distribution(settings: Settings, name: str, dimension: Dimension) -> BaseDistribution:
    """Return Optuna's distribution for one dimension of the space."""
    if not isinstance(dimension, Range):
        held = (settings.canonical({name: value})[name] for value in values(name, dimension) or ())
        return CategoricalDistribution(list(dict.fromkeys(map(_to_choice, held))))
    if is_whole(name):
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


class OptunaView:
    """Translates between a study and Optuna."""

    def __init__(self, settings: Settings) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.settings = settings
        self.space = settings.search.space
        self.distributions = {name: distribution(settings, name, dimension) for name, dimension in self.space.items()}
        self.directions: Any = ["maximize" if METRICS[name].maximise else "minimize" for name in settings.objectives]

    def allows(self, name: str, value: Any) -> bool:
        """Return whether the space holds this value of the setting."""
        allowed = self.distributions[name]
        try:
            return allowed._contains(allowed.to_internal_repr(_to_choice(value)))
        except (ValueError, TypeError):
            return False

    def suggest(self, trial: optuna.Trial) -> Params:
        """Have the trial's sampler suggest each setting whose condition holds."""
        for name, allowed in self.distributions.items():
            if not self._is_swept(name, params_of(trial)):
                continue
            if isinstance(allowed, CategoricalDistribution):
                trial.suggest_categorical(name, allowed.choices)
            elif isinstance(allowed, IntDistribution):
                trial.suggest_int(name, allowed.low, allowed.high, step=allowed.step, log=allowed.log)
            elif isinstance(allowed, FloatDistribution):
                trial.suggest_float(name, allowed.low, allowed.high, step=allowed.step, log=allowed.log)
        return params_of(trial)

    def means(self, configuration: Configuration) -> Any:
        """Return each objective's mean over the folds, or None unless the configuration is complete."""
        is_complete = configuration.state == "complete"
        return [configuration.value(name) for name in self.settings.objectives] if is_complete else None

    def fold_values(self, configuration: Configuration) -> dict[int, float]:
        """Return the first objective's score in each fold. These are a trial's intermediate values."""
        return {fold: scores[self.settings.objective] for fold, scores in sorted(configuration.scores.items())}

    def ended_trial(self, configuration: Configuration) -> FrozenTrial:
        """Return the trial of a configuration that is complete, pruned or failed.

        A pruned one has its mean so far, since optuna-dashboard does not draw the folds of a trial without a value.
        """
        means = None
        if configuration.state != "failed":
            means = [statistics.fmean(configuration.values(name)) for name in self.settings.objectives]
        trial = self._trial(configuration, STATES[configuration.state], means)
        trial.intermediate_values = self.fold_values(configuration)
        return trial

    def for_proposing(self, sampler: optuna.samplers.BaseSampler, scored: Scored) -> optuna.Study:
        """Return a study in which each configuration counts as complete, with the given merits."""
        study = optuna.create_study(directions=["maximize"] * len(self.settings.objectives), sampler=sampler)
        study.add_trials([self._trial(configuration, TrialState.COMPLETE, merits) for configuration, merits in scored])
        return study

    def _trial(self, configuration: Configuration, state: TrialState, scores: Any) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=state,
            values=scores,
            params=as_choices(configuration.params),
            distributions={name: self.distributions[name] for name in configuration.params},
            user_attrs={"configuration": configuration.number},
        )

    def _is_swept(self, name: str, earlier: Params) -> bool:
        dimension = self.space[name]
        if not condition(dimension):
            return True
        try:
            return name in self.settings.applicable(earlier | {name: landmarks(name, dimension)[0]}, self.space)
        except InputError:  # the settings so far may be valid only together with later ones
            return True
