"""The loops read their training data from memory-mapped arrays, by seeded draws."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return random numbers that depend on nothing but the arguments, so resuming and batching change no draw."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


class Stack:
    """A stack reads several arrays as one along their first axis, without copying them."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = arrays
        self._starts = np.cumsum([0, *map(len, arrays)])
        self.shape = (int(self._starts[-1]), *arrays[0].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        array_of_row = np.searchsorted(self._starts, rows, side="right") - 1
        taken = np.empty((len(rows), *self.shape[1:]), self.arrays[0].dtype)
        for index in np.unique(array_of_row):
            is_in_array = array_of_row == index
            rows_in_array = rows[is_in_array] - self._starts[index]
            taken[is_in_array] = self.arrays[index][rows_in_array]
        return taken


@dataclass(frozen=True)
class Graded:
    """This holds images (or their stored latents) and whole grades from 0 to `grade_count` - 1. Each grade occurs."""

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
        """Draw one random row of each of the given grades."""
        starts = np.cumsum(self._counts) - self._counts
        offsets = random.integers(self._counts[grades])
        return self._by_grade[starts[grades] + offsets]

    def draw_balanced(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draw random rows so that every grade is equally likely."""
        return self.draw(random.integers(self.grade_count, size=count), random)


@dataclass(frozen=True)
class Sequences:
    """This holds progression sequences as arrays (sequence, level, height, width, channel) that split the levels."""

    arrays: Sequence[np.ndarray]
    stored_levels: np.ndarray

    @property
    def levels(self) -> np.ndarray:
        return np.sort(self.stored_levels)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return whole sequences, mildest level first."""
        in_stored_order = np.concatenate([array[rows] for array in self.arrays], axis=1)
        return in_stored_order[:, np.argsort(self.stored_levels)]
