"""The workspace's own MLflow record: `mlflow.db` and `mlflow-artifacts/`."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from study.files import is_on_network, replacing
from study.locks import Lock
from study.workspace import ARTIFACTS, Workspace

ADDRESSES = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


def sqlite_uri(file: Path) -> str:
    # SQLAlchemy reads these two as the start of an escape and of a query.
    return f"sqlite:///{str(file).replace('%', '%25').replace('?', '%3F')}"


def local_uri(workspace: Workspace) -> str:
    return sqlite_uri(Database(workspace).file)


class Database:
    """SQLite relies on file locks, which network file systems do not reliably give.

    So there SQLite never writes to the file. Under the workspace's own lock, a writer changes a copy on its own disk,
    and then puts that in the file's place.
    """

    def __init__(self, workspace: Workspace) -> None:
        root = Path(str(workspace.root))
        self.file, self.artifacts, self.lock = root / "mlflow.db", (root / ARTIFACTS).as_uri(), Lock(root, "mlflow")
        self._own_disk = tempfile.TemporaryDirectory(prefix="ordinal-study-") if is_on_network(root) else None
        self.written = Path(self._own_disk.name, self.file.name) if self._own_disk else self.file

    @property
    def is_remote(self) -> bool:
        return self.written != self.file

    @contextmanager
    def writing(self) -> Iterator[str]:
        """The URI to write to, for one writer at a time."""
        with self.lock.held():
            if self.is_remote and self.file.exists():
                # Not as a file: MLflow keeps connections to the copy open, and they must learn of the change.
                source = sqlite3.connect(f"{self.file.as_uri()}?immutable=1", uri=True)
                with closing(source), closing(sqlite3.connect(self.written)) as copy:
                    source.backup(copy)
            try:
                yield sqlite_uri(self.written)
            finally:
                if self.is_remote and self.written.exists():
                    with replacing(self.file) as partial:
                        shutil.copyfile(self.written, partial)

    def relocate(self) -> None:
        """MLflow stores absolute addresses. If the workspace has moved, point them at its artifacts here."""
        if not self.file.exists():
            return
        with closing(sqlite3.connect(f"{self.file.as_uri()}?immutable=1", uri=True)) as database:
            query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
            former = {row[0] for row in database.execute(query, [f"file://%/{ARTIFACTS}"])} - {self.artifacts}
        if former:
            with self.writing(), closing(sqlite3.connect(self.written)) as database, database:
                for table, column in ADDRESSES:
                    change = f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                    rows = [{"new": self.artifacts, "old": old} for old in former]
                    database.executemany(f"{change} WHERE substr({column}, 1, length(:old)) = :old", rows)
