"""The workspace: one store of stage results, and a folder of records per study. docs/architecture.md draws it."""

import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from pydantic import BaseModel

from search_spaces.errors import InputError, did_you_mean
from study.workspace.files import Location, is_present, locate, read_json, write_json
from study.workspace.locks import LEASES, Held, Lock
from study.workspace.outputs import explaining_write_errors
from study.workspace.records import Ablation, Conclusion, Configuration, Finalist, Ledger, Membership, StudyRecord
from study.workspace.store import Store

FORMAT = 1
MARKER = "workspace.json"
STORE = "store"
STUDIES = "studies"
ARTIFACTS = "mlflow-artifacts"
STUDY_RECORD = "study.json"
DRIVER_LOCK = "driver"
CONFIGURATIONS = "configurations"
PROPOSALS = "proposals"
RECORD_FILES = {Membership: "census.json", Conclusion: "conclusion.json", Ablation: "ablation.json"}
Record = TypeVar("Record", bound=BaseModel)


def is_workspace_folder(name: str) -> bool:
    """Say whether a folder of this name, at the top of a workspace, is one that this program writes."""
    return name in (STORE, STUDIES, ARTIFACTS) or name.endswith(LEASES)


class Workspace:
    """A workspace is a folder or an S3 address. Opening one writes nothing, and it need not exist yet."""

    def __init__(self, path: "str | Location | None" = None) -> None:
        self.root = locate(str(path or os.environ.get("STUDY_WORKSPACE") or "workspace"))
        self.store = Store(self.root / STORE)
        self._marker = self.root / MARKER
        self._check_format()

    def _check_format(self) -> None:
        try:
            marker = read_json(self._marker)
        except (FileNotFoundError, NotADirectoryError):
            return
        except ValueError:
            marker = None
        except Exception as error:  # botocore's are no OSError
            remedy = "" if isinstance(self.root, Path) else " Check the AWS_* variables, AWS_ENDPOINT_URL among them."
            raise InputError(f"{self._marker} cannot be read: {error}.{remedy}") from None
        found = marker.get("format") if isinstance(marker, dict) else None
        if not isinstance(found, int):
            raise InputError(
                f"{self._marker} names no workspace format, so it is another program's or is damaged. Give --workspace "
                f'another folder or, if this is a workspace of ordinal-study, write {{"format": {FORMAT}}} in the file.'
            )
        if found != FORMAT:
            raise InputError(f"{self.root} has format {found}, and this release reads {FORMAT}. Upgrade ordinal-study.")

    def create(self) -> None:
        """Make the workspace if it is new. Raises InputError if a study could not write to it."""
        if "working_dir_files" in self.root.parts:
            raise InputError(
                f"The workspace {self.root} is inside a Ray job's temporary copy of its working directory, and would "
                "vanish with it. Give --workspace an absolute folder that every node can reach, or an s3:// address."
            )
        self.require_writable()
        with explaining_write_errors(f"The workspace {self.root}"):
            if not self._marker.exists():
                write_json(self._marker, {"format": FORMAT})

    def require_writable(self) -> None:
        """Raise InputError if the workspace exists and this process may only read it."""
        if folder := self._read_only_folder():
            raise InputError(
                f"{folder} is read-only, and this command writes to the workspace. Make it writable, or copy the "
                "workspace and give --workspace the copy. list, best, status, report, predict, export and check only "
                "read it."
            )

    def _read_only_folder(self) -> "Location | None":
        if isinstance(self.root, Path):
            folders = [self.root, *(self.root / name for name in (STORE, STUDIES))]
            return next((folder for folder in folders if folder.is_dir() and not os.access(folder, os.W_OK)), None)
        probe = self.root / f".probe-{uuid.uuid4().hex}"  # S3 tells only those who try
        try:
            write_json(probe, None)
            probe.unlink()
        except PermissionError:
            return self.root
        except FileNotFoundError:  # there is no such bucket, which `create` reports
            pass
        return None

    def collecting(self) -> AbstractContextManager[None]:
        """Take the lock that `study gc` holds while it removes results, and a study while it claims some."""
        return Lock(self.root, "gc").held()

    def study(self, name: str) -> "StudyFolder":
        """Return the folder of this name. Raises InputError if a study there would take over files of the user's."""
        path = self.root / STUDIES / quote(name, safe=" ")
        if not StudyFolder(path).holds_a_study():
            for taken in (path / "work", path / "runs", path / "looks", path / "cache.json"):
                if is_present(taken):
                    raise InputError(
                        f"{taken} was not written by ordinal-study, and the study {name!r} would replace or delete "
                        "what is there. Give the study another name, or give --workspace another folder."
                    )
        return StudyFolder(path)

    def study_folders(self) -> list["StudyFolder"]:
        """Return the folder of every study, also of one that was renamed by hand or has lost its study.json.

        Raises InputError if a study may be out of reach.
        """
        studies = self.root / STUDIES
        try:
            paths: list[Location] = list(studies.iterdir()) if studies.is_dir() else []
            for path in (studies, *paths):
                if isinstance(path, Path) and path.is_symlink():
                    path.stat()  # raises if its target is gone, as on a disk that is not mounted
            return [folder for folder in map(StudyFolder, paths) if folder.holds_a_study()]
        except OSError as error:
            raise InputError(
                f"{error.filename or studies} may hold a study, but cannot be read: {error.strerror or error}. Make it "
                "readable, or move it out of the workspace."
            ) from None

    def names(self) -> list[str]:
        return sorted(unquote(file.parent.name) for file in self.root.glob(f"{STUDIES}/*/{STUDY_RECORD}"))

    def existing(self, name: str) -> "StudyFolder":
        """Return the folder of a study that has been run. Raises InputError if there is none of this name."""
        if self.study(name).record() is None:
            names = self.names()
            remedy = did_you_mean(name, names) if names else "Run it first, or give --workspace."
            raise InputError(f"There is no study {name!r} in {self.root}. {remedy}")
        return self.study(name)


