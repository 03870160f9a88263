"""What a study needs of the cluster follows from its settings, whichever stages were foreseen."""

import pytest
import ray

import study
from study.runner.plan import Plan

pytestmark = pytest.mark.slow

ONE_REGRESSOR = {"splits.folds": 1, "search.space": {}, "evaluation.metrics": [], "augmentation.source": "none"}


@pytest.fixture(autouse=True)
def nothing_foreseen(warm_ray, monkeypatch):
    monkeypatch.setattr(Plan, "work", [])


def test_a_gpu_is_required_even_if_no_foreseen_stage_needs_it(tmp_path):
    if ray.cluster_resources().get("GPU"):
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(study.InputError, match="needs 1 CPUs and 1 GPUs"):
        study.run("smoke", tmp_path, ONE_REGRESSOR | {"resources.gpus": 1}, quiet=True)


def test_a_stage_that_was_not_foreseen_and_fits_no_node_is_refused(tmp_path):
    with pytest.raises(study.InputError, match="regressor stage needs 4096 CPUs"):
        study.run("smoke", tmp_path, ONE_REGRESSOR | {"resources.cpus": 4096, "resources.gpus": 0}, quiet=True)
