"""From an image file to the pixels that every model sees."""

import io
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from search_spaces.errors import InputError

ImageFile = str | Path | bytes
UNREADABLE = (OSError, ValueError, SyntaxError)  # Pillow raises SyntaxError for a broken PNG
Crop = int | tuple[int, int, int, int] | None
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 1_000_000_000


def require_plain_file(file: Path) -> None:
    """Raises OSError or ValueError for what would take for ever to read."""
    found = file.stat()
    if not stat.S_ISREG(found.st_mode):
        raise ValueError("it is not an ordinary file")
    if found.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it has more than {MAX_FILE_BYTES:,} bytes")


def decode(source: Path | BinaryIO) -> Image.Image:
    """The upright image in 8-bit grey or RGB. Raises OSError or ValueError if it cannot be read."""
    try:
        with Image.open(source) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels") from None
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 12- or 16-bit radiograph white.
        values = np.asarray(image, dtype=np.float32)
        scaled = (values - values.min()) * (255 / (np.ptp(values) or 1))
        return Image.fromarray(scaled.round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def is_saved_grey(file: Path) -> bool:
    """Whether the file's header alone rules out colour."""
    try:
        with Image.open(file) as image:
            return image.mode in ("1", "L", "LA") or image.mode.startswith(("I", "F"))
    except Image.DecompressionBombError:
        return False


def has_colour(image: Image.Image) -> bool:
    """Whether a decoded image has any pixel that is not grey."""
    pixels = np.asarray(image)
    return pixels.ndim == 3 and bool((pixels != pixels[..., :1]).any())


@dataclass(frozen=True)
class Preprocessing:
    """A crop, then a bicubic resize to a square."""

    size: int
    channels: int
    crop: Crop = None

    def __call__(self, image: Image.Image) -> np.ndarray:
        """uint8 pixels (size, size, channels). Raises ValueError if the crop does not fit."""
        if self.crop is not None:
            if isinstance(self.crop, int):
                left, top = (image.width - self.crop) // 2, (image.height - self.crop) // 2
                right, bottom = left + self.crop, top + self.crop
            else:
                left, top, right, bottom = self.crop
            if min(left, top) < 0 or right > image.width or bottom > image.height:
                raise ValueError(f"data.crop {self.crop} does not fit in its {image.width}x{image.height} pixels")
            image = image.crop((left, top, right, bottom))
        image = image.convert("L" if self.channels == 1 else "RGB")
        image = image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.asarray(image).reshape(self.size, self.size, self.channels)

    def read(self, file: ImageFile) -> np.ndarray:
        """The pixels of one file that a user gave, by its path or as its bytes."""
        try:
            return self(decode(io.BytesIO(file) if isinstance(file, bytes) else Path(file)))
        except UNREADABLE as error:
            raise InputError(f"{'The image' if isinstance(file, bytes) else file} cannot be used: {error}") from None
