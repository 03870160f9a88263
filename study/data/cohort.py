"""Read the cohort: every distinct image with its patient and grade, known by its content and not by its path."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from search_spaces.data import LIMUC_CROP, LIMUC_SIDE, PHANTOM, Data
from search_spaces.errors import InputError, listing
from study.data import phantom
from study.data.exclusions import excluded
from study.data.folders import FORMATS, has_picture_suffix, list_folder
from study.data.grades import rank_grades, require_one_graded_level
from study.data.inspection import Inspection, content_digest, digest_if_readable, for_each_image, inspect_content
from study.data.manifest import list_manifest
from study.data.masks import find_masks
from study.data.patients import PatientFinder
from study.data.rows import Listed, Side
from study.data.sets import Sets
from study.data.twin_groups import TooManyTwins, join_patients, oversized_group
from study.data.twins import find_twins, is_blank, twin_sets
from trainables.decoding import is_dicom, read_image_file
from trainables.preprocessing import Preprocessing
from trainables.value_range import ValueRange

MOST_COLOUR_IN_GREY = 0.01
LEAST_KEPT_BY_PRESETS_CROP = 1 / 3
COPY_PRIORITY: dict[Side, int] = {"train": 0, "validation": 1, "test": 2, None: 3}
"""Of an image's equal copies, the lowest here is kept. So one that was marked for training leaves the held-out sets."""


@dataclass(frozen=True)
class Row:
    """A row is one image of the cohort, with its patient, its grade and the set that the data puts it in."""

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
        """Load or draw the image, and return it as the models see it."""
        if isinstance(self.source, Path):
            return preprocessing.load(self.source)
        return preprocessing(self.source.render(preprocessing.size))


@dataclass(frozen=True)
class Cohort:
    """A cohort holds the distinct images of a study, and what was found while reading them."""

    rows: Sequence[Row]
    """The rows are in the order of their digests, which no renaming or moving changes."""
    grades: Sequence[str]
    preprocessing: Preprocessing
    notes: Sequence[str] = ()
    """The notes tell the user what was left out or decided, and why."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """This counts the files that were left out, by reason. It names no file."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """This maps each patient whom twins join to others to the first patient of that group."""
    twins: int = 0
    """This many images have a twin under another patient."""
    copied_from: Mapping[Side, int] = field(default_factory=dict)
    """For each of the data's own sets, this counts the files dropped as copies of images in an earlier set."""
    tests_on_validation: bool = False
    """This is true if the rows of the test set are those that the data calls its validation set."""

    def grade_counts(self) -> dict[str, int]:
        counts = Counter(row.grade for row in self.rows)
        return {name: counts[grade] for grade, name in enumerate(self.grades)}

    def group_of(self, patient: str) -> str:
        """Return the patient's group of twins. A patient without twins is a group alone."""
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
    cohort = _with_channels(cohort, data.channels or channels)
    return _with_twins(cohort, copies, data.largest_twin_group)


def read_distinct(data: Data, known: Mapping[str, Inspection] = {}) -> tuple[Cohort, list[list[Row]]]:
    """Read a folder or manifest. Return a cohort in which equal pixels count once, and each set of equal copies."""
    images, excluded_images, skipped_files = _list_images(data)
    ranks, grades = rank_grades(images, data.grades)
    preprocessing = _preprocessing(data)
    inspections, misnamed_dicoms = _inspect_images(images, preprocessing, known)
    if misnamed_dicoms:
        # Their Patient IDs count, and only reading the files has shown that they have any.
        images, excluded_images, skipped_files = _list_images(data, misnamed_dicoms)
    rows = _make_rows(images, inspections, ranks)

    # A copy of an excluded file, wherever it lies, is the same file.
    excluded_digests = set(for_each_image(digest_if_readable, [image.file for image in excluded_images]))
    included = [row for row in rows if row.digest not in excluded_digests]
    copy_sets = _group_by_pixels(included)
    disputed = [copies for copies in copy_sets if len({row.grade for row in copies}) > 1]
    agreed = [copies for copies in copy_sets if len({row.grade for row in copies}) == 1]
    kept = sorted((copies[0] for copies in agreed), key=lambda row: row.digest)

    excluded_count = len(excluded_images) + len(rows) - len(included)
    copy_count = sum(map(len, agreed)) - len(kept)
    reasons: dict[str, tuple[int, Sequence[object]]] = {
        "named by data.exclude, or copies of such": (excluded_count, []),
        "copies with the same pixels, which count once": (copy_count, []),
        "under more than one grade": (sum(map(len, disputed)), [_name_all(copies) for copies in disputed]),
        **{reason: (len(files), files) for reason, files in skipped_files.items()},
    }
    left_out = {}
    notes = []
    for reason, (count, examples) in reasons.items():
        if count:
            left_out[reason] = count
            notes.append(f"Left out {count} files that are {reason}.{listing(examples)}")

    copied_from: Counter[Side] = Counter()
    for kept_copy, *dropped_copies in agreed:
        copied_from.update(row.side for row in dropped_copies if row.side != kept_copy.side)
    cohort = Cohort(kept, grades, preprocessing, notes, left_out, copied_from=copied_from)
    return cohort, [copies for copies in copy_sets if len(copies) > 1]


