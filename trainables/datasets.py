"""Training data as the loops read it: memory-mapped arrays and seeded draws."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Random numbers that depend on nothing but the arguments, so resuming and batching change no draw."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


class Stack:
    """Several arrays read as one along their first axis, without copying them."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = arrays
        self._starts = np.cumsum([0, *map(len, arrays)])
        self.shape = (int(self._starts[-1]), *arrays[0].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        taken = np.empty((len(rows), *self.shape[1:]), self.arrays[0].dtype)
        for owner in np.unique(owners):
            taken[owners == owner] = self.arrays[owner][rows[owners == owner] - self._starts[owner]]
        return taken


@dataclass(frozen=True)
class Graded:
    """Images (or their stored latents) with whole grades from 0 to `grade_count` - 1, each of which occurs."""

    images: Stack
    grades: np.ndarray

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.grades)

    @cached_property
    def _by_grade(self) -> np.ndarray:
        return np.argsort(self.grades, kind="stable")

    @property
    def grade_count(self) -> int:
        return len(self._counts)

    def draw(self, grades: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """One random row of each of the given grades."""
        starts = np.cumsum(self._counts) - self._counts
        return self._by_grade[starts[grades] + random.integers(self._counts[grades])]

    def draw_balanced(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Random rows, by inverse grade frequency."""
        return self.draw(random.integers(self.grade_count, size=count), random)


@dataclass(frozen=True)
class Sequences:
    """Progression sequences, held as arrays (sequence, level, height, width, channel) that split the levels."""

    arrays: Sequence[np.ndarray]
    stored_levels: np.ndarray

    @property
    def levels(self) -> np.ndarray:
        return np.sort(self.stored_levels)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        """Whole sequences, mildest level first."""
        return np.concatenate([array[rows] for array in self.arrays], axis=1)[:, np.argsort(self.stored_levels)]
