"""How alike images are, pixel by pixel, and the memorisation check that rests on it."""

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

SIDE = 32
NEIGHBOURS = 10
RARE = 0.01


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Centred and scaled so that the product of two rows is their correlation. A constant row becomes 0."""
    centred = rows - rows.mean(1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


def thumbnails(images: np.ndarray) -> np.ndarray:
    """uint8 images as `unit_rows` of small grey copies, which ignore colour, brightness and contrast."""
    greys = (Image.fromarray(image.mean(-1, dtype=np.float32)) for image in images)
    return unit_rows(np.stack([np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BOX)).ravel() for grey in greys]))


def memorisation_scores(generated: np.ndarray, unseen: np.ndarray, training: np.ndarray) -> dict[str, float]:
    """Compare how close generated and unseen real `thumbnails` come to the training images or their mirror images.

    An image's distance is that to its nearest training image over the mean of those to the next ten, because a merely
    blurred image is near to all of them. `memorised_share` is the share of generated images closer than all but 1%
    of the unseen ones: about 0.01 for a generator that copies nothing, and 1 for one that only copies.
    """
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(training)), algorithm="brute").fit(training)

    def distances(rows: np.ndarray) -> np.ndarray:
        mirrored = rows.reshape(-1, SIDE, SIDE)[:, :, ::-1].reshape(len(rows), -1)
        found = [index.kneighbors(view)[0] for view in (rows, mirrored)]
        return np.minimum(*(near[:, 0] / np.maximum(near[:, 1:].mean(1), 1e-12) for near in found))

    made, real = distances(generated), distances(unseen)
    return {
        "memorised_share": float((made <= np.quantile(real, RARE)).mean()),
        "training_distance": float(np.median(made)),
        "training_distance/unseen": float(np.median(real)),
    }
