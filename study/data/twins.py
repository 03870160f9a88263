"""Twins: one picture that was saved again, perhaps compressed, resized, mirrored or rotated.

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

LOWEST_FREQUENCY, HIGHEST_FREQUENCY = 3, 24
"""In radians over the disc's radius. Compression and small sizes spoil what is finer."""
ANGLES = np.radians(np.arange(0, 360, 2))
BLANK_DEVIATION = 1.5
"""In grey levels. A picture with less is no evidence of whose it is."""
NEIGHBOURS = 8
IMAGES_PER_CELL, PROBED_CELLS = 1000, 4
CHUNK = 2048

SURELY_NOMINATED, NEVER_NOMINATED = 0.95, 0.5
STANDS_OUT = 0.6
"""Between those correlations, a neighbour is nominated if it misses by at most this share of what the others do."""
LEAST_PLAIN_CORRELATION = 0.9
"""What it needs as well without whitening, so that a shared pattern alone nominates nothing."""


def find_twins(thumbnails: Sequence[bytes], first_query: int = 0) -> list[tuple[int, int]]:
    """Pairs of indices, enough to connect every set of twins, or those that reach to `first_query` or beyond."""
    coefficients, is_blank = _expand(thumbnails)
    searched = np.flatnonzero(~is_blank)
    queries = searched[searched >= first_query]
    pairs, judged, connected = [], set(), DisjointSet(searched.tolist())
    while len(searched) > 1 and len(queries):
        for query, neighbour, angle, is_mirrored in _nominees(coefficients[searched], searched.searchsorted(queries)):
            first, second = int(searched[query]), int(searched[neighbour])
            if frozenset([first, second]) in judged or connected.connected(first, second):
                continue
            judged.add(frozenset([first, second]))
            pair = as_array([thumbnails[first], thumbnails[second]])
            if is_same_picture(pair[0], pair[1], angle, is_mirrored):
                connected.merge(first, second)
                pairs.append((first, second))
        # Many copies fill each other's neighbours. So one stands for each such crowd, and looks again.
        crowds = Counter(connected[index] for index in searched.tolist())
        queries = np.array(sorted(first for first, count in crowds.items() if count > NEIGHBOURS // 2), int)
        searched = np.array(sorted(crowds))
    return pairs


def twin_sets(count: int, pairs: Sequence[tuple[int, int]]) -> list[int]:
    """For each of `count` images, a number that it shares with its twins and their twins."""
    connected = DisjointSet(range(count))
    for pair in pairs:
        connected.merge(*pair)
    return [connected[index] for index in range(count)]


def twins_among(known: Sequence[bytes], asked: Sequence[bytes]) -> list[list[int]]:
    """For each thumbnail that is `asked` about, the indices of its `known` twins."""
    if not known or not asked:
        return [[] for _ in asked]
    pictures = twin_sets(len(known) + len(asked), find_twins([*known, *asked], first_query=len(known)))
    known_by_picture = defaultdict(list)
    for index, picture in enumerate(pictures[: len(known)]):
        known_by_picture[picture].append(index)
    return [known_by_picture.get(picture, []) for picture in pictures[len(known) :]]


def as_array(thumbnails: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE)


def are_blank(thumbnails: Sequence[bytes]) -> np.ndarray:
    return as_array(thumbnails)[:, INSIDE].std(1, dtype=np.float32) < BLANK_DEVIATION


def _expand(thumbnails: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Each thumbnail's coefficients at unit length, and whether it is blank."""
    functions, orders = _basis()
    coefficients = np.empty((len(thumbnails), len(orders)), np.complex64)
    is_blank = np.empty(len(thumbnails), bool)
    for start in range(0, len(thumbnails), CHUNK):
        chunk = thumbnails[start : start + CHUNK]
        pixels = as_array(chunk).reshape(len(chunk), -1).astype(np.float32)
        coefficients[start : start + CHUNK] = _unit((pixels @ functions).view(np.complex64))
        is_blank[start : start + CHUNK] = are_blank(chunk)
    return coefficients, is_blank


@cache
def _basis() -> tuple[np.ndarray, np.ndarray]:
    """The functions as real and imaginary columns in turn, and how often each winds around the centre."""
    fading = np.cos(np.clip((RADIUS - 0.7) / 0.3, 0, 1) * np.pi / 2) ** 2
    radii, ring = np.unique(RADIUS, return_inverse=True)
    functions, orders = [], []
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
    """Pairs that may be twins, with the angle between them and whether one is mirrored."""
    # Each coefficient counts by its usual size in this cohort, and a large one by its root. Otherwise the outline
    # that all the images share would outweigh what sets them apart.
    whitened = coefficients / np.maximum(np.sqrt((np.abs(coefficients) ** 2).mean(0)), 1e-6)
    roots = np.sqrt(np.abs(whitened))
    neighbours = _nearest(_unit(roots - roots.mean(0)), queries)
    phased = _unit(whitened / np.maximum(roots, 1e-6))
    turns = _basis()[1][:, None] * ANGLES
    real_part_when_turned = np.stack([np.cos(turns), -np.sin(turns)], axis=1).reshape(-1, len(ANGLES)).astype("f")
    for start in range(0, len(queries), CHUNK):
        asked, found = queries[start : start + CHUNK], neighbours[start : start + CHUNK]
        products = phased[asked, None, None] * np.stack([phased[found].conj(), phased[found]], axis=2)
        by_pose = products.view(np.float32).reshape(-1, len(real_part_when_turned)) @ real_part_when_turned
        by_pose = by_pose.reshape(*found.shape, 2 * len(ANGLES))
        poses, correlations = by_pose.argmax(2), by_pose.max(2)
        usual = np.median(correlations, axis=1, keepdims=True) if found.shape[1] == NEIGHBOURS else 0
        enough = np.clip(1 - STANDS_OUT * (1 - usual), NEVER_NOMINATED, SURELY_NOMINATED)
        for row, column in np.argwhere((correlations >= enough) & (found != asked[:, None])):
            query, neighbour = int(asked[row]), int(found[row, column])
            is_mirrored, turn = divmod(poses[row, column], len(ANGLES))
            posed = coefficients[neighbour] if is_mirrored else coefficients[neighbour].conj()
            if (coefficients[query] * posed @ np.exp(1j * turns[:, turn])).real >= LEAST_PLAIN_CORRELATION:
                yield query, neighbour, ANGLES[turn], bool(is_mirrored)


def _nearest(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The indices of each query's nearest other points.

    Comparing every pair would grow with the square of the cohort. So a large one is divided into cells by k-means, and
    a query is compared with the points of the few cells that are nearest to it.
    """
    count = min(NEIGHBOURS, len(points) - 1)
    cell_count = math.ceil(len(points) / IMAGES_PER_CELL)
    if cell_count <= 2 * PROBED_CELLS:
        cells, probed = np.zeros(len(points), int), np.zeros((len(queries), 1), int)
    else:
        sample = points[:: IMAGES_PER_CELL // 50]
        centres = KMeans(cell_count, init="random", n_init=1, max_iter=10, random_state=0).fit(sample).cluster_centers_
        nearest_cells = _search(centres, points, PROBED_CELLS)[1]
        cells, probed = nearest_cells[:, 0], nearest_cells[queries]
    distances = np.full((*probed.shape, count + 1), np.inf, np.float32)
    indices = np.broadcast_to(queries[:, None, None], distances.shape).copy()
    for cell in np.unique(cells):
        members = np.flatnonzero(cells == cell)
        rows, probes = np.nonzero(probed == cell)
        if len(rows):
            apart, found = _search(points[members], points[queries[rows]], count + 1)
            distances[rows, probes, : found.shape[1]] = apart
            indices[rows, probes, : found.shape[1]] = members[found]
    distances[indices == queries[:, None, None]] = np.inf
    order = np.argsort(distances.reshape(len(queries), -1), axis=1, kind="stable")[:, :count]
    return np.take_along_axis(indices.reshape(len(queries), -1), order, axis=1)


def _search(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points).kneighbors(queries)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
