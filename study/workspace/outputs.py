"""Files and folders that a user names for a command's output. Only what this program wrote is replaced unasked."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from search_spaces.errors import InputError
from study.workspace.files import replacing

SIGNATURE = "# Written by ordinal-study, which replaces it while it is unedited: "


@contextmanager
def explaining_write_errors(target: object, remedy: str = "Choose another place.") -> Iterator[None]:
    """Raise an OSError of the block as an InputError that names the target, the cause and the remedy."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}. {remedy}") from None


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and nothing in it will be overwritten. Choose another.")


def make_folder(folder: Path) -> None:
    with explaining_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)


def require_replaceable(file: Path, is_ours: Callable[[Path], bool], force: bool) -> None:
    """Raise InputError if writing the file would lose something of the user's."""
    with suppress(OSError, ValueError):
        if force or not file.is_file() or not file.stat().st_size or is_ours(file):
            return
    raise InputError(
        f"{file} exists, and is not an earlier output of this command. Name another file, or add --force to replace it."
    )


def write_output(file: Path, content: bytes) -> None:
    """Write the file whole or not at all. Call `require_replaceable` first."""
    with explaining_write_errors(file):
        if file.exists() and not file.is_file():  # such as /dev/stdout
            file.write_bytes(content)
        else:
            with replacing(file.resolve()) as partial:
                partial.write_bytes(content)


def signed(yaml: str) -> str:
    """Return the text under a comment by which `is_signed` knows that nobody has edited it."""
    return f"{SIGNATURE}{hashlib.sha256(yaml.encode()).hexdigest()[:12]}\n{yaml}"


def is_signed(file: Path) -> bool:
    text = file.read_text(encoding="utf-8")
    return text == signed(text.partition("\n")[2])
