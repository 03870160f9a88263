"""Reduce images of more than 8 bits to 8, on a scale that is the same for every image."""

import math
from typing import Literal

import numpy as np

ValueRange = tuple[float, float] | Literal["auto", "stretch"]
"""A value range gives the values that become black and white.

A study that had no such images has `auto`, which finds a power-of-two range for each image that it is later given.
`stretch` takes each image's own darkest and brightest value.
"""
SAMPLED_VALUES = 250_000
OUTLIER_FACTOR = 4


def robust_extremes(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and the highest value, without hot pixels and marks that lie far beyond 99% of the image."""
    stride = math.ceil(math.sqrt(values.size / SAMPLED_VALUES))
    sample = values[::stride, ::stride]
    sample = sample[np.isfinite(sample)].astype(float)
    if not sample.size:
        return 0, 0
    low, high = np.percentile(sample, [1, 99])
    reach = (OUTLIER_FACTOR - 1) * (high - low) or math.inf
    kept = sample[(sample >= low - reach) & (sample <= high + reach)]
    return float(kept.min()), float(kept.max())


def power_of_two_range(low: float, high: float) -> tuple[float, float]:
    """Return the smallest range from 0 to a power of two that holds these values.

    If they reach well below 0, the range lies around 0.
    """
    white = 2.0 ** math.ceil(math.log2(max(high, -low) or 1))
    is_signed = low < -white / 16
    black = -white if is_signed else 0.0
    return black, white


def to_8_bits(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Scale the values to uint8. What lies outside the range is clipped, and NaN becomes black."""
    scaled = values.astype(np.float32)
    if value_range == "stretch":
        if not np.isfinite(scaled).all():
            raise ValueError("it holds NaN or infinity, which data.value_range: stretch cannot scale")
        factor = 255 / (np.ptp(scaled) or 1)
        scaled -= scaled.min()
        scaled *= factor
        return scaled.round(out=scaled).astype(np.uint8)
    if value_range == "auto":
        value_range = power_of_two_range(*robust_extremes(values))
    black, white = value_range
    scaled -= black
    scaled *= 256 / (white - black)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).astype(np.uint8)
