"""Put real and generated images on one map."""

import numpy as np
from sklearn.metrics import silhouette_score
from umap import UMAP


def map_together(real: np.ndarray, generated: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Return a UMAP of both sets of features, real rows first, and their silhouette on it: near 0 if they overlap."""
    features = np.concatenate([real, generated])
    points = UMAP(n_neighbors=min(15, len(features) - 1), random_state=seed, n_jobs=1).fit_transform(features)
    is_real = np.arange(len(points)) < len(real)
    return points, float(silhouette_score(points, is_real))
