"""Why MLflow could not be written to, in words that hold no address and no password."""

import errno
import os
import re
import sqlite3
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import requests
from mlflow.exceptions import MlflowException, RestException
from sqlalchemy.exc import OperationalError

from search_spaces.errors import InputError, StudyFailed

NO_ANSWER = (
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ConnectionError,
    requests.exceptions.RetryError,
    requests.exceptions.Timeout,
)
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# The drivers of PostgreSQL and MySQL raise one class for a server that is down and for one that turns us away.
TURNED_AWAY = re.compile("authentication failed|no password supplied|does not exist|Access denied|Unknown database")
CHECK_LOGIN = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
CHECK_ADDRESS = "Check tracking.uri or MLFLOW_TRACKING_URI."
BY_STATUS = {
    401: f"The tracking server does not accept the login (401). {CHECK_LOGIN}",
    403: (
        f"The tracking server denies access (403). {CHECK_LOGIN} Or set tracking.experiment to one that you may write "
        "to."
    ),
}


@dataclass(frozen=True)
class Fault:
    explanation: str
    """Whole sentences that give the cause and, where one is known, the remedy."""
    is_outage: bool = False
    """Whether waiting may be enough."""


def diagnose(error: Exception, uri: str | None) -> Fault:
    """Explain an error of MLflow's. `uri` is the tracker's address, which is kept out of the explanation."""
    causes = list(_causes(error))
    if isinstance(error, InputError | StudyFailed):
        return Fault(str(error))
    if any(map(_is_full_disk, causes)):
        return Fault("The disk is full. Free some space.")
    if any(isinstance(cause, requests.exceptions.SSLError) for cause in causes):
        return Fault(
            "No trusted TLS connection can be made to the tracking server. Check that it speaks https, and give a "
            "private certificate in MLFLOW_TRACKING_SERVER_CERT_PATH."
        )
    if any(map(_is_outage, causes)):
        return Fault("The tracking server is down or failing.", is_outage=True)
    status = next(filter(None, map(_status, causes)), None)
    if status in BY_STATUS:
        return Fault(BY_STATUS[status])
    if status in TRANSIENT_STATUSES:
        return Fault(f"The tracking server is down or failing ({status}).", is_outage=True)
    if status and not isinstance(error, RestException):  # its page is not quoted, since it can echo the request
        return Fault(f"The server at the tracking address does not answer as MLflow does ({status}). {CHECK_ADDRESS}")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = _without_secrets(str(error), uri).strip().partition("\n")[0].rstrip(".")
    return Fault(f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}: {message}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    """Return the HTTP status of the answer that raised the error, if an answer did."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    if isinstance(error, RestException):
        return error.get_http_status_code()
    if isinstance(error, MlflowException) and "Response body" in error.message:  # the answer was no JSON
        named = re.search(r"failed with error code (\d+)", error.message)
        return int(named[1]) if named else 200
    return None


def _is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OperationalError):
        return not isinstance(error.orig, sqlite3.Error) and not TURNED_AWAY.search(str(error.orig))
    return isinstance(error, NO_ANSWER)


def _without_secrets(text: str, uri: str | None) -> str:
    login = (uri or "").split("://")[-1].rpartition("@")[0]
    password = login.partition(":")[2]
    variables = (os.environ.get(name) for name in ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN"))
    for secret in filter(None, (uri, login, password, unquote(password), *variables)):
        text = text.replace(secret, "[hidden]")
    return re.sub(r"[\w+]+://[^\s'\"]+", "[hidden]", text)
