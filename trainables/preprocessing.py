"""From an image file to the pixels that every model sees."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from search_spaces.errors import InputError
from trainables.decoding import UNREADABLE, Decoded, decoded, read_image_file
from trainables.value_range import ValueRange

ImageFile = str | Path | bytes
Crop = int | tuple[int, int, int, int] | None
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Preprocessing:
    """Scaling to 8 bits, a crop, and then a bicubic resize to a square.

    Studies and models store these fields. The defaults are what those mean that were stored without them.
    """

    size: int
    channels: int
    crop: Crop = None
    aspect: Literal["pad", "crop", "squeeze"] = "squeeze"
    value_range: ValueRange = "stretch"
    takes_first_frame: bool = True
    """Otherwise a file with several frames is refused."""

    def __call__(self, image: Image.Image) -> np.ndarray:
        """The uint8 pixels (size, size, channels) of an 8-bit image. Raises ValueError if the crop does not fit."""
        if self.crop is not None:
            image = image.crop(self.crop_box(*image.size))
        if self.aspect == "crop":
            image = image.crop(_centred_square(*image.size, side=min(image.size)))
        image = image.convert("L" if self.channels == 1 else "RGB")
        width = height = self.size
        if self.aspect == "pad":
            width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
        resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
        left, top = (self.size - width) // 2, (self.size - height) // 2
        square = np.zeros((self.size, self.size, self.channels), np.uint8)
        square[top : top + height, left : left + width] = resized.reshape(height, width, self.channels)
        return square

    def crop_box(self, width: int, height: int) -> Box:
        """The part that `crop` keeps of an image of this size. Raises ValueError if it does not fit."""
        if self.crop is None:
            return 0, 0, width, height
        left, top, right, bottom = (
            _centred_square(width, height, self.crop) if isinstance(self.crop, int) else self.crop
        )
        if min(left, top) < 0 or right > width or bottom > height:
            raise ValueError(f"data.crop {self.crop} does not fit in its {width}x{height} pixels")
        return left, top, right, bottom

    def require_one_frame(self, frames: int) -> None:
        if frames > 1 and not self.takes_first_frame:
            raise ValueError(
                f"it has {frames} frames; save the graded one alone, or run the study with data.frames: first"
            )

    def apply(self, image: Decoded) -> np.ndarray:
        """The pixels of a decoded file. Raises ValueError if it cannot be used."""
        self.require_one_frame(image.frames)
        return self(image.in_8_bits(self.value_range))

    def load(self, file: Path | bytes) -> np.ndarray:
        """The pixels of a file. Raises one of `UNREADABLE` if it cannot be used."""
        with decoded(file if isinstance(file, bytes) else read_image_file(file)) as image:
            return self.apply(image)

    def read(self, file: ImageFile) -> np.ndarray:
        """The pixels of one file that a user gave, by its path or as its bytes. Raises InputError."""
        try:
            return self.load(file if isinstance(file, bytes) else Path(file))
        except UNREADABLE as error:
            raise InputError(f"{'The image' if isinstance(file, bytes) else file} cannot be used: {error}") from None


def _centred_square(width: int, height: int, side: int) -> Box:
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side
