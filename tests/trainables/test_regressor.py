import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import log_softmax, softmax

from search_spaces.errors import InputError
from search_spaces.models import Regressor
from tests.trainables import tiny
from trainables.classic_augmentation import augment
from trainables.datasets import Sequences
from trainables.loop import train
from trainables.preprocessing import Preprocessing
from trainables.regressor.ensemble import Ensemble
from trainables.regressor.losses import listnet
from trainables.regressor.model import Grader


def test_listnet_is_the_top_one_cross_entropy_and_ignores_the_absolute_level():
    outputs, levels = torch.randn(4, 7), torch.linspace(0, 3, 7)
    expected = -(softmax(levels.numpy()) * log_softmax(outputs.numpy(), axis=1)).sum(1).mean()
    assert listnet(outputs, levels).item() == pytest.approx(expected)
    assert listnet(outputs + 5, levels).item() == pytest.approx(expected, rel=1e-5)


def test_the_baseline_sees_the_same_real_batches_from_the_same_weights():
    def run(given):
        trainer, batches = tiny.regressor(given=given), []
        start = trainer.grader.backbone.fc.weight.clone()
        trainer.grader.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0][:6]))
        train(trainer)
        return start, batches

    for given in (None, {"ranked": tiny.brightening()}, {"labelled": tiny.brightening(seed=1)}):
        torch.testing.assert_close(run(given), run({}), rtol=0, atol=0)


def test_a_generated_level_is_never_a_target_of_the_mse():
    images = tiny.brightening().images[np.arange(30)].reshape(10, 3, 16, 16, 3)
    low, high = (train(tiny.regressor(given={"ranked": Sequences([images], np.arange(3.0) + add)})) for add in (0, 8))
    assert low == high


def test_the_weights_that_did_best_on_validation_are_saved(tmp_path):
    trainer, scores, seen = tiny.regressor(), iter([0.2, 0.9, 0.5]), []
    trainer.score = lambda predictions: (seen.append(predictions), next(scores))[1]
    train(trainer)
    trainer.save(tmp_path)
    np.testing.assert_array_equal(trainer.kept.predictions, seen[1])
    np.testing.assert_array_equal(tiny.CPU.infer(tiny.CPU.place(Grader.load(tmp_path)), trainer.validation), seen[1])


def test_it_learns_and_grades_files_by_their_own_names(tmp_path):
    trainer = tiny.regressor(steps=120, learning_rate=1e-2, batch_size=12)
    train(trainer)
    trainer.save(tmp_path)
    files = [tmp_path / f"{grade}.png" for grade in range(3)]
    for file, pixels in zip(files, tiny.brightening(seed=5).images[np.arange(3)], strict=True):
        Image.fromarray(pixels).save(file)
    ensemble = Ensemble([tmp_path, tmp_path], Preprocessing(16, 3), ["mild", "moderate", "severe"], tiny.CPU)
    graded = ensemble.predict([files[0], str(files[1]), files[2].read_bytes()])
    assert (list(graded["grade"]), list(graded["spread"])) == (["mild", "moderate", "severe"], [0, 0, 0])


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_vit"])
def test_any_timm_backbone_can_be_the_regressor(backbone, tmp_path):
    trainer = tiny.regressor(backbone=backbone, width=None, stages=4, weights=None)
    train(trainer)
    trainer.save(tmp_path)
    np.testing.assert_allclose(
        tiny.CPU.infer(Grader.load(tmp_path), trainer.validation), trainer.kept.predictions, atol=1e-4
    )


def test_the_real_resnet18_weights_are_the_ones_in_use(cached):
    folder = cached("backbone", "timm/resnet18.a1_in1k")
    published, backbone = (
        load_file(folder / "model.safetensors"),
        Grader(Regressor(stages=2), 64, 1, 5, folder).backbone,
    )
    torch.testing.assert_close(backbone.layer2[1].conv2.weight, published["layer2.1.conv2.weight"])
    torch.testing.assert_close(backbone.conv1.weight, published["conv1.weight"].sum(1, keepdim=True))
    assert backbone(torch.zeros(2, 1, 64, 64)).shape == (2, 1)


@pytest.mark.parametrize(("backbone", "lost"), [("test_resnet", "bn1.weight"), ("test_vit", "blocks.0.mlp.fc1.weight")])
def test_a_backbone_is_pretrained_whole_or_refused(backbone, lost, tmp_path):
    weights = timm.create_model(backbone).state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    loaded = Grader(Regressor(backbone=backbone), 32, 1, 3, tmp_path).backbone.state_dict()
    torch.testing.assert_close(loaded[lost], weights.pop(lost))
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"lacks 1 weights of timm's {backbone}, such as {lost}"):
        Grader(Regressor(backbone=backbone), 32, 1, 3, tmp_path)


def test_another_librarys_weights_of_the_same_network_are_refused(cached):
    with pytest.raises(InputError, match="lacks"):
        Grader(
            Regressor(backbone="vit_small_patch14_dinov2.lvd142m"), 28, 3, 3, cached("dinov2", "facebook/dinov2-small")
        )


def test_augmentation_mirrors_exactly_and_otherwise_leaves_zero_changes_alone():
    images, changes = torch.randn(2, 3, 8, 8), torch.zeros(2, 7)
    changes[1, 0] = 1
    torch.testing.assert_close(augment(images, changes), torch.stack([images[0], images[1].flip(2)]), atol=1e-5, rtol=0)
