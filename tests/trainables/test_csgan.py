import math

import numpy as np
import pytest
import torch

from search_spaces.models import Sampling
from tests.trainables import tiny
from trainables.csgan.networks import StyledLayer, pooled_kernel
from trainables.csgan.sampling import CsganSampler
from trainables.csgan.training import order_loss, r1_penalty
from trainables.levels import interpolate
from trainables.loop import train


def test_the_order_loss_sums_the_bends_at_inner_grades():
    assert order_loss(torch.tensor([0.0, 1, 4, 5]).view(1, 4, 1)) == 1 + 1
    assert order_loss(torch.linspace(-3, 5, 5).view(1, 5, 1).expand(2, 5, 7)) == 0
    assert order_loss(torch.randn(2, 2, 7)) == 0


def test_r1_of_a_linear_critic_is_half_its_squared_norm():
    weight, images = torch.randn(3, 4, 4), torch.randn(5, 3, 4, 4, requires_grad=True)
    torch.testing.assert_close(r1_penalty((images * weight).sum((1, 2, 3)), images), weight.square().sum() / 2)


def test_a_style_between_grades_is_their_blend():
    styles = torch.randn(2, 4, 3)
    expected = torch.stack([0.75 * styles[0, 2] + 0.25 * styles[0, 3], styles[1, 3]])
    torch.testing.assert_close(interpolate(styles, torch.tensor([2.25, 3])), expected)


def test_adain_normalises_as_instance_norm_does():
    x = torch.randn(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(StyledLayer(4, 2).norm(x), torch.nn.functional.instance_norm(x))


def test_the_first_losses_follow_their_closed_forms():
    """With G the identity, D undecided and E answering 0, only the styles' own size is left."""
    trainer = tiny.csgan(residual=True, learning_rate=1e-12)
    for critic in (trainer.discriminator, trainer.encoder):
        torch.nn.init.zeros_(critic.layers[-2].weight)
    for head in trainer.translator.mapping.heads:
        torch.nn.init.zeros_(head[-1].weight)
        torch.nn.init.constant_(head[-1].bias, 3)
    losses = {name: loss.item() for name, loss in trainer.step(0).items()}
    expected = {"discriminator": 2 * math.log(2), "adversarial": math.log(2), "style": 3 / 2}
    assert losses == pytest.approx(expected | {"cycle": 0, "diversity": 0, "order": 0}, abs=1e-5)


@pytest.fixture(scope="module")
def trained():
    short = {"steps": 150, "learning_rate": 2e-3, "mapping_learning_rate": 2e-3, "ema": 0.9, "ada_target": None}
    small = {"patch": 2, "bottleneck": 0, "residual": True, "diversity_weight": 0}
    trainers = [tiny.csgan(order_weight=weight, **short, **small) for weight in (0, 1)]
    for trainer in trainers:
        train(trainer)
    return trainers


def test_the_order_loss_straightens_the_styles(trained):
    def bend(trainer):
        """Against the distance from the first grade to the last, so that merely shrinking does not count."""
        styles = trainer.translator.mapping(torch.randn(256, 16, generator=torch.Generator().manual_seed(0)))
        return (order_loss(styles) / (styles[:, -1] - styles[:, 0]).abs().mean()).item()

    without, with_loss = map(bend, trained)
    assert with_loss < without / 3


def test_it_learns_to_move_an_image_along_the_scale(trained, tmp_path):
    trained[1].save(tmp_path)
    sources = tiny.brightening().images[np.full(5, 1)]
    images = CsganSampler(tmp_path, Sampling(), tiny.CPU).images(0, np.zeros(5, int), np.linspace(0, 2, 5), sources)
    assert (np.diff(images.mean((1, 2, 3))) > 0).all()


def test_adaptive_augmentation_rises_while_d_is_too_sure_and_falls_otherwise():
    ada, images = tiny.csgan(steps=100, ada_target=0.6).ada, torch.randn(4, 3, 16, 16)
    torch.testing.assert_close(ada(images, 4, np.random.default_rng(0)), images, atol=1e-4, rtol=0)
    for _ in range(30):
        ada.adapt(torch.ones(4))
    assert ada.probability == 1
    assert (ada(images, 4, np.random.default_rng(0)) - images).abs().mean() > 0.3
    ada.adapt(torch.tensor([1.0, 1, 1, -1]))
    assert ada.probability.item() == pytest.approx(0.95)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_fused_kernel_is_the_padded_pooling_that_stored_csgans_were_trained_with(dtype):
    weight = torch.randn(8, 64, 3, 3).to(dtype, memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn(8, 64, 4, 4, dtype=dtype)
    kernels = pooled_kernel(weight), torch.nn.functional.avg_pool2d(weight, 2, stride=1, padding=1)
    assert torch.equal(*kernels) and kernels[0].stride() == kernels[1].stride()
    if dtype == torch.float32:  # weights in half precision are frozen
        assert torch.equal(*(torch.autograd.grad(kernel, weight, upstream)[0] for kernel in kernels))


def test_fused_layers_are_the_same_function_with_the_same_gradients():
    from trainables.csgan.networks import DownBlock, UpBlock

    torch.manual_seed(0)
    x, style = (
        torch.randn(2, 64, 16, 16).contiguous(memory_format=torch.channels_last).requires_grad_(),
        torch.randn(2, 3),
    )
    for block, given in [
        (DownBlock(64, 8, True, True), [x]),
        (DownBlock(64, 8, True, False), [x]),
        (UpBlock(64, 8, True, 3), [x, style]),
    ]:
        found = []
        for may_fuse in (True, False):
            for layer in block.modules():
                layer.may_fuse = may_fuse
            output = tiny.CPU.place(block)(*given)
            loss = output.square().mean() + r1_penalty(output, x) / 1000
            found.append([output, *torch.autograd.grad(loss, [x, *block.parameters()])])
        assert not torch.equal(found[0][0], found[1][0])
        torch.testing.assert_close(found[0], found[1], atol=1e-4, rtol=1e-3)
