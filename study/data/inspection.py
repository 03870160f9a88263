"""Record what one decoding of an image file tells about it, before any preprocessing is chosen."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from search_spaces.errors import InputError, listing
from study.data.twin_detail import SIDE
from trainables.decoding import UNREADABLE, Decoded, decoded, read_image_file
from trainables.preprocessing import Preprocessing
from trainables.value_range import robust_extremes

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_PER_TASK = 64


class Inspection(NamedTuple):
    digest: str
    """Stages know the image by this digest of the file's bytes."""
    thumbnail: bytes
    """This is the whole image in grey, squeezed to a square. Its altered copies are found by it."""
    pixel_digest: str = ""
    """This digest is equal for the same pixels in any format."""
    width: int = 0
    height: int = 0
    has_colour: bool = False
    is_deep: bool = False
    """A deep image has more than 8 bits, and no scale of its own."""
    low: float = 0
    high: float = 0
    """`low` and `high` are a deep image's extremes, without outliers."""
    frames: int = 1
    page: int = 0
    is_synthetic: bool = False
    is_preprocessed: bool = False
    """This is true if the image was inspected as the models saw it, for want of its file."""


def inspect_file(file: Path, preprocessing: Preprocessing, known: Mapping[str, Inspection] = {}) -> Inspection:
    """Read a file and inspect it. Raises one of `UNREADABLE` if `preprocessing` could not use it."""
    return inspect_content(read_image_file(file), preprocessing, known)


def inspect_content(content: bytes, preprocessing: Preprocessing, known: Mapping[str, Inspection]) -> Inspection:
    """Inspect a file's bytes, decoding them unless their digest is `known`.

    Raises one of `UNREADABLE` if `preprocessing` could not use it.
    """
    digest = content_digest(content)
    if (inspection := known.get(digest)) is None:
        with decoded(content) as image:
            inspection = inspect(digest, image)
    preprocessing.require_one_frame(inspection.frames)
    preprocessing.crop_box(inspection.width, inspection.height)  # This raises if the crop does not fit.
    return inspection


def inspect(digest: str, image: Decoded) -> Inspection:
    low = high = 0.0
    if isinstance(image.pixels, Image.Image):
        shown = image.pixels
        values = np.asarray(shown)
    else:
        values = image.values()
        low, high = robust_extremes(values)
        white = high if high > low else low + 1
        shown = image.in_8_bits((low, white))
    has_colour = values.ndim == 3 and any((values[..., 0] != values[..., channel]).any() for channel in (1, 2))
    if values.ndim == 3 and not has_colour:
        values = values[..., 0]
    pixel_hash = hashlib.sha256(f"{values.shape} {values.dtype.str}".encode())
    pixel_hash.update(np.ascontiguousarray(values).data)
    return Inspection(
        digest=digest,
        thumbnail=thumbnail(shown),
        pixel_digest=pixel_hash.hexdigest()[:32],
        width=shown.width,
        height=shown.height,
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


def digest_if_readable(file: Path) -> str | None:
    with suppress(*UNREADABLE):
        return content_digest(read_image_file(file))
    return None


def for_each_image(
    action: Callable[[Item], Result], images: Sequence[Item], origin: Callable[[Item], str] = str
) -> list[Result]:
    """Apply `action` in threads. Raises one InputError that lists every image it could not read."""

    def attempt(image: Item) -> Result | Exception:
        try:
            return action(image)
        except UNREADABLE as error:
            return error.with_traceback(None)

    def attempt_batch(batch: Sequence[Item]) -> list[Result | Exception]:
        return [attempt(image) for image in batch]

    # A task for each image would cost more than a small image does.
    batch_size = max(1, min(MOST_PER_TASK, len(images) // MOST_PER_TASK))
    batches = (images[start : start + batch_size] for start in range(0, len(images), batch_size))
    with ThreadPoolExecutor() as pool:
        results = [result for batch in pool.map(attempt_batch, batches) for result in batch]
    outcomes = zip(images, results, strict=True)
    faults = [f"{origin(image)}: {result}" for image, result in outcomes if isinstance(result, Exception)]
    if faults:
        raise InputError(f"{len(faults)} of the images cannot be used. Restore or remove them:{listing(faults, 200)}")
    return results  # type: ignore[return-value]
