"""Whole studies in this process, with and without Ray and MLflow."""

import json
import subprocess
import sys

import pytest
import torch

import study
from study.stages.job import Job
from tests.cohorts import write_cohort
from tests.processes import ROOT, sets

INLINE = {"resources.executor": "inline", "tracking.enabled": False}
SMALL = {"splits.folds": 2, "evaluation.metrics": [], "regressor.steps": 4, "resources.gpus": 0}
GRID = SMALL | {"search.sampler": "grid", "search.space": {"sampling.guidance_scale": [1, 2]}}
REAL_ONLY = SMALL | {"search.sampler": "grid", "search.space": {}, "augmentation.source": "none"}
WITHOUT = """
import json, sys
absent, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(absent))
from study.cli.commands import main
for words, expected in commands:
    sys.argv = ["study", *words]
    try:
        main()
    except SystemExit as stop:
        assert stop.code == expected, words
"""


def run(workspace, overrides):
    return study.run("smoke", workspace, INLINE | overrides, quiet=True)


def run_without(packages, commands, workspace):
    """Run commands in a process that cannot import the packages, and require the exit code given with each."""
    commands = [([*map(str, words), "--workspace", str(workspace)], code) for words, code in commands]
    words = [sys.executable, "-c", WITHOUT, json.dumps([packages, commands])]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_every_command_of_a_study_works_without_ray_and_mlflow(tmp_path):
    write_cohort(tmp_path / "images")
    settings = sets(INLINE | GRID)
    commands = [
        (["run", "smoke", *settings, "--set", "resources.executor=ray"], 2),
        (["run", "smoke", *settings, "--set", "tracking.enabled=true"], 2),
        (["check", "smoke", "--probe", *settings], 0),
        (["run", "smoke", *settings], 0),
        (["ablate", "smoke", "--repeats", 0], 0),
        (["best", "smoke"], 0),
        (["report", "smoke", "-o", tmp_path / "report"], 0),
        (
            ["predict", "smoke", tmp_path / "images", "--no-score", "--shared-ids=different", "-o", tmp_path / "a.csv"],
            0,
        ),
    ]
    done = run_without(["ray", "mlflow"], commands, tmp_path / "workspace")
    assert "set resources.executor: inline" in done.stderr and "set tracking.enabled: false" in done.stderr
    result = study.load("smoke", tmp_path / "workspace")
    assert list(result.table()["state"]) == ["complete"] * 2 and len(result.ablation.variations) == 2
    assert (tmp_path / "report/index.html").exists() and (tmp_path / "a.csv").exists()
    assert not list((tmp_path / "workspace").glob("mlflow*"))


@pytest.mark.slow
def test_an_inline_study_is_tracked_without_ray(tmp_path):
    run_without(["ray"], [(["run", "smoke", *sets(REAL_ONLY | {"resources.executor": "inline"})], 0)], tmp_path)
    assert list(tmp_path.glob("mlflow-artifacts/**/MLmodel"))


def test_inline_and_ray_give_the_same_scores_for_a_grid(warm_ray, tmp_path):
    inline = run(tmp_path / "inline", GRID)
    on_ray = run(tmp_path / "ray", GRID | {"resources.executor": "ray"})
    assert inline.configurations == on_ray.configurations
    assert inline.conclusion == on_ray.conclusion


def test_the_callers_threads_and_random_state_are_left_as_they_were(tmp_path):
    threads = torch.get_num_threads()
    random_state = torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        run(tmp_path, REAL_ONLY)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("space", "cause", "retry"),
    [
        ({"regressor.learning_rate": [1e-2, 1e30]}, "FloatingPointError", False),
        ({"regressor.width": [4, 2**22]}, "out of memory in the regressor stage", True),
    ],
)
def test_divergence_and_too_little_memory_fail_their_configuration_alone(tmp_path, space, cause, retry):
    complete, failed = run(tmp_path, REAL_ONLY | {"search.space": space}).searched
    assert (complete.state, failed.state, failed.retry) == ("complete", "failed", retry)
    assert cause in failed.error


@pytest.mark.parametrize("fault", [KeyboardInterrupt, study.InputError, OSError])
def test_a_study_resumes_after_a_fault_and_computes_no_stage_twice(tmp_path, monkeypatch, fault):
    started = []
    compute = Job.run

    def fail_the_second(job):
        started.append(str(job.stage))
        if len(started) == 2:
            raise fault("stopped")
        compute(job)

    monkeypatch.setattr(Job, "run", fail_the_second)
    if fault is not OSError:  # that one may pass, so the same run tries again
        with pytest.raises(fault, match="stopped"):
            run(tmp_path, REAL_ONLY)
    assert run(tmp_path, REAL_ONLY).is_concluded
    assert started[1] == started[2] and len(set(started)) == len(started) - 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"resources.workers": 2}, "has 2 workers"),
        ({"resources.stages": {"diffusion": {"workers": 2}}}, "diffusion has 2 workers"),
        ({"resources.address": "auto"}, "resources.address is set"),
        ({"resources.logical_gpus": True}, "logical_gpus"),
        ({"tracking.uri": "sqlite:///other.db"}, "tracking.uri would have no effect"),
        ({"tracking.experiment": "other"}, "tracking.experiment would have no effect"),
    ],
)
def test_what_inline_or_an_untracked_study_cannot_honour_is_refused(tmp_path, overrides, message):
    for command in (study.check, study.run):
        with pytest.raises(study.InputError, match=message):
            command("smoke", tmp_path, INLINE | overrides)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_the_machine_lacks_is_refused(tmp_path):
    with pytest.raises(study.InputError, match="finds no GPU"):
        run(tmp_path, REAL_ONLY | {"resources.gpus": 1})
