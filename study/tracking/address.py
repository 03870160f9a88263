"""A tracking address that the user gave: made absolute, and tried before any work is done."""

from http import HTTPStatus
from pathlib import Path

import mlflow
import sqlalchemy
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from mlflow.utils.uri import resolve_uri_if_local

from search_spaces.errors import InputError
from study.tracking.database import make_whole
from study.tracking.runs import quiet_mlflow


def absolute(uri: str) -> str:
    """Return an address that means the same from any folder.

    Ray changes the current folder as it starts, while the record is being written.
    """
    if file := sqlite_file(uri):
        url = sqlalchemy.make_url(uri)
        prefix = "file:" if str(url.database).startswith("file:") else ""
        return url.set(database=f"{prefix}{file}").render_as_string()
    return resolve_uri_if_local(uri)


def sqlite_file(uri: str) -> Path | None:
    """Return the file that a SQLite address names, or None for any other kind of address."""
    if _scheme(uri) != "sqlite":
        return None
    name = (sqlalchemy.make_url(uri).database or "").removeprefix("file:")
    if name in ("", ":memory:"):
        raise InputError("It names a SQLite database in memory, which would keep nothing. Give sqlite:///FILE.")
    return Path(name).expanduser().resolve()


def artifacts_of(uri: str) -> str | None:
    """Return where artifacts go: ./mlruns for a bare database, as in MLflow, or None for a server, which chooses."""
    return Path("mlruns").resolve().as_uri() if _scheme(uri) in DATABASE_ENGINES else None


def reach(uri: str, experiment: str) -> None:
    """Read from the tracker once, and let through whatever that raises. A new SQLite database is made first."""
    quiet_mlflow()
    if file := sqlite_file(uri):
        file.parent.mkdir(parents=True, exist_ok=True)
        make_whole(file, str(artifacts_of(uri)))
    elif _scheme(uri) in DATABASE_ENGINES:  # MLflow would try one that is down for minutes, and log every error
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
    elif _scheme(uri) in ("http", "https"):  # the client reports a gateway's JSON 401 or 403 as a 500
        endpoint = "/api/2.0/mlflow/experiments/get-by-name"
        answer = http_request(get_default_host_creds(uri), endpoint, "GET", params={"experiment_name": experiment})
        if answer.status_code != HTTPStatus.NOT_FOUND:  # the experiment may be new
            answer.raise_for_status()
    mlflow.MlflowClient(uri, uri).get_experiment_by_name(experiment)


def _scheme(uri: str) -> str:
    """Return the scheme without its driver, such as postgresql for postgresql+psycopg2://host/database."""
    return uri.partition("://")[0].partition("+")[0] if "://" in uri else ""
