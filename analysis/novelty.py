"""Whether an image is unlike those that a model was trained on, so that its grade means little."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from analysis.likeness import thumbnails

MARGIN = 0.5
"""How far outside the training images' range a measure may lie, as a share of that range."""
CONTENT_MARGIN = 1.05
"""How much farther from every training image it may be than all but the oddest of them are from the rest."""
LEAST_RANGE = 16
"""In grey levels, so that a very uniform cohort does not make every other image an outlier."""
MEASURES = ("brightness", "contrast", "texture", "colour")


class Novelty:
    """Compares images with these preprocessed training images (image, height, width, channel)."""

    def __init__(self, training: np.ndarray) -> None:
        measures = _measures(training)
        margin = MARGIN * np.maximum(np.ptp(measures, axis=0), LEAST_RANGE)
        self.lowest, self.highest = measures.min(0) - margin, measures.max(0) + margin
        self.index = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(thumbnails(training))
        apart = self.index.kneighbors()[0]
        self.farthest = np.quantile(apart, 0.995) * CONTENT_MARGIN

    def reasons(self, images: np.ndarray) -> list[list[str]]:
        """For each image, the ways in which it is unlike them."""
        measures = _measures(images)
        is_outside = (measures < self.lowest) | (measures > self.highest)
        is_far = self.index.kneighbors(thumbnails(images))[0] > self.farthest
        names = np.array([*MEASURES, "content"])
        return [names[row].tolist() for row in np.hstack([is_outside, is_far])]


def _measures(images: np.ndarray) -> np.ndarray:
    """A row of `MEASURES` for each image, in grey levels."""
    rows = []
    for image in images:
        grey = image.mean(-1, dtype=np.float32)
        rows.append([grey.mean(), grey.std(), np.abs(np.diff(grey)).mean(), np.ptp(image, axis=-1).mean()])
    return np.array(rows)
