"""Compute distances between two sets of feature vectors, in float64."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances, pairwise_distances_chunked, polynomial_kernel
from sklearn.neighbors import NearestNeighbors

CMMD_SIGMA = 10
CHUNK_ROWS = 1024


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """Return |mean difference|^2 + tr(S_A + S_B - 2 sqrt(S_A S_B)), which is finite however few the rows.

    With S = A^T A, the trace of the root is the sum of the singular values of A B^T, so no matrix root is taken.
    """
    first = first.astype(float)
    second = second.astype(float)
    first_factor = _covariance_factor(first)
    second_factor = _covariance_factor(second)
    squared_mean_difference = np.square(first.mean(0) - second.mean(0)).sum()
    first_trace = np.square(first_factor).sum()
    second_trace = np.square(second_factor).sum()
    trace_of_root = np.linalg.svd(first_factor @ second_factor.T, compute_uv=False).sum()
    return float(squared_mean_difference + first_trace + second_trace - 2 * trace_of_root)


def kid(first: np.ndarray, second: np.ndarray) -> float:
    """Return the unbiased squared MMD with the kernel (x.y / d + 1)^3.

    It is taken over all pairs, which random subsets only estimate.
    """

    def mean_kernel(left: np.ndarray, right: np.ndarray) -> float:
        total = sum(polynomial_kernel(chunk, right).sum() for chunk in _chunks(left))
        if left is not right:
            return total / (len(left) * len(right))
        diagonal = ((np.square(left).mean(1) + 1) ** 3).sum()
        return (total - diagonal) / (len(left) * (len(left) - 1))

    first = first.astype(float)
    second = second.astype(float)
    return float(mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second))


def cmmd(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1000 times the biased squared MMD of unit-length embeddings.

    The kernel is Gaussian (Jayasumana et al., 2024).
    """

    def mean_kernel(left: np.ndarray, right: np.ndarray) -> float:
        chunks = pairwise_distances_chunked(left, right, working_memory=128)
        total = sum(np.exp(-np.square(distances) / (2 * CMMD_SIGMA**2)).sum() for distances in chunks)
        return total / (len(left) * len(right))

    first = _unit_length(first.astype(float))
    second = _unit_length(second.astype(float))
    return float(1000 * (mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second)))


def precision(generated: np.ndarray, real: np.ndarray) -> float:
    """Return the share of generated points inside some real point's ball, which reaches to its third neighbour."""
    generated = generated.astype(float)
    real = real.astype(float)
    index = NearestNeighbors(n_neighbors=min(3, len(real) - 1), algorithm="brute").fit(real)
    neighbour_distances, _ = index.kneighbors()
    radii = neighbour_distances[:, -1]
    is_inside = [(euclidean_distances(chunk, real) <= radii).any(1) for chunk in _chunks(generated)]
    return float(np.concatenate(is_inside).mean())


def recall(generated: np.ndarray, real: np.ndarray) -> float:
    """Return the share of real points inside some generated point's ball."""
    return precision(real, generated)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS)]


def _unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _covariance_factor(rows: np.ndarray) -> np.ndarray:
    """Return a matrix A with no more rows than columns, such that A^T A is the covariance."""
    centred = (rows - rows.mean(0)) / np.sqrt(len(rows) - 1)
    return np.asarray(np.linalg.qr(centred, mode="r")) if len(rows) > rows.shape[1] else centred
