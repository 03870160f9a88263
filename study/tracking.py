"""When MLflow is written to, and where. A fault in tracking stops no training, and the record catches up."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster.session import environment
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.locks import repeating
from study.mlflow_content import Content
from study.mlflow_database import Database, local_uri
from study.mlflow_runs import Runs
from study.records import Configuration, Ledger, StudyRecord
from study.result import Result
from study.workspace import Workspace

# The client would otherwise try a dead server for minutes, and could make a run twice when an answer is lost.
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # for every run, with any password that is in it
}
FOLLOW_SECONDS, ON_NETWORK_SECONDS = 3, 60
LAST_PAUSES = (2, 5)


def tracking_uri(settings: Settings, workspace: Workspace) -> str | None:
    """The tracker that the user chose, or None for the workspace's own."""
    uri = settings.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if isinstance(workspace.root, Path):
        return None if uri == local_uri(workspace) else uri or None
    if not uri:
        raise InputError(
            "A workspace on S3 needs a tracking server, since SQLite cannot live there. Set tracking.uri or "
            "MLFLOW_TRACKING_URI."
        )
    return uri


class Tracker:
    def __init__(
        self, uri: str | None, settings: Settings, record: StudyRecord, workspace: Workspace, say: Callable[[str], None]
    ) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self.uri, self.settings, self.record, self.workspace, self.say = uri, settings, record, workspace, say
        self.database = None if uri else Database(workspace)
        self.content: Content | None = None
        self.is_behind = False

    @contextmanager
    def following(self, configurations: Sequence[Configuration], ledger: Ledger) -> Iterator[None]:
        """Keep the record up with the run. At the end, add the answer if there is one, and leave no run RUNNING."""
        seconds = ON_NETWORK_SECONDS if self.database and self.database.is_remote else FOLLOW_SECONDS
        with environment({name: value for name, value in DEFAULTS.items() if name not in os.environ}):
            try:
                with repeating(
                    lambda: self._attempt(lambda own: own.progress(configurations, ledger.running)), seconds
                ):
                    yield
            finally:
                self._finish()

    def _finish(self) -> None:
        result = Result(self.settings.name, self.workspace)
        for pause in (0, *LAST_PAUSES) if (self.uri or "").startswith("http") else (0,):
            time.sleep(pause)
            if self._attempt(lambda own: own.final(result)):
                return
        self.say("MLflow lacks the end of this run. Run the same command when it is back, and it catches up.")

    def _attempt(self, write: Callable[[Content], None]) -> bool:
        try:
            with ExitStack() as stack:
                if self.database and not self.content:
                    self.database.relocate()
                uri = stack.enter_context(self.database.writing()) if self.database else str(self.uri)
                if not self.content:
                    experiment = self.settings.tracking.experiment or self.settings.name
                    runs = Runs(uri, experiment, self.record.id, self.database.artifacts if self.database else None)
                    self.content = Content(runs, self.settings, self.record, self.workspace.store)
                write(self.content)
        except Exception as error:
            if not self.is_behind:  # by its type alone: the message can quote an address with its password
                self.say(f"MLflow is behind ({type(error).__name__}). Results are safe, and it is tried again.")
            logging.getLogger(__name__).debug("tracking failed", exc_info=True)
            self.is_behind, self.content = True, None
            return False
        if self.is_behind:
            self.say("MLflow has caught up.")
        self.is_behind = False
        return True