def _inspect_images(
    images: Sequence[Listed], preprocessing: Preprocessing, known: Mapping[str, Inspection]
) -> tuple[dict[Path, Inspection], set[Path]]:
    """Return each file's inspection, and the DICOM files that are named as another format."""
    misnamed_dicoms = set()

    def inspect_image(image: Listed) -> tuple[Path, Inspection]:
        content = read_image_file(image.file)
        if is_dicom(content) and has_picture_suffix(image.file):
            misnamed_dicoms.add(image.file)
        return image.file, inspect_content(content, preprocessing, known)

    inspections = dict(for_each_image(inspect_image, images, lambda image: image.origin))
    return inspections, misnamed_dicoms


def _make_rows(images: Sequence[Listed], inspections: Mapping[Path, Inspection], ranks: Mapping[str, int]) -> list[Row]:
    inspected = [(image, inspections[image.file]) for image in images]
    names_and_digests = {(image.file.name, inspection.digest) for image, inspection in inspected}
    images_per_name = Counter(name for name, _ in names_and_digests)
    rows = []
    for image, inspection in inspected:
        if image.patient:
            patient = image.patient
        elif images_per_name[image.file.name] == 1:
            # An image that is its own patient goes by its name, so that it keeps its part if its grade is corrected.
            patient = image.file.name
        else:
            patient = inspection.digest
        rows.append(Row(inspection.digest, image.file, patient, ranks[image.label], image.side, inspection))
    return rows


