"""The metrics' networks give on the GPU what they give on the CPU. They are small ones, in the real formats."""

import numpy as np
import pytest
import torch

from analysis.features import EXTRACTORS, extract


@pytest.mark.parametrize("family", EXTRACTORS)
def test_a_networks_features_are_those_on_the_cpu(family, tiny_weights, real, device, measured):
    images = real.images[np.arange(8)]
    expected = extract(family, tiny_weights / family, images, torch.device("cpu"))
    found = extract(family, tiny_weights / family, images, device.where)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    measured("relative_error", error)
    assert error < 1e-2  # cuDNN's convolutions round to TF32
