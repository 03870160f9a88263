"""Deleting a study's folder. Users keep files there too, so only those with names that a study writes are deleted."""

import re
from pathlib import Path

from search_spaces.errors import InputError
from study.workspace import files
from study.workspace.layout import DRIVER_LOCK, STUDY_RECORD, StudyFolder
from study.workspace.locks import LEASES

# These are deleted in this order. The count of looks at the test patients outlives the scores, and study.json goes
# last, so that a deletion that is cut short can be finished.
WRITTEN = (
    r"(.+/)?\.[0-9a-f]{32}",  # what a killed writer left of a file
    r"revision-\d+/(census|conclusion|ablation)\.json",
    r"revision-\d+/(configurations|proposals)/\d{6}\.json",
    r"revision-\d+/needs/[^/]+\.json",
    r"revision-\d+/pictures/[^/]+-(sequences|umap)\.png",
    r"runs/\d{5}-[0-9a-f]{8}\.json",
    r"looks/(arms/)?[0-9a-f]{24}\.json",
    r"images\.npy|cache\.json",
    re.escape(STUDY_RECORD),
)
LOCK_FILES = re.compile(rf"{DRIVER_LOCK}(\.lock|{re.escape(LEASES)}/\d+)")


def require_removable(folder: StudyFolder) -> None:
    """Raise InputError if the folder is a symbolic link."""
    if isinstance(folder.path, Path) and folder.path.is_symlink():
        raise InputError(
            f"{folder.path} is a symbolic link, so the study may be another workspace's too. Remove the link, or put "
            "the folder itself in its place."
        )


def remove_records(folder: StudyFolder) -> list[str]:
    """Delete what the study wrote in its folder, and return the other files there. The caller must be its driver."""
    files.remove(folder.scratch)  # whole, as a run that ends does, since it holds empty folders too
    names = {name for name in files.sizes(folder.path) if not LOCK_FILES.fullmatch(name)}
    ours = dict.fromkeys(name for pattern in WRITTEN for name in sorted(names) if re.fullmatch(pattern, name))
    files.remove_named(folder.path, list(ours))
    return sorted(str(folder.path / name) for name in names.difference(ours))
