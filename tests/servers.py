"""PostgreSQL, an S3 server and `mlflow server`, on loopback, set up as cluster/deploy/compose.yaml sets them up."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import requests

from tests.processes import free_port, program, running, until


@contextmanager
def postgres(log):
    """Yields its URI."""
    initdb, port = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))), free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, **user)
        subprocess.run(
            [initdb, "-A", "trust", "-U", "mlflow", "-E", "UTF8", "--no-sync", folder],
            check=True,
            capture_output=True,
            cwd=folder,
            **user,
        )
        words = [initdb.with_name("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with running(words, log, port, cwd=folder, **user):
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


@contextmanager
def s3(folder):
    """Yields the variables that a client needs. The buckets `mlflow` and `studies` exist."""
    import boto3

    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    variables = keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "AWS_DEFAULT_REGION": "us-east-1"}
    variables["AWS_EC2_METADATA_DISABLED"] = "true"
    words = [program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    words += ["-master.telemetry=false", "-volume.max=100", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    words += [f"-{name}={port}" for name, port in ports.items()]
    with running(words, folder / "log", ports["s3.port"], env=os.environ | keys, cwd=folder):
        named = {name.lower(): value for name, value in keys.items()}
        client = boto3.client("s3", "us-east-1", endpoint_url=variables["AWS_ENDPOINT_URL"], **named)
        for bucket in ("mlflow", "studies"):
            client.create_bucket(Bucket=bucket)
        yield variables


@contextmanager
def mlflow_server(folder, port, *options, **variables):
    words = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", *options]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | variables
    with running(words, folder / "mlflow.log", port, env=environment, cwd=folder):
        until(lambda: requests.get(f"http://127.0.0.1:{port}/health", timeout=120).ok)
        yield


@contextmanager
def answering(answer):
    """Yields the port of a server that gives every request the status and text that `answer(method)` returns."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self.command)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def tracking_stack(folder, s3_variables):
    """Yields the variables that a client needs."""
    port, password = free_port(), secrets.token_hex(16)
    with postgres(folder / "postgres.log") as database:
        variables = s3_variables | {"MLFLOW_BACKEND_STORE_URI": database, "MLFLOW_AUTH_ADMIN_PASSWORD": password}
        variables |= {"MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16)}
        variables |= {"MLFLOW_S3_ENDPOINT_URL": s3_variables["AWS_ENDPOINT_URL"]}
        with mlflow_server(folder, port, "--app-name=basic-auth", "--artifacts-destination=s3://mlflow", **variables):
            login = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
            yield {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}", **login}
