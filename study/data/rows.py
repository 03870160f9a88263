"""Describe an image as a folder or a manifest lists it, before its file is read."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from search_spaces.data import SetName

MAX_IMAGES = 2_000_000
Side = SetName | None
"""A side is the set in which the data itself puts an image, if any."""


def composed(name: str) -> str:
    """Join each accent to its letter, as Windows and Linux store them and macOS may not."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """Normalise a name, so that those which Windows and macOS take for the same become equal."""
    return composed(name).casefold()


@dataclass(frozen=True)
class Listed:
    file: Path
    label: str
    """The label is the grade as it was written."""
    patient: str | None
    side: Side
    origin: str
    """The origin says where a user would look to correct it: a path, or a line of a manifest."""
