"""Trackers that cannot work, are down or were left half made, and runs whose models could not be stored."""

import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pytest

import study
from search_spaces.study_file import load_settings
from study.tracking.database import local_uri
from study.tracking.tracker import tracking_uri
from study.workspace.layout import Workspace
from tests.processes import free_port, sets
from tests.servers import answering, postgres
from tests.tracked import assert_recorded

pytestmark = pytest.mark.slow

SMALL = {"search.space": {}, "splits.folds": 1, "augmentation.source": "none", "evaluation.metrics": []}


@pytest.fixture(scope="module")
def finished(warm_ray, tmp_path_factory):
    return study.run("smoke", tmp_path_factory.mktemp("finished"), SMALL, quiet=True).workspace.root


@pytest.fixture
def untracked(finished, tmp_path):
    """A workspace with a finished study, and nothing of MLflow's."""
    return shutil.copytree(finished, tmp_path / "untracked", ignore=shutil.ignore_patterns("mlflow*"))


@pytest.fixture
def run(command):
    """Runs the small study as the command does, and returns the exit code and everything that was printed."""

    def run(workspace, uri=None):
        changes = SMALL | ({"tracking.uri": uri} if uri else {})
        code, output, errors = command("run", "smoke", "--workspace", workspace, *sets(changes))
        return code, output + errors

    return run


def assert_catches_up(workspace):
    result = study.run("smoke", workspace, SMALL, quiet=True)
    assert result.folder.ledgers()[-1].kinds == {}
    assert_recorded(result, local_uri(result.workspace))


@pytest.mark.parametrize(
    ("scheme", "status", "text", "cause"),
    [
        ("http", 401, "hunter2 is wrong", "does not accept the login (401)"),
        ("http", 403, '{"error_code": "PERMISSION_DENIED", "message": "hunter2"}', "denies access (403)"),
        ("http", 403, '{"message": "Forbidden by a gateway"}', "denies access (403)"),
        ("http", 404, "<p>hunter2</p>", "does not answer as MLflow does"),
        ("http", 200, "<p>hunter2</p>", "does not answer as MLflow does"),
        ("https", 200, "", "TLS"),
        ("nowhere", 200, "", "UnsupportedTrackingStoreURI"),
    ],
)
def test_a_server_that_can_never_work_is_refused_before_any_work(run, tmp_path, scheme, status, text, cause):
    with answering(lambda _: (status, text)) as port:
        code, told = run(tmp_path / "new", f"{scheme}://me:hunter2@127.0.0.1:{port}")
    assert code == 2 and cause in told and "hunter2" not in told, told
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "uri",
    ["http://me:hunter2@", "http://me:hunter2@127.0.0.1:port", "me:hunter2@127.0.0.1:1", "sqlite://", "sqlite:///."],
)
def test_an_address_that_can_never_work_is_refused(tmp_path, uri):
    with pytest.raises(study.InputError, match="cannot be used") as refusal:
        tracking_uri(load_settings("smoke", {"tracking.uri": uri}), Workspace(tmp_path))
    assert "hunter2" not in str(refusal.value)


def test_a_database_server_that_turns_us_away_is_refused_and_one_that_is_down_is_not(tmp_path):
    with postgres(tmp_path / "log") as uri:
        settings = load_settings("smoke", {"tracking.uri": uri.replace("mlflow@", "stranger:hunter2@")})
        with pytest.raises(study.InputError, match="does not exist") as refusal:
            tracking_uri(settings, Workspace(tmp_path))
    assert "hunter2" not in str(refusal.value)
    assert tracking_uri(settings, Workspace(tmp_path)) == settings.tracking.uri


def test_a_login_that_may_only_read_is_refused_before_any_training(run, tmp_path):
    answers = {"GET": (404, '{"error_code": "RESOURCE_DOES_NOT_EXIST"}'), "POST": (403, "Permission denied")}
    with answering(answers.get) as port:
        code, told = run(tmp_path / "new", f"http://127.0.0.1:{port}")
    assert code == 2 and "(403)" in told
    assert [folder.name for folder in (tmp_path / "new/store").iterdir()] == ["pack"]


