"""The user's list of what to leave out: a file, a folder or a patient on each line."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from search_spaces.errors import InputError, listing
from study.data.rows import Listed, plain
from study.data.tables import read_text

HEADINGS = ("path", "file", "filename", "name", "image", "patient", "exclude")


def excluded(file: Path, images: Sequence[Listed], root: Path, patient_of: Callable[[Listed], str | None]) -> set[int]:
    """The indices of the images that the list names. Raises InputError for a line that names none, or is ambiguous."""
    lines = [line.strip().strip('",;\t ') for line in read_text(file).splitlines()]
    entries = {_key(text): number for number, text in enumerate(lines, 1) if text and not text.startswith("#")}
    found: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, image in enumerate(images):
        parts = [plain(part) for part in image.file.parts]
        inner = parts[len(root.parts) : -1] if image.file.is_relative_to(root) else []
        names = {
            "file": [*("/".join(parts[cut:]).replace("//", "/") for cut in range(len(parts))), plain(image.file.stem)],
            "folder": ["/".join(inner[: end + 1]) for end in range(len(inner))],
            "patient": [plain(patient_of(image) or "")],
        }
        for kind, own in names.items():
            for name in filter(entries.__contains__, own):
                found[name][kind].add(index)
    faults = []
    for position, (name, number) in enumerate(entries.items()):
        if name not in found and not (position == 0 and name in HEADINGS):
            faults.append(f"line {number}: {lines[number - 1]!r} is no file, folder or patient of the data")
        elif len({frozenset(own) for own in found.get(name, {}).values()}) > 1:
            faults.append(f"line {number}: {lines[number - 1]!r} is a {' and a '.join(found[name])}; list the files")
    if faults:
        raise InputError(f"data.exclude: correct or remove these lines of {file}:{listing(faults)}")
    return {index for kinds in found.values() for own in kinds.values() for index in own}


def _key(text: str) -> str:
    return plain(text).replace("\\", "/").removeprefix("./").rstrip("/")
