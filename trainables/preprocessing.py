"""Turn an image file into the pixels that every model sees."""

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
    """Preprocessing scales an image to 8 bits, crops it, and then resizes it (bicubic) to a square.

    Studies and models store these fields. A field's default is what applies to those that were stored without it.
    """

    size: int
    channels: int
    crop: Crop = None
    aspect: Literal["pad", "crop", "squeeze"] = "squeeze"
    value_range: ValueRange = "stretch"
    takes_first_frame: bool = True
    """If this is false, a file with several frames is refused."""

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Return an 8-bit image's uint8 pixels (size, size, channels). Raises ValueError if the crop does not fit."""
        if self.crop is not None:
            image = image.crop(self.crop_box(*image.size))
        if self.aspect == "crop":
            image = image.crop(_centred_square(*image.size, side=min(image.size)))
        image = image.convert("L" if self.channels == 1 else "RGB")
        width = height = self.size
        if self.aspect == "pad":
            width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
        resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
        left = (self.size - width) // 2
        top = (self.size - height) // 2
        square = np.zeros((self.size, self.size, self.channels), np.uint8)
        square[top : top + height, left : left + width] = resized.reshape(height, width, self.channels)
        return square

    def crop_box(self, width: int, height: int) -> Box:
        """Return the part that `crop` keeps of an image of this size. Raises ValueError if it does not fit."""
        if self.crop is None:
            return 0, 0, width, height
        if isinstance(self.crop, int):
            left, top, right, bottom = _centred_square(width, height, self.crop)
        else:
            left, top, right, bottom = self.crop
        if min(left, top) < 0 or right > width or bottom > height:
            raise ValueError(f"data.crop {self.crop} does not fit in its {width}x{height} pixels")
        return left, top, right, bottom

    def require_one_frame(self, frames: int) -> None:
        if frames > 1 and not self.takes_first_frame:
            raise ValueError(
                f"it has {frames} frames; save the graded one alone, or run the study with data.frames: first"
            )

    def apply(self, image: Decoded) -> np.ndarray:
        """Return the pixels of a decoded file. Raises ValueError if it cannot be used."""
        self.require_one_frame(image.frames)
        return self(image.in_8_bits(self.value_range))

    def load(self, file: Path | bytes) -> np.ndarray:
        """Return the pixels of a file. Raises one of `UNREADABLE` if it cannot be used."""
        content = file if isinstance(file, bytes) else read_image_file(file)
        with decoded(content) as image:
            return self.apply(image)

    def read(self, file: ImageFile) -> np.ndarray:
        """Return the pixels of a file that a user gave, by its path or as its bytes.

        Raises InputError if that fails.
        """
        try:
            return self.load(file if isinstance(file, bytes) else Path(file))
        except UNREADABLE as error:
            name = "The image" if isinstance(file, bytes) else file
            raise InputError(f"{name} cannot be used: {error}") from None


def _centred_square(width: int, height: int, side: int) -> Box:
    left = (width - side) // 2
    top = (height - side) // 2
    return left, top, left + side, top + side