@pytest.mark.parametrize("is_behind_a_proxy", [False, True])
def test_a_server_that_stays_down_fails_the_run_only_at_its_end(run, untracked, monkeypatch, is_behind_a_proxy):
    monkeypatch.setattr("study.tracking.tracker.LAST_PAUSES", (0,))
    conclusion = untracked / "studies/smoke/revision-0/conclusion.json"
    conclusion.unlink()
    with answering(lambda _: (503, "")) as proxy:
        code, told = run(untracked, f"http://me:hunter2@127.0.0.1:{proxy if is_behind_a_proxy else free_port()}")
    assert code == 1 and "results are safe" in told and "When it is back" in told and conclusion.exists()
    assert "hunter2" not in told + (untracked / "studies/smoke/study.json").read_text()


def test_a_bug_in_export_fails_the_run_with_its_cause_and_the_next_run_stores_the_models(run, untracked, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("study.export.mlflow_models.SIGNATURES", {})
        code, told = run(untracked)
    assert code == 1 and "KeyError in mlflow_models.py" in told and "results are safe" in told and "is back" not in told
    assert_catches_up(untracked)


def test_a_relative_address_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    for given, expected in {
        "runs": f"{tmp_path}/runs",
        "file:runs": f"file://{tmp_path}/runs",
        "sqlite:///workspace/mlflow.db": None,
        "sqlite+pysqlite:///a.db?timeout=9": f"sqlite+pysqlite:///{tmp_path}/a.db?timeout=9",
    }.items():
        assert tracking_uri(load_settings("smoke", {"tracking.uri": given}), Workspace("workspace")) == expected


def test_the_record_and_its_models_stay_where_the_run_began_when_the_folder_changes(
    run, untracked, tmp_path, monkeypatch
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.setattr("study.runner.driver.Sweep.run", lambda _: monkeypatch.chdir(elsewhere))
    assert run(untracked, "sqlite:///my récord.db")[0] == 0
    assert list(elsewhere.iterdir()) == [] and list(tmp_path.glob("mlruns/**/MLmodel"))
    assert_recorded(study.load("smoke", untracked), f"sqlite:///{tmp_path}/my récord.db")


KILLED_WHILE_MIGRATING = """
import os, signal, sys
import alembic.op
add_column = alembic.op.add_column
def add_column_and_die(*arguments, **options):
    add_column(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)
alembic.op.add_column = add_column_and_die
"""


@pytest.mark.parametrize(
    "maker",
    [
        f"import study; study.run('smoke', sys.argv[1], {SMALL})",
        "import mlflow; mlflow.MlflowClient(f'sqlite:///{sys.argv[1]}/mlflow.db')",
    ],
    ids=["by a run", "in place, as by 0.2.0"],
)
def test_after_a_kill_while_the_database_is_made_the_next_run_records_everything(
    untracked, tmp_path, monkeypatch, maker
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING + maker, untracked])
    assert killed.returncode == -signal.SIGKILL
    assert_catches_up(untracked)


def test_after_a_write_fails_while_the_database_is_made_the_next_run_records_everything(untracked):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(study.StudyFailed, match="results are safe"):
            study.run("smoke", untracked, SMALL, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (untracked / "mlflow.db").read_bytes() == b""
    assert_catches_up(untracked)


def write_other_database(file):
    with closing(sqlite3.connect(file)) as database:
        database.execute("CREATE TABLE experiments (mouse TEXT)")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("mlflow.db", write_other_database),
        ("mlflow.db", lambda file: file.write_text("my notes\n" * 100)),
        ("mlflow-artifacts", Path.touch),
    ],
)
def test_a_users_file_in_the_place_of_the_record_is_refused_and_kept(run, untracked, name, write):
    write(untracked / name)
    before = (untracked / name).read_bytes()
    code, told = run(untracked)
    assert code == 2 and "Move it away" in told and (untracked / name).read_bytes() == before


def test_a_users_runs_in_the_same_database_keep_their_addresses_when_the_workspace_moves(finished, tmp_path):
    moved = shutil.copytree(finished, tmp_path / "moved")
    client = mlflow.MlflowClient(local_uri(Workspace(moved)))
    folders = [(tmp_path / "mlflow-artifacts").as_uri(), (finished / "mlflow-artifacts-2").as_uri()]
    theirs = [client.create_run(client.create_experiment(folder, folder)).info for folder in folders]
    assert_catches_up(moved)
    assert [client.get_run(info.run_id).info.artifact_uri for info in theirs] == [info.artifact_uri for info in theirs]
    assert client.get_experiment_by_name("smoke").artifact_location == (moved / "mlflow-artifacts").as_uri()
