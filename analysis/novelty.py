"""Tell whether an image is unlike those that a model was trained on, so that its grade means little."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from analysis.likeness import thumbnails

MARGIN = 0.5
"""A measure may lie outside the training images' range by this share of that range."""
CONTENT_MARGIN = 1.05
"""An image may be this many times as far from the training images as all but the oddest of them are from the rest."""
LEAST_RANGE = 16
"""A range counts as at least this many grey levels, or a very uniform cohort would make every other image odd."""
MEASURES = ("brightness", "contrast", "texture", "colour")


class Novelty:
    """This compares images with the preprocessed `training` images (image, height, width, channel)."""

    def __init__(self, training: np.ndarray) -> None:
        measures = _measures(training)
        margin = MARGIN * np.maximum(np.ptp(measures, axis=0), LEAST_RANGE)
        self.lowest = measures.min(0) - margin
        self.highest = measures.max(0) + margin
        self.index = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(thumbnails(training))
        neighbour_distances, _ = self.index.kneighbors()
        self.farthest = np.quantile(neighbour_distances, 0.995) * CONTENT_MARGIN

    def reasons(self, images: np.ndarray) -> list[list[str]]:
        """For each image, name the ways in which it is unlike the training images."""
        measures = _measures(images)
        is_outside = (measures < self.lowest) | (measures > self.highest)
        distances, _ = self.index.kneighbors(thumbnails(images))
        is_far = distances > self.farthest
        names = np.array([*MEASURES, "content"])
        return [names[row].tolist() for row in np.hstack([is_outside, is_far])]


def _measures(images: np.ndarray) -> np.ndarray:
    """Return a row of `MEASURES` for each image, in grey levels."""
    rows = []
    for image in images:
        grey = image.mean(-1, dtype=np.float32)
        brightness = grey.mean()
        contrast = grey.std()
        texture = np.abs(np.diff(grey)).mean()
        colour = np.ptp(image, axis=-1).mean()
        rows.append([brightness, contrast, texture, colour])
    return np.array(rows)
