"""What one decoding of an image file tells about it, before any preprocessing is chosen."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from search_spaces.errors import InputError, listing
from study.data.twin_detail import SIDE
from trainables.decoding import UNREADABLE, Decoded, decoded, read_image_file
from trainables.preprocessing import Preprocessing
from trainables.value_range import robust_extremes

T = TypeVar("T")
R = TypeVar("R")
MOST_PER_TASK = 64


class Inspection(NamedTuple):
    digest: str
    """A digest of the file's bytes, by which stages know the image."""
    thumbnail: bytes
    """The whole image in grey, squeezed to a square, by which its altered copies are found."""
    pixel_digest: str = ""
    """Equal for the same pixels in any format."""
    width: int = 0
    height: int = 0
    has_colour: bool = False
    is_deep: bool = False
    """Whether it has more than 8 bits, and no scale of its own."""
    low: float = 0
    high: float = 0
    """A deep image's extremes, without outliers."""
    frames: int = 1
    page: int = 0
    is_synthetic: bool = False
    is_preprocessed: bool = False
    """Whether this is of the image as the models saw it, for want of its file."""


def inspect_file(file: Path, preprocessing: Preprocessing, known: Mapping[str, Inspection] = {}) -> Inspection:
    """Decodes the file unless its digest is `known`. Raises one of `UNREADABLE` if `preprocessing` could not use it."""
    content = read_image_file(file)
    digest = content_digest(content)
    if (inspection := known.get(digest)) is None:
        with decoded(content) as image:
            inspection = inspect(digest, image)
    preprocessing.require_one_frame(inspection.frames)
    preprocessing.crop_box(inspection.width, inspection.height)
    return inspection


def inspect(digest: str, image: Decoded) -> Inspection:
    low = high = 0.0
    if isinstance(image.pixels, Image.Image):
        shown = image.pixels
        values = np.asarray(shown)
    else:
        values = image.values()
        low, high = robust_extremes(values)
        shown = image.in_8_bits((low, high if high > low else low + 1))
    has_colour = values.ndim == 3 and any((values[..., 0] != values[..., channel]).any() for channel in (1, 2))
    if values.ndim == 3 and not has_colour:
        values = values[..., 0]
    pixels = hashlib.sha256(f"{values.shape} {values.dtype.str}".encode())
    pixels.update(np.ascontiguousarray(values).data)
    return Inspection(
        digest,
        thumbnail(shown),
        pixels.hexdigest()[:32],
        *shown.size,
        has_colour=has_colour,
        is_deep=isinstance(image.pixels, np.ndarray),
        low=low,
        high=high,
        frames=image.frames,
        page=image.page,
        is_synthetic=image.is_synthetic,
    )


def thumbnail(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC).tobytes()


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def for_each_image(action: Callable[[T], R], images: Sequence[T], origin: Callable[[T], str] = str) -> list[R]:
    """Apply `action` in threads. Raises one InputError that lists every image it could not read."""

    def attempt(image: T) -> R | Exception:
        try:
            return action(image)
        except UNREADABLE as error:
            return error.with_traceback(None)

    # A task for each image would cost more than a small image does.
    size = max(1, min(MOST_PER_TASK, len(images) // MOST_PER_TASK))
    batches = (images[start : start + size] for start in range(0, len(images), size))
    with ThreadPoolExecutor() as pool:
        results = [result for batch in pool.map(lambda batch: list(map(attempt, batch)), batches) for result in batch]
    pairs = zip(images, results, strict=True)
    if faults := [f"{origin(image)}: {result}" for image, result in pairs if isinstance(result, Exception)]:
        raise InputError(f"{len(faults)} of the images cannot be used. Restore or remove them:{listing(faults, 200)}")
    return results  # type: ignore[return-value]
