"""The cohort: every distinct image with its patient and grade, known by its content and not by its path."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from search_spaces.data import PHANTOM, Data
from search_spaces.errors import InputError, listing
from study.data import phantom
from study.data.exclusions import excluded
from study.data.folders import SUFFIXES, list_folder
from study.data.grades import rank_grades, require_one_graded_level
from study.data.manifest import list_manifest
from study.data.rows import Listed, Side
from trainables.preprocessing import UNREADABLE, Preprocessing, decode, has_colour, is_saved_grey, require_plain_file

T = TypeVar("T")
R = TypeVar("R")
BATCH = 2000


@dataclass(frozen=True)
class Row:
    digest: str
    source: Path | phantom.Frame
    patient: str
    grade: int
    side: Side = None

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
    left_out: Mapping[str, int] = field(default_factory=dict)
    """The same as counts, which name no file."""

    def grade_counts(self) -> dict[str, int]:
        counts = Counter(row.grade for row in self.rows)
        return {name: counts[grade] for grade, name in enumerate(self.grades)}


def read_cohort(data: Data) -> Cohort:
    """Raises InputError for anything that would make a patient or a grade a guess."""
    if data.path == PHANTOM:
        rows = [
            Row(
                content_digest(f"{phantom.VERSION} {frame.patient} {frame.number}".encode()),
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
        raise InputError(f"data.path: {path} does not exist. Give a folder of grade folders, a manifest or phantom.")
    images, others = list_folder(path) if path.is_dir() else (list_manifest(path, data.columns), [])
    if not images:
        raise InputError(f"data.path: {path} has no images. The formats read are {', '.join(SUFFIXES)}.")
    images, unwanted = _without_exclusions(images, data)
    if path.is_dir() and not data.grades:
        require_one_graded_level(path, images)
    ranks, grades = rank_grades(images, data.grades)
    images = _with_patients(images, data)
    digests = for_each_image(lambda image: file_digest(image.file), images, lambda image: image.origin)
    # An image that is its own patient goes by its name, so that it keeps its part if its grade is corrected.
    names = Counter(name for name, _ in {(image.file.name, own) for image, own in zip(images, digests, strict=True)})
    rows = [
        Row(own, i.file, i.patient or (i.file.name if names[i.file.name] == 1 else own), ranks[i.label], i.side)
        for i, own in zip(images, digests, strict=True)
    ]
    barred = set(for_each_image(_digest_if_readable, unwanted))  # a copy elsewhere is the same image
    wanted = [row for row in rows if row.digest not in barred]
    kept, disputed = _distinct(wanted)
    reasons: dict[str, tuple[int, Sequence[object]]] = {
        "named by data.exclude, or copies of such": (len(unwanted) + len(rows) - len(wanted), []),
        "byte-identical copies, which count once": (len(wanted) - len(kept) - sum(map(len, disputed)), []),
        "under more than one grade": (sum(map(len, disputed)), [" and ".join(map(str, own)) for own in disputed]),
        "not images": (len(others), others),
    }
    left_out = {reason: count for reason, (count, _) in reasons.items() if count}
    notes = [f"Left out {count} files that are {why}.{listing(reasons[why][1])}" for why, count in left_out.items()]
    channels = 3 if any(map(_is_coloured, kept)) else 1
    return Cohort(kept, grades, Preprocessing(data.image_size, channels, data.crop), notes, left_out)


def for_each_image(action: Callable[[T], R], images: Sequence[T], origin: Callable[[T], str] = str) -> list[R]:
    """Apply `action` in threads. Raises one InputError that lists every image it could not read."""

    def attempt(image: T) -> R | Exception:
        try:
            return action(image)
        except UNREADABLE as error:
            return error.with_traceback(None)

    with ThreadPoolExecutor() as pool:  # in batches, since each task that waits holds a few kilobytes
        results = [own for at in range(0, len(images), BATCH) for own in pool.map(attempt, images[at : at + BATCH])]
    if faults := [f"{origin(i)}: {r}" for i, r in zip(images, results, strict=True) if isinstance(r, Exception)]:
        raise InputError(f"{len(faults)} of the images cannot be used. Restore or remove them:{listing(faults, 200)}")
    return results  # type: ignore[return-value]


def file_digest(file: Path) -> str:
    """Raises OSError or ValueError if it cannot be read."""
    require_plain_file(file)
    return content_digest(file.read_bytes())


def _digest_if_readable(image: Listed) -> str | None:
    with suppress(*UNREADABLE):
        return file_digest(image.file)
    return None


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _is_coloured(row: Row) -> bool:
    assert isinstance(row.source, Path)
    try:
        return not is_saved_grey(row.source) and has_colour(decode(row.source))
    except UNREADABLE:  # decoding them all lists every such image at once
        return False


def _patient_of(image: Listed, data: Data) -> str | None:
    if not data.patient_pattern:
        return image.patient
    found = re.search(data.patient_pattern, image.file.name)
    return found and found[min(1, found.re.groups)]


def _without_exclusions(images: list[Listed], data: Data) -> tuple[list[Listed], list[Listed]]:
    if not data.exclude:
        return images, []
    root = Path(data.path) if Path(data.path).is_dir() else Path(data.path).parent
    named = excluded(Path(data.exclude), images, root, lambda image: _patient_of(image, data))
    return [own for index, own in enumerate(images) if index not in named], [images[index] for index in named]


def _with_patients(images: list[Listed], data: Data) -> list[Listed]:
    if data.patient_pattern:
        images = [replace(image, patient=_patient_of(image, data)) for image in images]
        if missed := [image.file for image in images if not image.patient]:
            raise InputError(f"data.patient_pattern '{data.patient_pattern}' finds no patient in:{listing(missed, 5)}")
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


def _distinct(rows: Sequence[Row]) -> tuple[list[Row], list[list[Row]]]:
    """Each content once, so that no copy can sit on the other side of a split, and those with several grades."""
    copies = defaultdict(list)
    for row in rows:
        copies[row.digest].append(row)
    kept, disputed = [], []
    for _, same in sorted(copies.items()):
        if len({row.grade for row in same}) > 1:
            disputed.append(same)
        else:
            kept.append(min(same, key=lambda row: (row.side != "test", row.patient, row.side is None)))
    return kept, disputed
