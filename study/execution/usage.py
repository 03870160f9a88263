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
    """Keeps the ledger of one run."""

    def __init__(self, workspace: Workspace, store: Store, folder: StudyFolder, revision: Revision) -> None:
        self.workspace = workspace
        self.store = store
        self.revision = revision
        self.earlier_seconds = sum(ledger.seconds for ledger in folder.ledgers())
        self.ledger = Ledger()
        self.file = folder.new_ledger_file()
        self.began = time.monotonic()
        self.saved_at = 0.0
        self.work: dict[str, float] = {}
        """The work of every stage that has been claimed, by id."""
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
        for stage_id in needed.keys() - self.work.keys():
            self.store.forget(stage_id)  # it may have been collected since it was last seen
        self.work |= needed

    def update(self, finished: Sequence[str], running: Mapping[str, Running]) -> None:
        for stage_id in finished:
            tally = self.ledger.tally(kind_of(stage_id))
            tally.computed += 1
            tally.seconds += self.store.facts(stage_id)["seconds"]
            tally.work += self.work.get(stage_id, 0)
        self.fresh.update(finished)
        self.ledger.running = dict(running)
        if finished or time.monotonic() - self.saved_at > SAVE_SECONDS:
            self.save()

    def used(self, requester: str, stages: Iterable[Stage]) -> None:
        """A stage is reused by every requester but the first after it was computed, and spares all that it rests on."""
        for stage_id in set(map(str, walk(stages).values())) - self.counted[requester]:
            self.counted[requester].add(stage_id)
            if stage_id in self.fresh:
                self.fresh.remove(stage_id)
            else:
                self.ledger.tally(kind_of(stage_id)).reused += 1

    def save(self) -> None:
        self.saved_at = time.monotonic()
        self.ledger.seconds = self.saved_at - self.began
        write_record(self.file, self.ledger)
