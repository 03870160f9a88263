"""Which folds to ask for, and when. Ray places the stages; this only keeps it supplied with those worth computing.

A configuration that is raced goes on to its next fold when the last has not put it clearly behind. Room that is left
goes first to a new configuration that could start at once, and then to later folds of those under way.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from study.search.proposals import Search
from study.workspace.records import NOT_FINITE, Configuration, Scores
from study.workspace.stage import Stage, walk

UNRACED_FIRST = 4
"""The race needs complete configurations to measure against, so the first ones take all their folds at once."""
MOST_AT_ONCE = 32


@dataclass
class Entrant:
    own: Configuration
    targets: Sequence[Sequence[Stage]]
    is_raced: bool
    missing: dict[int, dict[str, Stage]] = field(default_factory=dict)
    """For each fold that is open and not yet scored, its stages that are not yet stored, by place."""

    @property
    def unopened(self) -> list[int]:
        return [fold for fold in range(len(self.targets)) if fold not in self.missing and fold not in self.own.scores]


class FoldPlanner:
    """`load` is the share of the cluster that a stage takes. `on_entry` hears of a configuration before its folds."""

    def __init__(
        self,
        search: Search,
        is_stored: Callable[[Stage], bool],
        load: Callable[[Stage], float],
        on_entry: Callable[[Entrant], None] = lambda _: None,
    ) -> None:
        self.search, self.is_stored, self.load, self.on_entry = search, is_stored, load, on_entry
        self.entrants: dict[int, Entrant] = {}
        self.unfinished = deque(own for own in search.configurations[: search.inherited] if own.state == "running")

    def advance(self, supply: float = 1) -> Iterator[tuple[Entrant, int]]:
        """Folds to open now. A `supply` above 1 asks for more than the cluster has, so that it grows."""
        while True:
            if due := next(self._due(), None):
                yield self._open(*due)
            elif (load := sum(map(self.load, self.ready()))) > supply + 1e-9:
                return  # one stage too many is ready for the first free slot
            elif len(self.entrants) < MOST_AT_ONCE and (own := self._newcomer()):
                self._enter(own)
            elif load < supply - 1e-9 and (spare := next(self._spare(), None)):
                yield self._open(*spare)
            else:
                return

    def ready(self) -> list[Stage]:
        """The stages that are wanted and have all their inputs, whether they run yet or not."""
        return _ready(self._wanted())

    def finished(self, places: Iterable[str]) -> None:
        for place in places:
            for stages in (own for entrant in self.entrants.values() for own in entrant.missing.values()):
                stages.pop(place, None)

    def scored(self, entrant: Entrant, fold: int, scores: Scores) -> None:
        own, search = entrant.own, self.search
        # Only the search pursues the further objectives. A baseline has no generator for them to measure.
        required = search.settings.objectives if own.role == "search" else [search.settings.objective]
        if lacking := [name for name in required if not math.isfinite(scores.get(name, math.nan))]:
            return self.failed(entrant, f"fold {fold}: {lacking[0]} {NOT_FINITE}", retry=False)
        del entrant.missing[fold]
        own.scores = own.scores | {fold: {name: value for name, value in scores.items() if math.isfinite(value)}}
        if len(own.scores) == len(entrant.targets):
            own.state = "complete"
        elif entrant.is_raced and search.race.is_behind(own.merits(search.settings)) and not self._is_free(entrant):
            own.state = "pruned"
        if own.state != "running":
            del self.entrants[own.number]
            search.tell(own)

    def failed(self, entrant: Entrant, error: str, retry: bool) -> None:
        entrant.own.fail(error, retry)
        del self.entrants[entrant.own.number]

    def _newcomer(self) -> Configuration | None:
        if self.unfinished:
            return self.unfinished.popleft()
        return self.search.propose(self._could_start) if self.entrants else self.search.propose()

    def _enter(self, own: Configuration) -> None:
        settings, searched = self.search.settings, self.search.searched
        is_raced = settings.is_raced and own.role == "search" and own.number > searched[:UNRACED_FIRST][-1].number
        self.entrants[own.number] = Entrant(own, self.search.graph.targets(settings.configured(own.params)), is_raced)
        self.on_entry(self.entrants[own.number])

    def _open(self, entrant: Entrant, fold: int) -> tuple[Entrant, int]:
        entrant.missing[fold] = self._missing(entrant.targets[fold], self._wanted())
        return entrant, fold

    def _due(self) -> Iterator[tuple[Entrant, int]]:
        for entrant in self.entrants.values():
            if entrant.unopened and not (entrant.is_raced and entrant.missing):
                yield entrant, entrant.unopened[0]

    def _spare(self) -> Iterator[tuple[Entrant, int]]:
        """Later folds that could start now, the earliest first."""
        later = sorted((fold, number) for number, own in self.entrants.items() for fold in own.unopened)
        for fold, number in later:
            if self._could_start(self.entrants[number].targets[fold]):
                yield self.entrants[number], fold

    def _is_free(self, entrant: Entrant) -> bool:
        """Whether every fold is stored, so that stopping would save nothing."""
        return all(self.is_stored(stage) for stages in entrant.targets for stage in stages)

    def _could_start(self, stages: Sequence[Stage]) -> bool:
        wanted = self._wanted()
        missing = self._missing(stages, wanted)
        return not missing or any(str(stage) not in wanted for stage in _ready(missing))

    def _missing(self, stages: Sequence[Stage], wanted: dict[str, Stage]) -> dict[str, Stage]:
        found = walk(stages, lambda stage: str(stage) not in wanted and self.is_stored(stage))
        return {str(stage): stage for stage in found.values()}

    def _wanted(self) -> dict[str, Stage]:
        return {
            place: own for e in self.entrants.values() for fold in e.missing.values() for place, own in fold.items()
        }


def _ready(missing: dict[str, Stage]) -> list[Stage]:
    return [stage for stage in missing.values() if not any(str(needed) in missing for needed in stage.needs)]
