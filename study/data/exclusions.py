"""Read the user's list of what to leave out, which has a file, a folder or a patient on each line."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from search_spaces.errors import InputError, listing
from study.data.rows import Listed, plain
from study.data.tables import read_text

HEADINGS = ("path", "file", "filename", "name", "image", "patient", "exclude")


def excluded(file: Path, images: Sequence[Listed], root: Path, patient_of: Callable[[Listed], str | None]) -> set[int]:
    """Return the indices of the images that the list in `file` names.

    Raises InputError for a line that names no image, or that could mean two things.
    """
    lines = [line.strip().strip('",;\t ') for line in read_text(file).splitlines()]
    line_numbers = {}
    for number, text in enumerate(lines, 1):
        if text and not text.startswith("#"):
            line_numbers[_normalised(text)] = number

    # For each listed name, these are the images that it means as a file, as a folder and as a patient.
    matches: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, image in enumerate(images):
        for kind, names in _names_by_kind(image, root, patient_of(image)).items():
            for name in names:
                if name in line_numbers:
                    matches[name][kind].add(index)

    faults = []
    indices: set[int] = set()
    for position, (name, number) in enumerate(line_numbers.items()):
        line = lines[number - 1]
        is_heading = position == 0 and name in HEADINGS
        meanings = matches.get(name, {})
        if not meanings and not is_heading:
            faults.append(f"line {number}: {line!r} is no file, folder or patient of the data")
        elif len(set(map(frozenset, meanings.values()))) > 1:
            faults.append(f"line {number}: {line!r} is a {' and a '.join(meanings)}; list the files")
        indices.update(*meanings.values())
    if faults:
        raise InputError(f"data.exclude: correct or remove these lines of {file}:{listing(faults)}")
    return indices


def _names_by_kind(image: Listed, root: Path, patient: str | None) -> dict[str, list[str]]:
    """Return every name by which a line may mean this image."""
    parts = [plain(part) for part in image.file.parts]
    path_endings = ["/".join(parts[start:]).replace("//", "/") for start in range(len(parts))]
    folders = parts[len(root.parts) : -1] if image.file.is_relative_to(root) else []
    return {
        "file": [*path_endings, plain(image.file.stem)],
        "folder": ["/".join(folders[: end + 1]) for end in range(len(folders))],
        "patient": [plain(patient or "")],
    }


def _normalised(text: str) -> str:
    return plain(text).replace("\\", "/").removeprefix("./").rstrip("/")
