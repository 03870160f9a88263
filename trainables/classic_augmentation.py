"""Classic augmentation of a whole batch on its device, for the regressor and for the GAN's discriminator."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Mirroring, rotation in radians, log zoom, two shifts (the image spans 2), brightness and log contrast.
LIMITS = np.array([1, math.radians(10), 0.1, 0.1, 0.1, 0.1, 0.15])


def draw_changes(count: int, random: np.random.Generator, mirror: bool) -> np.ndarray:
    """One row of random amounts per image. A zero leaves that property as it is."""
    changes = random.uniform(-1, 1, (count, len(LIMITS))) * LIMITS
    changes[:, 0] *= mirror
    return changes


def augment(images: Tensor, changes: Tensor) -> Tensor:
    """Apply `draw_changes` to images in [-1, 1]. Differentiable in the images."""
    mirrored, angle, zoom, right, down, brightness, contrast = changes.T
    side = torch.where(mirrored > 0, -1.0, 1.0)
    cos, sin = angle.cos() * zoom.exp(), angle.sin() * zoom.exp()
    with torch.autocast(images.device.type, enabled=False):  # half-precision coordinates are off by whole pixels
        matrix = torch.stack([cos * side, -sin, right, sin * side, cos, down], dim=1).view(-1, 2, 3)
        grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
        moved = F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)
    lit = moved * contrast.exp().view(-1, 1, 1, 1) + brightness.view(-1, 1, 1, 1)
    return lit.contiguous(memory_format=torch.channels_last)
