"""The full-size presets, changed only in size, data and where the weights lie."""

import math
import shutil

import pytest
from PIL import Image

import study
from search_spaces.study_file import load_settings
from study.cli.printing import print_best
from study.runner.plan import needed_weights
from tests.cohorts import write_cohort

pytestmark = pytest.mark.slow

GRADING = ("precision", "recall", "f1", "qwk")
QUALITY = ("fid", "kid", "cmmd", "precision_vgg16", "recall_vgg16", "fd_dinov2")
CONSISTENCY = ("judged_images", "consistency_rmse", "consistency_mae", "consistency_accuracy", "consistency_qwk")


@pytest.fixture(scope="module")
def limuc(tmp_path_factory):
    """LIMUC's layout, names and frame size."""
    root = tmp_path_factory.mktemp("LIMUC")
    name = "train_and_validation_sets/Mayo {grade}/UC_patient_{patient}_{number}.bmp"
    for file, patient, grade in write_cohort(root, 44, name, (352, 288)):
        if patient % 4 == 0:
            (root / f"test_set/Mayo {grade}").mkdir(parents=True, exist_ok=True)
            shutil.move(file, root / f"test_set/Mayo {grade}")
    return root


@pytest.fixture(scope="module")
def run(limuc, tiny_weights, warm_ray, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    small = {
        "data": {"path": limuc, "image_size": 16},
        "csgan": {"steps": 2, "batch_size": 2, "width": 8, "max_width": 8, "depth": 1, "bottleneck": 1},
        "diffusion": {"pretrained": tiny_weights / "sd", "steps": 2, "batch_size": 4, "synthetic_per_grade": 2},
        "regressor": {"backbone": "test_resnet", "weights": tiny_weights / "test_resnet", "steps": 2, "batch_size": 4},
        "evaluation": {"sequences": 5}
        | {name: tiny_weights / name for name in ("inception", "clip", "vgg16", "dinov2")},
        "regressor.evaluations": 1,
        "regressor.lists": 1,
        "augmentation.sequences": 2,
        "sampling.steps": 2,
        "sampling.batch_size": 64,
        "resources.cpus": 1,
    }
    return lambda preset, **more: study.run(preset, workspace, small | more, quiet=True)


def study_weights(preset):
    return list(map(str, needed_weights(load_settings(preset, without_data=True))))


def assert_has(entry, metrics, folds):
    for metric in metrics:
        assert len(entry.test[metric]["folds"]) == folds
        assert math.isfinite(entry.test[metric]["mean"])


@pytest.mark.parametrize("preset", ["ordinal-diffusion", "continuous-augmentation", "joint"])
def test_check_accepts_the_preset_at_full_size(preset, limuc, tmp_path):
    found = study.check(preset, tmp_path, {"data.path": limuc})
    assert (found["patients"], list(found["grades"])) == (44, ["0", "1", "2", "3"])
    expected = {
        "ordinal-diffusion": {"diffusion": 3, "csgan": 1},
        "continuous-augmentation": {"csgan": 10},
        "joint": {"csgan": 5},
    }
    assert expected[preset].items() <= found["planned"].items()
    assert preset == "continuous-augmentation" or "facebook/dinov2-large (dinov2)" in study_weights(preset)
    assert found["preprocessing"]["aspect"] == ("pad" if preset == "joint" else "squeeze")


def test_ordinal_diffusion_yields_both_tables_of_its_paper(run, capsys, tmp_path):
    result = run("ordinal-diffusion")
    best = result.best()
    assert list(best.arms) == ["CLIP", "BOE", "AOE"]
    for arm in best.arms.values():
        assert_has(arm, [*QUALITY, *CONSISTENCY, "silhouette", "anatomy", "monotonicity", "memorised_share"], 1)
        assert_has(arm, [f"{name}/best80" for name in CONSISTENCY], 1)
        assert_has(arm, [f"{name}/grade_{grade}" for name in QUALITY for grade in range(4)], 1)
        assert (arm.test["judged_images"]["mean"], arm.test["judged_images/best80"]["mean"]) == (5 * 31, 4 * 31)
        assert Image.open(arm.umap).size > (100, 100)
    assert_has(best.baseline, [*QUALITY, *CONSISTENCY], 1)
    assert best.baseline.test["compared_images"] == best.test["compared_images"]
    assert len({arm.test["cmmd"]["mean"] for arm in best.arms.values()}) == 3
    stages = result.status()["stages"]
    assert (stages["diffusion"]["computed"], stages["regressor"]["computed"]) == (
        3,
        1,
    )  # the one regressor is the judge
    print_best(best)
    printed = capsys.readouterr().out
    assert "best 80% of sequences" in printed and "fd_dinov2 on dinov2" in printed
    drawn = {file.stem for file in result.report(tmp_path).parent.glob("figures/*.png")}
    assert drawn >= {"levels", "quality", *(f"{kind}-{index}" for kind in ("sequences", "umap") for index in range(4))}


def test_continuous_augmentation_yields_every_row_of_its_table(run, tmp_path):
    result = run("continuous-augmentation")
    best = result.best()
    assert len(best.arms) == 8
    assert best.comparison().loc[list(best.arms), list(GRADING)].notna().all(axis=None)
    for name, arm in best.arms.items():
        assert_has(arm, GRADING, 5)
        candidates = [own for own in result.configurations if own.arm == name]
        assert len(candidates) == (3 if "regressor.listnet_weight" in arm.params else 1)
        # Under rotate, each fold takes its own best by its own validation score.
        assert arm.validation["f1"]["folds"] == [max(own.scores[fold]["f1"] for own in candidates) for fold in range(5)]
    assert len({tuple(arm.finalist.regressors) for arm in best.arms.values()}) == 8
    assert best.arms["baseline"].test == best.baseline.test
    Image.new("RGB", (352, 288), "salmon").save(tmp_path / "real.bmp")
    assert best.generator().from_image(tmp_path / "real.bmp", 0.5, count=2).images.shape == (2, 7, 16, 16, 3)


def test_joint_sweeps_all_five_settings_with_several_judges(run):
    best = run("joint", **{"search.trials": 2, "splits.folds": 2, "evaluation.judges": [{}, {"steps": 3}]}).best()
    assert len(best.params) == 5
    assert_has(best, [*GRADING, *QUALITY, *CONSISTENCY, "memorised_share"], 2)
    each = [best.test[f"consistency_mae/judge_{judge}"]["mean"] for judge in range(2)]
    assert each[0] != each[1]
    assert best.test["consistency_mae"]["mean"] == pytest.approx(sum(each) / 2)


def test_diffusion_trains_on_synthetic_images_made_elsewhere(run, limuc, tmp_path):
    write_cohort(tmp_path, 12, seed=1)  # the real images have seed 0, and their copies would be refused
    overrides = {"name": "elsewhere", "arms": {}, "evaluation.metrics": []}
    fold = study.check("ordinal-diffusion", tmp_path, {"data.path": limuc})["folds"][0]
    (tmp_path / "patients.txt").write_text("\n".join(fold["train"]))
    stages = run("ordinal-diffusion", **overrides, **{"diffusion.synthetic_folder": tmp_path}).status()["stages"]
    assert (stages["diffusion"]["computed"], stages["csgan"]["computed"] + stages["csgan"]["reused"]) == (1, 0)
