"""Decode images, once, into one array that every stage maps into memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from study.data.cohort import Row
from study.data.inspection import for_each_image
from study.data.shapes import aspect_ratio
from trainables.preprocessing import Preprocessing


def what_shapes_the_pixels(rows: Sequence[Row], preprocessing: Preprocessing) -> dict[str, Any]:
    """Return the preprocessing for a pack's key. A choice that changes none of these images is left out."""
    choices: dict[str, Any] = {
        "size": preprocessing.size,
        "channels": preprocessing.channels,
        "crop": preprocessing.crop,
    }
    if preprocessing.aspect != "squeeze" and any(aspect_ratio(row, preprocessing) != 1 for row in rows):
        choices["aspect"] = preprocessing.aspect
    if preprocessing.value_range != "stretch" and any(row.inspection.is_deep for row in rows):
        choices["value_range"] = preprocessing.value_range
    if any(row.inspection.page for row in rows):
        choices["pages"] = [row.inspection.page for row in rows]
    return choices


def pack(rows: Sequence[Row], preprocessing: Preprocessing, file: Path) -> None:
    """Preprocess the images, and write them to `file` as one uint8 array (image, height, width, channel)."""
    shape = (len(rows), preprocessing.size, preprocessing.size, preprocessing.channels)
    packed = np.lib.format.open_memmap(file, "w+", np.uint8, shape)

    def write(index: int) -> None:
        packed[index] = rows[index].pixels(preprocessing)

    for_each_image(write, range(len(rows)), lambda index: str(rows[index]))
    packed.flush()
