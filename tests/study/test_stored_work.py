"""Workspaces that are moved, damaged or collected."""

import io
import json
import shutil
import subprocess
import sys

import pytest
import requests
from PIL import Image

import study
from study.tracking.database import local_uri
from tests.cohorts import from_folder, write_cohort
from tests.processes import BIN, free_port, running
from tests.study.test_tracking import runs_of
from tests.tracked import assert_recorded

pytestmark = pytest.mark.slow

LOAD = """import mlflow, sys
mlflow.set_tracking_uri(sys.argv[1])
print(mlflow.pyfunc.load_model(sys.argv[2]).metadata.signature)"""


@pytest.fixture
def copy(smoke, tmp_path):
    """The smoke study alone, in a workspace of its own."""
    root = tmp_path / "the cöpy"
    shutil.copytree(smoke.workspace.root, root)
    for other in set(root.glob("studies/*")) - {root / "studies/smoke"}:
        shutil.rmtree(other)
    return root


def loads(result, uri):
    done = subprocess.run(
        [sys.executable, "-c", LOAD, local_uri(result.workspace), uri], capture_output=True, text=True
    )
    return "severity" in done.stdout or pytest.fail(done.stderr)


def test_a_moved_workspace_serves_its_answer_its_report_its_pages_and_its_models(smoke, copy, tmp_path):
    result, port = study.load("smoke", copy), free_port()
    best = result.best()
    assert best.test == smoke.best().test and best.picture.is_relative_to(copy)
    assert best.generator(fold=4).sequences(count=2, step="1/3").images.shape == (2, 10, 16, 16, 3)
    away = smoke.workspace.root.rename(smoke.workspace.root.with_name("away"))
    try:
        assert result.status()["concluded"] and result.report(tmp_path / "report").exists()
        with running([BIN / "study", "ui", "--workspace", copy, "--port", port], tmp_path / "log", port):
            wanted = {"path": "winner-sequences.png", "run_uuid": runs_of(result)["study"][0].info.run_id}
            picture = requests.get(f"http://127.0.0.1:{port}/get-artifact", wanted, timeout=120)
            assert Image.open(io.BytesIO(picture.content)).info["Synthetic"] == "true"
        assert loads(result, "models:/smoke-regressor@best")
    finally:
        away.rename(smoke.workspace.root)
    (copy / "workspace.json").write_text('{"format": 99}')
    with pytest.raises(study.InputError, match="Upgrade"):
        study.load("smoke", copy)


def test_damaged_results_and_records_are_noticed_and_made_again(smoke, copy):
    best, store = smoke.best(), copy / "store"
    cut, flipped = (
        store / place / "model.safetensors" for place in (best.finalist.regressors[0], best.finalist.generators[1])
    )
    whole = cut.read_bytes(), flipped.read_bytes()
    cut.write_bytes(whole[0][:100])
    flipped.write_bytes(whole[1][:-4] + b"\0\0\0\0")
    pack = store / best.finalist.sources[0][0] / "images.npy"
    pack.write_bytes(pack.read_bytes()[:-500] + bytes(500))
    damaged = study.load("smoke", copy).best()
    for use in (damaged.regressor, lambda: damaged.generator(1)):
        with pytest.raises(study.StudyFailed, match="missing or damaged"):
            use()
    (copy / "studies/smoke/revision-0/conclusion.json").write_text('{"configur')
    again = study.run("smoke", copy, quiet=True)
    computed = {kind: own.computed for kind, own in again.folder.ledgers()[-1].kinds.items() if own.computed}
    assert computed == {"pack": 1, "regressor": 1, "diffusion": 1}
    assert (cut.read_bytes(), flipped.read_bytes()) == whole and again.best().test == best.test


