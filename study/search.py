"""Which configuration to score next."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.space import Dimension, Params, grid, is_finite, is_whole, tidy
from study.graph import GENERATORS, FoldGraph, Graph
from study.records import Configuration
from study.store import walk

BASELINE = {"augmentation.source": "none"}
ATTEMPTS = 24
RANDOM_FIRST = 8
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def _choice(value: Any) -> Any:
    """Optuna's choices must be plain values."""
    return json.dumps(value) if isinstance(value, list) else value


def distribution(settings: Settings, name: str, dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(
            list(dict.fromkeys(_choice(settings.canonical({name: v})[name]) for v in dimension))
        )
    if is_whole(name):
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def holds(own: BaseDistribution, value: Any) -> bool:
    try:
        return own._contains(own.to_internal_repr(_choice(value)))
    except (ValueError, TypeError):
        return False


class OptunaView:
    """An Optuna study of the finished configurations. The records are the state; this is rebuilt from them."""

    def __init__(self, settings: Settings, sampler: optuna.samplers.BaseSampler | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        direction = StudyDirection.MAXIMIZE if settings.metric.maximise else StudyDirection.MINIMIZE
        self.study = optuna.create_study(study_name=settings.name, direction=direction, sampler=sampler)
        self.distributions = {name: distribution(settings, name, own) for name, own in settings.search.space.items()}
        self.objective, self._told = settings.objective, set[int]()

    def tell(self, configurations: Iterable[Configuration]) -> None:
        for own in configurations:
            if own.role == "search" and own.state in STATES and own.number not in self._told:
                self._told.add(own.number)
                trial = optuna.trial.create_trial(
                    state=STATES[own.state],
                    value=own.value(self.objective),
                    params={name: _choice(value) for name, value in own.params.items()},
                    distributions=self.distributions,
                    user_attrs={"configuration": own.number},
                )
                self.study.add_trial(trial)

    def ask(self) -> Params:
        trial = self.study.ask(self.distributions)
        # What is run may differ from this suggestion, and `tell` adds that. Samplers pass over a failed trial.
        self.study.tell(trial, state=TrialState.FAIL)
        params = {name: tidy(value) if isinstance(value, float) else value for name, value in trial.params.items()}
        return {name: json.loads(v) if isinstance(v, str) and v.startswith("[") else v for name, v in params.items()}


class Search:
    """Proposes each distinct configuration once: the arms, the search, and for each of the search's its baseline."""

    def __init__(self, settings: Settings, graph: Graph, configurations: Sequence[Configuration], blind: bool = False):
        """A `blind` search does not look at scores. It is for counting the work ahead."""
        self.settings, self.graph, self.configurations = settings, graph, list(configurations)
        search, seed = settings.search, (settings.seed + len(configurations)) % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if search.sampler == "tpe" and not blind:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_FIRST)
        self.optuna = OptunaView(settings, sampler)
        self.known = {(own.role, own.arm, own.identity) for own in configurations}
        searched = [own.params for own in configurations if own.role == "search"]
        self.generators = {self._generator(params): params for params in searched}
        self.tried = Counter(map(self._generator, searched))
        self._grid = grid(search.space)

    def proposals(self) -> Iterator[Configuration]:
        """Each is proposed when it is asked for, from the scores in `self.configurations` by then."""
        for own in [own for own in self.configurations if own.role == "search"]:
            yield from self._baseline_of(own.params)
        while self.tried.total() < self.settings.search.trials and (params := self._next()) is not None:
            generator = self._generator(params)
            self.generators.setdefault(generator, params)
            self.tried[generator] += 1
            yield from self._baseline_of(params)
            yield from self._if_new("search", None, params)
        for name in self.settings.arms:
            for params in arm_candidates(self.settings, name):
                yield from self._if_new("arm", name, params)

    def _baseline_of(self, params: Params) -> Iterator[Configuration]:
        """The same without synthetic images. So the baseline gets every regressor setting that the search tried."""
        if self.settings.metric.family == "grading":
            about_lists = ("regressor.listnet_weight", "regressor.lists")
            kept = {
                name: own for name, own in params.items() if name.startswith("regressor.") and name not in about_lists
            }
            yield from self._if_new("baseline", None, kept | BASELINE)

    def _if_new(self, role: Any, arm: str | None, params: Params) -> Iterator[Configuration]:
        identity = self.graph.identity(self.settings.configured(params))
        if (role, arm, identity) not in self.known:
            self.known.add((role, arm, identity))
            number = len(self.configurations)
            self.configurations.append(
                Configuration(number=number, role=role, arm=arm, params=params, identity=identity)
            )
            yield self.configurations[-1]

    def _next(self) -> Params | None:
        """The first candidate that is valid and unseen, or None when the space is used up."""
        for candidate in self._candidates():
            try:
                params = self.settings.canonical(candidate)
                identity = self.graph.identity(self.settings.configured(params))
            except InputError:  # each value was checked, but not every combination
                continue
            if ("search", None, identity) not in self.known:
                return params
        return None

    def _candidates(self) -> Iterator[Params]:
        search = self.settings.search
        if search.sampler != "grid":
            self.optuna.tell(self.configurations)
            for attempt in range(ATTEMPTS):
                params = self.optuna.ask()
                if not self.tried:  # the study's own values come first: in a preset, the papers'
                    own = {name: self.settings.value(name) for name in params}
                    params |= {name: v for name, v in own.items() if holds(self.optuna.distributions[name], v)}
                elif attempt < ATTEMPTS // 2 and self.tried.total() < search.trials_per_generator * len(self.tried):
                    params = self._on_trained_generator(params)
                yield params
        if is_finite(search.space):  # samplers repeat themselves, but a repeat must not end the search early
            while (point := next(self._grid, None)) is not None:
                yield point

    def _on_trained_generator(self, params: Params) -> Params:
        """With the costly settings of the generator that has been tried least, unless its own is already paid for."""
        if self._generator(params) in self.generators:
            return params
        trained = self.generators[min(self.generators, key=self.tried.__getitem__)]
        return params | {
            name: own for name, own in trained.items() if name.startswith((*GENERATORS, "augmentation.source"))
        }

    def _generator(self, params: Params) -> tuple[str, ...]:
        try:
            stages = FoldGraph(self.graph, self.settings.configured(params), 0).scoring(
                [self.settings.metric.family], "validation"
            )
        except InputError:
            return ()
        return tuple(sorted(key for key, stage in walk(stages).items() if stage.kind in GENERATORS))


def arm_candidates(settings: Settings, name: str) -> list[Params]:
    return [settings.canonical(settings.arms[name].set | point) for point in grid(settings.arm_space(name))]
