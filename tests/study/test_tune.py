"""The sweep as users of Ray Tune know it: their callbacks, and a ResultGrid."""

import json
import math
import subprocess
import sys

import pandas as pd
import pytest
from ray import tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

import study
from tests.cohorts import from_folder, write_cohort
from tests.processes import ROOT
from tests.study.test_inline import INLINE, REAL_ONLY, SMALL

UNTRACKED = {"tracking.enabled": False}
# The first four complete, and of the others one is hopeless and one diverges.
RACE = REAL_ONLY | {"splits.folds": 3, "regressor.steps": 20, "augmentation.source": "real"}
RACE |= {"search.space": {"regressor.learning_rate": [0.02, 0.019, 0.018, 0.017, 1e-9, 1e30]}}


def logged(result):
    """Each Tune trial's results, by the number of its configuration."""
    files = result.folder.path.glob("tune/*/*/result.json")
    trials = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    return {results[0]["configuration"]: results for results in trials if results}


def scored_so_that_the_fifth_is_behind(workspace):
    result = study.run("smoke", workspace, INLINE | RACE | {"search.trials": 4}, quiet=True)
    for configuration in result.searched:
        for scores in configuration.scores.values():
            scores["qwk"] = 1 - configuration.number / 1000
        result.revision.save(configuration)


@pytest.mark.slow
def test_stock_loggers_record_the_five_settings_and_every_folds_score(warm_ray, tmp_path, monkeypatch):
    write_cohort(tmp_path / "images", name="{grade}/secret{patient}_{number}.png")
    overrides = SMALL | UNTRACKED | from_folder(tmp_path / "images")
    overrides |= {"data.patient_pattern": r"^(secret\d+)_", "search.trials": 2}
    # The baseline and the first trial are then stored, and the second trial is not.
    study.run("smoke", tmp_path, overrides | INLINE | {"name": "earlier", "search.trials": 1}, quiet=True)
    callbacks = [JsonLoggerCallback(), CSVLoggerCallback(), TBXLoggerCallback()]
    result = study.run({"extends": "smoke"} | overrides, tmp_path, quiet=True, callbacks=callbacks)

    logs = logged(result)
    assert sorted(logs) == [0, 1, 2] and [len(trial.params) for trial in result.searched] == [5, 5]
    for configuration in result.configurations:
        results = logs[configuration.number]
        assert [row["config"] for row in results] == [configuration.params] * 2
        for row in results:
            assert configuration.scores[row["fold"]].items() <= row.items()
        assert [row["mean_qwk"] for row in results] == [results[0]["qwk"], configuration.value("qwk")]
        assert math.isnan(results[0]["cv_qwk"]) and results[1]["cv_qwk"] == configuration.value("qwk")
    folder = result.folder.path / "tune"
    assert [sorted(pd.read_csv(file)["fold"]) for file in folder.glob("*/*/progress.csv")] == [[0, 1]] * 3
    assert len(list(folder.glob("*/*/events.out.tfevents.*"))) == 3
    kept = [file for file in folder.rglob("*") if file.is_file()]
    names = {file.name.partition(".out.")[0] for file in kept}
    assert names == {"result.json", "params.json", "progress.csv", "events", ".validate_storage_marker"}
    assert all(patient.startswith("secret") for patient in result.record.assignment)
    assert not any(b"secret" in file.read_bytes() for file in kept)

    monkeypatch.setattr("study.execution.ray_engine.ray_session", None)
    assert study.run("smoke", tmp_path, overrides, quiet=True, callbacks=callbacks).is_concluded


@pytest.mark.slow
def test_the_scheduler_stops_a_hopeless_trial_and_a_diverged_one_is_an_error(warm_ray, tmp_path, capfd, monkeypatch):
    class Endings(tune.Callback):
        def on_trial_complete(self, iteration, trials, trial, **info):
            if trial.last_result["role"] == "search":
                endings[trial.config["regressor.learning_rate"]] = trial.last_result["folds"]

        def on_trial_error(self, iteration, trials, trial, **info):
            endings[trial.config["regressor.learning_rate"]] = "error"

    endings = {}
    # With room to spare, the later folds could be stored before the first is reported, and pruning would save nothing.
    monkeypatch.setattr("study.execution.ray_engine.RayEngine.supply", 0)
    scored_so_that_the_fifth_is_behind(tmp_path)
    result = study.run("smoke", tmp_path, UNTRACKED | RACE, quiet=True, callbacks=[Endings()])
    assert [trial.state for trial in result.searched[4:]] == ["pruned", "failed"]
    assert endings == {1e-9: 1, 1e30: "error"}
    assert "Traceback" not in capfd.readouterr().err


def test_the_logs_survive_a_run_that_is_cut_short(warm_ray, tmp_path):
    class Interrupt(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            raise study.StudyFailed("cut short")

    with pytest.raises(study.StudyFailed, match="cut short"):
        study.run("smoke", tmp_path, UNTRACKED | REAL_ONLY, quiet=True, callbacks=[JsonLoggerCallback(), Interrupt()])
    assert [len(results) for results in logged(study.load("smoke", tmp_path)).values()] == [1]
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.slow
def test_a_later_process_gets_a_result_grid_of_an_inline_study_without_starting_ray(tmp_path):
    scored_so_that_the_fifth_is_behind(tmp_path)
    result = study.run("smoke", tmp_path, INLINE | RACE, quiet=True)
    grid = result.tune_results()
    assert type(grid) is tune.ResultGrid and (grid.num_terminated, grid.num_errors) == (5, 1)
    assert [trial.config for trial in grid] == [trial.params for trial in result.searched]
    for found, trial in zip(list(grid)[:5], result.searched, strict=False):
        assert list(found.metrics_dataframe["qwk"]) == trial.values("qwk")
    assert "diverged" in str(grid.errors[0])
    assert list(grid.get_dataframe()["folds"]) == [3, 3, 3, 3, 1]
    script = "import sys, ray, study; grid = study.load('smoke', sys.argv[1]).tune_results()"
    script += "; print(grid.get_best_result().config, ray.is_initialized())"
    done = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == f"{result.best().params} False", done.stderr


@pytest.mark.parametrize(
    ("overrides", "callbacks", "message"),
    [
        (INLINE, [CSVLoggerCallback()], "executor is inline"),
        ({}, [CSVLoggerCallback], "Give instances"),
        ({}, CSVLoggerCallback(), "not a list"),
    ],
)
def test_callbacks_that_would_not_be_called_are_refused(tmp_path, overrides, callbacks, message):
    with pytest.raises(study.InputError, match=message):
        study.run("smoke", tmp_path, overrides, callbacks=callbacks)
    assert not list(tmp_path.iterdir())
