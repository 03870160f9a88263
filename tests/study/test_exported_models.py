"""Exported models: what they carry, and their use in one process with `study`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import study
from study.data.phantom import frames
from tests.processes import ROOT

pytestmark = pytest.mark.slow

BOTH = """
import json, sys
import mlflow, pandas
order, models, workspace, image = sys.argv[1:]
if order == "study first":
    import study
regressor, generator = (mlflow.pyfunc.load_model(f"{models}/{name}") for name in ("regressor", "generator"))
import study
best = study.load("smoke", workspace).best()
images = pandas.DataFrame({"image": [open(image, "rb").read()]})
print(json.dumps({
    "severities": [regressor.predict(images)["severity"][0], best.regressor().predict(image)["severity"][0]],
    "pixels": [
        list(generator.predict(pandas.DataFrame({"seed": [3]}), {"step": 1.0})["pixels"]),
        best.generator(0).sequences(1, 1, seed=3).images[0].tolist(),
    ],
    "code": [sys.modules[name].__file__ for name in sys.modules if name.startswith(("trainables", "search_spaces"))],
}))
"""
# Its settings lack one that the installed sampler reads, as those of an earlier release will.
OLDER_SAMPLING = """

class Sampling:
    def __init__(self, batch_size, **_):
        self.batch_size = batch_size
"""


@pytest.fixture(scope="module")
def older_models(smoke, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    smoke.best().export(folder)
    for file in folder.glob("*/code/search_spaces/models.py"):
        file.write_text(file.read_text() + OLDER_SAMPLING)
    return folder


@pytest.mark.parametrize("order", ["model first", "study first"])
def test_models_with_older_code_and_study_work_in_one_process(smoke, older_models, tmp_path, order):
    frames(1, seed=5)[0].render(64).save(image := tmp_path / "image.png")
    words = [sys.executable, "-c", BOTH, order, older_models, smoke.workspace.root, image]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    np.testing.assert_allclose(*found["severities"], atol=1e-4)
    np.testing.assert_allclose(*found["pixels"], atol=1)
    assert [file for file in found["code"] if not file.startswith(str(ROOT))] == []


def test_a_users_file_in_a_result_is_not_exported(smoke, tmp_path):
    root = shutil.copytree(smoke.workspace.root, tmp_path / "workspace", ignore=shutil.ignore_patterns("mlflow*"))
    best = study.load("smoke", root).best()
    (notes := root / "store" / best.finalist.regressors[0] / "zebulon/notes.txt").parent.mkdir()
    notes.write_text("mine")
    best.export(tmp_path / "models")
    names = {file.name for file in (tmp_path / "models").rglob("*")}
    assert "model.safetensors" in names and not {"zebulon", "notes.txt", "stage.json", "predictions.npy"} & names
    assert notes.exists()
