"""The cohort: every distinct image with its patient and grade, known by its content and not by its path."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from search_spaces.data import LIMUC_CROP, LIMUC_SIDE, PHANTOM, Data
from search_spaces.errors import InputError, listing
from study.data import phantom
from study.data.exclusions import excluded
from study.data.folders import FORMATS, list_folder
from study.data.grades import rank_grades, require_one_graded_level
from study.data.inspection import Inspection, content_digest, for_each_image, inspect_file
from study.data.manifest import list_manifest
from study.data.masks import find_masks
from study.data.patients import PatientFinder
from study.data.rows import Listed, Side
from study.data.sets import Sets
from study.data.twin_groups import TooManyTwins, join_patients, oversized_group
from study.data.twins import are_blank, find_twins, twin_sets
from trainables.decoding import UNREADABLE, read_image_file
from trainables.preprocessing import Preprocessing
from trainables.value_range import ValueRange

MOST_COLOUR_IN_GREY = 0.01
LEAST_KEPT_BY_PRESETS_CROP = 1 / 3
KEPT_COPY: dict[Side, int] = {"train": 0, "validation": 1, "test": 2, None: 3}
"""Which of an image's equal copies is kept: one that was marked for training leaves the held-out sets."""


@dataclass(frozen=True)
class Row:
    digest: str
    source: Path | phantom.Frame
    patient: str
    grade: int
    side: Side = None
    inspection: Inspection = Inspection("", b"")  # noqa: RUF009
    """It is empty for the phantom, which has no files."""

    def __str__(self) -> str:
        return str(self.source)

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        if isinstance(self.source, Path):
            return preprocessing.load(self.source)
        return preprocessing(self.source.render(preprocessing.size))


@dataclass(frozen=True)
class Cohort:
    rows: Sequence[Row]
    """In the order of their digests, which no renaming or moving changes."""
    grades: Sequence[str]
    preprocessing: Preprocessing
    notes: Sequence[str] = ()
    """What was left out or decided, and why."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many files were left out, by reason. It names no file."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """For each patient whom twins join to others, the first of them."""
    twins: int = 0
    """How many images have a twin under another patient."""
    copied_from: Mapping[Side, int] = field(default_factory=dict)
    """For each of the data's own sets, how many of its files were dropped as copies of images in an earlier set."""
    tests_on_validation: bool = False
    """Whether the rows of the test set are those that the data calls its validation set."""

    def grade_counts(self) -> dict[str, int]:
        counts = Counter(row.grade for row in self.rows)
        return {name: counts[grade] for grade, name in enumerate(self.grades)}

    def group_of(self, patient: str) -> str:
        return self.groups.get(patient, patient)


def read_cohort(data: Data, known: Mapping[str, Inspection] = {}, channels: int | None = None) -> Cohort:
    """Read every image, and find the twins. Raises InputError for anything that would make a patient or grade a guess.

    Files whose digests are `known` are not decoded again. `channels` are those that the study has had so far.
    """
    if data.path == PHANTOM:
        return _phantom_cohort(data)
    cohort, copies = read_distinct(data, known)
    if synthetic := [row for row in cohort.rows if row.inspection.is_synthetic]:
        raise InputError(
            f"{len(synthetic)} files in data.path are marked as generated, and would pass for real images. Move them "
            f"away, or list them in data.exclude:{listing(synthetic, 5)}"
        )
    if data.crop == LIMUC_CROP:
        _require_frames_like_limucs(cohort.rows)
    return _with_twins(_with_channels(cohort, data.channels or channels), copies, data.largest_twin_group)


