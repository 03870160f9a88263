"""Fixtures that several folders share. Nothing is imported from Ray or MLflow until a test asks for it."""

import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The tests must never write to a developer's own cluster, tracking server or workspace.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "STUDY_WORKSPACE"):
    os.environ.pop(name, None)


def pytest_configure():
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts an S3 server is slow, also where only one of its cases asks for it."""
    for item in items:
        cases = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "s3_server" in item.fixturenames or any(isinstance(case, str) and case == "s3" for case in cases):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def real_data():
    if "STUDY_TEST_DATA" not in os.environ:
        pytest.skip("STUDY_TEST_DATA does not name the folder of real data")
    return Path(os.environ["STUDY_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A folder of small random checkpoints, each in the format of the real one."""
    from tests.checkpoints import save_all

    return save_all(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def cached():
    """Finds real pretrained weights, or skips the test."""
    from study.stages.weights import Weights

    return lambda use, name: Weights("", use, name).find() or pytest.skip(f"{name} is not here; run `make weights`")


@pytest.fixture(scope="session")
def warm_ray():
    """One Ray for all the tests that do not start their own, so that its workers import torch once."""
    from cluster.session import ray_session

    with ray_session(None):
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.servers import s3

    with s3(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The address of a new folder on S3, which this process has the keys to."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://studies/{uuid.uuid4().hex}"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and returns its exit code, output and errors."""
    from study.cli.commands import main

    monkeypatch.chdir(tmp_path)
    stop_handler = signal.getsignal(signal.SIGTERM)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["study", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    yield command
    signal.signal(signal.SIGTERM, stop_handler)
