"""Interpolate at continuous levels between whole grades."""

import torch
from torch import Tensor


def interpolate(per_grade: Tensor, levels: Tensor) -> Tensor:
    """Return (1 - e) v[y] + e v[y + 1] at each level y + e, for vectors v (grade, n) or (batch, grade, n)."""
    grades = torch.arange(per_grade.shape[-2], device=levels.device)
    closeness = (1 - (levels[:, None] - grades).abs()).clamp(min=0)
    return (closeness[..., None] * per_grade).sum(-2)