def read_distinct(data: Data, known: Mapping[str, Inspection] = {}) -> tuple[Cohort, list[list[Row]]]:
    """The images of a folder or manifest with equal pixels counted once, and each set of such equal copies."""
    images, unwanted, passed_over = _list_images(data)
    ranks, grades = rank_grades(images, data.grades)
    preprocessing = _preprocessing(data)
    inspections = for_each_image(
        lambda image: inspect_file(image.file, preprocessing, known), images, lambda image: image.origin
    )
    # An image that is its own patient goes by its name, so that it keeps its part if its grade is corrected.
    named_contents = {(image.file.name, found.digest) for image, found in zip(images, inspections, strict=True)}
    namesakes = Counter(name for name, _ in named_contents)
    rows = []
    for image, found in zip(images, inspections, strict=True):
        patient = image.patient or (image.file.name if namesakes[image.file.name] == 1 else found.digest)
        rows.append(Row(found.digest, image.file, patient, ranks[image.label], image.side, found))

    barred = set(for_each_image(_digest_if_readable, unwanted))  # a copy elsewhere is the same file
    wanted = [row for row in rows if row.digest not in barred]
    by_pixels = defaultdict(list)
    for row in sorted(wanted, key=lambda row: (KEPT_COPY[row.side], row.patient, row.digest)):
        by_pixels[row.inspection.pixel_digest].append(row)
    disputed = [same for same in by_pixels.values() if len({row.grade for row in same}) > 1]
    agreed = [same for same in by_pixels.values() if len({row.grade for row in same}) == 1]
    kept = sorted((same[0] for same in agreed), key=lambda row: row.digest)

    reasons: dict[str, tuple[int, Sequence[object]]] = {
        "named by data.exclude, or copies of such": (len(unwanted) + len(rows) - len(wanted), []),
        "copies with the same pixels, which count once": (sum(map(len, agreed)) - len(kept), []),
        "under more than one grade": (sum(map(len, disputed)), [" and ".join(map(str, same)) for same in disputed]),
        **{reason: (len(files), files) for reason, files in passed_over.items()},
    }
    left_out = {reason: count for reason, (count, _) in reasons.items() if count}
    notes = [f"Left out {count} files that are {why}.{listing(reasons[why][1])}" for why, count in left_out.items()]
    copied_from = Counter(row.side for same in agreed for row in same if row.side != same[0].side)
    cohort = Cohort(kept, grades, preprocessing, notes, left_out, copied_from=copied_from)
    return cohort, [same for same in by_pixels.values() if len(same) > 1]


def _preprocessing(data: Data) -> Preprocessing:
    crop = LIMUC_SIDE if data.crop == LIMUC_CROP else data.crop
    value_range: ValueRange = data.value_range or "auto"
    return Preprocessing(data.image_size, data.channels or 3, crop, data.aspect, value_range, data.frames == "first")


def _require_frames_like_limucs(rows: Sequence[Row]) -> None:
    """The full-size presets crop for LIMUC, and would keep a speck of a radiograph."""
    for row in rows:
        width, height = row.inspection.width, row.inspection.height
        if LEAST_KEPT_BY_PRESETS_CROP * width * height > LIMUC_SIDE**2:
            raise InputError(
                f"data.crop: limuc keeps the central {LIMUC_SIDE} pixels of LIMUC's 352x288 frames, but {row} has "
                f"{width}x{height}. Set data.crop to null for whole images, or to the part that you want."
            )


def _phantom_cohort(data: Data) -> Cohort:
    rows = []
    for frame in phantom.frames(data.phantom_patients, seed=0):
        digest = content_digest(f"{phantom.VERSION} {frame.patient} {frame.number}".encode())
        rows.append(Row(digest, frame, f"P{frame.patient}", frame.grade))
    grades = [str(grade) for grade in range(phantom.WORST + 1)]
    return Cohort(sorted(rows, key=lambda row: row.digest), grades, _preprocessing(data))


