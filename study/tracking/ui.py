"""MLflow's own pages on a workspace, for this machine only."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from search_spaces.errors import InputError
from study.tracking.database import Database, local_uri
from study.workspace.layout import Workspace

QUIET = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def serve(workspace: Workspace, port: int) -> NoReturn:
    """Replace this process with an MLflow server on the workspace's database."""
    if not isinstance(workspace.root, Path) or not (workspace.root / "mlflow.db").exists():
        raise InputError(f"{workspace.root} has no mlflow.db. Run a study first, or open the server that it used.")
    workspace.require_writable()
    database = Database(workspace)
    database.check()
    database.prepare()
    uri = local_uri(workspace)
    variables = dict(QUIET)
    if database.is_remote:  # studies replace the file, so each query opens it anew
        escaped_path = database.file.as_uri().removeprefix("file://").replace("%", "%25")
        uri = f"sqlite:///file:{escaped_path}?immutable=1&uri=true"
        variables["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
        print("The workspace is on a network file system, so these pages can show but not edit.")
    print(f"Open http://127.0.0.1:{port} (Ctrl-C stops it).", flush=True)
    server = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", uri]
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.chdir(workspace.root)
    os.execve(sys.executable, server + options, variables | dict(os.environ))
