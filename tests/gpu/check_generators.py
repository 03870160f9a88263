"""Both generators train and draw in bf16."""

import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from trainables.csgan.networks import pooled_kernel
from trainables.generation import SequenceMaker, training_sources
from trainables.loop import train


@pytest.mark.parametrize("kind", ["csgan", "diffusion"])
def test_a_generator_trains_and_draws_in_bf16(kind, new_trainer, settings, real, device, measured, tmp_path):
    trainer, times = new_trainer(kind), []
    curve = train(trainer, report=lambda *_: times.append(time.perf_counter()))  # it raises if a loss is not finite
    assert trainer.device.precision == "bf16" and curve[-1]["step"] == trainer.steps
    measured("seconds_per_step", np.diff(times[-5:]).mean())  # the csGAN's R1 comes every fourth step
    trainer.save(tmp_path)
    del trainer
    maker, levels = SequenceMaker(tmp_path, settings.sampling, device), np.array([0, 1.5, 3])
    sources = training_sources(real, 0) if kind == "csgan" else None
    images = maker.fill(np.zeros((2, len(levels), *maker.image_shape), np.uint8), levels, 0, sources)
    assert (images[0] != images[1]).any() and (images[:, 0] != images[:, -1]).any()


def test_the_csgans_fused_kernel_has_the_gradient_that_the_cpu_gives(device):
    weight, upstream = torch.randn(64, 64, 3, 3, requires_grad=True), torch.randn(64, 64, 4, 4)
    (expected,) = torch.autograd.grad(F.avg_pool2d(weight, 2, stride=1, padding=1), weight, upstream)
    placed = weight.to(device.where, memory_format=torch.channels_last)
    upstream = upstream.to(device.where, memory_format=torch.channels_last)
    torch.testing.assert_close(torch.autograd.grad(pooled_kernel(placed), weight, upstream)[0], expected)
