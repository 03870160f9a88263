"""A node's own copies of stored results."""

import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

SPARE_BYTES = 2_000_000_000
IN_USE_SECONDS = 600


@cache
def _of_this_process() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ordinal-study-")


@dataclass(frozen=True)
class NodeCache:
    """A study's processes on one node share the cache of its `name`. One without a name ends with this process."""

    name: str | None = None
    parent: str | None = None

    @property
    def folder(self) -> Path:
        if self.name is None:
            return Path(_of_this_process().name)
        folder = Path(self.parent or tempfile.gettempdir(), f"ordinal-study-{self.name}")
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds real images
        return folder

    def copy(self, name: str, size: int, fill: Callable[[Path], None]) -> Path:
        """Return the folder of this name, which `fill` writes if it is not there yet."""
        entry = self.folder / name
        with FileLock(f"{entry}.lock"):
            if not entry.exists():
                self._make_room(size)
                with self.temporary() as partial:
                    fill(partial)
                    partial.rename(entry)
            entry.touch()
        return entry

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        folder = self.folder / f".{uuid.uuid4().hex}"
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _make_room(self, size: int) -> None:
        """Drop the copies unused for longest. A training that has one mapped keeps reading it."""
        with suppress(FileNotFoundError):  # another process is doing the same
            entries = sorted((entry.stat().st_mtime, entry) for entry in self.folder.glob("[!.]*") if entry.is_dir())
            for last_used, entry in entries:
                lacks_room = shutil.disk_usage(self.folder).free < size + SPARE_BYTES
                if lacks_room and time.time() - last_used > IN_USE_SECONDS:
                    with self.temporary() as trash:
                        entry.rename(trash / entry.name)
