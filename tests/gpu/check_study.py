"""A whole study runs inline, and every stage that has a model computes on the device."""

import math

import study


def test_a_whole_inline_study_runs_on_the_device(on_gpu, device, measured, tmp_path):
    overrides = {"resources.executor": "inline", "tracking.enabled": False, "resources.gpus": int(on_gpu)}
    result = study.run("smoke", tmp_path, overrides | {"splits.folds": 2}, quiet=True)
    assert list(result.table()["state"]) == ["complete"] * 4
    assert all(map(math.isfinite, result.best().test["qwk"]["folds"]))
    store = result.workspace.store
    for kind in ("csgan", "diffusion", "sequences", "regressor", "predictions"):
        assert {store.facts(stage_id)["device"] for stage_id in store.stage_ids(kind)} == {device.name}
    measured("seconds", result.folder.ledgers()[-1].seconds)
