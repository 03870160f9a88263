"""Images in grade folders, LIMUC's three published layouts among them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from search_spaces.errors import InputError
from study.data.rows import MAX_IMAGES, Listed

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
TEST_FOLDER = re.compile(r"test(ing)?([ _-]?(set|data|images))?", re.IGNORECASE)
LIMUC_NAME = re.compile(r"UC_patient_(\d+)_\d+", re.IGNORECASE)
LIMUC_BY_PATIENT = "patient_based_classified_images"


def list_folder(root: Path) -> tuple[list[Listed], list[Path]]:
    """Every image, graded by the folder that holds it, and the files that are not images."""
    images, others = [], []
    for file in _files(root):
        if file.suffix.lower() not in SUFFIXES:
            others.append(file)
            continue
        above = file.relative_to(root).parts[:-2]
        patient = None
        if named := LIMUC_NAME.match(file.name):
            patient = named[1]
        elif file.parts[-4:-3] == (LIMUC_BY_PATIENT,):
            patient = file.parts[-3]
        images.append(Listed(file, file.parent.name, patient, any(map(TEST_FOLDER.fullmatch, above)), str(file)))
        if len(images) > MAX_IMAGES:
            raise InputError(f"{root} holds more than {MAX_IMAGES:,} images. Point data.path at the cohort alone.")
    return images, others


def _files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Make it readable, or move it away.")

    def wanted(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name.lower() not in CLUTTER)

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(Path(folder).resolve())
        folders[:] = [name for name in wanted(folders) if Path(folder, name).resolve() not in seen]  # links can loop
        yield from (Path(folder, name) for name in wanted(names))