@dataclass(frozen=True)
class StudyFolder:
    """A study's folder holds its records. The results of its stages lie in the workspace's store."""

    path: Location

    @property
    def name(self) -> str:
        return unquote(self.path.name)

    @property
    def scratch(self) -> Location:
        """Unfinished trainings keep their checkpoints in this folder."""
        return self.path / "work"

    def holds_a_study(self) -> bool:
        """Say whether the folder holds something that only a study writes."""
        if (self.path / STUDY_RECORD).exists() or is_present(self.path / f"{DRIVER_LOCK}{LEASES}"):
            return True
        return any(
            is_present(path) for name in ("census.json", "needs") for path in self.path.glob(f"revision-*/{name}")
        )

    @contextmanager
    def driving(self, is_last: bool = False) -> Iterator[None]:
        """Be the study's one writer for the block. Raises InputError if it has another.

        The writer that deletes the study `is_last`, and leaves no lock behind.
        """
        with ExitStack() as stack:
            try:
                stack.enter_context(Lock(self.path, DRIVER_LOCK).held(wait=False, is_last=is_last))
            except Held:
                raise InputError(f"The study {self.name!r} is already running. Wait, or stop it.") from None
            yield

    def is_driven(self) -> bool:
        return Lock(self.path, DRIVER_LOCK).seems_held()

    def cache_name(self) -> str:
        """Return the name of the study's cache on the nodes, which no stranger can guess.

        It is the same in every run, so that a run clears what a killed one left there.
        """
        file = self.path / "cache.json"
        try:
            return read_json(file)
        except (FileNotFoundError, ValueError):
            name = uuid.uuid4().hex
            write_json(file, name)
            return name

    def record(self) -> StudyRecord | None:
        return _read(self.path / STUDY_RECORD, StudyRecord)

    def state(self) -> tuple[StudyRecord | None, list[Configuration]]:
        """Return the record, and the configurations of its revision."""
        record = self.record()
        configurations = self.revision(record.revision).configurations() if record else []
        return record, configurations

    def save_record(self, record: StudyRecord) -> None:
        write_record(self.path / STUDY_RECORD, record)

    def revision(self, number: int) -> "Revision":
        return Revision(self.path / f"revision-{number}")

    def new_ledger_file(self) -> Location:
        earlier_runs = len(list(self.path.glob("runs/*.json")))
        return self.path / "runs" / f"{earlier_runs:05}-{uuid.uuid4().hex[:8]}.json"

    def ledgers(self) -> list[Ledger]:
        return _all_derived(self.path / "runs", Ledger)

    def looks(self, present_arms: Collection[str]) -> int:
        """Count the different winners that were scored on the test patients, and the arms that are now gone."""
        arms = {file.stem for file in self.path.glob("looks/arms/*.json")}
        return len(list(self.path.glob("looks/*.json"))) + len(arms.difference(present_arms))

    def save_look(self, look: str, numbers: list[int]) -> None:
        write_json(self.path / "looks" / f"{look}.json", {"configurations": numbers})

    def save_arm_looks(self, looks: Iterable[str]) -> None:
        for look in looks:
            write_json(self.path / "looks" / "arms" / f"{look}.json", {})