def _list_images(data: Data) -> tuple[list[Listed], list[Listed], dict[str, list[Path]]]:
    """The images with their patients and sets, those that `data.exclude` names, and other files by what they are."""
    path, sets = Path(data.path), Sets(data.sets)
    if not path.exists():
        raise InputError(f"data.path: {path} does not exist. Give a folder of grade folders, a manifest or phantom.")
    images, others = list_folder(path) if path.is_dir() else (list_manifest(path, data, sets), [])
    if not images:
        raise InputError(f"data.path: {path} has no images. The formats read are {FORMATS}.")
    finder, unwanted, masks = PatientFinder(images, data), [], set()
    if data.exclude:
        named = excluded(Path(data.exclude), images, path if path.is_dir() else path.parent, finder.patient_of)
        unwanted = [images[index] for index in named]
        images = [image for index, image in enumerate(images) if index not in named]
    if path.is_dir():
        masks = _unwanted_masks(images, path, data)
        images = sets.by_folders([image for image in images if image.file not in masks], path)
        if not data.grades:
            require_one_graded_level(path, images)
    sets.require_all_met()
    return finder.with_patients(images), unwanted, {"masks": sorted(masks), "not images": others}


def _unwanted_masks(images: Sequence[Listed], root: Path, data: Data) -> set[Path]:
    masks = set() if data.masks == "include" else find_masks([image.file for image in images], root)
    if masks and data.masks is None:
        raise InputError(
            f"{len(masks)} files are named like segmentation masks of the images beside them. Set data.masks: exclude "
            f"if they are masks, or include if they are images to grade:{listing(sorted(masks), 5)}"
        )
    return masks


def _digest_if_readable(image: Listed) -> str | None:
    with suppress(*UNREADABLE):
        return content_digest(read_image_file(image.file))
    return None


def _with_channels(cohort: Cohort, channels: int | None) -> Cohort:
    coloured = [row for row in cohort.rows if row.inspection.has_colour]
    if channels is None:
        channels = 3 if len(coloured) > MOST_COLOUR_IN_GREY * len(cohort.rows) else 1
    notes = list(cohort.notes)
    if channels == 1 and coloured:
        notes.append(
            f"The cohort is grey, so {len(coloured)} files with colour are read as grey.{listing(coloured, 5)}"
        )
    return replace(cohort, preprocessing=replace(cohort.preprocessing, channels=channels), notes=notes)


def _with_twins(cohort: Cohort, copies: Sequence[Sequence[Row]], largest_group: int | None) -> Cohort:
    rows = cohort.rows
    pairs = find_twins([row.inspection.thumbnail for row in rows])
    by_picture = defaultdict(list)
    for row, picture in zip(rows, twin_sets(len(rows), pairs), strict=True):
        by_picture[picture].append(row)
    near_copies = [same for same in by_picture.values() if len(same) > 1]
    equal_copies = [same for same in copies if not are_blank([same[0].inspection.thumbnail])[0]]
    shared = [same for same in (*near_copies, *equal_copies) if len({row.patient for row in same}) > 1]
    groups = join_patients(({row.patient for row in same} for same in shared), largest_group)

    if largest_group is None and (patients := oversized_group(groups, [row.patient for row in rows])):
        examples = sorted((same for same in shared if same[0].patient in patients), key=len, reverse=True)
        raise TooManyTwins(
            f"Copies of the same pictures join {len(patients)} patients, who hold too many of the images to be kept on "
            "one side of a split. Correct their ids, or list the copies in data.exclude. If they only look alike, set "
            "data.largest_twin_group to the most patients that true copies may join."
            + listing([" and ".join(map(str, same[:3])) for same in examples], 5),
            [[row.inspection.thumbnail for row in same] for same in examples],
        )
    joining = [same for same in shared if same[0].patient in groups]
    twins = len({row.source for same in joining for row in same})
    notes = list(cohort.notes)
    if joining:
        notes.append(
            f"{twins} files show a picture that another patient has too. The {len(groups)} patients whom they join "
            f"are kept together, in {len(set(groups.values()))} groups."
            + listing([" and ".join(map(str, same[:3])) for same in joining], 5)
        )
    return replace(cohort, groups=groups, twins=twins, notes=notes)
