"""The cohort: every distinct image with its patient and grade, known by its content and not by its path."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from search_spaces.errors import InputError, listing
from search_spaces.settings import PHANTOM, Data
from study.data import phantom
from study.data.folders import SUFFIXES, list_folder
from study.data.grades import rank_grades, require_one_graded_level
from study.data.manifest import list_manifest
from study.data.rows import Listed
from trainables.preprocessing import UNREADABLE, Preprocessing, decode, has_colour, is_saved_grey

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Row:
    digest: str
    source: Path | phantom.Frame
    patient: str
    grade: int
    test: bool = False

    def __str__(self) -> str:
        return str(self.source)

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        source = self.source
        return preprocessing(decode(source) if isinstance(source, Path) else source.render(preprocessing.size))


@dataclass(frozen=True)
class Cohort:
    rows: Sequence[Row]
    """In the order of their digests, which no renaming or moving changes."""
    grades: Sequence[str]
    preprocessing: Preprocessing
    notes: Sequence[str] = ()
    """What was left out, and why."""

    def grade_counts(self) -> dict[str, int]:
        counts = Counter(row.grade for row in self.rows)
        return {name: counts[grade] for grade, name in enumerate(self.grades)}


def read_cohort(data: Data) -> Cohort:
    """Raises InputError for anything that would make a patient or a grade a guess."""
    if data.path == PHANTOM:
        rows = [
            Row(
                _digest(f"{phantom.VERSION} {frame.patient} {frame.number}".encode()),
                frame,
                f"P{frame.patient}",
                frame.grade,
            )
            for frame in phantom.frames(data.phantom_patients, seed=0)
        ]
        grades = [str(grade) for grade in range(phantom.WORST + 1)]
        return Cohort(sorted(rows, key=lambda row: row.digest), grades, Preprocessing(data.image_size, 3, data.crop))
    path = Path(data.path)
    if not path.exists():
        raise InputError(
            f"data.path: {path} does not exist. Give a folder of grade folders, a CSV manifest or phantom."
        )
    images, others = list_folder(path) if path.is_dir() else (list_manifest(path), [])
    if not images:
        raise InputError(f"data.path: {path} has no images. The formats read are {', '.join(SUFFIXES)}.")
    if path.is_dir() and not data.grades:
        require_one_graded_level(path, images)
    ranks, grades = rank_grades(images, data.grades)
    images = _with_patients(images, data)
    digests = for_each_image(lambda image: _digest(image.file.read_bytes()), images, lambda image: image.origin)
    # An image that is its own patient goes by its name, so that it keeps its part if its grade is corrected.
    names = Counter(name for name, _ in {(image.file.name, own) for image, own in zip(images, digests, strict=True)})
    rows = [
        Row(own, i.file, i.patient or (i.file.name if names[i.file.name] == 1 else own), ranks[i.label], i.test)
        for i, own in zip(images, digests, strict=True)
    ]
    rows, notes = _distinct(rows)
    if others:
        notes.append(f"Passed over {len(others)} files that are not images:{listing(others, 3)}")
    channels = 3 if any(map(_is_coloured, rows)) else 1
    return Cohort(rows, grades, Preprocessing(data.image_size, channels, data.crop), notes)


def for_each_image(action: Callable[[T], R], images: Sequence[T], origin: Callable[[T], str] = str) -> list[R]:
    """Apply `action` in threads. Raises one InputError that lists every image it could not read."""

    def attempt(image: T) -> R | Exception:
        try:
            return action(image)
        except UNREADABLE as error:
            return error.with_traceback(None)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(attempt, images))
    if faults := [f"{origin(i)}: {r}" for i, r in zip(images, results, strict=True) if isinstance(r, Exception)]:
        raise InputError(f"{len(faults)} of the images cannot be used. Restore or remove them:{listing(faults, 200)}")
    return results  # type: ignore[return-value]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _is_coloured(row: Row) -> bool:
    assert isinstance(row.source, Path)
    try:
        return not is_saved_grey(row.source) and has_colour(decode(row.source))
    except UNREADABLE:  # decoding them all lists every such image at once
        return False


def _with_patients(images: list[Listed], data: Data) -> list[Listed]:
    if data.patient_pattern:
        pattern = re.compile(data.patient_pattern)
        found = [pattern.search(image.file.name) for image in images]
        images = [replace(i, patient=f and f[min(1, pattern.groups)]) for i, f in zip(images, found, strict=True)]
        if missed := [image.file for image in images if not image.patient]:
            raise InputError(f"data.patient_pattern '{pattern.pattern}' finds no patient in:{listing(missed, 5)}")
    elif not data.one_image_per_patient and (unknown := [image for image in images if not image.patient]):
        raise InputError(
            f"{len(unknown)} images, such as {unknown[0].file.name}, have no patient id, so one patient could be both "
            "trained and tested on. Set data.patient_pattern to a regular expression on the file name, such as "
            "'^(\\d+)_', or use a manifest with a patient column. If no two images share a patient, set "
            "data.one_image_per_patient: true."
        )
    spellings: dict[str, Listed] = {}
    for image in images:
        if image.patient:
            # A spreadsheet turns 007 into 7 or 7.0. Two people or one? A wrong guess would leak.
            first = spellings.setdefault(re.sub(r"^0+|\.0+$", "", image.patient.casefold()), image)
            if first.patient != image.patient:
                raise InputError(
                    f"Patients {first.patient!r} ({first.origin}) and {image.patient!r} ({image.origin}) may be one "
                    "person. Spell them alike if so, and plainly apart if not."
                )
    return images


def _distinct(rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """Each content once, so that no copy can sit on the other side of a split."""
    copies = defaultdict(list)
    for row in rows:
        copies[row.digest].append(row)
    kept, disputed, repeats = [], [], 0
    for _, same in sorted(copies.items()):
        if len({row.grade for row in same}) > 1:
            disputed.append(" and ".join(map(str, same)))
        else:
            kept.append(min(same, key=lambda row: (not row.test, row.patient)))
            repeats += len(same) - 1
    notes = [f"Counted {repeats} byte-identical copies once."] if repeats else []
    if disputed:
        notes.append(f"Left out {len(disputed)} images that stand under more than one grade:{listing(disputed)}")
    return kept, notes
