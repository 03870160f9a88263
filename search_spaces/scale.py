"""The scale on which severities and grades count, from 0 for the mildest."""

from fractions import Fraction

import numpy as np


def to_grades(severities: np.ndarray, grade_count: int) -> np.ndarray:
    """The nearest grade on the scale, halves going up."""
    return np.floor(severities + 0.5).clip(0, grade_count - 1).astype(int)


def levels_at(step: float, grade_count: int) -> list[Fraction]:
    """Return the levels from the mildest grade to the most severe, a step of 1/n apart."""
    parts = round(1 / step)
    return [Fraction(index, parts) for index in range(parts * (grade_count - 1) + 1)]
