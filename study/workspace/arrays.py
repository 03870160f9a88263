"""The arrays that stored results hold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from study.workspace.store import Store, Stored
from trainables.datasets import Sequences

IMAGES = "images.npy"


def digits(grades: str) -> np.ndarray:
    """Turn a string with one digit per image, such as "0312", into an array of grades."""
    return np.frombuffer(grades.encode(), np.uint8).astype(int) - ord("0")


def open_array(folder: Path, name: str = IMAGES) -> np.ndarray:
    """Map an array from its file, so that only the parts that are used are read."""
    return np.load(folder / name, mmap_mode="r")


def open_sequences(store: Store, stages: Sequence[Stored]) -> Sequences:
    """Join the results of `sequences` stages, each of which holds some levels of the same sequences."""
    levels = np.array([level for stage in stages for level in store.facts(stage)["reads"]["levels"]])
    return Sequences([open_array(store.open(stage)) for stage in stages], levels)
