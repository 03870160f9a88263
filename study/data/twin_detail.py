"""Judge whether two thumbnails show the same picture, by their fine detail once they are laid over each other.

Correlation of whole thumbnails cannot tell: different people's retinas correlate more than a knee does with its own
rotation. So detail is compared with its local contrast taken out, which gives a faint vessel the weight of an edge
that every image shares.
"""

from functools import cache

import numpy as np
from scipy import ndimage

SIDE = 64
CENTRE = (SIDE - 1) / 2
DOWN, ACROSS = np.mgrid[:SIDE, :SIDE] - CENTRE
RADIUS = np.hypot(DOWN, ACROSS) / (SIDE / 2 - 1)
INSIDE = RADIUS < 0.85
"""This is the disc that a rotation leaves whole."""
ALIGNMENT_STEPS = 5
FAINTEST_DETAIL = 0.1
"""This is in grey levels. Rounding alone leaves about this much."""

MOST_DETAIL_MISMATCH = 0.2
MOST_MISMATCH = 0.005
"""This limits the product of the two mismatches: a copy may lose detail or change its shading, but not both."""


def is_same_picture(first: np.ndarray, second: np.ndarray, angle: float, is_mirrored: bool) -> bool:
    """Confirm or reject that `second`, mirrored if `is_mirrored`, is `first` turned by about `angle` radians."""
    detail, shading = mismatches(first, second, angle, is_mirrored)
    return detail <= MOST_DETAIL_MISMATCH and detail * shading <= MOST_MISMATCH


def mismatches(first: np.ndarray, second: np.ndarray, angle: float, is_mirrored: bool) -> tuple[float, float]:
    """Align two thumbnails, and return their mismatch in detail and their mismatch in shading.

    The first is one minus the correlation of the detail. The second is the share of the blurred image's deviation that
    is unexplained.
    """
    if is_mirrored:
        second = second[::-1]
    first = first.astype(np.float32)
    second = _aligned(first, second.astype(np.float32), angle)
    detail_correlation = _correlation(_even_detail(first), _even_detail(second))
    shading_correlation = _correlation(_blurred_inside(first, 2), _blurred_inside(second, 2))
    return 1 - detail_correlation, float(np.sqrt(max(0, 1 - shading_correlation**2)))


def _aligned(fixed: np.ndarray, moving: np.ndarray, angle: float) -> np.ndarray:
    """Refine the rotation to an affine map, by Lucas and Kanade's method, and lay `moving` over `fixed` with it.

    A rotation of an oblong image is a shear in its square thumbnail, and one onto a larger canvas is a zoom.
    """
    target = _blurred(fixed, 1) - _blurred(fixed, 2)
    source = _blurred(moving, 1) - _blurred(moving, 2)
    points = np.stack([DOWN[INSIDE], ACROSS[INSIDE], np.ones(INSIDE.sum())])
    slopes = [slope[INSIDE] * points for slope in np.gradient(target)]
    # The rows are the effects of the map's six numbers, and of a change in contrast.
    jacobian = np.vstack([*slopes, target[INSIDE]])
    solver = np.linalg.pinv(jacobian @ jacobian.T, hermitian=True) @ jacobian
    cos, sin = np.cos(angle), np.sin(angle)
    mapping = np.array([[cos, sin, CENTRE], [-sin, cos, CENTRE]])
    for _ in range(ALIGNMENT_STEPS):
        *step, contrast = solver @ ndimage.map_coordinates(source, mapping @ points, order=1)
        mapping -= mapping[:, :2] @ np.reshape(step, (2, 3)) / max(abs(contrast), 1e-3)
    aligned = np.zeros_like(fixed)
    aligned[INSIDE] = ndimage.map_coordinates(moving, mapping @ points, order=2, mode="nearest")
    return aligned


def _even_detail(image: np.ndarray) -> np.ndarray:
    """Return the image's fine detail, divided by its local contrast."""
    detail = _blurred_inside(image, 1) - _blurred_inside(image, 2)
    return detail / np.sqrt(_blurred(detail**2, 1.5) + FAINTEST_DETAIL**2)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first = first[INSIDE].astype(float) - first[INSIDE].mean()
    second = second[INSIDE].astype(float) - second[INSIDE].mean()
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-9))


def _blurred_inside(image: np.ndarray, deviation: float) -> np.ndarray:
    """Blur the disc, with nothing from outside it."""
    return _blurred(image * INSIDE, deviation) * _edge_correction(deviation)


@cache
def _edge_correction(deviation: float) -> np.ndarray:
    return INSIDE / np.maximum(_blurred(INSIDE.astype(np.float32), deviation), 1e-6)


def _blurred(image: np.ndarray, deviation: float) -> np.ndarray:
    return _blur_matrix(deviation) @ image @ _blur_matrix(deviation).T


@cache
def _blur_matrix(deviation: float) -> np.ndarray:
    """At this size, two matrix products are several times quicker than filtering."""
    return ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), deviation, axis=0)
