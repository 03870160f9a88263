"""Measure how alike images are, pixel by pixel, and check for memorisation by that measure."""

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

SIDE = 32
NEIGHBOURS = 10
RARE = 0.01


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Centre and scale the rows so that the product of two is their correlation. A constant row becomes 0."""
    centred = rows - rows.mean(1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


def thumbnails(images: np.ndarray) -> np.ndarray:
    """Turn uint8 images into `unit_rows` of small grey copies, which ignore colour, brightness and contrast."""
    rows = []
    for image in images:
        grey = Image.fromarray(image.mean(-1, dtype=np.float32))
        small = grey.resize((SIDE, SIDE), Image.Resampling.BOX)
        rows.append(np.asarray(small).ravel())
    return unit_rows(np.stack(rows))


def memorisation_scores(generated: np.ndarray, unseen: np.ndarray, training: np.ndarray) -> dict[str, float]:
    """Compare how close generated and unseen real `thumbnails` come to the training images or their mirror images.

    An image's distance is that to its nearest training image over the mean of those to the next ten, because a merely
    blurred image is near to all of them. `memorised_share` is the share of generated images closer than all but 1%
    of the unseen ones: about 0.01 for a generator that copies nothing, and 1 for one that only copies.
    """
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(training)), algorithm="brute").fit(training)

    def relative_distances(rows: np.ndarray) -> np.ndarray:
        distances, _ = index.kneighbors(rows)
        return distances[:, 0] / np.maximum(distances[:, 1:].mean(1), 1e-12)

    def distances_either_way(rows: np.ndarray) -> np.ndarray:
        mirrored = rows.reshape(-1, SIDE, SIDE)[:, :, ::-1].reshape(len(rows), -1)
        return np.minimum(relative_distances(rows), relative_distances(mirrored))

    generated_distances = distances_either_way(generated)
    unseen_distances = distances_either_way(unseen)
    is_memorised = generated_distances <= np.quantile(unseen_distances, RARE)
    return {
        "memorised_share": float(is_memorised.mean()),
        "training_distance": float(np.median(generated_distances)),
        "training_distance/unseen": float(np.median(unseen_distances)),
    }