def test_gc_asks_and_then_frees_only_what_no_study_needs(copy, command, monkeypatch):
    other = study.run(
        "smoke", copy, {"name": "other", "search.space": {}, "regressor.steps": 3, "evaluation.metrics": []}, quiet=True
    )
    assert not set(other.best().finalist.regressors) & set(study.gc(copy)["unneeded"])
    shutil.rmtree(other.folder.path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nyes\n"))
    declined, agreed = (json.loads(command("gc", "--workspace", copy, "--json")[1]) for _ in range(2))
    assert declined["removed"] == [] and set(other.best().finalist.regressors) <= set(agreed["removed"])
    assert not [place for place in agreed["removed"] if (copy / "store" / place).exists()]
    again = study.run("smoke", copy, quiet=True)
    assert again.folder.ledgers()[-1].kinds == {}
    assert all(
        again.configuration(own.number).generator(4).kind for own in again.configurations if own.role == "search"
    )


def test_a_result_that_a_study_claims_while_gc_is_asking_is_kept(copy):
    overrides = {"name": "other", "search.space": {}, "augmentation.source": "none", "regressor.steps": 3}
    shutil.rmtree(study.run("smoke", copy, overrides, quiet=True).folder.path)
    done = study.gc(copy, lambda _: bool(study.run("smoke", copy, overrides, quiet=True)))
    kept = set(study.load("other", copy).best().finalist.regressors)
    assert kept <= set(done["unneeded"]) - set(done["removed"])


def test_moved_data_invalidates_nothing_and_a_changed_test_image_only_what_read_it(warm_ray, tmp_path):
    written = write_cohort(tmp_path / "images")
    overrides = {"splits.folds": 2, "search.space": {}, "evaluation.metrics": [], "augmentation.source": "none"}
    first = study.run("smoke", tmp_path / "workspace", overrides | from_folder(tmp_path / "images"), quiet=True)
    file = next(file for file, patient, _ in written if first.record.assignment[str(patient)] == "test")
    file = (tmp_path / "images").rename(tmp_path / "moved") / file.relative_to(tmp_path / "images")
    moved = study.run("smoke", tmp_path / "workspace", overrides | from_folder(tmp_path / "moved"), quiet=True)
    assert (moved.folder.ledgers()[-1].kinds, moved.record.revision) == ({}, 0)
    Image.open(file).rotate(90).save(file)
    with pytest.raises(study.InputError, match="changed since"):
        study.ablate("smoke", tmp_path / "workspace")
    changed = study.run("smoke", tmp_path / "workspace", overrides | from_folder(tmp_path / "moved"), quiet=True)
    computed = {kind: own.computed for kind, own in changed.folder.ledgers()[-1].kinds.items() if own.computed}
    assert (computed, changed.record.assignment) == ({"pack": 1, "predictions": 2}, first.record.assignment)
    assert changed.best().test["mae"] != first.best().test["mae"]


def test_a_configuration_whose_record_is_cut_off_or_lost_is_restored_and_that_is_said(warm_ray, tmp_path, capsys):
    overrides = {"splits.folds": 1, "evaluation.metrics": [], "augmentation.source": "real", "search.trials": 1}
    overrides |= {"search.sampler": "grid"}
    study.run("smoke", tmp_path, overrides | {"search.space": {"regressor.listnet_weight": [1, 2]}})
    revision = tmp_path / "studies/smoke/revision-0"

    def weights_after_losing(*files):
        for file in files:
            (revision / file).write_text("")
        result = study.run("smoke", tmp_path, overrides | {"search.space": {"regressor.listnet_weight": [2, 1]}})
        assert_recorded(result, local_uri(result.workspace))
        return [run.data.params.get("regressor.listnet_weight") for run in runs_of(result)["configuration"]]

    assert weights_after_losing("configurations/000001.json", "conclusion.json") == ["1.0", None]
    assert "record of configuration #1 was damaged. It is restored" in capsys.readouterr().err
    assert weights_after_losing("configurations/000001.json", "proposals/000001.json", "conclusion.json") == [
        "2.0",
        None,
    ]
    assert "record of configuration #1 was damaged, and is lost" in capsys.readouterr().err
