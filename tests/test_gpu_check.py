"""`make gpu-check` itself, as far as a machine without a GPU can show."""

import os
import subprocess
import sys

import pytest

from tests.processes import ROOT, program

pytestmark = pytest.mark.slow


def make(*words, **variables):
    words = [program("make"), "--keep-going", f"PYTHON={sys.executable}", *words]
    return subprocess.run(words, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


def test_without_a_gpu_it_fails_and_runs_no_part(tmp_path):
    done = make("gpu-check", f"RESULTS={tmp_path}", CUDA_VISIBLE_DEVICES="")
    assert done.returncode != 0 and "finds no GPU" in done.stderr
    assert not list(tmp_path.iterdir())


def test_its_parts_import_neither_ray_nor_mlflow():
    modules = [f"tests.gpu.{file.stem}" for file in (ROOT / "tests/gpu").glob("*.py")]
    modules += ["tests.conftest", "tests.trainables.test_loop", "benchmarks.loops"]
    script = f"import sys; sys.modules.update(ray=None, mlflow=None); import {', '.join(modules)}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