@dataclass(frozen=True)
class Revision:
    """A revision of a study holds scores that can be compared with each other."""

    path: Location

    def configurations(self) -> list[Configuration]:
        """Return the configurations in the order of their numbers.

        One whose record is damaged or lost comes back unscored, and the next run scores it from its stages.
        """
        found = {record.number: record for record in _all_derived(self.path / CONFIGURATIONS, Configuration)}
        for number in self._recorded_numbers() - found.keys():
            proposal = _derived(self.path / PROPOSALS / _file_name(number), Configuration) or self._finalist(number)
            if proposal:
                found[number] = proposal
        return [found[number] for number in sorted(found)]

    def damaged_numbers(self) -> list[int]:
        """Return the numbers of the configurations whose records cannot be read."""
        whole = {record.number for record in _all_derived(self.path / CONFIGURATIONS, Configuration)}
        return sorted(self._recorded_numbers() - whole)

    def save(self, configuration: Configuration) -> None:
        name = _file_name(configuration.number)
        if not configuration.scores or not (self.path / PROPOSALS / name).exists():
            write_record(self.path / PROPOSALS / name, configuration.unscored(configuration.identity))
        write_record(self.path / CONFIGURATIONS / name, configuration)

    def _recorded_numbers(self) -> set[int]:
        files = (file for folder in (CONFIGURATIONS, PROPOSALS) for file in self.path.glob(f"{folder}/*.json"))
        numbers = {int(file.stem) for file in files if file.stem.isdecimal()}
        return numbers.union(range(max(numbers, default=0)))  # they are given in order, so a gap is a lost record

    def _finalist(self, number: int) -> Configuration | None:
        """Release 0.2.0 kept no proposals, but its conclusion names the configurations that matter most."""
        if conclusion := self.conclusion():
            roles: list[tuple[Any, str | None, Finalist]] = [
                ("arm", arm, finalist) for arm, finalist in conclusion.arms.items()
            ]
            roles += [("search", None, conclusion.winner), ("baseline", None, conclusion.baseline)]
            for role, arm, finalist in roles:
                if number in finalist.numbers:
                    params = finalist.params[finalist.numbers.index(number)]
                    return Configuration(number=number, role=role, arm=arm, params=params, identity="")
        return None

    def save_needs(self, requester: str, stage_ids: list[str]) -> None:
        """Claim the results that a requester, such as a configuration, needs `study gc` to keep."""
        write_json(self.path / "needs" / f"{quote(requester, safe='')}.json", stage_ids)

    def claimed_ids(self) -> set[str]:
        return {stage_id for stage_ids in self.needs().values() for stage_id in stage_ids}

    def claimed(self) -> set[str]:
        """Return the requesters that have made a claim."""
        return {unquote(file.stem) for file in self.path.glob("needs/*.json")}

    def needs(self) -> dict[str, list[str]]:
        """Return the stage ids that each requester has claimed."""
        return {unquote(file.stem): read_json(file) for file in self.path.glob("needs/*.json")}

    def membership(self) -> Membership | None:
        return _derived(self.path / RECORD_FILES[Membership], Membership)

    def conclusion(self) -> Conclusion | None:
        return _derived(self.path / RECORD_FILES[Conclusion], Conclusion)

    def ablation(self) -> Ablation | None:
        return _derived(self.path / RECORD_FILES[Ablation], Ablation)

    def save_whole(self, record: Membership | Conclusion | Ablation) -> None:
        write_record(self.path / RECORD_FILES[type(record)], record)

    @property
    def pictures(self) -> Location:
        return self.path / "pictures"


def _file_name(number: int) -> str:
    return f"{number:06}.json"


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
    """Read a record that a run writes again if it is missing, so that a damaged one can count as missing."""
    try:
        return _read(file, kind)
    except InputError:
        return None


def _all_derived(folder: Location, kind: type[Record]) -> list[Record]:
    names = sorted(file.name for file in folder.glob("*.json"))
    return list(filter(None, (_derived(folder / name, kind) for name in names)))
