"""An image as a folder or a manifest lists it, before its file is read."""

from dataclasses import dataclass
from pathlib import Path

MAX_IMAGES = 2_000_000


@dataclass(frozen=True)
class Listed:
    file: Path
    label: str
    """The grade as it was written."""
    patient: str | None
    test: bool
    """Whether the data itself puts the image in a test set."""
    origin: str
    """Where a user would look to correct it."""
