"""Decode an image file's bytes into its upright pixels."""

import io
import math
import stat
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from trainables.value_range import ValueRange, to_8_bits

UNREADABLE = (OSError, ValueError, SyntaxError, EOFError)  # Pillow raises SyntaxError for a broken PNG
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 1_000_000_000
LARGE_PIXELS = 16_000_000
DICOM_MARK = slice(128, 132)
VOLUME_FORMATS = {".nii": "NIfTI", ".nii.gz": "NIfTI", ".nrrd": "NRRD", ".mha": "MetaImage", ".mhd": "MetaImage"}
REDUCED_OR_MASK = 0b101
"""These bits of a TIFF page's NewSubfileType mark it as a thumbnail or a transparency mask."""
WHITE_IS_ZERO = 0
"""This is a TIFF's PhotometricInterpretation if higher values are darker."""
SEPARATE_PLANES = 2
"""This is a TIFF's PlanarConfiguration if it stores one colour after the other."""
_large_image_turn = threading.Lock()


@dataclass(frozen=True)
class Decoded:
    pixels: Image.Image | np.ndarray
    """The pixels are an 8-bit grey or RGB image, or the stored values of a deeper one."""
    white_is_zero: bool = False
    frames: int = 1
    page: int = 0
    """The page that was read is the file's first, unless that is a thumbnail."""
    is_synthetic: bool = False
    """This is true if the file says that a generator made it."""

    def values(self) -> np.ndarray:
        """Return a deep image's values, with the higher ones brighter."""
        assert isinstance(self.pixels, np.ndarray)
        return ~self.pixels if self.white_is_zero else self.pixels

    def in_8_bits(self, value_range: ValueRange) -> Image.Image:
        """Return the image in 8 bits. Only a deeper one is scaled by `value_range`."""
        if isinstance(self.pixels, Image.Image):
            return self.pixels
        if value_range != "stretch":
            return Image.fromarray(to_8_bits(self.values(), value_range))
        # Models that were trained with `stretch` saw the values as they are stored, and deep colour's high bytes.
        is_colour = self.pixels.ndim == 3
        return Image.fromarray(to_8_bits(self.pixels, (0, 2**16) if is_colour else "stretch"))


def read_image_file(file: Path) -> bytes:
    """Read a file's bytes. Raises OSError or ValueError if it cannot be one image, or would take for ever to read."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not an ordinary file")
    if volume := volume_format(file.name):
        raise ValueError(f"it is a {volume} volume; export the slice that was graded as an image")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it has more than {MAX_FILE_BYTES:,} bytes")
    return file.read_bytes()


def volume_format(name: str) -> str | None:
    """Return the format of volumes that this file name belongs to, if any."""
    name = name.lower()
    for suffix, format_name in VOLUME_FORMATS.items():
        if name.endswith(suffix):
            return format_name
    return None


def is_dicom(content: bytes) -> bool:
    return content[DICOM_MARK] == b"DICM"


@contextmanager
def decoded(content: bytes) -> Iterator[Decoded]:
    """Yield the file's image, for the length of the block. Raises one of `UNREADABLE` if it cannot be read.

    Threads take turns with large images, so that their number does not multiply the memory that one needs.
    """
    if is_dicom(content):
        from trainables import dicom

        dataset = dicom.read_header(io.BytesIO(content))
        with _room_for(dataset.Rows * dataset.Columns):
            yield Decoded(dicom.displayed(dataset))
        return
    try:
        opened = Image.open(io.BytesIO(content))
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or in none of the formats that are read") from None
    pages = _full_pages(opened)
    with _room_for(opened.width * opened.height):
        photometric = ExifTags.Base.PhotometricInterpretation
        white_is_zero = _is_deep(opened) and _tiff_tag(opened, photometric) == WHITE_IS_ZERO
        if white_is_zero and opened.mode == "F":
            raise ValueError("it has floating-point values with white at zero; save it with black at zero")
        pixels = _deep_colour(opened, content, pages[0]) if _is_deep_colour(opened) else _upright(opened)
        is_synthetic = opened.info.get("Synthetic") == "true"
        yield Decoded(pixels, white_is_zero, frames=len(pages), page=pages[0], is_synthetic=is_synthetic)


def _tiff_tag(opened: Any, tag: int, default: Any = None) -> Any:
    """Return the value of a TIFF tag, or the default if the image lacks it or is no TIFF."""
    return getattr(opened, "tag_v2", {}).get(tag, default)


def _room_for(pixel_count: int) -> AbstractContextManager[Any]:
    """Return the lock that a large image must hold while it is decoded. Raises ValueError if it is too large."""
    if pixel_count > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    return _large_image_turn if pixel_count > LARGE_PIXELS else nullcontext()


def _full_pages(opened: Any) -> list[int]:
    """Return the pages that are pictures, and not smaller versions of one, and turn to the first of them."""
    count = getattr(opened, "n_frames", 1)
    if count == 1 or opened.format == "MPO":  # a camera's JPEG, with a preview after it
        return [0]
    if opened.format != "TIFF":
        return list(range(count))
    sizes = {}
    for page in range(count):
        opened.seek(page)
        if not _tiff_tag(opened, ExifTags.Base.NewSubfileType, 0) & REDUCED_OR_MASK:
            sizes[page] = opened.size
    width, height = max(sizes.values(), key=math.prod, default=(0, 0))

    def is_reduction(size: tuple[int, int]) -> bool:
        page_width, page_height = size
        return page_width < width and abs(page_height - page_width * height / width) <= 2

    pages = [page for page, size in sizes.items() if not is_reduction(size)] or [0]
    opened.seek(pages[0])
    return pages


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(opened: Any) -> bool:
    """Tell whether the image has several channels of 16 bits, of which Pillow would keep the high bytes alone."""
    if opened.format == "TIFF":
        return not _is_deep(opened) and 16 in _tiff_tag(opened, ExifTags.Base.BitsPerSample, ())
    return opened.format == "PNG" and not _is_deep(opened) and str(opened.tile[0].args).endswith(";16B")


def _upright(image: Image.Image) -> Image.Image | np.ndarray:
    """Turn the image by its EXIF tag. Return a deep one as its values, and any other as grey or RGB on black."""
    ImageOps.exif_transpose(image, in_place=True)
    if _is_deep(image):
        return np.asarray(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _deep_colour(opened: Any, content: bytes, page: int) -> np.ndarray:
    """Decode 16-bit colour with all its bits, as an upright array (height, width, 3)."""
    import imagecodecs

    orientation = opened.getexif().get(ExifTags.Base.Orientation, 1)
    try:
        values = imagecodecs.png_decode(content) if opened.format == "PNG" else imagecodecs.tiff_decode(content, page)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    if _tiff_tag(opened, ExifTags.Base.PlanarConfiguration) == SEPARATE_PLANES:
        values = np.moveaxis(values, 0, -1)
    if opened.mode == "CMYK":
        raise ValueError("it is 16-bit CMYK; save it as RGB")
    if opened.mode == "RGBA":
        opacity = values[..., -1:] / np.float32(2**16 - 1)
        values = (values[..., :-1] * opacity).astype(np.uint16)
    planes = []
    for channel in range(3):
        stored_channel = min(channel, values.shape[-1] - 1)  # grey with transparency has only one
        plane = Image.fromarray(np.ascontiguousarray(values[..., stored_channel]))
        plane.getexif()[ExifTags.Base.Orientation] = orientation
        planes.append(np.asarray(_upright(plane)))
    return np.stack(planes, axis=-1)
