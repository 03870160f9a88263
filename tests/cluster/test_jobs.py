"""Studies that are submitted to a head and two worker nodes, and what they survive there."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import pytest
import requests
from safetensors import safe_open

import study
from study.data.phantom import frames
from study.workspace.files import read_json, sizes
from study.workspace.layout import Workspace
from study.workspace.stage import Stage
from tests.processes import ROOT, kill, sets, until
from tests.ray_nodes import ray_nodes
from tests.servers import tracking_stack
from tests.study.test_tracking import runs_of

pytestmark = pytest.mark.slow

ONE = {"splits.folds": 1, "search.space": "{}", "evaluation.metrics": "[]", "resources.gpus": 0}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ray_nodes(tmp_path_factory.mktemp("ray") / "log") as cluster:
        yield cluster
        assert until(cluster.is_idle)


def submit(nodes, workspace, overrides, *options, command=("study",), study="smoke"):
    job = uuid.uuid4().hex
    words = [*command, "run", study, "--workspace", str(workspace), *sets(overrides)]
    done = nodes.job("submit", "--no-wait", "--submission-id", job, *options, "--", *words)
    assert done.returncode == 0, done.stdout + done.stderr
    return job


def succeeds(nodes, job):
    status, log = nodes.ended(job)
    assert status == "SUCCEEDED", log
    return log


def statuses(result):
    return {level: [run.info.status for run in runs] for level, runs in runs_of(result).items()}


def trainings_nodes(nodes):
    """For each Ray Train run that has had its workers, their nodes."""
    found = {}
    for actor in nodes.listed("actors"):
        if actor["class_name"] == "RayTrainWorker" and actor["node_id"]:
            found.setdefault(actor["placement_group_id"], set()).add(actor["node_id"])
    return list(found.values())


def test_a_submission_without_the_token_is_refused(nodes):
    for token in ({}, {"RAY_AUTH_TOKEN": "wrong"}):
        environment = {name: value for name, value in nodes.environment.items() if not name.startswith("RAY_AUTH")}
        done = nodes.job("submit", "--", "true", environment=environment | {"RAY_AUTH_MODE": "token"} | token)
        assert done.returncode != 0 and "token" in (done.stdout + done.stderr).lower()
    assert requests.post(f"{nodes.url}/api/jobs/", json={"entrypoint": "true"}, timeout=60).status_code == 401
    assert nodes.get("jobs/") == []


LOAD = """
import json, sys, mlflow, pandas
grader = mlflow.pyfunc.load_model("models:/smoke-regressor@best")
severity = grader.predict(pandas.DataFrame({"image": [open(sys.argv[1], "rb").read()]}))["severity"][0]
runs = mlflow.search_runs(experiment_names=["smoke"], output_format="list")
print(json.dumps({
    "severity": severity,
    "runs": sorted([run.data.tags["study.level"], run.info.status] for run in runs),
    "test_qwk": [run.data.metrics["winner_test_qwk"] for run in runs if run.data.tags["study.level"] == "study"],
}))
"""


def test_both_generators_train_across_nodes_on_s3_and_the_winner_loads_from_the_server(
    nodes, s3_server, bucket, tmp_path
):
    with tracking_stack(tmp_path, s3_server) as tracking:
        variables = json.dumps({"env_vars": s3_server | tracking})
        overrides = ONE | {"resources.workers": 2, "resources.checkpoint_seconds": 0.01}
        log = succeeds(nodes, submit(nodes, bucket, overrides, "--runtime-env-json", variables))
        assert "View run" not in log and "\x1b" not in log and "#1 search: qwk" in log
        assert [len(placed) for placed in trainings_nodes(nodes)] == [2, 2]
        frames(1, seed=5)[0].render(64).save(image := tmp_path / "image.png")
        stranger = {name: value for name, value in os.environ.items() if not name.startswith("AWS")} | tracking
        done = subprocess.run(
            [sys.executable, "-c", LOAD, image], env=stranger, capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        assert requests.get(f"{tracking['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/experiments/search").status_code == 401
    result = study.load("smoke", bucket)
    on_server = json.loads(done.stdout)
    levels = ["configuration"] * 2 + ["fold"] * 2 + ["study"] + ["training"] * 2 + ["trainings"]
    assert on_server["runs"] == [[level, "FINISHED"] for level in levels]
    assert on_server["test_qwk"] == [pytest.approx(result.best().test["qwk"]["mean"])]
    assert on_server["severity"] == pytest.approx(result.best().regressor().predict(image)["severity"][0], abs=1e-4)
    assert [result.status()["stages"][kind]["computed"] for kind in ("csgan", "diffusion")] == [1, 1]
    assert result.best().picture.exists()
    assert sizes(result.folder.scratch) == {}  # an S3 server may go on listing an emptied folder for a while
    assert "Synthetic images" in result.report(tmp_path / "report").read_text()
    assert study.gc(bucket)["unneeded"] == {}
    with pytest.raises(study.InputError, match="needs a tracking server"):
        study.run("smoke", bucket)


PLUGGED_IN = """
extends: smoke
plugins: [mean_image, ordinal_focal, linear_kappa]
objective: linear_kappa
splits: {folds: 1}
augmentation: {source: mean_image}
mean_image: {steps: 5}
regressor: {loss: ordinal_focal}
evaluation: {metrics: []}
resources: {gpus: 0}
search:
  sampler: grid
  space:
    mean_image.noise: [0.1, 0.3]
    ordinal_focal.gamma: [0, 2]
    regressor.checkpoint_metric: [qwk, linear_kappa]
