"""Decoding images, once, into one array that every stage maps into memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from study.data.cohort import Row, for_each_image
from trainables.preprocessing import Preprocessing


def verify(images: Sequence[tuple[Row, Preprocessing]]) -> None:
    """Raise the InputError that packing would, and keep nothing."""
    for_each_image(lambda image: image[0].pixels(image[1]).size, images, lambda image: str(image[0]))


def pack(rows: Sequence[Row], preprocessing: Preprocessing, file: Path) -> None:
    shape = (len(rows), preprocessing.size, preprocessing.size, preprocessing.channels)
    packed = np.lib.format.open_memmap(file, "w+", np.uint8, shape)

    def write(index: int) -> None:
        packed[index] = rows[index].pixels(preprocessing)

    for_each_image(write, range(len(rows)), lambda index: str(rows[index]))
    packed.flush()
