"""An image as a folder or a manifest lists it, before its file is read."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MAX_IMAGES = 2_000_000
Side = Literal["validation", "test"] | None
"""Where the data itself puts an image. None is training, or nowhere."""
SIDES: dict[Side, str] = {"test": "test(ing)?", "validation": "val(id(ation)?)?|dev"}


def side_named(name: str) -> Side:
    ending = "([ _-]?(set|data|images))?"
    return next((side for side, words in SIDES.items() if re.fullmatch(f"({words}){ending}", name, re.I)), None)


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
