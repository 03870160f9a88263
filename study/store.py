"""The results of stages. Each appears whole or not at all, and never changes.

A result's `stage.json` is written last, and lists the size and checksum of every other file. In a folder, the result
is then renamed into place. S3 cannot rename, so there each attempt uploads to a subfolder of its own, and the one that
creates `stage.json` has won.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError, StudyFailed
from study import files
from study.files import Location, read_json
from study.node_cache import NodeCache
from study.stage import Stage, digest, kind_of

Stored = Stage | str
"""A stage, or its place."""
FACTS, SCORES = "stage.json", "scores.json"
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
        """Whether the result is there, with every file at its full length."""
        if str(stage) not in self._whole:
            try:
                facts = self.facts(stage)
                listed, found = facts.get("files", {}), files.sizes(self._content(stage, facts))
            except (Damaged, FileNotFoundError):
                return False
            if any(found.get(name) != size for name, (size, _) in listed.items()):
                return False
            if SCORES in listed and _checksum(self._content(stage, facts) / SCORES) != listed[SCORES][1]:
                return False
            self._whole.add(str(stage))
        return True

    def forget(self, stage: Stored) -> None:
        """Look again at the next `has`."""
        self._whole.discard(str(stage))

    def facts(self, stage: Stored) -> dict[str, Any]:
        """What the stage read, and the hardware, precision, versions and seconds of its computation."""
        folder = self.root / str(stage)
        try:
            if isinstance(self.root, Path) and files.is_on_network(self.root):
                for above in (self.root, folder.parent):  # NFS remembers what was missing until a folder is opened
                    os.scandir(str(above)).close()
            return read_json(folder / FACTS)
        except (FileNotFoundError, ValueError):
            raise Damaged(str(stage)) from None

    def read(self, stage: Stored, name: str, default: Any) -> Any:
        """One of the result's JSON files, if it has it."""
        try:
            return read_json(self._content(stage, self.facts(stage)) / name)
        except FileNotFoundError:
            return default

    def scores(self, stages: Iterable[Stored]) -> dict[str, float]:
        """The scores of those stages that measure something."""
        return {name: value for stage in stages for name, value in self.read(stage, SCORES, {}).items()}

    def places(self, kind: str = "*") -> list[str]:
        return sorted(f"{own.parent.name}/{own.name}" for own in self.root.glob(f"{kind}/*"))

    def open(self, stage: Stored) -> Path:
        """A local folder with the result, checked against its checksums. Raises Damaged."""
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
        listed = files.sizes(source)

        def fill(folder: Path) -> None:
            for name in listed:
                files.download(source / name, folder / name)
            self._verify(stage, facts, folder)

        return self.cache.copy(digest([str(stage), facts.get("files")]), sum(listed.values()), fill)

    def is_sound(self, stage: Stored) -> bool:
        """Like `has`, but in a folder every byte is read."""
        with suppress(Damaged):
            if self.has(stage) and isinstance(self.root, Path):
                facts = self.facts(stage)
                self._verify(stage, facts, Path(str(self._content(stage, facts))))
        return self.has(stage)

    def remove(self, stage: Stored) -> None:
        self._withdraw(stage)
        files.remove(self.root / str(stage))

    @contextmanager
    def writing(self, stage: Stage, scratch: Location) -> Iterator[tuple[Path, dict[str, Any]]]:
        """A folder to fill, and facts to record with it. If another study commits first, its result stands."""
        out = (scratch if isinstance(scratch, Path) else self.cache.folder) / f".out-{uuid.uuid4().hex}"
        out.mkdir(parents=True)
        try:
            inputs = {name: list(map(str, stages)) for name, stages in stage.inputs.items()}
            facts: dict[str, Any] = {"kind": stage.kind, "reads": stage.reads, "inputs": inputs}
            yield out, facts
            facts["files"] = {name: [size, _checksum(out / name)] for name, size in files.sizes(out).items()}
            place = self._rename if isinstance(self.root, Path) else self._upload
            if not place(stage, out, facts) and not self.has(stage):
                self.remove(stage)  # a damaged one is in the way
                if not place(stage, out, facts) and not self.has(stage):
                    raise OSError(f"{self.root / str(stage)} cannot be written")
        finally:
            files.remove(out)

    def _rename(self, stage: Stage, out: Path, facts: dict[str, Any]) -> bool:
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

    def _upload(self, stage: Stage, out: Path, facts: dict[str, Any]) -> bool:
        facts = facts | {"folder": uuid.uuid4().hex}
        for name in facts["files"]:
            files.publish(out / name, self._content(stage, facts) / name)
        if not (has_won := files.create(self.root / str(stage) / FACTS, json.dumps(facts).encode())):
            # A request that is sent again after a lost answer meets its own file.
            with suppress(Damaged):
                has_won = self.facts(stage).get("folder") == facts["folder"]
        if not has_won:
            files.remove(self._content(stage, facts))
        return has_won

    def _content(self, stage: Stored, facts: dict[str, Any]) -> Location:
        folder = self.root / str(stage)
        return folder / facts["folder"] if "folder" in facts else folder

    def _is_copied(self, stage: Stored) -> bool:
        is_far = self.cache.parent is not None or files.is_on_network(Path(str(self.root)))
        return is_far and self.cache.name is not None and kind_of(str(stage)) in MAPPED

    def _verify(self, stage: Stored, facts: dict[str, Any], folder: Path) -> None:
        for name, (_, checksum) in facts.get("files", {}).items():
            state = f"{folder / name} {(folder / name).stat().st_mtime_ns}", checksum
            if state not in _verified and _checksum(folder / name) != checksum:
                with suppress(OSError):
                    self._withdraw(stage)
                raise Damaged(str(stage))
            _verified.add(state)

    def _withdraw(self, stage: Stored) -> None:
        self.forget(stage)
        (self.root / str(stage) / FACTS).unlink(missing_ok=True)


def _checksum(file: Location) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]  # type: ignore[call-overload]
