"""An image as a folder or a manifest lists it, before its file is read."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from search_spaces.data import SetName

MAX_IMAGES = 2_000_000
Side = SetName | None
"""The set in which the data itself puts an image, if any."""


def plain(name: str) -> str:
    """Alike for names that Windows and macOS take for the same."""
    return unicodedata.normalize("NFC", name).casefold()


@dataclass(frozen=True)
class Listed:
    file: Path
    label: str
    """The grade as it was written."""
    patient: str | None
    side: Side
    origin: str
    """Where a user would look to correct it."""
