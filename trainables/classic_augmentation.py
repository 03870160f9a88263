"""Apply classic augmentation to a whole batch on its device, for the regressor and for the GAN's discriminator."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Mirroring, rotation in radians, log zoom, two shifts (the image spans 2), brightness and log contrast.
LIMITS = np.array([1, math.radians(10), 0.1, 0.1, 0.1, 0.1, 0.15])


def draw_changes(count: int, random: np.random.Generator, mirror: bool) -> np.ndarray:
    """Draw one row of random amounts per image, within `LIMITS`. A zero leaves that property as it is."""
    changes = random.uniform(-1, 1, (count, len(LIMITS))) * LIMITS
    changes[:, 0] *= mirror
    return changes


def augment(images: Tensor, changes: Tensor) -> Tensor:
    """Apply `draw_changes` to images in [-1, 1]. The result is differentiable in the images."""
    mirrored, angle, log_zoom, right, down, brightness, log_contrast = changes.T
    flip = torch.where(mirrored > 0, -1.0, 1.0)
    cos = angle.cos() * log_zoom.exp()
    sin = angle.sin() * log_zoom.exp()
    with torch.autocast(images.device.type, enabled=False):  # half-precision coordinates are off by whole pixels
        matrix = torch.stack([cos * flip, -sin, right, sin * flip, cos, down], dim=1).view(-1, 2, 3)
        grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
        moved = F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)
    adjusted = moved * log_contrast.exp().view(-1, 1, 1, 1) + brightness.view(-1, 1, 1, 1)
    return adjusted.contiguous(memory_format=torch.channels_last)
