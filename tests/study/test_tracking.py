"""What MLflow holds after a study, read with its own client."""

import base64
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import mlflow
import numpy as np
import pytest
import requests

import study
from study.data.phantom import frames
from study.runner.finalists import conclude
from study.tracking.database import local_uri
from tests.cohorts import from_folder, write_cohort
from tests.processes import BIN, free_port, running, until
from tests.servers import mlflow_server
from tests.tracked import assert_recorded


def runs_of(result):
    client = mlflow.MlflowClient(local_uri(result.workspace))
    runs = client.search_runs([client.get_experiment_by_name(result.name).experiment_id])
    return {
        level: [run for run in runs if run.data.tags["study.level"] == level]
        for level in ("study", "configuration", "fold", "training")
    }


def test_runs_nest_as_study_configuration_fold_with_means_and_deviations(smoke):
    study.run("smoke", smoke.workspace.root, quiet=True)  # a second run doubles nothing
    runs = runs_of(smoke)
    best = smoke.best()
    assert [len(at_level) for at_level in runs.values()] == [1, 5, 25, 15]
    assert {run.info.status for at_level in runs.values() for run in at_level} == {"FINISHED"}
    (top,) = runs["study"]
    for run in runs["configuration"]:
        assert run.data.tags["mlflow.parentRunId"] == top.info.run_id
        folds = [
            fold.data.metrics["fold_qwk"]
            for fold in runs["fold"]
            if fold.data.tags["mlflow.parentRunId"] == run.info.run_id
        ]
        assert len(folds) == 5
        assert (run.data.metrics["qwk"], run.data.metrics["qwk_sd"]) == pytest.approx(
            (np.mean(folds), np.std(folds, ddof=1))
        )
    (winner,) = [run for run in runs["configuration"] if run.data.tags.get("study.winner") == "true"]
    assert {name: float(winner.data.params[name]) for name in best.params} == best.params
    assert top.data.metrics["winner_test_qwk"] == best.test["qwk"]["mean"]
    assert top.data.metrics["gain_qwk_low"] == best.gains["qwk"]["low"]


def test_a_configuration_has_its_picture_its_curves_and_links_to_the_trainings_that_it_shares(smoke):
    client = mlflow.MlflowClient(local_uri(smoke.workspace))
    runs = runs_of(smoke)
    trainings = {run.info.run_id: run.data.tags["study.stage"] for run in runs["training"]}
    for run in runs["configuration"]:
        if run.data.tags["study.role"] == "search":
            generators = smoke.configuration(int(run.data.tags["study.place"].split("/")[1])).finalist.generators
            assert [trainings[run.data.tags[f"study.diffusion_fold_{fold}"]] for fold in range(5)] == generators
            assert run.data.tags["study.diffusion_fold_3"] in run.data.tags["mlflow.note.content"]
            assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["sequences.png"]
    assert [point.step for point in client.get_metric_history(runs["fold"][0].info.run_id, "train_mse")] == [
        *range(1, 21)
    ]
    assert "report.html" in [file.path for file in client.list_artifacts(runs["study"][0].info.run_id)]


LOAD = """
import json, sys
for name in ("ray", "study", "analysis", "cluster"):
    sys.modules[name] = None
import mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
regressor, generator = map(mlflow.pyfunc.load_model, sys.argv[2:4])
images = pandas.DataFrame({"image": [open(sys.argv[4], "rb").read()]})
made = generator.predict(pandas.DataFrame({"seed": [3]}), {"fold": 1, "step": 1.0})
print(json.dumps({
    "severities": [regressor.predict(images, params)["severity"][0] for params in (None, {"fold": 2})],
    "pixels": list(made["pixels"]),
    "edited": len(generator.predict(images.assign(seed=0, level=1.0), {"step": 0.5})),
    "code": sys.modules["trainables"].__file__,
}))
"""


