"""Distances between two sets of feature vectors, in float64."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances, pairwise_distances_chunked, polynomial_kernel
from sklearn.neighbors import NearestNeighbors

CMMD_SIGMA = 10


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """|mean difference|^2 + tr(S_A + S_B - 2 sqrt(S_A S_B)), finite however few the rows.

    With S = A^T A, the trace of the root is the sum of the singular values of A B^T, so no matrix root is taken.
    """
    first, second = first.astype(float), second.astype(float)
    a, b = _covariance_factor(first), _covariance_factor(second)
    cross = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return float(np.square(first.mean(0) - second.mean(0)).sum() + np.square(a).sum() + np.square(b).sum() - 2 * cross)


def kid(first: np.ndarray, second: np.ndarray) -> float:
    """Unbiased squared MMD with the kernel (x.y / d + 1)^3, over all pairs: what random subsets only estimate."""

    def mean_kernel(a: np.ndarray, b: np.ndarray) -> float:
        total = sum(polynomial_kernel(a[start : start + 1024], b).sum() for start in range(0, len(a), 1024))
        if a is not b:
            return total / (len(a) * len(b))
        return (total - ((np.square(a).mean(1) + 1) ** 3).sum()) / (len(a) * (len(a) - 1))

    first, second = first.astype(float), second.astype(float)
    return float(mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second))


def cmmd(first: np.ndarray, second: np.ndarray) -> float:
    """1000 times the biased squared MMD of unit-length embeddings, with a Gaussian kernel (Jayasumana et al., 2024)."""

    def mean_kernel(a: np.ndarray, b: np.ndarray) -> float:
        chunks = pairwise_distances_chunked(a, b, working_memory=128)
        return sum(np.exp(-np.square(chunk) / (2 * CMMD_SIGMA**2)).sum() for chunk in chunks) / (len(a) * len(b))

    a, b = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (first.astype(float), second.astype(float)))
    return float(1000 * (mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)))


def precision(generated: np.ndarray, real: np.ndarray) -> float:
    """The share of generated points inside some real point's ball, which reaches to its third neighbour."""
    generated, real = generated.astype(float), real.astype(float)
    radii = NearestNeighbors(n_neighbors=min(3, len(real) - 1), algorithm="brute").fit(real).kneighbors()[0][:, -1]
    chunks = (euclidean_distances(generated[start : start + 1024], real) for start in range(0, len(generated), 1024))
    return float(np.concatenate([(chunk <= radii).any(1) for chunk in chunks]).mean())


def recall(generated: np.ndarray, real: np.ndarray) -> float:
    """The share of real points inside some generated point's ball."""
    return precision(real, generated)


def _covariance_factor(rows: np.ndarray) -> np.ndarray:
    """A with A^T A the covariance, and no more rows than columns."""
    centred = (rows - rows.mean(0)) / np.sqrt(len(rows) - 1)
    return np.asarray(np.linalg.qr(centred, mode="r")) if len(rows) > rows.shape[1] else centred
