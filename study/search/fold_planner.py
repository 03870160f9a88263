"""Which folds to ask for, and when. The executor places the stages; this keeps it supplied with those worth computing.

A trial that is raced opens its next fold when the last has not put it clearly behind. Room that is left goes first to
a new trial that could start at once, and then to later folds of those that are running.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from study.search.proposals import Search
from study.workspace.records import NOT_FINITE, Configuration, Scores
from study.workspace.stage import Stage, walk

UNRACED_FIRST = 4
"""The race needs complete configurations to measure against, so the first ones take all their folds at once."""
MOST_AT_ONCE = 32


def missing_stages(stages: Iterable[Stage], is_stored: Callable[[Stage], bool]) -> dict[str, Stage]:
    """Return, by id, every stage that has to be computed before these are stored."""
    return {str(stage): stage for stage in walk(stages, is_stored).values()}


def ready_stages(missing: Mapping[str, Stage]) -> list[Stage]:
    """Return those of the missing stages that have all their inputs."""
    return [stage for stage in missing.values() if not any(str(needed) in missing for needed in stage.needs)]


@dataclass(eq=False)
class Trial:
    """A configuration while it is being scored."""

    configuration: Configuration
    targets: Sequence[Sequence[Stage]]
    """For each fold, the stages that hold its scores."""
    is_raced: bool
    missing: dict[int, dict[str, Stage]] = field(default_factory=dict)
    """For each fold that is open and not yet scored, its stages that are not yet stored, by id."""

    @property
    def name(self) -> str:
        """The name under which it requests stages."""
        return str(self.configuration.number)

    @property
    def is_running(self) -> bool:
        return self.configuration.state == "running"

    @property
    def awaits_score(self) -> bool:
        """Whether a fold is computed and has yet to enter the race, which may then prune the trial."""
        return not all(self.missing.values())

    @property
    def unopened(self) -> list[int]:
        opened = self.missing.keys() | self.configuration.scores.keys()
        return [fold for fold in range(len(self.targets)) if fold not in opened]


class FoldPlanner:
    """Decides which folds to open, and prunes the trials that the race has put behind.

    `load` gives the share of the cluster that a stage takes. `on_new_trial` is called before a trial's first fold.
    """

    def __init__(
        self,
        search: Search,
        is_stored: Callable[[Stage], bool],
        load: Callable[[Stage], float],
        on_new_trial: Callable[[Trial], None] = lambda _: None,
    ) -> None:
        self.search = search
        self.is_stored = is_stored
        self.load = load
        self.on_new_trial = on_new_trial
        self.trials: dict[int, Trial] = {}
        """The running trials, by their configurations' numbers."""
        inherited = search.configurations[: search.inherited]
        self._unfinished = deque(configuration for configuration in inherited if configuration.state == "running")

    def advance(self, supply: float = 1) -> Iterator[tuple[Trial, int]]:
        """Yield the folds to open now. A `supply` above 1 asks for more than the cluster has, so that it grows."""
        while True:
            if due := next(self._due(), None):
                yield self._open(*due)
            elif (load := sum(map(self.load, self.ready()))) > supply + 1e-9:
                return  # one stage too many is ready for the first free slot
            elif len(self.trials) < MOST_AT_ONCE and (configuration := self._next_configuration()):
                self._start(configuration)
            elif load < supply - 1e-9 and (spare := next(self._spare(), None)):
                yield self._open(*spare)
            else:
                return

    def ready(self) -> list[Stage]:
        """Return the stages that are wanted and have all their inputs, whether they run yet or not."""
        return ready_stages(self._wanted())

    def finished(self, stage_ids: Iterable[str]) -> None:
        """Note that these stages are now stored."""
        for stage_id in stage_ids:
            for missing in self._open_folds():
                missing.pop(stage_id, None)

    def scored(self, trial: Trial, fold: int, scores: Scores) -> None:
        """Record a fold's scores. The trial may then be complete, pruned, or failed for lack of an objective."""
        configuration = trial.configuration
        settings = self.search.settings
        # Only the search pursues the further objectives. A baseline has no generator for them to measure.
        required = settings.objectives if configuration.role == "search" else [settings.objective]
        if lacking := [name for name in required if not math.isfinite(scores.get(name, math.nan))]:
            return self.failed(trial, f"fold {fold}: {lacking[0]} {NOT_FINITE}", retry=False)
        del trial.missing[fold]
        finite = {name: value for name, value in scores.items() if math.isfinite(value)}
        configuration.scores = configuration.scores | {fold: finite}  # other threads may be reading the old one
        if len(configuration.scores) == len(trial.targets):
            configuration.state = "complete"
        elif self._should_prune(trial):
            configuration.state = "pruned"
        if not trial.is_running:
            self._end(trial)

    def failed(self, trial: Trial, error: str, retry: bool) -> None:
        """End the trial as failed."""
        trial.configuration.fail(error, retry)
        self._end(trial)

    def _end(self, trial: Trial) -> None:
        del self.trials[trial.configuration.number]
        self.search.tell(trial.configuration)

    def _next_configuration(self) -> Configuration | None:
        if self._unfinished:
            return self._unfinished.popleft()
        return self.search.propose(self._could_start) if self.trials else self.search.propose()

    def _start(self, configuration: Configuration) -> None:
        settings = self.search.settings
        is_raced = (
            settings.is_raced
            and configuration.role == "search"
            and configuration.number > self.search.searched[:UNRACED_FIRST][-1].number
        )
        trial = Trial(configuration, self.search.graph.targets(settings.configured(configuration.params)), is_raced)
        self.trials[configuration.number] = trial
        self.on_new_trial(trial)

    def _open(self, trial: Trial, fold: int) -> tuple[Trial, int]:
        trial.missing[fold] = self._missing(trial.targets[fold], self._wanted())
        return trial, fold

    def _due(self) -> Iterator[tuple[Trial, int]]:
        for trial in self.trials.values():
            if trial.unopened and not (trial.is_raced and trial.missing):
                yield trial, trial.unopened[0]

    def _spare(self) -> Iterator[tuple[Trial, int]]:
        """Yield the later folds that could start now, the earliest first."""
        undecided = {number: trial for number, trial in self.trials.items() if not trial.awaits_score}
        later = sorted((fold, number) for number, trial in undecided.items() for fold in trial.unopened)
        for fold, number in later:
            if self._could_start(self.trials[number].targets[fold]):
                yield self.trials[number], fold

    def _should_prune(self, trial: Trial) -> bool:
        """Return whether the trial is clearly behind, and stopping it would save any work."""
        if not trial.is_raced or not self.search.race.is_behind(trial.configuration.merits(self.search.settings)):
            return False
        return not all(self.is_stored(stage) for stages in trial.targets for stage in stages)

    def _could_start(self, stages: Sequence[Stage]) -> bool:
        wanted = self._wanted()
        missing = self._missing(stages, wanted)
        return not missing or any(str(stage) not in wanted for stage in ready_stages(missing))

    def _missing(self, stages: Sequence[Stage], wanted: dict[str, Stage]) -> dict[str, Stage]:
        return missing_stages(stages, lambda stage: str(stage) not in wanted and self.is_stored(stage))

    def _open_folds(self) -> Iterator[dict[str, Stage]]:
        return (missing for trial in self.trials.values() for missing in trial.missing.values())

    def _wanted(self) -> dict[str, Stage]:
        return {stage_id: stage for missing in self._open_folds() for stage_id, stage in missing.items()}
