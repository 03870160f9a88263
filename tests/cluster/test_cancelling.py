"""Work that is given up returns what it held, and work that cannot succeed is given up."""

import json
import subprocess
import sys

import pytest
import ray
from ray import tune

import study
from study.workspace.files import read_json
from tests.cluster.one_gpu import prepare
from tests.processes import ROOT, running, until

pytestmark = pytest.mark.slow

ONE_FOLD = {"splits.folds": 1, "search.space": {}, "evaluation.metrics": [], "resources.gpus": 0}


def test_a_race_on_one_gpu_cancels_a_running_and_a_waiting_training_and_leaves_everything_free(warm_ray, tmp_path):
    prepare(tmp_path / "workspace")
    words = [sys.executable, "-m", "tests.cluster.one_gpu", tmp_path / "workspace"]
    with running(words, tmp_path / "log", cwd=ROOT, stdout=subprocess.PIPE) as process:
        output = process.communicate(timeout=480)[0]
    assert process.returncode == 0, (tmp_path / "log").read_text()
    found = json.loads(output.splitlines()[-1])
    assert found["before"]["groups"] == ["CREATED", "PENDING"]
    assert any("RayTrainWorker" in title for title in found["before"]["processes"])
    assert found["states"] == ["complete"] * 4 + ["pruned"]
    assert found["after"] == {"groups": ["REMOVED", "REMOVED"], "processes": [], "held": []}
    shares = [read_json(file)["gpus"] for file in tmp_path.glob("workspace/store/predictions/*/stage.json")]
    assert shares.count(1) == 1


def test_a_study_stops_when_its_baseline_fails_and_withdraws_the_training_that_waits(warm_ray, tmp_path, monkeypatch):
    cores = int(ray.cluster_resources()["CPU"])
    if cores < 2:
        pytest.skip("needs two cores")
    overrides = ONE_FOLD | {"augmentation.source": "csgan", "resources.workers": 2, "regressor.learning_rate": 1e30}
    earlier = set(ray.util.placement_group_table())
    # With one core left, the baseline can run and the csGAN never can.
    others = ray.util.placement_group([{"CPU": cores - 1}])
    ray.get(others.ready())
    try:
        with pytest.raises(study.StudyFailed, match=r"(?s)No baseline can complete.*diverged"):
            study.run("smoke", tmp_path, overrides, quiet=True)
        tables = ray.util.placement_group_table()
        trainings = [table for name, table in tables.items() if name not in earlier and len(table["bundles"]) == 2]
        assert [table["state"] for table in trainings] == ["REMOVED"]
        monkeypatch.setattr("study.execution.ray_engine.ray_session", None)
        with pytest.raises(study.StudyFailed, match=r"(?s)No baseline can complete.*diverged"):
            study.run("smoke", tmp_path, overrides, quiet=True)
    finally:
        ray.util.remove_placement_group(others)
    assert until(lambda: ray.available_resources() == ray.cluster_resources())


def test_a_failed_baseline_stops_nothing_while_the_search_can_bring_another(warm_ray, tmp_path, monkeypatch):
    # So that the second baseline comes after the first has failed.
    monkeypatch.setattr("study.search.fold_planner.MOST_AT_ONCE", 1)
    search = {"search.sampler": "grid", "search.space": {"regressor.learning_rate": [1e30, 1e-2]}}
    result = study.run("smoke", tmp_path, ONE_FOLD | search | {"augmentation.source": "real"}, quiet=True)
    baselines = [configuration for configuration in result.configurations if configuration.role == "baseline"]
    assert [baseline.state for baseline in baselines] == ["failed", "complete"]


def test_a_trial_that_always_fails_is_replaced_twice_and_then_fails_its_configuration(warm_ray, tmp_path, monkeypatch):
    attempts = tmp_path / "attempts"

    def broken(config, broker_name):
        with attempts.open("a") as file:
            print(int(tune.get_context().get_trial_name().partition("_")[2]), file=file)
        raise RuntimeError("no room on the head")

    monkeypatch.setattr("study.execution.tune_sweep.cross_validate", broken)
    with pytest.raises(study.StudyFailed, match="failed 3 times in a row: RuntimeError: no room on the head"):
        study.run("smoke", tmp_path / "workspace", ONE_FOLD | {"augmentation.source": "none"}, quiet=True)
    assert sorted(attempts.read_text().split()) == ["0"] * 3 + ["1"] * 3
    assert all(configuration.retry for configuration in study.load("smoke", tmp_path / "workspace").configurations)
