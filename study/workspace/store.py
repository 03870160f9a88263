"""The results of stages. Each appears whole or not at all, and never changes.

A result's `stage.json` is written last, and lists the size and checksum of every other file. In a folder, the result
is then renamed into place. S3 cannot rename, so there each attempt uploads to a subfolder of its own, and the one that
creates `stage.json` has won.

Users keep files in workspaces too, so only the files that a `stage.json` lists are ever deleted. When a result is found
damaged or is being removed, that list is renamed to `withdrawn.json`, and still says which files are ours.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError, StudyFailed
from study.workspace import files
from study.workspace.files import Location, read_json
from study.workspace.node_cache import NodeCache
from study.workspace.stage import Stage, digest, kind_of

Stored = Stage | str
"""A stage, or its id."""
FACTS = "stage.json"
WITHDRAWN = "withdrawn.json"
SCORES = "scores.json"
CHECKPOINT = "checkpoint.safetensors"
"""The file in which an unfinished training keeps its state."""
KEY = re.compile("[0-9a-f]{24}")
MAPPED = ("pack", "latents", "sequences")  # training reads these at random, which a network would slow
_verified: set[tuple[str, str]] = set()


class Damaged(StudyFailed):
    """A result is gone, or is not what was written."""

    def __str__(self) -> str:
        return f"The stored result {self.args[0]} is missing or damaged. `study run` computes it again."


@dataclass(frozen=True)
class Store:
    root: Location
    cache: NodeCache = field(default_factory=NodeCache)
    _whole: set[str] = field(default_factory=set, init=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.root, self.cache)  # another process looks for itself

    def has(self, stage: Stored) -> bool:
        """Say whether the result is there, with every file at its full length."""
        if str(stage) not in self._whole:
            try:
                facts = self.facts(stage)
                listed = facts["files"]
                found = files.sizes(self._content(stage, facts))
            except (Damaged, FileNotFoundError):
                return False
            if any(found.get(name) != size for name, (size, _) in listed.items()):
                return False
            if SCORES in listed and _checksum(self._content(stage, facts) / SCORES) != listed[SCORES][1]:
                return False
            self._whole.add(str(stage))
        return True

    def forget(self, stage: Stored) -> None:
        """Make the next `has` look at the files again."""
        self._whole.discard(str(stage))

    def facts(self, stage: Stored) -> dict[str, Any]:
        """Return what the stage read, and the hardware, precision, versions and seconds of its computation."""
        folder = self.root / str(stage)
        try:
            if isinstance(self.root, Path) and files.is_on_network(self.root):
                for above in (self.root, folder.parent):  # NFS remembers what was missing until a folder is opened
                    os.scandir(str(above)).close()
        except (FileNotFoundError, NotADirectoryError):
            raise Damaged(str(stage)) from None
        if facts := self._read_facts(stage, FACTS):
            return facts
        raise Damaged(str(stage))

    def read(self, stage: Stored, name: str, default: Any) -> Any:
        """Read one of the result's JSON files, or return the default if it has no such file."""
        try:
            return read_json(self._content(stage, self.facts(stage)) / name)
        except FileNotFoundError:
            return default

    def scores(self, stages: Iterable[Stored]) -> dict[str, float]:
        """Return the scores of those stages that measure something."""
        return {name: value for stage in stages for name, value in self.read(stage, SCORES, {}).items()}

    def stage_ids(self, kind: str = "*") -> list[str]:
        """Return the ids of the results that this program wrote, whole or damaged."""
        folders = (folder for folder in self.root.glob(f"{kind}/*") if KEY.fullmatch(folder.name))
        candidates = (f"{folder.parent.name}/{folder.name}" for folder in folders)
        return sorted(stage_id for stage_id in candidates if self._last_facts(stage_id))

    def removable(self, stage: Stored) -> dict[str, int]:
        """Return the sizes of the files that `remove` would delete, by their names in the result's folder.

        A result behind a symbolic link has none, since it may be another workspace's.
        """
        folder = self.root / str(stage)
        is_linked = isinstance(folder, Path) and (folder.is_symlink() or folder.parent.is_symlink())
        if is_linked or not (facts := self._last_facts(stage)):
            return {}
        prefix = f"{facts['folder']}/" if "folder" in facts else ""
        written = {FACTS, WITHDRAWN, *(prefix + name for name in facts["files"])}
        return {name: size for name, size in files.sizes(folder).items() if name in written}

    def open(self, stage: Stored) -> Path:
        """Return a local folder with the result. Raises Damaged if it is missing or fails its checksums."""
        self.forget(stage)
        if not self.has(stage):
            if not self.root.exists():
                raise InputError(f"A node does not see {self.root}. Put --workspace where every node can reach it.")
            raise Damaged(str(stage))
        facts = self.facts(stage)
        source = self._content(stage, facts)
        if isinstance(source, Path) and not self._is_copied(stage):
            self._verify(stage, facts, source)
            return source
        listed = {name: size for name, (size, _) in facts["files"].items()}

        def fill(folder: Path) -> None:
            for name in listed:
                files.download(source / name, folder / name)
            self._verify(stage, facts, folder)

        return self.cache.copy(digest([str(stage), facts["files"]]), sum(listed.values()), fill)

    def is_sound(self, stage: Stored) -> bool:
        """Say whether the result is there, as `has` does, but read every byte if the store is a folder."""
        with suppress(Damaged):
            if self.has(stage) and isinstance(self.root, Path):
                facts = self.facts(stage)
                self._verify(stage, facts, Path(str(self._content(stage, facts))))
        return self.has(stage)

    def remove(self, stage: Stored) -> None:
        """Delete the files that were written as this result, and the folders that this leaves empty."""
        if names := self.removable(stage):
            self._withdraw(stage)
            # The list goes last, so that a removal that is cut short can be finished.
            files.remove_named(self.root / str(stage), [*(names.keys() - {FACTS, WITHDRAWN}), WITHDRAWN])

    @contextmanager
    def writing(self, stage: Stage, scratch: Location) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield a folder to fill, and facts to record with it. If another study commits first, its result stands."""
        local_folder = scratch if isinstance(scratch, Path) else self.cache.folder
        out = local_folder / f".out-{uuid.uuid4().hex}"
        out.mkdir(parents=True)
        try:
            inputs = {name: list(map(str, stages)) for name, stages in stage.inputs.items()}
            facts: dict[str, Any] = {"kind": stage.kind, "reads": stage.reads, "inputs": inputs}
            yield out, facts
            facts["files"] = {name: [size, _checksum(out / name)] for name, size in files.sizes(out).items()}
            commit = self._rename if isinstance(self.root, Path) else self._upload
            if not commit(stage, out, facts) and not self.has(stage):
                self.remove(stage)  # a damaged one is in the way
                (self.root / str(stage) / FACTS).unlink(missing_ok=True)  # even one that can no longer be read
                if not commit(stage, out, facts) and not self.has(stage):
                    self._write_among_other_files(stage, out, facts)
        finally:
            files.remove(out)

    def _rename(self, stage: Stage, out: Path, facts: dict[str, Any]) -> bool:
        """Commit a result to a store in a folder. Returns False if something is already in its place."""
        for name in facts["files"]:
            files.flush(out / name)
        files.write_json(out / FACTS, facts)
        folder = Path(str(self.root), str(stage))
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            out.rename(folder)
        except OSError:
            if not folder.exists():
                raise
            return False
        return True

    def _write_among_other_files(self, stage: Stage, out: Path, facts: dict[str, Any]) -> None:
        """The result's folder holds files that are not known to be ours, so it stays and is filled file by file."""
        folder = self.root / str(stage)
        for name in facts["files"]:
            with files.replacing(folder / name) as partial:
                files.download(out / name, partial)
        files.write_json(folder / FACTS, facts)

    def _upload(self, stage: Stage, out: Path, facts: dict[str, Any]) -> bool:
        """Commit a result to a store on S3. Returns False if another attempt was first."""
        facts = facts | {"folder": uuid.uuid4().hex}
        for name in facts["files"]:
            files.publish(out / name, self._content(stage, facts) / name)
        has_won = files.create(self.root / str(stage) / FACTS, json.dumps(facts).encode())
        if not has_won:
            # A request that is sent again after a lost answer meets its own file.
            with suppress(Damaged):
                has_won = self.facts(stage).get("folder") == facts["folder"]
        if not has_won:
            files.remove(self._content(stage, facts))
        return has_won

    def _read_facts(self, stage: Stored, name: str) -> dict[str, Any] | None:
        """Return None if the file is missing, is cut off, or does not describe a result of this kind."""
        try:
            facts = read_json(self.root / str(stage) / name)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        is_result = isinstance(facts, dict) and isinstance(facts.get("files"), dict)
        return facts if is_result and facts.get("kind") == kind_of(str(stage)) else None

    def _last_facts(self, stage: Stored) -> dict[str, Any] | None:
        return self._read_facts(stage, FACTS) or self._read_facts(stage, WITHDRAWN)

    def _content(self, stage: Stored, facts: dict[str, Any]) -> Location:
        folder = self.root / str(stage)
        return folder / facts["folder"] if "folder" in facts else folder

    def _is_copied(self, stage: Stored) -> bool:
        """Say whether a node reads this result from a copy in its cache, although the store is a folder."""
        wants_copies = self.cache.parent is not None or files.is_on_network(Path(str(self.root)))
        return wants_copies and self.cache.name is not None and kind_of(str(stage)) in MAPPED

    def _verify(self, stage: Stored, facts: dict[str, Any], folder: Path) -> None:
        for name, (_, checksum) in facts["files"].items():
            file = folder / name
            state = (f"{file} {file.stat().st_mtime_ns}", checksum)
            if state not in _verified and _checksum(file) != checksum:
                with suppress(OSError):
                    self._withdraw(stage)
                raise Damaged(str(stage))
            _verified.add(state)

    def _withdraw(self, stage: Stored) -> None:
        self.forget(stage)
        folder = self.root / str(stage)
        with suppress(FileNotFoundError):
            files.rename(folder / FACTS, WITHDRAWN)


def _checksum(file: Location) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]  # type: ignore[call-overload]
