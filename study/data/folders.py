"""List the images in grade folders, LIMUC's three published layouts among them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from search_spaces.errors import InputError
from study.data.rows import MAX_IMAGES, Listed
from study.workspace.layout import MARKER, STORE, is_workspace_folder
from trainables.decoding import DICOM_MARK, is_dicom, volume_format

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
DICOM_SUFFIXES = (".dcm", ".dicom")
FORMATS = "BMP, DICOM, JPEG, PNG, TIFF and WebP"
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "dicomdir")
MAX_DEPTH = 32
LIMUC_NAME = re.compile(r"UC_patient_(\d+)_\d+", re.IGNORECASE)
LIMUC_BY_PATIENT = "patient_based_classified_images"


def list_folder(root: Path) -> tuple[list[Listed], list[Path]]:
    """Return every image, graded by the folder that holds it, and the files that are not images."""
    images = []
    other_files = []
    for count, file in enumerate(_walk_files(root)):
        if count == MAX_IMAGES:
            raise InputError(f"{root} holds more than {MAX_IMAGES:,} files. Point data.path at the cohort alone.")
        if is_image_file(file):
            images.append(Listed(file, file.parent.name, _limuc_patient(file), side=None, origin=str(file)))
        else:
            other_files.append(file)
    return images, other_files


def _limuc_patient(file: Path) -> str | None:
    """Return the patient that LIMUC puts in a file's name, or in the folder above its grade's."""
    if match := LIMUC_NAME.match(file.name):
        return match[1]
    if file.parts[-4:-3] == (LIMUC_BY_PATIENT,):
        return file.parts[-3]
    return None


def is_image_file(file: Path) -> bool:
    """Tell whether the file is an image. A volume counts too, so that reading it refuses it by name."""
    return has_picture_suffix(file) or bool(volume_format(file.name)) or is_dicom_file(file)


def has_picture_suffix(file: Path) -> bool:
    """Tell whether the file is named as an image in another format than DICOM."""
    return file.suffix.lower() in SUFFIXES


def is_dicom_file(file: Path) -> bool:
    """Tell whether the file is DICOM. Hospitals export them under any name, such as `IM0001`, so it is looked into."""
    if not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as opened:
        return file.suffix.lower() in DICOM_SUFFIXES or is_dicom(opened.read(DICOM_MARK.stop))
    return file.suffix.lower() in DICOM_SUFFIXES


def _walk_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Make it readable, or move it away.")

    def without_clutter(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name.lower() not in CLUTTER)

    visited = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if len(Path(folder).parts) - len(root.parts) > MAX_DEPTH:
            raise InputError(f"{folder} lies more than {MAX_DEPTH} folders deep. Point data.path nearer the images.")
        if MARKER in names and STORE in folders:  # This is a workspace, whose pictures are no data.
            folders[:] = [name for name in folders if not is_workspace_folder(name)]
            names = [name for name in names if is_image_file(Path(folder, name))]
        visited.add(Path(folder).resolve())
        # Links can loop, so no folder is entered again.
        folders[:] = [name for name in without_clutter(folders) if Path(folder, name).resolve() not in visited]
        yield from (Path(folder, name) for name in without_clutter(names))
