"""What MLflow holds after a study, read with its own client."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import pytest

import study
from study.data.phantom import frames
from study.mlflow_database import local_uri
from tests.cohorts import from_folder, write_cohort


def runs_of(result):
    client = mlflow.MlflowClient(local_uri(result.workspace))
    runs = client.search_runs([client.get_experiment_by_name(result.name).experiment_id])
    return {
        level: [run for run in runs if run.data.tags["study.level"] == level]
        for level in ("study", "configuration", "fold", "training")
    }


def test_runs_nest_as_study_configuration_fold_with_means_and_deviations(smoke):
    study.run("smoke", smoke.workspace.root, quiet=True)  # a second run doubles nothing
    runs, best = runs_of(smoke), smoke.best()
    assert [len(own) for own in runs.values()] == [1, 5, 25]
    assert {run.info.status for own in runs.values() for run in own} == {"FINISHED"}
    (top,) = runs["study"]
    for run in runs["configuration"]:
        assert run.data.tags["mlflow.parentRunId"] == top.info.run_id
        folds = [
            own.data.metrics["fold_qwk"]
            for own in runs["fold"]
            if own.data.tags["mlflow.parentRunId"] == run.info.run_id
        ]
        assert len(folds) == 5
        assert (run.data.metrics["qwk"], run.data.metrics["qwk_sd"]) == pytest.approx(
            (np.mean(folds), np.std(folds, ddof=1))
        )
    (winner,) = [run for run in runs["configuration"] if run.data.tags.get("study.winner") == "true"]
    assert {name: float(winner.data.params[name]) for name in best.params} == best.params
    assert top.data.metrics["winner_test_qwk"] == best.test["qwk"]["mean"]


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


def test_the_winners_models_load_by_uri_from_their_own_code_and_agree_with_the_api(smoke, tmp_path):
    tags, best = runs_of(smoke)["study"][0].data.tags, smoke.best()
    frames(1, seed=5)[0].render(64).save(image := tmp_path / "image.png")
    uris = [local_uri(smoke.workspace), tags["study.regressor_uri"], tags["study.generator_uri"]]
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


def test_no_patient_file_name_or_real_image_reaches_mlflow(warm_ray, tmp_path):
    write_cohort(tmp_path / "zebulon-ward", name="{grade}/zebulon{patient}_{number}.png")
    overrides = from_folder(tmp_path / "zebulon-ward") | {"data.patient_pattern": r"^(zebulon\d+)", "splits.folds": 1}
    result = study.run(
        "smoke", tmp_path / "wörk space", overrides | {"search.space": {}, "augmentation.source": "csgan"}
    )
    files = [file for top in result.workspace.root.glob("mlflow*") for file in [top, *top.rglob("*")] if file.is_file()]
    assert result.best().picture.exists()
    assert {".db", ".safetensors"} <= {file.suffix for file in files}
    assert not {".png", ".npy"} & {file.suffix for file in files}
    assert not [file for file in files if b"zebulon" in file.read_bytes()]


def test_a_tracker_that_fails_stops_nothing_and_the_next_run_catches_up(smoke, capsys):
    overrides = {"name": "untracked", "search.space": {}}
    result = study.run("smoke", smoke.workspace.root, overrides | {"tracking.uri": "nowhere://me:hunter2@store"})
    told = capsys.readouterr().err
    assert "MLflow is behind" in told
    assert "hunter2" not in told + (result.folder.path / "study.json").read_text()
    assert len(runs_of(study.run("smoke", smoke.workspace.root, overrides))["fold"]) == 10
