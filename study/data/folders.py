"""Images in grade folders, LIMUC's three published layouts among them."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from search_spaces.errors import InputError
from study.data.rows import MAX_IMAGES, Listed, Side, side_named
from study.workspace import MARKER, STORE, is_own_folder

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
MAX_DEPTH = 32
LIMUC_NAME = re.compile(r"UC_patient_(\d+)_\d+", re.IGNORECASE)
LIMUC_BY_PATIENT = "patient_based_classified_images"


def list_folder(root: Path) -> tuple[list[Listed], list[Path]]:
    """Every image, graded by the folder that holds it, and the files that are not images."""
    images, others = [], []
    for count, file in enumerate(_files(root)):
        if count == MAX_IMAGES:
            raise InputError(f"{root} holds more than {MAX_IMAGES:,} files. Point data.path at the cohort alone.")
        if file.suffix.lower() not in SUFFIXES:
            others.append(file)
            continue
        above = file.relative_to(root).parts[:-2]
        patient = None
        if named := LIMUC_NAME.match(file.name):
            patient = named[1]
        elif file.parts[-4:-3] == (LIMUC_BY_PATIENT,):
            patient = file.parts[-3]
        images.append(Listed(file, file.parent.name, patient, _side(above), str(file)))
    return images, others


@lru_cache(maxsize=64)
def _side(folders: tuple[str, ...]) -> Side:
    sides = set(map(side_named, folders))
    return "test" if "test" in sides else "validation" if "validation" in sides else None


def _files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Make it readable, or move it away.")

    def wanted(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name.lower() not in CLUTTER)

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if len(Path(folder).parts) - len(root.parts) > MAX_DEPTH:
            raise InputError(f"{folder} lies more than {MAX_DEPTH} folders deep. Point data.path nearer the images.")
        if MARKER in names and STORE in folders:  # its pictures are no data
            folders[:] = [name for name in folders if not is_own_folder(name)]
            names = [name for name in names if Path(name).suffix.lower() in SUFFIXES]
        seen.add(Path(folder).resolve())
        folders[:] = [name for name in wanted(folders) if Path(folder, name).resolve() not in seen]  # links can loop
        yield from (Path(folder, name) for name in wanted(names))
