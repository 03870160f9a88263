"""The scale on which severities and grades count, from 0 for the mildest."""

import numpy as np


def to_grades(severities: np.ndarray, grade_count: int) -> np.ndarray:
    """The nearest grade on the scale, halves going up."""
    return np.floor(severities + 0.5).clip(0, grade_count - 1).astype(int)
