"""The arrays that stored results hold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from study.workspace.store import Store, Stored
from trainables.datasets import Sequences

IMAGES = "images.npy"


def digits(grades: str) -> np.ndarray:
    return np.frombuffer(grades.encode(), np.uint8).astype(int) - ord("0")


def open_array(folder: Path, name: str = IMAGES) -> np.ndarray:
    return np.load(folder / name, mmap_mode="r")


def open_sequences(store: Store, stages: Sequence[Stored]) -> Sequences:
    levels = np.array([level for stage in stages for level in store.facts(stage)["reads"]["levels"]])
    return Sequences([open_array(store.open(stage)) for stage in stages], levels)
