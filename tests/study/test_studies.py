"""Listing, naming and deleting the studies of a workspace, on copies of the released one."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import mlflow
import pytest

import study
from study.tracking.database import Database, local_uri
from study.tracking.runs import Runs
from study.workspace import files
from study.workspace.files import read_json, write_json
from study.workspace.layout import Workspace
from tests.processes import free_port, program
from tests.servers import mlflow_server

RELEASED = Path("workspace/studies/released")
IMPORTS = """
import contextlib, json, sys
from study.cli.commands import main
for words in json.loads(sys.argv[1]):
    sys.argv = ["study", *words]
    with contextlib.suppress(SystemExit):
        main()
print(sorted({"matplotlib", "mlflow", "optuna", "pandas", "ray", "torch"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("released-0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def add_study(name, /, **settings):
    """Copy the released study under another name and id, so that it shares every stored result."""
    folder = shutil.copytree(RELEASED, RELEASED.with_name(name))
    record = read_json(folder / "study.json")
    record["settings"] |= {"name": name, **settings}
    write_json(folder / "study.json", record | {"id": f"id-of-{name}"})
    return folder


def track(uri, study_id, artifacts=None):
    """Record a study called `released` with one run, its report and one registered model. Returns the run's id."""
    runs = Runs(uri, "released", study_id, artifacts)
    runs.write("0", "released", "FINISHED", {"study.level": "study"})
    runs.client.log_text(runs.ids["0"], study_id, "report.html")
    write_json(Path("model/MLmodel"), study_id)
    runs.add_model("0", "regressor", Path("model"), "released-regressor")
    return runs.ids["0"]


def held_by(uri):
    """Return the ids of the runs that have anything in the experiment, by what they have."""
    client = mlflow.MlflowClient(uri, uri)
    experiments = [client.get_experiment_by_name("released").experiment_id]
    return {
        "runs": [run.info.run_id for run in client.search_runs(experiments)],
        "models": [model.source_run_id for model in client.search_logged_models(experiments)],
        "versions": [registered.run_id for registered in client.search_model_versions()],
    }


def workspace_client():
    workspace = Workspace()
    Database(workspace).prepare()
    return mlflow.MlflowClient(local_uri(workspace), local_uri(workspace))


def listed(command, *options):
    code, output, _ = command("list", "--json", *options)
    assert code == 0
    return {entry["name"]: entry for entry in json.loads(output)["studies"]}


def test_the_version(command):
    assert command("--version")[:2] == (0, f"ordinal-study {version('ordinal-study')}\n")


def test_list_gives_every_study_its_state_whatever_became_of_the_others(command):
    (add_study("unfinished") / "revision-0/conclusion.json").unlink()
    (add_study("cut off") / "study.json").write_text('{"id": "')
    (add_study("lost") / "study.json").unlink()
    add_study("invalid", objective="no such metric")
    add_study("busy")
    write_json(Path("workspace/studies/notes/mine.json"), {})
    write_json(Path("workspace/studies/mine.json"), {})
    with Workspace().study("busy").driving(), Workspace().study("starting").driving():
        studies = listed(command)
    assert [(name, entry["state"]) for name, entry in studies.items()] == [
        ("busy", "running"),
        ("cut off", "damaged"),
        ("invalid", "damaged"),
        ("lost", "damaged"),
        ("released", "finished"),
        ("starting", "running"),
        ("unfinished", "stopped"),
    ]
    score = read_json(Path("expected/best.json"))["test"]["qwk"]["mean"]
    count = len(list(RELEASED.glob("revision-0/configurations/*")))
    assert [studies["released"][key] for key in ("objective", "configurations", "test_score")] == ["qwk", count, score]
    assert studies["unfinished"]["test_score"] is None
    printed = command("list")[1]
    assert f"released finished qwk {count} {score:.3f}" in " ".join(printed.split())
    assert "cut off/study.json is damaged" in printed


def test_list_makes_no_workspace_where_there_is_none(command):
    assert listed(command, "--workspace", "absent") == {}
    assert "There is no study" in command("list", "--workspace", "absent")[1]
    assert not Path("absent").exists()


def test_a_read_only_workspace_is_listed_and_nothing_is_deleted_from_it():
    # In a user namespace of its own, root too is bound by permissions.
    unprivileged = [program("unshare"), "--user"] if os.geteuid() == 0 else []
    words = [*unprivileged, sys.executable, "-c", IMPORTS, json.dumps([["list"], ["delete", "released", "--yes"]])]
    subprocess.run(["chmod", "-R", "a-w", "workspace"], check=True)
    try:
        done = subprocess.run(words, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", "workspace"], check=True)
    assert "finished" in done.stdout and "is read-only" in done.stderr, done.stderr


def test_list_best_and_deleting_an_untracked_study_import_no_slow_library():
    untracked = add_study("untracked", tracking={"enabled": False})
    commands = [["list"], ["best", "study.yaml"], ["delete", "untracked", "--yes"]]
    done = subprocess.run([sys.executable, "-c", IMPORTS, json.dumps(commands)], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[]" and "The winner" in done.stdout, done.stderr
    assert not untracked.exists()


def test_a_file_stands_for_its_study_unless_a_study_has_exactly_that_name(command):
    def meant_by(given):
        return json.loads(command("status", given, "--json")[1])

    shutil.rmtree("images")
    Path("released.yaml").write_text("extends: cpu\n")
    assert meant_by("study.yaml")["name"] == meant_by("released.yaml")["name"] == "released"
    assert "no study 'released-best'" in meant_by("best.yaml")["error"]
    add_study("study.yaml")
    assert meant_by("study.yaml")["name"] == "study.yaml"


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_delete_asks_first(command, monkeypatch, answer):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    code, output, question = command("delete", "released")
    assert (code, output) == (0, "Nothing was deleted.\n")
    assert "2 logged models and 2 registered versions" in question
    assert study.load("released").best() and len(held_by(local_uri(Workspace()))["versions"]) == 2


def test_delete_leaves_nothing_but_the_stored_results_and_the_name_is_free_again(command, monkeypatch):
    stored = files.sizes(Path("workspace/store"))
    folder = Workspace().study("released")
    folder.save_arm_looks(["a" * 24])
    folder.revision(1).save(study.load("released").configurations[0])
    for name in ("images.npy", "work/stage/checkpoint.safetensors", "revision-0/ablation.json"):
        write_json(RELEASED / name, None)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    code, output, _ = command("delete", "study.yaml")
    assert code == 0 and "`study gc` frees" in output
    assert not RELEASED.exists() and files.sizes(Path("workspace/store")) == stored
    assert held_by(local_uri(Workspace())) == {"runs": [], "models": [], "versions": []}
    assert workspace_client().search_registered_models() == []
    assert [path.name for path in Path("workspace/mlflow-artifacts").rglob("*")] == ["models"]
    assert Workspace().study("released").state() == (None, [])
    assert sum(study.gc()["unneeded"].values()) == sum(stored.values())


def test_delete_leaves_other_studies_and_the_users_files(command):
    add_study("other")
    client = workspace_client()
    uri = local_uri(Workspace())
    client.log_text(client.search_model_versions()[0].run_id, "mine", "notes.txt")
    namesake = track(uri, "another-workspace")
    users_files = [RELEASED.resolve() / name for name in ("notes.json", "revision-0/pictures/figure.png")]
    for file in users_files:
        file.write_text("mine")
    done = json.loads(command("delete", "released", "--yes", "--json")[1])
    assert done["deleted"] and done["kept"] == list(map(str, users_files))
    assert sorted(file for file in RELEASED.resolve().rglob("*") if file.is_file()) == users_files
    assert held_by(uri) == {"runs": [namesake], "models": [namesake], "versions": [namesake]}
    assert client.get_model_version_by_alias("released-regressor", "best").run_id == namesake
    artifacts = sorted(Path(name).name for name in files.sizes(Path("workspace/mlflow-artifacts")))
    assert artifacts == ["MLmodel", "notes.txt", "report.html"]
    assert list(listed(command)) == ["other"] and study.gc()["unneeded"] == {}


def test_a_copy_of_a_workspace_gets_its_own_artifacts_in_the_process_that_used_the_original(tmp_path, monkeypatch):
    def log(name):
        client = workspace_client()
        client.log_text(client.search_model_versions()[0].run_id, "mine", name)

    log("original.txt")
    shutil.copytree("workspace", "elsewhere/workspace")
    monkeypatch.chdir("elsewhere")
    log("copy.txt")
    assert [file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("copy.txt")] == ["elsewhere"]


def test_a_model_that_the_user_registered_under_another_name_is_kept(command):
    client = workspace_client()
    ours = client.get_model_version_by_alias("released-regressor", "best")
    client.create_registered_model("in the clinic")
    client.create_model_version("in the clinic", ours.source, ours.run_id)
    code, _, told = command("delete", "released", "--yes")
    assert code == 0 and "'in the clinic'" in told
    assert [model.name for model in client.search_registered_models()] == ["in the clinic"]
    assert list(Path("workspace/mlflow-artifacts").rglob("regressor.py"))


def test_deleting_from_a_copy_of_a_workspace_leaves_the_originals_models(command):
    # In an experiment that the user began, addresses do not follow the workspace when it is copied.
    client = workspace_client()
    client.rename_experiment(client.get_experiment_by_name("released").experiment_id, "earlier")
    client.create_run(client.create_experiment("released", Path("elsewhere").resolve().as_uri()))
    track(local_uri(Workspace()), study.load("released").record.id)
    shutil.copytree("workspace", "copy")
    before = [files.sizes(Path(name)) for name in ("workspace/mlflow-artifacts", "elsewhere")]
    assert command("delete", "released", "--yes", "--workspace", "copy")[0] == 0
    assert [files.sizes(Path(name)) for name in ("workspace/mlflow-artifacts", "elsewhere")] == before
    assert files.sizes(Path("copy/mlflow-artifacts")) == {}


def test_delete_refuses_a_running_study_a_link_and_an_unknown_name(command):
    RELEASED.with_name("linked").symlink_to(RELEASED.resolve())
    with Workspace().study("released").driving():
        refusals = [command("delete", name, "--yes") for name in ("released", "linked", "releasd", "..")]
    for (code, _, told), cause in zip(refusals, ["is running", "symbolic link", "no study", "no study"], strict=True):
        assert code == 2 and cause in told
    assert study.load("released").best()


def test_a_study_whose_record_is_damaged_can_be_deleted(command):
    (RELEASED / "study.json").write_text('{"id": "')
    code, _, told = command("delete", "released", "--yes")
    assert code == 0 and "runs in MLflow stay" in told and not RELEASED.exists()


def test_a_study_on_s3_is_listed_and_deleted(command, bucket):
    workspace = Workspace(bucket)
    untracked = add_study("untracked", tracking={"enabled": False})
    on_s3 = workspace.study("untracked").path
    for name in files.sizes(untracked):
        files.publish(untracked / name, on_s3 / name)
    assert listed(command, "--workspace", bucket)["untracked"]["state"] == "finished"
    assert command("delete", "untracked", "--yes", "--workspace", bucket)[0] == 0
    assert not any(files.sizes(workspace.root).values())  # SeaweedFS lists an emptied folder, with no bytes
    assert listed(command, "--workspace", bucket) == {}
    assert workspace.study("untracked").state() == (None, [])


@pytest.mark.slow
def test_on_a_tracking_server_delete_waits_until_it_is_up_and_takes_this_studys_alone(command, tmp_path, monkeypatch):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    Path("workspace/mlflow.db").rename("server.db")  # it has MLflow's tables, which take long to make
    with mlflow_server(tmp_path, port, f"--backend-store-uri=sqlite:///{tmp_path}/server.db"):
        client = mlflow.MlflowClient(uri, uri)
        client.rename_experiment(client.get_experiment_by_name("released").experiment_id, "earlier")
        served = add_study("served", name="released")
        track(uri, "id-of-served")
        namesake = track(uri, "another-workspace")

        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
        code, _, told = command("delete", "served", "--yes")
        assert code == 1 and "When it is back" in told and "hunter2" not in told and (served / "study.json").exists()

        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert command("delete", "served", "--yes")[0] == 0 and not served.exists()
        held = held_by(uri)
    assert held["runs"] == held["models"] == [namesake] and namesake in held["versions"] and len(held["versions"]) == 3
    left = [file.read_text() for file in Path("mlartifacts").rglob("*") if file.is_file()]
    assert sorted(left) == ['"another-workspace"', "another-workspace"]
