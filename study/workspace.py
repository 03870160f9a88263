"""The workspace: one store of stage results, and a folder of records per study. docs/architecture.md draws it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout
from pydantic import BaseModel

from search_spaces.errors import InputError, did_you_mean
from study.files import read_json, write_json
from study.records import Conclusion, Configuration, Ledger, StudyRecord
from study.store import Store

FORMAT = 1
Record = TypeVar("Record", bound=BaseModel)


class Workspace:
    def __init__(self, path: str | Path | None = None) -> None:
        path = path or os.environ.get("STUDY_WORKSPACE") or "workspace"
        if "://" in str(path):
            raise InputError(f"The workspace {path} is a URI. Give a folder that every node can reach.")
        self.root = Path(path).expanduser().resolve()
        self.store = Store(self.root / "store")
        self._marker = self.root / "workspace.json"
        if self._marker.exists() and (found := read_json(self._marker)["format"]) != FORMAT:
            raise InputError(f"{self.root} has format {found}, and this release reads {FORMAT}. Upgrade ordinal-study.")

    def create(self) -> None:
        if "working_dir_files" in self.root.parts:
            raise InputError(
                f"The workspace {self.root} is inside a Ray job's temporary copy of its working directory, and would "
                "vanish with it. Give --workspace an absolute folder that every node can reach."
            )
        try:
            if not self._marker.exists():
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            raise InputError(f"The workspace {self.root} cannot be made: {error.strerror}. Choose another.") from None

    def study(self, name: str) -> "StudyFolder":
        return StudyFolder(self.root / "studies" / quote(name, safe=" "))

    def existing(self, name: str) -> "StudyFolder":
        if self.study(name).record() is None:
            names = sorted(unquote(file.parent.name) for file in self.root.glob("studies/*/study.json"))
            remedy = did_you_mean(name, names) if names else "Run it first, or give --workspace."
            raise InputError(f"There is no study {name!r} in {self.root}. {remedy}")
        return self.study(name)


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def scratch(self) -> Path:
        return self.path / "work"

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the study's one writer. The lock dies with its process, so a crash blocks nobody."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / "driver.lock").acquire(timeout=1)
        except Timeout:
            raise InputError(f"The study {unquote(self.path.name)!r} is already running. Wait, or stop it.") from None
        with held:
            yield

    def is_driven(self) -> bool:
        try:
            with FileLock(self.path / "driver.lock").acquire(timeout=0):
                return False
        except OSError as error:  # a workspace may be read-only
            return isinstance(error, Timeout)

    def record(self) -> StudyRecord | None:
        return _read(self.path / "study.json", StudyRecord)

    def save_record(self, record: StudyRecord) -> None:
        write_record(self.path / "study.json", record)

    def revision(self, number: int) -> "Revision":
        return Revision(self.path / f"revision-{number}")

    def new_ledger_file(self) -> Path:
        return self.path / "runs" / f"{len(list(self.path.glob('runs/*.json'))):05}-{uuid.uuid4().hex[:8]}.json"

    def ledgers(self) -> list[Ledger]:
        return [Ledger(**read_json(file)) for file in sorted(self.path.glob("runs/*.json"))]

    def looks(self) -> int:
        """How many different winners have been scored on the test patients."""
        return len(list(self.path.glob("looks/*.json")))

    def save_look(self, identity: str, numbers: list[int]) -> None:
        write_json(self.path / "looks" / f"{identity}.json", {"configurations": numbers})


@dataclass(frozen=True)
class Revision:
    """Scores that can be compared with each other."""

    path: Path

    def configurations(self) -> list[Configuration]:
        return [Configuration(**read_json(file)) for file in sorted(self.path.glob("configurations/*.json"))]

    def save(self, configuration: Configuration) -> None:
        write_record(self.path / "configurations" / f"{configuration.number:06}.json", configuration)

    def conclusion(self) -> Conclusion | None:
        return _read(self.path / "conclusion.json", Conclusion)

    def save_conclusion(self, conclusion: Conclusion) -> None:
        write_record(self.path / "conclusion.json", conclusion)

    @property
    def pictures(self) -> Path:
        return self.path / "pictures"


def picture_name(finalist: str, what: str) -> str:
    return f"{quote(finalist.replace(' ', '-'), safe='')[:200]}-{what}.png"


def write_record(file: Path, record: BaseModel) -> None:
    write_json(file, record.model_dump(mode="json"))


def _read(file: Path, kind: type[Record]) -> Record | None:
    return kind(**read_json(file)) if file.exists() else None