"""


def test_the_example_plugins_are_swept_in_a_job(nodes, tmp_path, monkeypatch):
    project = shutil.copytree(ROOT / "examples", tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__"))
    (project / "own.yaml").write_text(PLUGGED_IN)
    workspace = tmp_path / "workspace"
    succeeds(nodes, submit(nodes, workspace, {}, "--working-dir", str(project), study="own.yaml"))
    monkeypatch.chdir(project)
    result = study.load("own", workspace)
    status = result.status()
    assert [entry["state"] for entry in status["configurations"]] == ["complete"] * 8
    assert (status["stages"]["mean_image"]["computed"], status["stages"]["regressor"]["computed"]) == (2, 12)
    assert len(runs_of(result)["configuration"]) == 12


def test_a_plugin_that_some_node_cannot_import_is_refused_before_any_training(nodes, tmp_path):
    (tmp_path / "project").mkdir()
    fails_on_workers = "import sys\nif 'study' not in sys.argv[0]:\n    import absent_library\n"
    source = (ROOT / "examples" / "linear_kappa.py").read_text() + fails_on_workers
    (tmp_path / "project" / "mine.py").write_text(source)
    overrides = ONE | {"plugins": "[mine]"}
    status, log = nodes.ended(submit(nodes, tmp_path / "w", overrides, "--working-dir", str(tmp_path / "project")))
    assert status == "FAILED" and "These nodes cannot import it" in log and "absent_library" in log
    assert not list(tmp_path.glob("w/store/regressor"))


def test_a_request_that_can_never_fit_is_refused_with_need_against_supply(nodes, tmp_path):
    job = submit(nodes, tmp_path, ONE | {"resources.stages": "{csgan: {workers: 4, gpus: 1}}"})
    status, log = nodes.ended(job)
    assert (status, nodes.get(f"jobs/{job}")["driver_exit_code"]) == ("FAILED", 2)
    assert "csgan stage needs 4 workers with 1 CPUs and 1 GPUs each" in log and "2 with 1 CPUs and 1 GPUs" in log
    assert not list(tmp_path.glob("store/regressor"))


def test_gpus_without_cards_are_refused_with_the_remedy(nodes, tmp_path):
    job = submit(nodes, tmp_path, ONE | {"augmentation.source": "none", "resources.gpus": "null"})
    status, log = nodes.ended(job)
    assert (status, nodes.get(f"jobs/{job}")["driver_exit_code"]) == ("FAILED", 2)
    assert "--gpus=all" in log and "resources.logical_gpus: true" in log
    assert not list(tmp_path.glob("store/regressor"))


def test_eight_trials_finish_where_exactly_one_training_fits(nodes, tmp_path):
    space = "{regressor.listnet_weight: [1, 2, 3, 4, 5, 6, 7, 8]}"
    needs = {
        "resources.gpus": 1,
        "resources.logical_gpus": True,
        "resources.workers": 2,
        "resources.stages": "{regressor: {gpus: 0}, predictions: {gpus: 0}}",
    }
    overrides = ONE | needs | {"search.space": space, "search.trials": 8, "diffusion.synthetic_ratio": 0}
    assert "only logical" in succeeds(nodes, submit(nodes, tmp_path, overrides))
    assert list(study.load("smoke", tmp_path).table()["state"]) == ["complete"] * 8
    facts = {
        kind: read_json(next(tmp_path.glob(f"store/{kind}/*/stage.json")))
        for kind in ("diffusion", "sequences", "regressor")
    }
    assert [(stage.get("workers"), stage["gpus"]) for stage in facts.values()] == [(2, 1), (None, 1), (None, 0)]
    on_gpus = [
        task["worker_pid"]
        for task in nodes.listed("tasks")
        if task["required_resources"].get("GPU") and task["type"] == "NORMAL_TASK"
    ]
    assert len(set(on_gpus)) == len(on_gpus) > 1, "a process was used again after it had a GPU"
    assert until(nodes.is_idle)


def test_two_studies_share_a_workspace_while_it_is_collected(nodes, tmp_path):
    shared = ONE | {"augmentation.source": "csgan", "splits.folds": 2}
    workspace, stray = Workspace(tmp_path), Stage("regressor", {"wanted by": "no study"})
    workspace.create()
    jobs = [submit(nodes, tmp_path, shared | {"name": f"s{w}", "regressor.listnet_weight": w}) for w in (1, 2)]
    removed, collections_under_way = [], 0
    while any(nodes.get(f"jobs/{job}")["status"] in ("PENDING", "RUNNING") for job in jobs):
        with workspace.store.writing(stray, tmp_path / "scratch"):
            pass
        has_a_generator = bool(workspace.store.stage_ids("csgan"))
        with suppress(study.InputError):  # while a study has yet to record what it needs
            stage_ids = study.gc(tmp_path, lambda _: True)["removed"]
            removed += stage_ids
            is_running = any(workspace.study(name).is_driven() for name in workspace.names())
            collections_under_way += has_a_generator and is_running and str(stray) in stage_ids
        time.sleep(0.5)
    assert collections_under_way, "nothing was collected while the studies had results to lose"
    for job in jobs:
        succeeds(nodes, job)
    first, second = (study.load(name, tmp_path) for name in ("s1", "s2"))
    assert first.best().finalist.generators == second.best().finalist.generators
    assert first.best().baseline.test == second.best().baseline.test
    assert all(map(first.workspace.store.is_sound, first.workspace.store.stage_ids()))
    assert not [stage_id for stage_id in removed if not stage_id.startswith("pack/") and stage_id != str(stray)]
    for result in (first, second):
        counts = {"study": 1, "configuration": 2, "fold": 4, "training": 2}
        assert statuses(result) == {level: ["FINISHED"] * count for level, count in counts.items()}
        assert runs_of(result)["study"][0].data.metrics["winner_test_qwk"] == result.best().test["qwk"]["mean"]


def test_a_study_survives_every_kind_of_kill_and_ends_with_the_same_weights(nodes, tmp_path):
    """From an uploaded checkout: a worker dies, then a node, then the job is stopped, then its driver is killed."""
    for package in ("analysis", "cluster", "search_spaces", "study", "trainables"):
        shutil.copytree(ROOT / package, tmp_path / "checkout" / package, ignore=shutil.ignore_patterns("__pycache__"))
    overrides = ONE | {"augmentation.source": "csgan", "resources.workers": 2, "csgan.steps": 300}
    workspace, everything = tmp_path / "workspace", overrides | {"resources.checkpoint_seconds": 0.2}
    uploaded = {"command": ("python", "-m", "study")}

    def start():
        return submit(nodes, workspace, everything, "--working-dir", str(tmp_path / "checkout"), **uploaded)

    seen = [0]

    def checkpointed():
        for file in workspace.glob("studies/smoke/work/*/checkpoint.safetensors"):
            with suppress(FileNotFoundError), safe_open(file, "np") as saved:
                if any(name.startswith("discriminator/") for name in saved.keys()):  # noqa: SIM118
                    seen.append(int(saved.metadata()["done"]))
        return seen[-1]

    def workers_once_it_goes_on(former=()):
        def alive():
            checkpointed()
            actors = [actor for actor in nodes.listed("actors") if actor["class_name"] == "RayTrainWorker"]
            fresh = [
                actor
                for actor in actors
                if actor["state"] == "ALIVE" and actor["pid"] not in [a["pid"] for a in former]
            ]
            return len(fresh) == 2 and fresh

        found, before = until(alive), checkpointed()
        until(lambda: checkpointed() > before)
        return found

    job = start()
    workers = workers_once_it_goes_on()
    assert "working_dir_files" in psutil.Process(workers[0]["pid"]).environ()["PYTHONPATH"]
    os.kill(workers[0]["pid"], signal.SIGKILL)

    workers = workers_once_it_goes_on(workers)
    victim = psutil.Process(workers[1]["pid"])
    kill([victim.parent(), victim])
    nodes.tell(f"kill {workers[1]['node_id']}")
    nodes.tell("add")

    workers = workers_once_it_goes_on(workers)
    assert nodes.job("stop", job).returncode == 0
    log = nodes.ended(job)[1]
    assert log.count("A csgan stage resumes after a fault") >= 2
    assert "SIGTERM received" not in log
    stopped = statuses(study.load("smoke", workspace))
    assert stopped["study"] == stopped["training"] == ["KILLED"]
    assert not any("RUNNING" in level for level in stopped.values())
    assert until(nodes.is_idle)
    finished = {file: file.stat().st_mtime_ns for file in workspace.glob("store/*/*/stage.json")}

    job = start()
    workers_once_it_goes_on(workers)
    os.kill(int(nodes.get(f"jobs/{job}")["driver_info"]["pid"]), signal.SIGKILL)
    assert nodes.ended(job)[0] == "FAILED"
    assert until(nodes.is_idle)

    job = start()
    until(lambda: checkpointed() and nodes.get(f"jobs/{job}")["status"] not in ("PENDING", "RUNNING"))
    succeeds(nodes, job)
    assert seen == sorted(seen), "training went back behind a checkpoint"
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    result = study.load("smoke", workspace)
    assert [result.status()["stages"][kind]["computed"] for kind in ("csgan", "regressor")] == [1, 2]
    assert [trial.state.name for trial in result.optuna().trials] == ["COMPLETE"]
    assert statuses(result) == {
        "study": ["FINISHED"],
        "configuration": ["FINISHED"] * 2,
        "fold": ["FINISHED"] * 2,
        "training": ["FINISHED"],
    }

    succeeds(nodes, submit(nodes, tmp_path / "undisturbed", overrides))
    weights = [next(root.glob("store/csgan/*/model.safetensors")) for root in (workspace, tmp_path / "undisturbed")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
