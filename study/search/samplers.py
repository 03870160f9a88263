"""Where the search's points come from: a grid, chance, or the user's Optuna sampler. `shared_tpe` holds the default."""

import inspect
import re
from collections.abc import Iterator, Sequence
from pkgutil import resolve_name

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from search_spaces.errors import InputError
from search_spaces.search import SAMPLERS
from search_spaces.settings import Settings
from search_spaces.space import Params, grid, is_finite
from study.search.optuna_view import STATES, OptunaView
from study.workspace.records import Configuration

MOST_REPEATS = 100
"""A sampler is taken to have nothing new after this many suggestions in a row that cannot run."""
REPEATS_BEFORE_WAITING = 8
"""While trials are running, a sampler that repeats itself this often is asked again only when one has ended."""


def seed_for(settings: Settings, number: int) -> int:
    """Return the seed of the search's trial of this number, so that a resumed search draws as it would have."""
    return (settings.seed * 100_003 + number) % 2**32


def load_sampler(settings: Settings, earlier_trials: int = 0) -> BaseSampler | None:
    """Return the sampler that `search.sampler` imports, or None for a built-in one. Raises InputError.

    The import string names a sampler, or a class or function that makes one. That is given a `seed` if it takes one.
    """
    name = settings.search.sampler
    if name in SAMPLERS:
        return None
    try:
        found = resolve_name(name)
        if callable(found):
            takes_seed = "seed" in inspect.signature(found).parameters
            found = found(seed=seed_for(settings, earlier_trials)) if takes_seed else found()
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"search.sampler: {name!r} gives no sampler: {type(error).__name__}: {error}. Name an importable class or "
            "function that needs no arguments, such as optuna.samplers.QMCSampler, or pass study.run a sampler."
        ) from None
    if not isinstance(found, BaseSampler):
        raise InputError(
            f"search.sampler: {name!r} gives a {type(found).__name__}, which is no Optuna sampler. Name one, such as "
            "optuna.samplers.QMCSampler."
        )
    return found


def sampler_name(sampler: object) -> str:
    """Return the `search.sampler` under which a sampler object is recorded. Raises InputError if it is none."""
    if not isinstance(sampler, BaseSampler):
        raise InputError(f"sampler: {sampler!r} is no Optuna sampler. Give an instance, such as TPESampler(seed=0).")
    return re.sub(r"[^\w.]", "_", f"{type(sampler).__module__}.{type(sampler).__name__}")


class Proposer:
    """Offers points until the search accepts one. The search passes over a point that is invalid or not new."""

    can_wait = False
    """Whether the search may pass over a point that could not start at once. It then sets `is_waiting`."""
    is_waiting = False
    """Whether it ran out of points only for now, and may have more when a trial has ended."""

    def points(self, number: int) -> Iterator[Params]:
        """Yield points for the search's trial of this number."""
        raise NotImplementedError

    def passed_over(self, repeated: Configuration | None) -> None:
        """Hear that the last point was invalid or, if `repeated` is given, the same as that configuration."""

    def accepted(self, configuration: Configuration) -> None:
        """Hear that the last point runs as this configuration."""

    def ended(self, configuration: Configuration) -> None:
        """Hear that a configuration is complete, pruned or failed, in this run or an earlier one."""


class GridProposer(Proposer):
    """Offers each point of the grid once, in order."""

    def __init__(self, settings: Settings) -> None:
        self._remaining = grid(settings.search.space)

    def points(self, number: int) -> Iterator[Params]:
        return self._remaining


class RandomProposer(Proposer):
    """Offers independent uniform draws, whatever the scores and whatever is stored."""

    def __init__(self, view: OptunaView) -> None:
        self.view = view

    def points(self, number: int) -> Iterator[Params]:
        study = self.view.for_proposing(optuna.samplers.RandomSampler(seed_for(self.view.settings, number)), [])
        for _ in range(MOST_REPEATS):
            yield self.view.suggest(study.ask())
        if is_finite(self.view.space):  # chance must not end a search whose space is nearly used up
            yield from grid(self.view.space)


class _StoppableStudy(optuna.Study):
    """A sampler that has run out of points stops its study, which Optuna allows only inside `optimize`."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class SamplerProposer(Proposer):
    """Offers exactly what the user's sampler suggests, and tells it how each trial ends."""

    def __init__(self, view: OptunaView, sampler: BaseSampler, searched: Sequence[Configuration]) -> None:
        self.view = view
        self.searched = searched
        storage = optuna.storages.InMemoryStorage()
        optuna.create_study(study_name=view.settings.name, storage=storage, directions=view.directions)
        self.study = _StoppableStudy(view.settings.name, storage, sampler, optuna.pruners.NopPruner())
        self._running: dict[int, optuna.Trial] = {}

    def points(self, number: int) -> Iterator[Params]:
        if self.is_waiting:
            return
        has_running = any(configuration.state == "running" for configuration in self.searched)
        # A sampler with a fixed seed begins a resumed study with the points that it gave before.
        for _ in range(number + (REPEATS_BEFORE_WAITING if has_running else MOST_REPEATS)):
            if self.study.is_stopped:
                return
            self._last = self.study.ask()
            yield self.view.suggest(self._last)
        self.is_waiting = has_running

    def passed_over(self, repeated: Configuration | None) -> None:
        if repeated and repeated.state in STATES:
            self._tell(self._last, repeated)
        else:
            self.study.tell(self._last, state=TrialState.FAIL)

    def accepted(self, configuration: Configuration) -> None:
        self._running[configuration.number] = self._last

    def ended(self, configuration: Configuration) -> None:
        self.is_waiting = False
        if trial := self._running.pop(configuration.number, None):
            self._tell(trial, configuration)
        else:
            self.study.add_trial(self.view.ended_trial(configuration))

    def _tell(self, trial: optuna.Trial, configuration: Configuration) -> None:
        if len(self.view.directions) == 1:  # Optuna takes no intermediate values with several objectives
            for fold, value in self.view.fold_values(configuration).items():
                trial.report(value, fold)
        self.study.tell(trial, self.view.means(configuration), STATES[configuration.state])
