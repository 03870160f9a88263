import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

import study
from search_spaces.study_file import PRESETS, load_settings
from study.cli.template import reference
from study.data.phantom import frames
from study.workspace.files import sizes
from tests.processes import sets
from tests.study.test_tracking import runs_of


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["sampling.guidence_scale=2"], "Did you mean 'guidance_scale'"),
        (["diffusion.synthetic_ratio=2"], "less than 1"),
        (["search.space={diffusion.synthetic_ratio: [0, 1.5]}"], "search.space: diffusion.synthetic_ratio: 1.5"),
        (["augmentation.source=csgan"], "diffusion.min_snr_gamma cannot affect the objective"),
        (["objective=spearman"], "augmentation.epsilon cannot affect the objective"),
        (["diffusion.synthetic_ratio=0", "search.space={csgan.steps: [1, 2]}"], "csgan.steps cannot affect"),
        (["objective=spearman", "augmentation.source=none", "search.space={}"], "measures a generator"),
        (["data.path=nowhere"], "nowhere does not exist"),
        (["data.phantom_patients=4"], "Too few patients"),
        (["data.image_size=18"], "must be a multiple of 4"),
        (["resources.workers=3"], "cannot be shared by 3 workers"),
        (["diffusion.vae=./absent"], "absent (vae) are not in"),
        (["regressor={backbone: resnet180, width: null, stages: 4}"], "Did you mean 'resnet18"),
        (["arms={a: {set: {sampling.steps: 0}}}"], "arms: a: sampling.steps: 0"),
        (["search.trials"], "expected dotted.name=VALUE"),
    ],
)
def test_bad_input_gives_one_message_and_exit_code_2_before_ray_starts(
    command, monkeypatch, tmp_path, changes, message
):
    monkeypatch.setattr("study.execution.ray_engine.ray_session", None)
    code, out, errors = command("run", "smoke", *(word for change in changes for word in ("--set", change)))
    assert (code, out, errors.count("Error:")) == (2, "", 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", PRESETS)
def test_init_writes_the_preset_with_comments_and_overwrites_nothing(command, preset):
    assert command("init", preset)[0] == 0
    same = ["data.path=phantom", "name=same"]
    assert load_settings("study.yaml", same) == load_settings(preset, same)
    assert Path("study.yaml").read_text().count("#") > 10
    assert command("init", preset)[0] == 2


def test_check_shows_the_cohort_and_folds_and_writes_only_its_sheet(command, tmp_path):
    found = json.loads(command("check", "smoke", "--json")[1])
    assert (found["patients"], sum(found["grades"].values()), len(found["folds"])) == (60, found["images"], 5)
    assert all(len({*fold["train"], *fold["validation"], *fold["test"]}) == 60 for fold in found["folds"])
    assert "10 diffusion" in command("check", "smoke")[1]
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [Path(found["sheet"])]
    assert Image.open(found["sheet"]).width > 4 * 160


def test_check_foresees_the_trainings_and_the_disk_of_a_study(command, smoke):
    found, stages = json.loads(command("check", "smoke", "--json")[1]), smoke.status()["stages"]
    assert all(found["planned"][kind] == stages[kind]["computed"] for kind in ("csgan", "diffusion", "regressor"))
    needed = set().union(*smoke.revision.needs().values())
    taken = sum(sum(sizes(smoke.workspace.store.root / stage_id).values()) for stage_id in needed)
    assert 0.5 < found["disk_bytes"] / taken < 2


def test_a_probe_measures_every_training_and_leaves_nothing(command, warm_ray, tmp_path):
    code, out, errors = command("check", "smoke", "--probe", "--json")
    assert code == 0, errors
    probe = json.loads(out)["probe"]
    for stage in ("csgan", "diffusion", "sequences (csgan)", "sequences (diffusion)", "regressor"):
        assert probe["stages"][stage]["peak_bytes"] > 0 < probe["stages"][stage]["cpu_hours"]
    assert probe["stages"]["diffusion"]["count"] == 10
    assert not list(tmp_path.glob("workspace/probe*")) and not list(tmp_path.glob("workspace/store/*"))


@pytest.mark.slow
def test_if_every_configuration_fails_the_exit_code_is_1(command, warm_ray):
    overrides = {
        "splits.folds": 1,
        "search.space": "{}",
        "augmentation.source": "none",
        "regressor.learning_rate": 1e30,
    }
    code, _, errors = command("run", "smoke", *sets(overrides))
    assert code == 1 and "No configuration is complete" in errors and "diverged" in errors


def test_status_and_best_for_people_and_for_programs(command, smoke, monkeypatch):
    monkeypatch.setenv("STUDY_WORKSPACE", str(smoke.workspace.root))
    status, best = (json.loads(command(name, "smoke", "--json")[1]) for name in ("status", "best"))
    assert max(trial["value"] for trial in status["configurations"]) == best["validation"]["qwk"]["mean"]
    assert len(best["baseline"]["test"]["f1"]["folds"]) == 5
    assert "finished" in command("status", "smoke")[1]
    assert "real images only" in command("best", "smoke", "-o", "best.yaml")[1]
    assert load_settings("best.yaml").regressor.listnet_weight == best["params"]["regressor.listnet_weight"]
    code, out, _ = command("best", "smok", "--json")
    assert code == 2 and "Did you mean 'smoke'" in json.loads(out)["error"]


def test_generate_writes_images_a_sheet_and_an_animation_all_marked_synthetic(command, smoke):
    where = ("--workspace", smoke.workspace.root)
    made = json.loads(command("generate", "smoke", "-o", "made", "--step", "0.2", "--count", 2, "--json", *where)[1])
    assert (len(made["images"]), len(set(made["images"])), made["derived_from_real_images"]) == (32, 32, False)
    assert all(Image.open(file).info["Synthetic"] == "true" for file in [*made["images"], made["sheet"]])
    assert Image.open(made["animation"]).n_frames == 30
    assert b"Synthetic" in Image.open(made["animation"]).info["comment"]
    frames(1, seed=5)[0].render(64).save("real.png")
    edited = json.loads(command("generate", "smoke", "-o", "edited", "--image", "real.png", "--json", *where)[1])
    assert (len(edited["images"]), edited["derived_from_real_images"]) == (13, True)
    for words in (
        ["-o", "made"],
        ["-o", "x", "--step", "0.3"],
        ["-o", "x", "--image", "absent"],
        ["-o", "x", "--fold", 5],
    ):
        assert command("generate", "smoke", *words, *where)[0] == 2


def test_a_workspace_that_would_vanish_with_its_job_is_refused(command):
    code, _, errors = command("run", "smoke", "--workspace", "runtime_resources/working_dir_files/job/workspace")
    assert code == 2 and "would vanish" in errors


def test_a_users_analysis_py_is_named_on_import(tmp_path):
    (tmp_path / "analysis.py").touch()
    done = subprocess.run([sys.executable, "-c", "import study"], cwd=tmp_path, capture_output=True, text=True)
    assert "analysis.py hides ordinal-study's own package" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
@pytest.mark.slow
def test_a_stopped_run_resumes_from_its_checkpoint_beside_a_users_own_modules(tmp_path, stop):
    from safetensors import safe_open
    from safetensors.torch import load_file, save_file

    def checkpoints():
        """Those with a point on their curve, and what each says of its progress."""
        for file in tmp_path.glob("workspace/studies/smoke/work/*/checkpoint.safetensors"):
            with safe_open(file, "np") as saved:
                if json.loads(saved.metadata()["curve"]):
                    yield file, saved.metadata()

    for name in ("analysis", "trainables"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    changes = ["splits.folds=1", "search.space={}", "augmentation.source=none", "regressor.steps=600"]
    words = [sys.executable, "-m", "study", "run", "smoke", "--json"]
    words += [word for change in [*changes, "resources.checkpoint_seconds=0.1"] for word in ("--set", change)]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        while not list(checkpoints()):
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.1)
        assert study.load("smoke", tmp_path / "workspace").status()["active"]
        os.kill(first.pid, stop)
        log = first.communicate(timeout=120)[1]
        assert "The same command goes on" in log and "SIGTERM received" not in log and "Traceback" not in log
    stopped = study.load("smoke", tmp_path / "workspace")
    assert (first.returncode, stopped.conclusion) == (1, None)
    assert {run.info.status for runs in runs_of(stopped).values() for run in runs} == {"KILLED"}
    # A resumed training equals a new one bit for bit, so the steps that are done get a loss that none would compute.
    ((checkpoint, progress),) = checkpoints()
    marked = [dict.fromkeys(point, 123.0) | {"step": point["step"]} for point in json.loads(progress["curve"])]
    tensors = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}
    save_file(tensors, checkpoint, progress | {"curve": json.dumps(marked)})
    second = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    curve = json.loads(next(tmp_path.glob("workspace/store/regressor/*/curve.json")).read_text())
    assert curve[: len(marked)] == marked
    assert [point["step"] for point in curve] == list(range(6, 601, 6))
    assert json.loads(second.stdout)["test"]["qwk"]["mean"] > 0.5
    assert [len(runs) for runs in runs_of(stopped).values()] == [1, 2, 2, 0]
    assert not stopped.folder.scratch.exists()


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs/settings.md"
    assert page.read_text(encoding="utf-8") == reference(), "run `make docs`"
