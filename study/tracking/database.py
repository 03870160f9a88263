"""The workspace's own MLflow record: `mlflow.db` and `mlflow-artifacts/`."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from search_spaces.errors import InputError
from study.tracking.runs import STUDY, quiet_mlflow
from study.workspace.files import is_on_network, replacing
from study.workspace.layout import ARTIFACTS, Workspace
from study.workspace.locks import Lock

ADDRESSES = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]
BUSY_SECONDS = 60
FILLED_BY_MIGRATIONS = ("alembic_version", "workspaces")
# The artifact folders of the experiments that a study began. A user's own experiments can lie in the same file.
OUR_ARTIFACT_LOCATIONS = """
    SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE :pattern AND (
        SELECT run_uuid FROM runs WHERE runs.experiment_id = experiments.experiment_id ORDER BY start_time LIMIT 1
    ) IN (SELECT run_uuid FROM tags WHERE key = :tag)
"""


def sqlite_uri(file: Path) -> str:
    # SQLAlchemy reads these two as the start of an escape and of a query.
    return f"sqlite:///{str(file).replace('%', '%25').replace('?', '%3F')}"


def local_uri(workspace: Workspace) -> str:
    return sqlite_uri(Database(workspace).file)


def make_whole(file: Path, artifacts: str) -> None:
    """Give a SQLite file MLflow's tables, unless it has been made. A kill or a full disk leaves it as it was.

    MLflow makes its tables in many transactions, and cannot resume from half of them. So they are made in another file,
    and copied in one. Raises InputError if the file holds something else.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    quiet_mlflow()
    with closing(sqlite3.connect(file)) as database:
        if _is_made(database, file):
            return
        with tempfile.TemporaryDirectory(prefix="ordinal-study-") as folder:
            new_file = Path(folder, file.name)
            SqlAlchemyStore(sqlite_uri(new_file), artifacts).engine.dispose()
            with closing(sqlite3.connect(new_file)) as new_database:
                if not _is_made(database, file):  # another study may have been quicker
                    new_database.backup(database)


def _is_made(database: sqlite3.Connection, file: Path) -> bool:
    """Return False if MLflow has written only some of its tables. Raises InputError if the file is not MLflow's."""
    remedy = "Move it away, and each study's next run fills a new one from its records. Or set tracking.uri."
    try:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info('experiments')")]
        if tables and "artifact_location" not in columns:  # MLflow makes this table first
            raise InputError(f"{file} is a database, but not MLflow's. {remedy}")
        # Once its tables are whole, MLflow adds a default experiment.
        queries = (f'SELECT 1 FROM "{table}" LIMIT 1' for table in tables if table not in FILLED_BY_MIGRATIONS)
        return any(database.execute(query).fetchall() for query in queries)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{file} is damaged, or is not MLflow's: {error}. {remedy}") from None
        raise


def _forget_artifact_folders() -> None:
    """MLflow remembers each run's folder for the life of the process, and a copied workspace has the same run ids."""
    if tracking := sys.modules.get("mlflow.tracking._tracking_service.utils"):
        tracking._artifact_repos_cache.clear()


class Database:
    """The workspace's `mlflow.db` has one writer at a time, also on a network file system.

    SQLite relies on file locks, which those do not reliably give, so there it never writes to the file. Under the
    workspace's lock, a writer changes a copy on its local disk, and then puts that in the file's place.
    """

    def __init__(self, workspace: Workspace) -> None:
        root = Path(str(workspace.root))
        self.file = (root / "mlflow.db").resolve()  # a user's link to it is never replaced
        self.artifact_folder = root / ARTIFACTS
        self.artifacts = self.artifact_folder.as_uri()
        self.lock = Lock(root, "mlflow")
        self.written = self.file
        """The file that SQLite writes to."""
        if is_on_network(self.file.parent):
            self._local_disk = tempfile.TemporaryDirectory(prefix="ordinal-study-")
            self.written = Path(self._local_disk.name, self.file.name)

    @property
    def is_remote(self) -> bool:
        return self.written != self.file

    def check(self) -> None:
        """Raise InputError if something that the record cannot use lies in its place."""
        if self.artifact_folder.exists() and not self.artifact_folder.is_dir():
            raise InputError(
                f"{self.artifact_folder} is a file, and MLflow's models need a folder of that name. Move it away, or "
                "set tracking.uri to another place."
            )
        for path in (self.file, self.artifact_folder):
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"{path} is read-only. Make it writable, or set tracking.uri to another place.")
        if self.file.exists():
            with self._reading() as database:
                _is_made(database, self.file)

    def prepare(self) -> None:
        """Make the database if it is missing or half made, and point it at the artifacts if the workspace has moved."""
        _forget_artifact_folders()
        if self.file.exists():
            with self._reading() as database:
                if _is_made(database, self.file) and not self._former_artifact_folders(database):
                    return
        with self.writing():
            make_whole(self.written, self.artifacts)
            with closing(sqlite3.connect(self.written)) as database, database:
                self._relocate(database)

    @contextmanager
    def writing(self) -> Iterator[str]:
        """Yield the URI to write to, to one writer at a time."""
        with self.lock.held():
            if self.is_remote and self.file.exists():
                # Not as a file: MLflow keeps connections to the copy open, and they must learn of the change.
                with self._reading() as source, closing(sqlite3.connect(self.written)) as copy:
                    source.backup(copy)
            try:
                yield sqlite_uri(self.written)
            finally:
                if self.is_remote and self.written.exists():
                    with replacing(self.file) as partial:
                        shutil.copyfile(self.written, partial)

    def _reading(self) -> closing[sqlite3.Connection]:
        """Open the file to read. On a local disk, SQLite waits for a writer and rolls back what a killed one left."""
        query = "?immutable=1" if self.is_remote else ""
        return closing(sqlite3.connect(self.file.as_uri() + query, timeout=BUSY_SECONDS, uri=True))

    def _former_artifact_folders(self, database: sqlite3.Connection) -> set[str]:
        found = database.execute(OUR_ARTIFACT_LOCATIONS, {"pattern": f"file://%/{ARTIFACTS}", "tag": STUDY})
        return {location for (location,) in found} - {self.artifacts}

    def _relocate(self, database: sqlite3.Connection) -> None:
        """Change the absolute addresses that MLflow stored, if the workspace has moved. Its client cannot do that."""
        moves = [{"new": self.artifacts, "old": old} for old in self._former_artifact_folders(database)]
        for table, column in ADDRESSES:
            change = f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
            database.executemany(f"{change} WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'", moves)
