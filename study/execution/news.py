"""What an executor tells the driver about the stages that it was asked for."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from study.workspace.records import Curve, Running
from study.workspace.stage import Stage


class Outcome(NamedTuple):
    """How a group of stages ended, such as one fold of the trial that requested it."""

    requester: str
    group: int
    error: str | None = None
    """The name of the exception that stopped it."""
    message: str = ""


@dataclass
class News:
    """What has happened since the driver last asked, and what is running now."""

    finished: list[str] = field(default_factory=list)
    """The ids of the stages that were computed."""
    outcomes: list[Outcome] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    running: dict[str, Running] = field(default_factory=dict)


class Journal:
    """Collects an executor's news until the driver takes it."""

    def __init__(self) -> None:
        self.news = News()
        self._started_at: dict[str, float] = {}

    def take(self) -> News:
        taken = self.news
        self.news = News(running=taken.running)
        return taken

    def begin(self, stage: Stage) -> Running:
        running = Running(kind=stage.kind, work=stage.work)
        self.news.running[str(stage)] = running
        return running

    def progress(self, stage_id: str, share: float, curve: Curve) -> None:
        if running := self.news.running.get(stage_id):
            now = time.monotonic()
            running.has_started = True
            running.seconds = now - self._started_at.setdefault(stage_id, now)
            running.share = max(share, running.share)
            running.curve = curve or running.curve

    def end(self, stage: Stage) -> None:
        self.news.running.pop(str(stage), None)
        self._started_at.pop(str(stage), None)

    def note_retry(self, stage: Stage, error: BaseException) -> None:
        first_line = str(error).strip().partition("\n")[0][:200]
        self.news.notes.append(f"A {stage.kind} stage resumes after a fault: {type(error).__name__}: {first_line}")

    def answer(self, requester: str, group: int, error: BaseException | None = None) -> None:
        failure = (type(error).__name__, str(error)) if error else ()
        self.news.outcomes.append(Outcome(requester, group, *failure))
