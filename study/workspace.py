"""The workspace: one store of stage results, and a folder of records per study. docs/architecture.md draws it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from pydantic import BaseModel

from search_spaces.errors import InputError, did_you_mean
from study.files import Location, locate, read_json, write_json
from study.locks import LEASES, Held, Lock
from study.records import Ablation, Census, Conclusion, Configuration, Ledger, StudyRecord
from study.store import Store

FORMAT, MARKER = 1, "workspace.json"
STORE, STUDIES, ARTIFACTS = "store", "studies", "mlflow-artifacts"
Record = TypeVar("Record", bound=BaseModel)


def is_own_folder(name: str) -> bool:
    """Whether a folder of this name, at the top of a workspace, is one that this program writes."""
    return name in (STORE, STUDIES, ARTIFACTS) or name.endswith(LEASES)


class Workspace:
    def __init__(self, path: "str | Location | None" = None) -> None:
        self.root = locate(str(path or os.environ.get("STUDY_WORKSPACE") or "workspace"))
        self.store = Store(self.root / STORE)
        self._marker = self.root / MARKER
        try:
            found = read_json(self._marker)["format"]
        except (FileNotFoundError, NotADirectoryError):
            return
        except Exception as error:  # botocore's are no OSError
            remedy = "" if isinstance(self.root, Path) else " Check the AWS_* variables, AWS_ENDPOINT_URL among them."
            raise InputError(f"{self._marker} cannot be read: {error}.{remedy}") from None
        if found != FORMAT:
            raise InputError(f"{self.root} has format {found}, and this release reads {FORMAT}. Upgrade ordinal-study.")

    def create(self) -> None:
        if "working_dir_files" in self.root.parts:
            raise InputError(
                f"The workspace {self.root} is inside a Ray job's temporary copy of its working directory, and would "
                "vanish with it. Give --workspace an absolute folder that every node can reach, or an s3:// address."
            )
        try:
            if not self._marker.exists():
                write_json(self._marker, {"format": FORMAT})
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"The workspace {self.root} cannot be made: {cause}. Choose another.") from None

    def collecting(self) -> AbstractContextManager[None]:
        """Held by `study gc` while it removes results, and by a study while it says which it needs."""
        return Lock(self.root, "gc").held()

    def study(self, name: str) -> "StudyFolder":
        return StudyFolder(self.root / STUDIES / quote(name, safe=" "))

    def names(self) -> list[str]:
        return sorted(unquote(file.parent.name) for file in self.root.glob(f"{STUDIES}/*/study.json"))

    def existing(self, name: str) -> "StudyFolder":
        if self.study(name).record() is None:
            remedy = did_you_mean(name, names) if (names := self.names()) else "Run it first, or give --workspace."
            raise InputError(f"There is no study {name!r} in {self.root}. {remedy}")
        return self.study(name)


@dataclass(frozen=True)
class StudyFolder:
    path: Location

    @property
    def scratch(self) -> Location:
        return self.path / "work"

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the study's one writer."""
        with ExitStack() as stack:
            try:
                stack.enter_context(Lock(self.path, "driver").held(wait=False))
            except Held:
                name = unquote(self.path.name)
                raise InputError(f"The study {name!r} is already running. Wait, or stop it.") from None
            yield

    def is_driven(self) -> bool:
        return Lock(self.path, "driver").seems_held()

    def cache_name(self) -> str:
        """The same in every run, so that a run clears what a killed one left on the nodes. No stranger can guess it."""
        file = self.path / "cache.json"
        try:
            return read_json(file)
        except (FileNotFoundError, ValueError):
            write_json(file, name := uuid.uuid4().hex)
            return name

    def record(self) -> StudyRecord | None:
        return _read(self.path / "study.json", StudyRecord)

    def state(self) -> tuple[StudyRecord | None, list[Configuration]]:
        """The record, and the configurations of its revision."""
        record = self.record()
        return record, self.revision(record.revision).configurations() if record else []

    def save_record(self, record: StudyRecord) -> None:
        write_record(self.path / "study.json", record)

    def revision(self, number: int) -> "Revision":
        return Revision(self.path / f"revision-{number}")

    def new_ledger_file(self) -> Location:
        return self.path / "runs" / f"{len(list(self.path.glob('runs/*.json'))):05}-{uuid.uuid4().hex[:8]}.json"

    def ledgers(self) -> list[Ledger]:
        return _all_derived(self.path / "runs", Ledger)

    def looks(self) -> int:
        """How many different winners have been scored on the test patients."""
        return len(list(self.path.glob("looks/*.json")))

    def save_look(self, identity: str, numbers: list[int]) -> None:
        write_json(self.path / "looks" / f"{identity}.json", {"configurations": numbers})


@dataclass(frozen=True)
class Revision:
    """Scores that can be compared with each other."""

    path: Location

    def configurations(self) -> list[Configuration]:
        """A damaged record is passed over, and the search proposes another configuration in its place."""
        return _all_derived(self.path / "configurations", Configuration)

    def save(self, configuration: Configuration) -> None:
        write_record(self.path / "configurations" / f"{configuration.number:06}.json", configuration)

    def save_needs(self, asker: str, places: list[str]) -> None:
        write_json(self.path / "needs" / f"{quote(asker, safe='')}.json", places)

    def claimed(self) -> set[str]:
        return {unquote(file.stem) for file in self.path.glob("needs/*.json")}

    def needs(self) -> dict[str, list[str]]:
        return {unquote(file.stem): read_json(file) for file in self.path.glob("needs/*.json")}

    def census(self) -> Census | None:
        return _derived(self.path / "census.json", Census)

    def conclusion(self) -> Conclusion | None:
        return _derived(self.path / "conclusion.json", Conclusion)

    def ablation(self) -> Ablation | None:
        return _derived(self.path / "ablation.json", Ablation)

    def save_whole(self, record: Census | Conclusion | Ablation) -> None:
        write_record(self.path / f"{type(record).__name__.lower()}.json", record)

    @property
    def pictures(self) -> Location:
        return self.path / "pictures"


def picture_name(finalist: str, what: str) -> str:
    return f"{quote(finalist.replace(' ', '-'), safe='')[:200]}-{what}.png"


def write_record(file: Location, record: BaseModel) -> None:
    write_json(file, record.model_dump(mode="json"))


def _read(file: Location, kind: type[Record]) -> Record | None:
    try:
        return kind.model_validate(read_json(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        raise InputError(
            f"{file} is damaged. Restore it from a backup, or run the study under a new name, which reuses its stages."
        ) from None


def _derived(file: Location, kind: type[Record]) -> Record | None:
    """A record that a run writes again if it is missing."""
    try:
        return _read(file, kind)
    except InputError:
        return None


def _all_derived(folder: Location, kind: type[Record]) -> list[Record]:
    names = sorted(file.name for file in folder.glob("*.json"))
    return list(filter(None, (_derived(folder / name, kind) for name in names)))
