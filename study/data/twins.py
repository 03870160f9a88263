"""Find twins, which are one picture saved again, perhaps compressed, resized, mirrored or rotated.

Each thumbnail is expanded in Fourier-Bessel functions on a disc. Turning or mirroring it changes only the phases of
the coefficients, so their magnitudes find its nearest neighbours whichever way they lie. The phases then give the
angle between two, and screen out most of them. That only nominates a pair: `twin_detail` confirms it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy import special
from scipy.cluster.hierarchy import DisjointSet
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from study.data.twin_detail import ACROSS, DOWN, INSIDE, RADIUS, SIDE, is_same_picture

LOWEST_FREQUENCY = 3
HIGHEST_FREQUENCY = 24
"""Frequencies are in radians over the disc's radius. Compression and small sizes spoil what is finer."""
ANGLES = np.radians(np.arange(0, 360, 2))
BLANK_DEVIATION = 1.5
"""This is in grey levels. A picture with less is no evidence of whose it is."""
NEIGHBOURS = 8
IMAGES_PER_CELL = 1000
PROBED_CELLS = 4
CHUNK = 2048

SURELY_NOMINATED = 0.95
NEVER_NOMINATED = 0.5
STANDS_OUT = 0.6
"""Between those correlations, a neighbour is nominated if it misses by at most this share of what the others do."""
LEAST_PLAIN_CORRELATION = 0.9
"""A neighbour also needs this correlation without whitening, so that a shared pattern alone nominates nothing."""


