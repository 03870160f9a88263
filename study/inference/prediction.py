"""Grading images from elsewhere with a study's models, and scoring them if they have grades."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from analysis.predictions import Predictions, evaluate
from analysis.tables import to_csv
from search_spaces.data import Data
from search_spaces.errors import InputError
from study.data.folders import FORMATS, is_dicom_file, is_image_file, list_folder
from study.data.grades import rank_among
from study.data.inspection import Inspection, for_each_image, inspect_file
from study.data.manifest import list_manifest
from study.data.masks import find_masks
from study.data.patients import PatientFinder
from study.data.rows import Listed
from study.data.twins import find_twins, twin_sets
from study.inference.familiarity import Familiarity, SharedIds
from study.results.entry import Entry
from study.workspace.outputs import require_replaceable, write_output
from trainables.regressor.ensemble import CHUNK, Ensemble

COLUMNS = ["path", "severity", "grade", "spread", "trained_on", "true_grade", "unlike"]


@dataclass
class Graded:
    table: pd.DataFrame
    """A row per image: `path`, `severity`, `grade`, `spread`, `trained_on`, `true_grade` if any has one, `unlike`."""
    evaluation: dict[str, Any] | None = None
    """The scores of the images that have a grade and that no model trained on, each counted once."""
    notes: list[str] = field(default_factory=list)

    def csv(self) -> str:
        return to_csv(self.table)

    def save(self, file: str | Path, force: bool = False) -> None:
        """Write the table as CSV. Without `force`, the only file that it replaces is an earlier such table."""
        require_replaceable(Path(file), is_table_of_grades, force)
        write_output(Path(file), self.csv().encode(errors="backslashreplace"))

    def to_dict(self) -> dict[str, Any]:
        rows = self.table.astype(object).where(self.table.notna(), None).to_dict("records")
        left_out = int(self.table["trained_on"].sum())
        return {"predictions": rows, "evaluation": self.evaluation, "trained_on": left_out, "notes": self.notes}


def is_table_of_grades(file: Path) -> bool:
    """True if the file has the columns that `Graded.save` writes, and none that a user added."""
    with file.open(encoding="utf-8") as opened:
        header = opened.readline(1000).rstrip("\n").split(",")
    return header[:5] == COLUMNS[:5] and set(header) <= set(COLUMNS)


def predict(
    entry: Entry,
    paths: Sequence[str | Path],
    fold: int | None = None,
    score: bool = True,
    shared_ids: SharedIds | None = None,
) -> Graded:
    """Grade the images in `paths`, which are image files, folders and manifests.

    With `score`, the grades are scored against those in a manifest's column or in the names of grade folders.
    """
    if shared_ids not in (None, *get_args(SharedIds)):
        raise InputError(f"shared_ids: {shared_ids!r} is neither same nor different.")
    grader = entry.regressor(fold)
    notes: list[str] = []
    listed = [pair for path in paths for pair in _list_with_grades(Path(path), entry, score, notes)]
    if not listed:
        raise InputError(f"There are no images to grade. The formats read are {FORMATS}.")
    images = [image for image, _ in listed]
    truth = pd.Series([grade for _, grade in listed], dtype="Int64")

    # Every unreadable file is named at once, before any is graded.
    inspections = for_each_image(
        lambda image: inspect_file(image.file, grader.preprocessing), images, lambda image: image.origin
    )
    images = _with_patients(images, entry.result.settings.data)
    familiarity = Familiarity(entry, fold)
    are_copies = familiarity.are_copies(images, inspections)
    are_of_seen_patients = familiarity.are_of_seen_patients(images, are_copies, truth.notna().to_numpy(), shared_ids)

    table, unlike = _grade_in_chunks(grader, familiarity, images, inspections)
    table["trained_on"] = are_copies | are_of_seen_patients
    grades = entry.result.record.grades
    if truth.notna().any():
        table["true_grade"] = [None if grade is None else grades[grade] for _, grade in listed]
    table["unlike"] = unlike
    if count := sum(map(bool, unlike)):
        notes.append(f"{count} images are unlike the training images, so their grades mean little. `unlike` says how.")
    if truth.isna().all():
        return Graded(table, None, notes)

    left_out = {
        "that the models trained on, or copies of such": are_copies,
        "of patients that the models trained on": are_of_seen_patients,
        "without a grade": truth.isna().to_numpy(),
        "that are marked as generated": np.array([image.is_synthetic for image in inspections]),
    }
    evaluation = _evaluate(table["severity"], truth, _picture_numbers(inspections), left_out, len(grades), notes)
    return Graded(table, evaluation, notes)


def _with_patients(images: Sequence[Listed], data: Data) -> list[Listed]:
    """Give each image its patient, where one can be told. A DICOM file has a Patient ID whatever it is named."""
    dicom_files = {image.file for image in images if data.dicom_ids and is_dicom_file(image.file)}
    finder = PatientFinder(images, data, dicom_files)
    return [replace(image, patient=finder.patient_of(image)) for image in images]


def _grade_in_chunks(
    grader: Ensemble, familiarity: Familiarity, images: Sequence[Listed], inspections: Sequence[Inspection]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of paths and grades, and the ways in which each image is unlike the training images."""
    tables = []
    unlike = []
    for start in range(0, len(images), CHUNK):
        chunk = slice(start, start + CHUNK)
        pixels = np.stack(for_each_image(grader.preprocessing.load, [image.file for image in images[chunk]]))
        tables.append(grader.grade(pixels))
        unlike += familiarity.unlikeness(inspections[chunk], pixels)
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "path", [str(image.file) for image in images])
    return table, unlike


