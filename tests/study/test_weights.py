import shutil

import pytest
from huggingface_hub import constants

import study
from study.stages.weights import Revisions, Weights


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("overrides", "name", "place"),
    [
        ({"diffusion.pretrained": "CompVis/stable-diffusion-v1-4"}, "stable-diffusion-v1-4", "hub"),
        ({"regressor.width": None}, "resnet18.a1_in1k", "hub"),
        ({"evaluation.metrics": ["cmmd"]}, "clip-vit-large", "hub"),
        ({"evaluation.metrics": ["kid"]}, "inception-2015-12-05.pt", "ordinal-study"),
        ({"arms": {"last": {"set": {"diffusion.vae": "some/vae"}}}}, "some/vae", "hub"),
    ],
)
def test_missing_weights_stop_a_run_at_its_start_but_not_a_check(empty_cache, overrides, name, place):
    with pytest.raises(study.InputError, match=f"(?s){name}.* are not in {empty_cache / place}.*study fetch"):
        study.run("smoke", empty_cache / "workspace", overrides)
    assert not (empty_cache / "workspace").exists()
    assert name in " ".join(study.check("smoke", empty_cache / "workspace", overrides)["missing_weights"])


@pytest.mark.skipif(not constants.HF_HUB_OFFLINE, reason="needs HF_HUB_OFFLINE, or the workers would download them")
def test_weights_that_only_the_driver_has_stop_a_run_before_any_training(warm_ray, empty_cache, tiny_weights):
    """The workers' HF_HOME is not this one, and Inception is first read after all the training."""
    shutil.copytree(tiny_weights / "inception", empty_cache / "ordinal-study")
    assert Weights("", "inception", None).find() == empty_cache / "ordinal-study"
    overrides = {"splits.folds": 1, "search.space": {}, "augmentation.source": "none", "evaluation.metrics": ["kid"]}
    with pytest.raises(study.InputError, match=r"(?s)Some nodes lack weights.*evaluation.inception"):
        study.run("smoke", empty_cache / "workspace", overrides, quiet=True)
    assert [folder.name for folder in (empty_cache / "workspace/store").iterdir()] == ["pack"]


def test_a_nodes_copy_of_a_folder_of_weights_must_be_the_drivers(tiny_weights, tmp_path):
    shutil.copytree(tiny_weights / "dinov2", tmp_path, dirs_exist_ok=True)
    revisions = Revisions(download=True)
    revisions.of(Weights("evaluation.dinov2", "dinov2", str(tmp_path)))
    assert revisions.faults_here() == []
    shutil.copy(tiny_weights / "clip/model.safetensors", tmp_path)
    (fault,) = revisions.faults_here()
    assert "differ from the driver's" in fault


def test_weights_that_do_not_fit_the_backbone_are_refused_at_the_start(tiny_weights, tmp_path):
    with pytest.raises(study.InputError, match="resnet18 cannot be built"):
        study.run("smoke", tmp_path, {"regressor.width": None, "regressor.weights": tiny_weights / "test_resnet"})


@pytest.mark.parametrize(
    ("metric", "family", "other"), [("fd_dinov2", "dinov2", "clip"), ("recall_vgg16", "vgg16", "test_resnet")]
)
def test_a_metric_is_never_computed_on_another_networks_features(metric, family, other, tiny_weights, tmp_path):
    with pytest.raises(study.InputError, match=f"holds a {other}"):
        study.run("smoke", tmp_path, {"evaluation.metrics": [metric], f"evaluation.{family}": tiny_weights / other})


def test_fetch_needs_no_data_and_a_hub_model_is_known_by_its_commit(cached):
    folder = cached("backbone", "timm/resnet18.a1_in1k")
    assert study.fetch("cpu") == {"timm/resnet18.a1_in1k (backbone)": str(folder)}
    assert study.fetch("smoke") == {}
    weights = Weights("", "backbone", "timm/resnet18.a1_in1k")
    assert weights.find(weights.revision(folder)) == folder
    assert weights.find("0" * 40) is None
