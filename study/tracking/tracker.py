"""When MLflow is written to, and where. A fault in tracking stops no training, and the record catches up.

A tracker that can never work is refused before any training, and a run whose end was not recorded fails.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from cluster.session import environment
from search_spaces.errors import InputError, StudyFailed
from search_spaces.settings import Settings
from study.results.stored_study import StoredStudy
from study.tracking.address import absolute, artifacts_of, reach, sqlite_file
from study.tracking.content import Content
from study.tracking.database import Database
from study.tracking.faults import Fault, diagnose
from study.tracking.runs import Runs
from study.workspace.layout import Workspace
from study.workspace.locks import repeating
from study.workspace.records import Configuration, Ledger, StudyRecord

# The client would otherwise try a dead server for minutes, and could make a run twice when an answer is lost.
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # for every run, with any password that is in it
}
AT_THE_START = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}  # training waits for these requests
FOLLOW_SECONDS = 3
ON_NETWORK_SECONDS = 60  # there, each write copies the whole database
LAST_PAUSES = (2, 5)


def tracking_uri(settings: Settings, workspace: Workspace) -> str | None:
    """Return the absolute address of the tracker that the user chose, or None for the workspace's own.

    Raises InputError if the record could never be written there. A server that is only down is accepted.
    """
    workspace.require_writable()
    uri = settings.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    database = Database(workspace) if isinstance(workspace.root, Path) else None
    if uri:
        with _refusing(uri):
            uri = absolute(uri)
        if not database or sqlite_file(uri) != database.file:
            with _refusing(uri):
                reach(uri, _experiment(settings))
            return uri
    if not database:
        raise InputError(
            "A workspace on S3 needs a tracking server, since SQLite cannot live there. Set tracking.uri or "
            "MLFLOW_TRACKING_URI."
        )
    database.check()
    return None


def _experiment(settings: Settings) -> str:
    return settings.tracking.experiment or settings.name


def environment_defaults(variables: dict[str, str]) -> AbstractContextManager[None]:
    """Set those of the variables that the user has not, for the block."""
    return environment({name: value for name, value in variables.items() if name not in os.environ})


@contextmanager
def _refusing(uri: str) -> Iterator[None]:
    """Raise any fault of the block as an InputError, except an outage, which only ends the block."""
    try:
        with environment_defaults(DEFAULTS | AT_THE_START):
            yield
    except Exception as error:
        fault = diagnose(error, uri)
        if not fault.is_outage:
            raise InputError(
                f"The tracker in tracking.uri or MLFLOW_TRACKING_URI cannot be used. {fault.explanation} With neither "
                "set, a workspace in a folder keeps its own record."
            ) from None


class Tracker:
    """A tracker writes a running study to the user's `uri` or, without one, to the workspace's database."""

    def __init__(
        self, uri: str | None, settings: Settings, record: StudyRecord, workspace: Workspace, say: Callable[[str], None]
    ) -> None:
        self.uri = uri
        self.settings = settings
        self.record = record
        self.workspace = workspace
        self.say = say
        self.database = None if uri else Database(workspace)
        self.artifacts = self.database.artifacts if self.database else artifacts_of(str(uri))
        self.content: Content | None = None
        self.is_behind = False

    @contextmanager
    def following(self, configurations: Sequence[Configuration], ledger: Ledger) -> Iterator[None]:
        """Keep the record up with the run. At the end, add the answer if there is one, and leave no run RUNNING.

        Raises InputError at the start if the user's tracker refuses to be written to, and StudyFailed at the end if
        the answer and its models could not be recorded.
        """
        if self.uri:
            with _refusing(self.uri):  # a login may be good for reading alone
                reach(self.uri, _experiment(self.settings))
                self._write(Content.begin)
        seconds = ON_NETWORK_SECONDS if self.database and self.database.is_remote else FOLLOW_SECONDS
        with environment_defaults(DEFAULTS):
            try:
                with repeating(lambda: self._follow(configurations, ledger), seconds):
                    yield
            except BaseException:
                if fault := self._finish():  # only told, so that it does not hide what stopped the run
                    self.say(f"MLflow lacks the end of this run. {fault.explanation}")
                raise
            if fault := self._finish():
                when = "When it is back" if fault.is_outage else "Once that is mended"
                raise StudyFailed(
                    f"The study is finished, but MLflow lacks its answer or its models. {fault.explanation} The "
                    f"results are safe, and `study best` shows them. {when}, run the same command, which trains "
                    "nothing and stores the models."
                )

    def _follow(self, configurations: Sequence[Configuration], ledger: Ledger) -> None:
        fault = self._attempt(lambda content: content.progress(configurations, ledger.running))
        if fault and not self.is_behind:
            self.say(f"MLflow is behind. {fault.explanation} Results are safe, and it is tried again.")
            self.is_behind = True

    def _finish(self) -> Fault | None:
        result = StoredStudy(self.settings.name, self.workspace)
        fault = self._attempt(lambda content: content.final(result))
        for pause in LAST_PAUSES:
            if fault and fault.is_outage:
                time.sleep(pause)
                fault = self._attempt(lambda content: content.final(result))
        return fault

    def _attempt(self, write: Callable[[Content], None]) -> Fault | None:
        try:
            self._write(write)
        except Exception as error:
            logging.getLogger(__name__).debug("tracking failed", exc_info=True)
            return diagnose(error, self.uri)
        if self.is_behind:
            self.say("MLflow has caught up.")
        self.is_behind = False
        return None

    def _write(self, write: Callable[[Content], None]) -> None:
        content = self.content
        self.content = None  # after a fault, what MLflow holds is read again
        with ExitStack() as stack:
            if self.database and not content:
                self.database.prepare()
            uri = stack.enter_context(self.database.writing()) if self.database else str(self.uri)
            if not content:
                runs = Runs(uri, _experiment(self.settings), self.record.id, self.artifacts)
                content = Content(runs, self.settings, self.record, self.workspace.store)
            write(content)
        self.content = content