def _group_by_pixels(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the rows that have equal pixels. The copy to keep comes first in each group."""
    by_pixels = defaultdict(list)
    for row in sorted(rows, key=lambda row: (COPY_PRIORITY[row.side], row.patient, row.digest)):
        by_pixels[row.inspection.pixel_digest].append(row)
    return list(by_pixels.values())


def _name_all(rows: Sequence[Row]) -> str:
    return " and ".join(map(str, rows))


def _preprocessing(data: Data) -> Preprocessing:
    crop = LIMUC_SIDE if data.crop == LIMUC_CROP else data.crop
    value_range: ValueRange = data.value_range or "auto"
    return Preprocessing(
        size=data.image_size,
        channels=data.channels or 3,
        crop=crop,
        aspect=data.aspect,
        value_range=value_range,
        takes_first_frame=data.frames == "first",
    )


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


def _list_images(
    data: Data, dicom_files: Collection[Path] = ()
) -> tuple[list[Listed], list[Listed], dict[str, list[Path]]]:
    """Return the images with their patients and sets, those that `data.exclude` names, and other files by kind."""
    path = Path(data.path)
    sets = Sets(data.sets)
    if not path.exists():
        raise InputError(f"data.path: {path} does not exist. Give a folder of grade folders, a manifest or phantom.")
    if path.is_dir():
        root = path
        images, other_files = list_folder(path)
    else:
        root = path.parent
        images = list_manifest(path, data, sets)
        other_files = []
    if not images:
        raise InputError(f"data.path: {path} has no images. The formats read are {FORMATS}.")

    # Masks are found first, since one whose image is excluded would pass for an image.
    masks = set()
    if path.is_dir() and data.masks != "include":
        masks = find_masks([image.file for image in images], path)
    patient_finder = PatientFinder(images, data, dicom_files)
    excluded_images = []
    if data.exclude:
        excluded_indices = excluded(Path(data.exclude), images, root, patient_finder.patient_of, masks)
        excluded_images = [images[index] for index in excluded_indices]
        images = [image for index, image in enumerate(images) if index not in excluded_indices]
        masks -= {image.file for image in excluded_images}
    if masks and data.masks is None:
        raise InputError(
            f"{len(masks)} files are named like segmentation masks of the images beside them. Set data.masks: exclude "
            f"if they are masks, or include if they are images to grade:{listing(sorted(masks), 5)}"
        )
    if path.is_dir():
        images = [image for image in images if image.file not in masks]
        images = sets.by_folders(images, path)
        if not data.grades:
            require_one_graded_level(path, images)
    sets.require_all_met()
    skipped_files = {"masks": sorted(masks), "not images": other_files}
    return patient_finder.with_patients(images), excluded_images, skipped_files


def _with_channels(cohort: Cohort, channels: int | None) -> Cohort:
    """Settle whether the cohort is grey or in colour, unless `channels` already says so."""
    coloured = [row for row in cohort.rows if row.inspection.has_colour]
    if channels is None:
        channels = 3 if len(coloured) > MOST_COLOUR_IN_GREY * len(cohort.rows) else 1
    notes = list(cohort.notes)
    if channels == 1 and coloured:
        notes.append(
            f"The cohort is grey, so {len(coloured)} files with colour are read as grey.{listing(coloured, 5)}"
        )
    return replace(cohort, preprocessing=replace(cohort.preprocessing, channels=channels), notes=notes)


def _with_twins(cohort: Cohort, copy_sets: Sequence[Sequence[Row]], largest_group: int | None) -> Cohort:
    """Group the patients who share a picture. Raises TooManyTwins if a group is too large to split around.

    A picture that more than `largest_group` patients have is taken for look-alikes, and joins nobody.
    """
    joining = []
    look_alikes = []
    for copies in _pictures_of_several_patients(cohort.rows, copy_sets):
        if largest_group is not None and len(_patients_of(copies)) > largest_group:
            look_alikes.append(copies)
        else:
            joining.append(copies)
    groups = join_patients(map(_patients_of, joining))

    if patients := oversized_group(groups, [row.patient for row in cohort.rows], largest_group):
        examples = [copies for copies in joining if copies[0].patient in patients]
        examples.sort(key=len, reverse=True)
        raise TooManyTwins(
            f"Copies of the same pictures join {len(patients)} patients, who hold too many of the images to be kept on "
            "one side of a split. Correct their ids, or list the copies in data.exclude. If they only look alike, set "
            f"data.largest_twin_group below {len(_patients_of(examples[0]))}, to the most patients that true copies of "
            "one picture may join." + _list_examples(examples),
            [[row.inspection.thumbnail for row in copies] for copies in examples],
        )
    twin_count = len({row.source for copies in joining for row in copies})
    notes = list(cohort.notes)
    if joining:
        notes.append(
            f"{twin_count} files show a picture that another patient has too. The {len(groups)} patients whom they "
            f"join are kept together, in {len(set(groups.values()))} groups." + _list_examples(joining)
        )
    if look_alikes:
        notes.append(
            f"{len(look_alikes)} pictures each have more patients than data.largest_twin_group, so they are taken for "
            "look-alikes and join nobody." + _list_examples(look_alikes)
        )
    return replace(cohort, groups=groups, twins=twin_count, notes=notes)


def _list_examples(pictures: Sequence[Sequence[Row]]) -> str:
    return listing([_name_all(copies[:3]) for copies in pictures], 5)


def _pictures_of_several_patients(rows: Sequence[Row], copy_sets: Sequence[Sequence[Row]]) -> list[Sequence[Row]]:
    """Return the sets of twins, and of equal copies that are not blank, which span more than one patient."""
    pairs = find_twins([row.inspection.thumbnail for row in rows])
    by_picture = defaultdict(list)
    for row, picture in zip(rows, twin_sets(len(rows), pairs), strict=True):
        by_picture[picture].append(row)
    near_copies = [copies for copies in by_picture.values() if len(copies) > 1]
    equal_copies = [copies for copies in copy_sets if not is_blank(copies[0].inspection.thumbnail)]
    return [copies for copies in (*near_copies, *equal_copies) if len(_patients_of(copies)) > 1]


def _patients_of(rows: Sequence[Row]) -> set[str]:
    return {row.patient for row in rows}
