"""A user's generator, loss and metric are checked, swept, keyed, documented and exported like our own."""

import ast
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import study
from search_spaces.plugin_source import read_plugin
from search_spaces.study_file import load_settings
from study.data.phantom import frames
from tests.processes import ROOT

EXAMPLES = ("mean_image", "ordinal_focal", "linear_kappa")
STUDY = {
    "extends": "smoke",
    "name": "own",
    "plugins": list(EXAMPLES),
    "objective": "linear_kappa",
    "splits": {"folds": 2},
    "augmentation": {"source": "mean_image"},
    "mean_image": {"steps": 5},
    "regressor": {"loss": "ordinal_focal", "checkpoint_metric": "qwk"},
    "evaluation": {"metrics": []},
    "resources": {"executor": "inline"},
    "tracking": {"enabled": False},
    "search": {
        "sampler": "grid",
        "race": False,
        "space": {"ordinal_focal.gamma": [0, 2], "mean_image.noise": [0.1, 0.3]},
    },
}


def copy_examples(folder):
    for name in EXAMPLES:
        shutil.copy(ROOT / "examples" / f"{name}.py", folder)


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def stored(folder):
    return {f"{result.parent.name}/{result.name}" for result in (folder / "workspace" / "store").glob("*/*")}


def kinds_computed_by_running_again(folder, **changes):
    before = stored(folder)
    result = study.run(STUDY | changes, folder / "workspace")
    return result, {stage_id.partition("/")[0] for stage_id in stored(folder) - before}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a copy of each example."""
    copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    copy_examples(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        study.run(STUDY, folder / "workspace")
    return folder / "workspace"


@pytest.fixture
def result(first_run, folder):
    shutil.copytree(first_run, folder / "workspace")
    return study.load("own", folder / "workspace")


def test_the_examples_import_only_public_names_of_ours():
    for name in EXAMPLES:
        tree = ast.parse((ROOT / "examples" / f"{name}.py").read_text())
        imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        ours = ("analysis", "cluster", "search_spaces", "study", "trainables")
        assert {module for module in imported if module.startswith(ours)} == {"study.plugins"}


def test_no_code_names_the_csgan_but_its_own_files_its_registration_and_diffusions_default():
    naming = {}
    for package in ("analysis", "cluster", "search_spaces", "study", "trainables"):
        for file in (ROOT / package).rglob("*.py"):
            lines = [line for line in file.read_text().splitlines() if "csgan" in line.lower()]
            if lines and "csgan" not in file.relative_to(ROOT).as_posix():
                naming[file.relative_to(ROOT).as_posix()] = len(lines)
    assert naming.keys() == {"search_spaces/registry.py", "search_spaces/diffusion.py"}
    assert naming["search_spaces/registry.py"] == 1


def test_a_plugins_settings_are_swept_and_the_baseline_gets_those_of_the_loss(result):
    status = result.status()
    assert [entry["state"] for entry in status["configurations"]] == ["complete"] * 4
    assert [entry["params"]["ordinal_focal.gamma"] for entry in status["baselines"]] == [0, 2]
    assert status["stages"]["mean_image"]["computed"] == 4
    assert len({tuple(configuration.targets[0]) for configuration in result.searched}) == 4


def test_a_plugins_metric_is_scored_compared_and_reported(result, folder):
    best = result.best()
    expected = [
        cohen_kappa_score(fold.grades, fold.predicted, labels=range(4), weights="linear") for fold in best.predictions()
    ]
    assert best.test["linear_kappa"]["folds"] == pytest.approx(expected)
    gain = best.gains["linear_kappa"]
    assert gain["mean"] == pytest.approx(np.mean(expected) - best.baseline.test["linear_kappa"]["mean"])
    assert gain["low"] < gain["mean"] < gain["high"]
    assert "linear_kappa" in result.report(folder / "report").read_text()


def test_editing_the_loss_retrains_the_graders_and_nothing_else(result, folder):
    assert kinds_computed_by_running_again(folder)[1] == set()
    replace_in(folder / "ordinal_focal.py", "* entropy).mean()", "* entropy).sum()")
    with pytest.raises(study.InputError, match="another version of the plug-in ordinal_focal"):
        study.load("own", folder / "workspace").best().regressor()
    assert kinds_computed_by_running_again(folder)[1] == {"regressor", "predictions"}


def test_editing_the_metric_gives_new_scores_and_trains_nothing(result, folder):
    before = result.best().validation["linear_kappa"]["mean"]
    replace_in(folder / "linear_kappa.py", "return 1 - ", "return 11 - ")
    again, computed = kinds_computed_by_running_again(folder)
    assert computed == set()
    assert again.best().validation["linear_kappa"]["mean"] == pytest.approx(before + 10)


def test_the_saved_winner_names_its_plugins_and_their_settings(result, folder):
    result.best().save(folder / "best.yaml")
    saved = load_settings(folder / "best.yaml")
    assert saved.ordinal_focal.gamma == result.best().params["ordinal_focal.gamma"]
    assert saved.plugins == EXAMPLES


WITHOUT_THE_PROJECT = """
import json, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.path[:] = [entry for entry in sys.path if not __import__("os").path.isdir(entry + "/search_spaces")]
from importlib.util import find_spec
assert not any(map(find_spec, ["study", "trainables", "ordinal_focal", "mean_image"]))
import mlflow, pandas
grader = mlflow.pyfunc.load_model("exported/regressor")
severity = grader.predict(pandas.DataFrame({"image": [open("image.png", "rb").read()]}))["severity"][0]
made = mlflow.pyfunc.load_model("exported/generator").predict(pandas.DataFrame({"seed": [3]}))
print(json.dumps({"severity": severity, "pixels": made["pixels"][0]}))
"""


@pytest.mark.slow
def test_exported_models_load_without_the_project_or_the_plugins(result, folder):
    elsewhere = folder / "elsewhere"
    result.best().export(elsewhere / "exported")
    frames(1, seed=5)[0].render(64).save(elsewhere / "image.png")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [sys.executable, "-c", WITHOUT_THE_PROJECT]
    done = subprocess.run(words, cwd=elsewhere, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    served = json.loads(done.stdout)
    severity = result.best().regressor().predict(elsewhere / "image.png")["severity"][0]
    assert served["severity"] == pytest.approx(severity, abs=1e-5)
    assert served["pixels"] == result.best().generator().sequences(1, seed=3).images[0, 0].tolist()


def test_init_documents_each_setting_of_a_plugin(command, folder):
    assert command("init", "smoke", "--plugin", "ordinal_focal", "--plugin", "mean_image.py")[0] == 0
    text = (folder / "study.yaml").read_text()
    assert "ordinal_focal:\n  # How much less the boundaries count" in text and "  gamma: 2" in text
    assert load_settings("study.yaml").mean_image.noise == 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ordinal_focal": {"gama": 1}}, "ordinal_focal: unknown key 'gama'. Did you mean 'gamma'"),
        ({"ordinal_focal": {"gamma": -1}}, "ordinal_focal.gamma: -1 is not allowed"),
        ({"plugins": ["mean_image", "linear_kappa"], "search": {"space": {}}}, "unknown loss 'ordinal_focal'"),
        ({"plugins": ["mean_image", "ordinal_focal"]}, "unknown metric 'linear_kappa'"),
        ({"plugins": [*EXAMPLES, "absent"]}, "plugins: absent: found no Python file"),
        ({"plugins": ["json"]}, "would hide the package 'json'"),
        (
            {"regressor": {}, "ordinal_focal": {"gamma": 1}, "search": {"space": {}}},
            "ordinal_focal.gamma would have no effect, since it needs regressor.loss: ordinal_focal",
        ),
    ],
)
def test_bad_settings_are_refused_whatever_another_study_has_loaded(folder, changes, message):
    load_settings(STUDY)
    with pytest.raises(study.InputError, match=message):
        load_settings(STUDY | changes)


REGISTER = "from study.plugins import *\nregister(MetricSpec(name={!r}, maximise=True, score=min))"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pass", "registers nothing"),
        ("\nimport absent_library", r"cannot be imported: ModuleNotFoundError.*mine.py, line 2"),
        ("def (", "cannot be imported: SyntaxError"),
        (REGISTER.format("qwk"), "taken by ordinal-study"),
        (REGISTER.format("search"), "taken by a setting"),
        (REGISTER.format("linear_kappa"), "registered twice"),
        (REGISTER.format("../up"), "cannot name a component"),
    ],
)
def test_a_faulty_plugin_is_refused_with_its_cause(folder, source, message):
    (folder / "mine.py").write_text(source)
    with pytest.raises(study.InputError, match=message):
        load_settings("smoke", {"plugins": ["linear_kappa", "mine"]})


def test_a_plugin_beside_its_study_file_is_found_from_anywhere(folder, monkeypatch):
    (folder / "mine.yaml").write_text("extends: smoke\nplugins: [linear_kappa]\nobjective: linear_kappa\n")
    monkeypatch.chdir(folder.parent)
    assert load_settings(folder / "mine.yaml").metric.maximise


def test_the_hash_covers_the_users_other_modules_but_not_paths_or_line_endings(folder):
    (folder / "lab").mkdir()
    (folder / "lab" / "mine.py").write_text("import numpy\nfrom . import weights\nLATER = 'lab.networks:Net'\n")
    (folder / "lab" / "weights.py").write_text("A = 1\n")
    (folder / "lab" / "networks.py").write_text("B = 1\n")
    first = read_plugin("lab.mine")
    assert first.libraries == {"numpy"}
    shutil.copytree(folder / "lab", folder / "moved" / "lab")
    (folder / "moved" / "lab" / "weights.py").write_bytes(b"A = 1\r\n")
    assert read_plugin("lab.mine", [folder / "moved"]).digest == first.digest
    digests = {first.digest}
    for helper in ("weights.py", "networks.py"):
        replace_in(folder / "lab" / helper, "1", "2")
        digests.add(read_plugin("lab.mine").digest)
    assert len(digests) == 3
    first.execute()
    assert sys.modules["lab.mine"].weights.A == 1
