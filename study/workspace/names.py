"""A study's file may stand wherever its name does."""

from contextlib import suppress
from pathlib import Path

from search_spaces.study_file import load_settings
from study.workspace.layout import Workspace


def study_name(name_or_file: str | Path, workspace: Workspace) -> str:
    """Return the name of the study that a user means. A study of exactly that name wins over a file.

    Raises InputError if the file is no study file.
    """
    given = str(name_or_file)
    if not _is_file(given) or given in workspace.names():
        return given
    return load_settings(given, without_data=True).name  # the images may be gone, or on another machine


def _is_file(given: str) -> bool:
    with suppress(OSError, RuntimeError):  # a name may be too long for a file, or begin with ~ and no user's name
        return Path(given).expanduser().is_file()
    return False
