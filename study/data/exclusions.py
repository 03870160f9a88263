"""Read the user's list of what to leave out, which has a file, a folder or a patient on each line."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from search_spaces.errors import InputError, listing
from study.data.inspection import digest_if_readable
from study.data.patients import spelled_plainly
from study.data.rows import Listed, composed, plain
from study.data.tables import read_text

HEADINGS = ("path", "file", "filename", "name", "image", "patient", "exclude")
PADDING = '",;\t '
Meanings = dict[str, set[int]]
"""These are the indices of the images that a name means as a file, as a folder and as a patient."""


def excluded(
    file: Path,
    images: Sequence[Listed],
    root: Path,
    patient_of: Callable[[Listed], str | None],
    masks: Collection[Path],
) -> set[int]:
    """Return the indices of the images that the list in `file` names.

    Raises InputError for a line that names no image, or that could mean two things.
    """
    lines = read_text(file).splitlines()
    patients = list(map(patient_of, images))
    wanted_names = {_normalised(name) for line in lines for name in _possible_names(line) if name}
    meanings_by_name = _find_meanings(wanted_names, images, root, patients)
    name_by_line = _names_on_lines(lines, meanings_by_name)
    unlisted_ids = {patient for patient in patients if patient} - set(name_by_line.values())
    unlisted_by_spelling = defaultdict(list)
    for patient in sorted(unlisted_ids):
        unlisted_by_spelling[spelled_plainly(patient)].append(patient)

    def fault_of(name: str, meanings: Meanings) -> str | None:
        if not meanings:
            return "is no file, folder or patient of the data"
        if len(set(map(frozenset, meanings.values()))) > 1:
            return f"is a {' and a '.join(meanings)}; list the files"
        if "patient" in meanings:
            # The line may spell its only patient in another letter case.
            ids = {patients[index] for index in meanings["patient"]}
            unlisted = unlisted_by_spelling.get(spelled_plainly(name), [])
            if unlisted and len(ids.union(unlisted)) > 1:
                return f"and {unlisted[-1]!r} may be one person; list both if so, and spell them plainly apart if not"
        elif "folder" not in meanings:
            files = {images[index].file for index in meanings["file"]}
            if (count := _count_different([file for file in files if file not in masks])) > 1:
                return f"is the name of {count} different files; give the folders of each that is meant"
        return None

    faults = []
    indices: set[int] = set()
    for number, name in name_by_line.items():
        meanings = meanings_by_name.get(_normalised(name), {})
        if fault := fault_of(name, meanings):
            faults.append(f"line {number}: {name!r} {fault}")
        indices.update(*meanings.values())
    if faults:
        raise InputError(f"data.exclude: correct or remove these lines of {file}:{listing(faults)}")
    return indices


def _possible_names(line: str) -> list[str]:
    """Return the whole line and then what precedes each `#`, longest first, since a name may hold that mark too."""
    ends = [position for position, letter in enumerate(line) if letter == "#"]
    return [composed(line[:end].strip().strip(PADDING)) for end in (len(line), *reversed(ends))]


def _names_on_lines(lines: Sequence[str], known_names: Collection[str]) -> dict[int, str]:
    """Return the name on each line by the line's number, without comments, empty lines and a heading."""
    name_by_line = {}
    may_be_heading = True
    for number, line in enumerate(lines, 1):
        possible_names = _possible_names(line)
        name = next((name for name in possible_names if _normalised(name) in known_names), possible_names[-1])
        if not name:
            continue
        is_heading = may_be_heading and _normalised(possible_names[0]) in HEADINGS
        may_be_heading = False
        if _normalised(name) in known_names or not is_heading:
            name_by_line[number] = name
    return name_by_line


def _find_meanings(
    names: Collection[str], images: Sequence[Listed], root: Path, patients: Sequence[str | None]
) -> Mapping[str, Meanings]:
    """Return the meanings of those names that have any. A path from `root` means no namesake in a deeper folder."""
    meanings_by_name: dict[str, Meanings] = defaultdict(lambda: defaultdict(set))
    for index, image in enumerate(images):
        for kind, image_names in _names_by_kind(image, root, patients[index]).items():
            for name in image_names:
                if name in names:
                    meanings_by_name[name][kind].add(index)
    for name, meanings in meanings_by_name.items():
        whole_path = plain(str(root / name))
        if exact := {index for index in meanings.get("file", ()) if plain(str(images[index].file)) == whole_path}:
            meanings["file"] = exact
    return meanings_by_name


def _count_different(files: Sequence[Path]) -> int:
    """Count files of one name. Copies count once, and so do `a.png` and `a.jpg` in one folder."""
    if len({file.parent for file in files}) == 1:
        return 1
    return len({digest_if_readable(file) or file for file in files})


def _names_by_kind(image: Listed, root: Path, patient: str | None) -> dict[str, list[str]]:
    """Return every name by which a line may mean this image."""
    parts = [plain(part) for part in image.file.parts]
    path_endings = ["/".join(parts[start:]).replace("//", "/") for start in range(len(parts))]
    folders = parts[len(root.parts) : -1] if image.file.is_relative_to(root) else []
    return {
        "file": [*path_endings, plain(image.file.stem)],
        "folder": ["/".join(folders[: end + 1]) for end in range(len(folders))],
        "patient": [plain(patient)] if patient else [],
    }


def _normalised(text: str) -> str:
    return plain(text).replace("\\", "/").removeprefix("./").rstrip("/")