@pytest.mark.slow
def test_the_winners_models_load_by_uri_from_their_own_code_and_agree_with_the_api(smoke, tmp_path):
    tags = runs_of(smoke)["study"][0].data.tags
    best = smoke.best()
    frames(1, seed=5)[0].render(64).save(image := tmp_path / "image.png")
    uris = [local_uri(smoke.workspace), "models:/smoke-regressor@best", tags["study.generator_uri"]]
    done = subprocess.run([sys.executable, "-c", LOAD, *uris, image], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    loaded = json.loads(done.stdout.splitlines()[-1])
    assert "mlflow-artifacts" in loaded["code"]
    expected = [best.regressor(fold).predict(image)["severity"][0] for fold in (None, 2)]
    assert (loaded["severities"], loaded["edited"]) == (pytest.approx(expected, abs=1e-4), 7)
    np.testing.assert_allclose(
        loaded["pixels"], best.generator(1).sequences(1, 1, seed=3).images[0].astype(int), atol=1
    )
    assert not [file for pattern in ("*.pkl", "*.pt") for file in smoke.workspace.root.rglob(pattern)]


@pytest.mark.slow
def test_no_patient_file_name_or_real_image_reaches_mlflow(warm_ray, tmp_path):
    write_cohort(tmp_path / "zebulon-ward", name="{grade}/zebulon{patient}_{number}.png")
    overrides = from_folder(tmp_path / "zebulon-ward") | {"data.patient_pattern": r"^(zebulon\d+)", "splits.folds": 1}
    result = study.run(
        "smoke", tmp_path / "wörk space", overrides | {"search.space": {}, "augmentation.source": "csgan"}
    )
    files = [file for top in result.workspace.root.glob("mlflow*") for file in [top, *top.rglob("*")] if file.is_file()]
    assert result.best().picture.exists()
    assert {".db", ".safetensors", ".html"} <= {file.suffix for file in files}
    assert not {".png", ".npy"} & {file.suffix for file in files}
    assert not [file for file in files if b"zebulon" in file.read_bytes()]
    plain, asked = (result.report(tmp_path / str(derived), derived_pictures=derived) for derived in (False, True))
    assert [len(list(page.parent.glob("figures/sequences*"))) for page in (plain, asked)] == [0, 2]
    assert next(file for file in files if file.name == "report.html").read_text().count(
        "<img"
    ) == plain.read_text().count("<img")
    assert not [file for file in plain.parent.rglob("*.*") if b"zebulon" in file.read_bytes()]


@pytest.mark.slow
def test_training_continues_while_the_server_is_down_and_the_same_run_catches_up(warm_ray, tmp_path, monkeypatch):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    store = f"--backend-store-uri=sqlite:///{tmp_path}/server.db"
    overrides = {"search.space": {}, "splits.folds": 1, "augmentation.source": "csgan", "csgan.steps": 900}
    client = mlflow.MlflowClient(uri)
    workspace = tmp_path / "workspace"
    trained = threading.Event()
    may_conclude = threading.Event()

    def conclude_when_allowed(*arguments):
        trained.set()
        may_conclude.wait()
        conclude(*arguments)

    def runs(condition=""):
        found = client.get_experiment_by_name("smoke")
        return client.search_runs([found.experiment_id], condition) if found else []

    monkeypatch.setattr("study.runner.driver.conclude", conclude_when_allowed)
    with ThreadPoolExecutor() as pool, ExitStack() as at_the_end:
        at_the_end.callback(may_conclude.set)
        with mlflow_server(tmp_path, port, store):
            job = pool.submit(study.run, "smoke", workspace, overrides | {"tracking.uri": uri})
            (live,) = until(lambda: runs("tags.`study.level` = 'training' and metrics.train_cycle >= 0"))
            assert live.info.status == "RUNNING"
        assert not trained.is_set()
        until(lambda: trained.is_set() or job.done())
        with mlflow_server(tmp_path, port, store):
            # The run is held before its end, so only its following can have written these.
            until(lambda: len(runs("tags.`study.level` = 'fold' and attributes.status = 'FINISHED'")) == 2)
            may_conclude.set()
            assert_recorded(job.result(), uri)
            assert [run.info.status for run in runs()] == ["FINISHED"] * 7
            history = client.get_metric_history(live.info.run_id, "train_cycle")
            assert [point.step for point in history] == [*range(9, 901, 9)]


@pytest.mark.slow
def test_mlflow_serves_the_winner_and_grades_a_raw_file_as_the_command_does(smoke, command, tmp_path):
    frames(1, seed=5)[0].render(90).save(image := tmp_path / "raw.jpg")
    (expected,) = json.loads(command("predict", "smoke", image, "--json", "--workspace", smoke.workspace.root)[1])[
        "predictions"
    ]
    port = free_port()
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    words = [
        BIN / "mlflow",
        "models",
        "serve",
        "-m",
        "models:/smoke-regressor@best",
        "--env-manager=local",
        "--port",
        port,
    ]
    environment = os.environ | {"MLFLOW_TRACKING_URI": local_uri(smoke.workspace), "PATH": path}
    with running(words, tmp_path / "log", port, env=environment):
        request = {"dataframe_records": [{"image": base64.b64encode(image.read_bytes()).decode()}]}
        (served,) = requests.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=120).json()[
            "predictions"
        ]
    assert served == pytest.approx({name: expected[name] for name in ("severity", "grade", "spread")}, abs=1e-4)


def test_on_a_network_file_system_sqlite_never_writes_to_the_workspaces_file(smoke, tmp_path, monkeypatch):
    for module in ("workspace.files", "workspace.locks", "tracking.database"):
        monkeypatch.setattr(f"study.{module}.is_on_network", lambda _: True)
    shutil.copytree(smoke.workspace.store.root, tmp_path / "store")
    opened = []
    connect = sqlite3.connect
    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", lambda name, **more: opened.append(str(name)) or connect(name, **more))
    results = [
        study.run("smoke", tmp_path, {"name": name, "search.trials": 1, "evaluation.metrics": []}) for name in "aba"
    ]
    assert all("immutable=1" in name for name in opened if str(tmp_path) in name) and len(set(opened)) > 2
    monkeypatch.undo()
    assert [[run.info.status for run in runs_of(result)["fold"]] for result in results[:2]] == [["FINISHED"] * 10] * 2