def find_twins(thumbnails: Sequence[bytes], first_query: int = 0) -> list[tuple[int, int]]:
    """Return pairs of indices, enough to connect every set of twins.

    Twins are sought only for the thumbnails from index `first_query` on.
    """
    coefficients, blank = _expand(thumbnails)
    searched = np.flatnonzero(~blank)
    queries = searched[searched >= first_query]
    pairs = []
    judged_pairs = set()
    connected = DisjointSet(searched.tolist())
    while len(searched) > 1 and len(queries):
        nominees = _nominees(coefficients[searched], searched.searchsorted(queries))
        for query, neighbour, angle, is_mirrored in nominees:
            first = int(searched[query])
            second = int(searched[neighbour])
            pair = frozenset([first, second])
            if pair in judged_pairs or connected.connected(first, second):
                continue
            judged_pairs.add(pair)
            first_image, second_image = as_array([thumbnails[first], thumbnails[second]])
            if is_same_picture(first_image, second_image, angle, is_mirrored):
                connected.merge(first, second)
                pairs.append((first, second))
        # Many copies fill each other's neighbours. So one stands for each such crowd, and looks again.
        set_sizes = Counter(connected[index] for index in searched.tolist())
        crowded = [representative for representative, size in set_sizes.items() if size > NEIGHBOURS // 2]
        queries = np.array(sorted(crowded), int)
        searched = np.array(sorted(set_sizes))
    return pairs


def twin_sets(count: int, pairs: Sequence[tuple[int, int]]) -> list[int]:
    """For each of `count` images, return a number that it shares with its twins and their twins."""
    connected = DisjointSet(range(count))
    for pair in pairs:
        connected.merge(*pair)
    return [connected[index] for index in range(count)]


def twins_among(known: Sequence[bytes], asked: Sequence[bytes]) -> list[list[int]]:
    """For each thumbnail that is `asked` about, return the indices of its `known` twins."""
    if not known or not asked:
        return [[] for _ in asked]
    pairs = find_twins([*known, *asked], first_query=len(known))
    pictures = twin_sets(len(known) + len(asked), pairs)
    known_by_picture = defaultdict(list)
    for index, picture in enumerate(pictures[: len(known)]):
        known_by_picture[picture].append(index)
    return [known_by_picture.get(picture, []) for picture in pictures[len(known) :]]


def as_array(thumbnails: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE)


def are_blank(thumbnails: Sequence[bytes]) -> np.ndarray:
    return as_array(thumbnails)[:, INSIDE].std(1, dtype=np.float32) < BLANK_DEVIATION


def is_blank(thumbnail: bytes) -> bool:
    return bool(are_blank([thumbnail])[0])


def _expand(thumbnails: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return each thumbnail's coefficients at unit length, and whether it is blank."""
    functions, orders = _basis()
    coefficients = np.empty((len(thumbnails), len(orders)), np.complex64)
    blank = np.empty(len(thumbnails), bool)
    for start in range(0, len(thumbnails), CHUNK):
        chunk = thumbnails[start : start + CHUNK]
        pixels = as_array(chunk).reshape(len(chunk), -1).astype(np.float32)
        coefficients[start : start + CHUNK] = _unit((pixels @ functions).view(np.complex64))
        blank[start : start + CHUNK] = are_blank(chunk)
    return coefficients, blank


@cache
def _basis() -> tuple[np.ndarray, np.ndarray]:
    """Return the functions as real and imaginary columns in turn, and how often each winds around the centre."""
    fading = np.cos(np.clip((RADIUS - 0.7) / 0.3, 0, 1) * np.pi / 2) ** 2
    radii, ring = np.unique(RADIUS, return_inverse=True)
    functions = []
    orders = []
    for order in range(HIGHEST_FREQUENCY):
        winding = np.exp(1j * order * np.arctan2(DOWN, ACROSS))
        for frequency in special.jnp_zeros(order, 8):
            if LOWEST_FREQUENCY < frequency < HIGHEST_FREQUENCY:
                function = special.jv(order, frequency * radii)[ring] * winding * fading
                function -= fading * function.sum() / fading.sum()  # so that brightness does not count
                functions.append(function.ravel() / np.linalg.norm(function))
                orders.append(order)
    return np.stack(functions, axis=1).astype(np.complex64).view(np.float32), np.array(orders)


def _nominees(coefficients: np.ndarray, queries: np.ndarray) -> Iterator[tuple[int, int, float, bool]]:
    """Yield the pairs that may be twins, with the angle between them and whether one is mirrored."""
    # Each coefficient counts by its usual size in this cohort, and a large one by its root. Otherwise the outline
    # that all the images share would outweigh what sets them apart.
    usual_sizes = np.sqrt((np.abs(coefficients) ** 2).mean(0))
    whitened = coefficients / np.maximum(usual_sizes, 1e-6)
    roots = np.sqrt(np.abs(whitened))
    all_neighbours = _nearest(_unit(roots - roots.mean(0)), queries)
    phased = _unit(whitened / np.maximum(roots, 1e-6))

    _, orders = _basis()
    phase_shifts = orders[:, None] * ANGLES
    real_part_when_turned = np.stack([np.cos(phase_shifts), -np.sin(phase_shifts)], axis=1)
    real_part_when_turned = real_part_when_turned.reshape(-1, len(ANGLES)).astype(np.float32)
    for start in range(0, len(queries), CHUNK):
        chunk = queries[start : start + CHUNK]
        neighbours = all_neighbours[start : start + CHUNK]
        # A pose is one of the `ANGLES`, first as the neighbour is and then mirrored.
        products = phased[chunk, None, None] * np.stack([phased[neighbours].conj(), phased[neighbours]], axis=2)
        by_pose = products.view(np.float32).reshape(-1, len(real_part_when_turned)) @ real_part_when_turned
        by_pose = by_pose.reshape(*neighbours.shape, 2 * len(ANGLES))
        best_poses = by_pose.argmax(2)
        correlations = by_pose.max(2)

        has_all_neighbours = neighbours.shape[1] == NEIGHBOURS
        usual_correlation = np.median(correlations, axis=1, keepdims=True) if has_all_neighbours else 0
        threshold = np.clip(1 - STANDS_OUT * (1 - usual_correlation), NEVER_NOMINATED, SURELY_NOMINATED)
        stands_out = (correlations >= threshold) & (neighbours != chunk[:, None])
        for row, column in np.argwhere(stands_out):
            query = int(chunk[row])
            neighbour = int(neighbours[row, column])
            is_mirrored, angle_index = divmod(best_poses[row, column], len(ANGLES))
            posed = coefficients[neighbour] if is_mirrored else coefficients[neighbour].conj()
            plain_correlation = (coefficients[query] * posed @ np.exp(1j * phase_shifts[:, angle_index])).real
            if plain_correlation >= LEAST_PLAIN_CORRELATION:
                yield query, neighbour, ANGLES[angle_index], bool(is_mirrored)


def _nearest(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the indices of each query's nearest other points.

    Comparing every pair would grow with the square of the cohort. So a large one is divided into cells by k-means, and
    a query is compared with the points of the few cells that are nearest to it.
    """
    count = min(NEIGHBOURS, len(points) - 1)
    cell_count = math.ceil(len(points) / IMAGES_PER_CELL)
    if cell_count <= 2 * PROBED_CELLS:
        cells = np.zeros(len(points), int)
        probed_cells = np.zeros((len(queries), 1), int)
    else:
        sample = points[:: IMAGES_PER_CELL // 50]
        centres = KMeans(cell_count, init="random", n_init=1, max_iter=10, random_state=0).fit(sample).cluster_centers_
        _, nearest_cells = _search(centres, points, PROBED_CELLS)
        cells = nearest_cells[:, 0]
        probed_cells = nearest_cells[queries]
    distances = np.full((*probed_cells.shape, count + 1), np.inf, np.float32)
    indices = np.broadcast_to(queries[:, None, None], distances.shape).copy()
    for cell in np.unique(cells):
        members = np.flatnonzero(cells == cell)
        rows, probes = np.nonzero(probed_cells == cell)
        if len(rows):
            cell_distances, nearest_members = _search(points[members], points[queries[rows]], count + 1)
            distances[rows, probes, : nearest_members.shape[1]] = cell_distances
            indices[rows, probes, : nearest_members.shape[1]] = members[nearest_members]
    distances[indices == queries[:, None, None]] = np.inf
    order = np.argsort(distances.reshape(len(queries), -1), axis=1, kind="stable")[:, :count]
    return np.take_along_axis(indices.reshape(len(queries), -1), order, axis=1)


def _search(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances to each query's `count` nearest points, and the indices of those points."""
    return NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points).kneighbors(queries)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