def _evaluate(
    severities: pd.Series,
    truth: pd.Series,
    pictures: pd.Series,
    left_out: dict[str, np.ndarray],
    grade_count: int,
    notes: list[str],
) -> dict[str, Any] | None:
    """Score each picture once, except the images that `left_out` marks. Add to `notes` what was left out, and why."""
    is_scored = np.ones(len(truth), bool)
    for reason, is_out in left_out.items():
        if count := (is_scored & is_out).sum():
            notes.append(f"Left out of the scores: {count} images {reason}.")
        is_scored &= ~is_out
    pictures = pictures.where(is_scored)
    has_several_grades = truth.groupby(pictures).transform("nunique") > 1
    is_repeat = is_scored & (pictures.duplicated() | has_several_grades).to_numpy()
    if count := is_repeat.sum():
        notes.append(f"Left out of the scores: {count} images that repeat another.")
    is_scored &= ~is_repeat
    if truth[is_scored].nunique() < 2:
        notes.append("No scores: they need unseen images of two grades or more.")
        return None
    scored = Predictions(truth[is_scored].to_numpy(int), severities[is_scored], pictures[is_scored], grade_count)
    return {"images": int(is_scored.sum()), **evaluate([scored]).to_dict()}


def _picture_numbers(inspections: Sequence[Inspection]) -> pd.Series:
    """Give each image a number that its copies and twins share."""
    distinct = {image.pixel_digest: image.thumbnail for image in inspections}
    numbers = dict(zip(distinct, twin_sets(len(distinct), find_twins(list(distinct.values()))), strict=True))
    return pd.Series([numbers[image.pixel_digest] for image in inspections])


def _list_with_grades(path: Path, entry: Entry, score: bool, notes: list[str]) -> list[tuple[Listed, int | None]]:
    """List the images at a path, each with its grade if it has one."""
    grades = entry.result.record.grades
    data = entry.result.settings.data
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files, folders or manifests.")
    if path.is_dir():
        images, others = list_folder(path)
        masks = set() if data.masks == "include" else find_masks([image.file for image in images], path)
        images = [image for image in images if image.file not in masks]
        for what, files in {"are not images": others, "are masks of the images beside them": masks}.items():
            notes += [f"Passed over {len(files)} files in {path} that {what}."] if files else []
        ranks = [rank_among(image.label, grades) if score and image.file.parent != path else None for image in images]
        if None not in ranks:
            return list(zip(images, ranks, strict=True))
        if any(rank is not None for rank in ranks):
            notes.append(f"{path} is not scored: only some of its folders are named after the grades {grades}.")
        return [(image, None) for image in images]
    if is_image_file(path):
        return [(Listed(path, "", None, None, str(path)), None)]
    images = list_manifest(path, data)
    for image in images if score else ():
        if image.label and rank_among(image.label, grades) is None:
            raise InputError(f"{image.origin}: {image.label!r} is none of the study's grades {grades}. Correct it.")
    return [(image, rank_among(image.label, grades) if score else None) for image in images]
