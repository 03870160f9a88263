"""A run's bookkeeping: which stages it computed or reused, and which results its study needs kept."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from study.workspace.layout import Revision, StudyFolder, Workspace, write_record
from study.workspace.records import Ledger, Running
from study.workspace.stage import Stage, kind_of, walk
from study.workspace.store import Store

SAVE_SECONDS = 5


class Usage:
    def __init__(self, workspace: Workspace, store: Store, folder: StudyFolder, revision: Revision) -> None:
        self.workspace, self.store, self.revision = workspace, store, revision
        self.earlier_seconds = sum(own.seconds for own in folder.ledgers())
        self.ledger, self.file = Ledger(), folder.new_ledger_file()
        self.began, self.saved_at = time.monotonic(), 0.0
        self.work: dict[str, float] = {}
        """Of every stage that has been claimed, by place."""
        self.fresh: set[str] = set()
        self.counted: dict[str, set[str]] = defaultdict(set)

    @property
    def hours(self) -> float:
        """How long all the study's runs have lasted."""
        return (self.earlier_seconds + time.monotonic() - self.began) / 3600

    def claim(self, requester: str, stages: Iterable[Stage]) -> None:
        """From here on, `study gc` keeps these stages and all that they rest on."""
        needed = {str(stage): stage.work for stage in walk(stages).values()}
        with self.workspace.collecting():
            self.revision.save_needs(requester, sorted(needed))
        for place in needed.keys() - self.work.keys():
            self.store.forget(place)  # it may have been collected since it was last seen
        self.work |= needed

    def update(self, finished: Sequence[str], running: Mapping[str, Running]) -> None:
        for place in finished:
            tally = self.ledger.tally(kind_of(place))
            tally.computed += 1
            tally.seconds += self.store.facts(place)["seconds"]
            tally.work += self.work.get(place, 0)
        self.fresh.update(finished)
        self.ledger.running = dict(running)
        if finished or time.monotonic() - self.saved_at > SAVE_SECONDS:
            self.save()

    def used(self, requester: str, stages: Iterable[Stage]) -> None:
        """A stage is reused by every requester but the first after it was computed, and spares all that it rests on."""
        for place in set(map(str, walk(stages).values())) - self.counted[requester]:
            self.counted[requester].add(place)
            if place in self.fresh:
                self.fresh.remove(place)
            else:
                self.ledger.tally(kind_of(place)).reused += 1

    def save(self) -> None:
        self.saved_at = time.monotonic()
        self.ledger.seconds = self.saved_at - self.began
        write_record(self.file, self.ledger)
