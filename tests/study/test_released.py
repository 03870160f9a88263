"""What users stored with release 0.2.0 opens whole, and goes on without training.

The archive holds drawn images, some oblong and some of 16 bits, a shrunk `cpu` study of them with its workspace, the
`best.yaml` and the models that it exported, and under `expected/` what `best`, `report` and `predict` gave.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import study
from search_spaces import study_file
from study.runner.plan import make_plan
from study.tracking.database import local_uri
from study.workspace.files import read_json
from study.workspace.former_keys import adopt_checkpoints
from tests.study.test_tracking import runs_of

LOAD = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
images = pandas.DataFrame({"image": [open(file, "rb").read() for file in sys.argv[3:]]})
print(json.dumps(list(mlflow.pyfunc.load_model(sys.argv[2]).predict(images)["severity"])))
"""


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("released-0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def expected_predictions():
    return pd.DataFrame(read_json(Path("expected/predict.json"))["predictions"])


def assert_same_answers(command):
    def without_pictures(entry):
        if not isinstance(entry, dict):
            return entry
        return {name: without_pictures(value) for name, value in entry.items() if name != "picture"}

    printed = json.loads(command("best", "released", "--json")[1])
    expected = without_pictures(read_json(Path("expected/best.json")))
    assert {name: without_pictures(printed[name]) for name in expected} == expected

    assert command("report", "released")[0] == 0
    for file in Path("expected/tables").glob("*.csv"):
        if file.stem not in ("versions", "compute"):  # of the program that reports, and of every run so far
            tables = [pd.read_csv(one) for one in (Path("report/tables", file.name), file)]
            if file.stem == "importance":  # ties stood in any order
                tables = [table.sort_values("setting", ignore_index=True) for table in tables]
            pd.testing.assert_frame_equal(*tables)

    predicted, expected = json.loads(command("predict", "released", "new-images", "--json")[1]), expected_predictions()
    pd.testing.assert_frame_equal(pd.DataFrame(predicted["predictions"])[expected.columns], expected, atol=1e-4)
    assert predicted["evaluation"]["confusion"] == read_json(Path("expected/predict.json"))["evaluation"]["confusion"]


def test_it_gives_the_same_answers_before_and_after_a_run_that_computes_nothing(command):
    assert_same_answers(command)
    before = study.load("released")
    assert before.best().generator(1).sequences(1, 1).images.shape == (1, 4, 16, 16, 1)
    assert study.gc()["unneeded"] == {}
    assert study.predict("released", "images", shared_ids="same").table["trained_on"].mean() > 0.8

    again = study.run("study.yaml", quiet=True)
    assert (again.folder.ledgers()[-1].kinds, again.record.revision) == ({}, 0)
    assert [(one.state, one.scores) for one in again.configurations] == [
        (one.state, one.scores) for one in before.configurations
    ]
    assert_same_answers(command)
    assert len(runs_of(again)["configuration"]) == len(again.configurations)
    assert study.gc()["unneeded"] == {}


def test_it_keeps_its_defaults_when_the_presets_change_and_may_change_what_only_fits_memory(monkeypatch, tmp_path):
    preset = study_file.PRESETS["cpu"].read_text()
    (tmp_path / "cpu.yaml").write_text(preset.replace("ema: 0.98", "ema: 0.9").replace("[1, 3, 5]", "[2, 4]"))
    monkeypatch.setitem(study_file.PRESETS, "cpu", tmp_path / "cpu.yaml")
    for memory in ({}, {"diffusion.micro_batch": 2, "sampling.batch_size": 3}):
        again = study.run("study.yaml", overrides=memory, quiet=True)
        assert (again.folder.ledgers()[-1].kinds, again.settings.csgan.ema) == ({}, 0.98)
    assert study.check("study.yaml", overrides={"name": "new"})["planned"]["csgan"] == 3


def test_a_new_study_finds_its_generators_if_it_reads_the_images_as_they_were_read():
    as_then = {"data.aspect": "squeeze", "data.value_range": "stretch", "diffusion.micro_batch": 4}
    assert study.check("best.yaml", overrides=as_then)["planned"] == {}
    assert study.check("best.yaml")["planned"]["pack"] == 4
    study.load("released").best().save("today.yaml")
    shutil.rmtree("workspace/studies")
    assert study.check("today.yaml")["planned"] == {}


@pytest.mark.parametrize("uri", ["models/regressor", "models:/released-regressor@best"])
@pytest.mark.slow
def test_its_exported_and_its_registered_model_grade_as_they_did(uri):
    expected, result = expected_predictions(), study.run("study.yaml", quiet=True)
    words = [sys.executable, "-c", LOAD, local_uri(result.workspace), uri, *expected["path"]]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx(list(expected["severity"]), abs=1e-4)


def test_a_training_that_it_left_unfinished_is_found_at_its_checkpoint():
    result = study.load("released")
    trained = result.configuration(7).finalist.generators[0]
    former = result.folder.scratch / trained.partition("/")[2]
    former.mkdir(parents=True)
    (former / "checkpoint.safetensors").write_text("half way")
    result.workspace.store.remove(trained)
    settings, _ = study_file.load_study("study.yaml", earlier=lambda _: result.record)
    graph = make_plan(settings, result.workspace, download=False).graph
    stage = graph.folds(settings.configured(result.configurations[7].params))[0].generator()
    adopt_checkpoints([stage], result.folder.scratch)
    assert stage.key != former.name
    assert (result.folder.scratch / stage.key / "checkpoint.safetensors").read_text() == "half way"


def test_an_arm_that_it_tested_counts_as_a_look_once_it_is_gone():
    best = study.run("study.yaml", overrides={"arms": {}}, quiet=True).best()
    assert (best.looks, best.gains["qwk"]["confidence"]) == (2, 0.975)


def test_the_winners_damaged_record_is_restored_and_that_is_said(capsys):
    winner = study.load("released").best()
    file = Path(f"workspace/studies/released/revision-0/configurations/{winner.finalist.numbers[0]:06}.json")
    file.write_bytes(file.read_bytes()[:100])
    again = study.run("study.yaml")
    assert not any(tally.computed for tally in again.folder.ledgers()[-1].kinds.values())
    assert again.best().finalist == winner.finalist and again.best().looks == 1
    assert f"record of configuration #{winner.finalist.numbers[0]}" in capsys.readouterr().err
