"""Synthetic images that the user made elsewhere, for diffusion training."""

from collections.abc import Sequence
from pathlib import Path

from search_spaces.data import Data
from search_spaces.errors import InputError, listing
from study.data.cohort import Cohort, Row, read_distinct
from study.data.folds import Division
from study.data.tables import read_text
from study.data.twins import twins_among

PATIENT_LIST = "patients.txt"


def read_synthetic(template: str, fold: int, data: Data, cohort: Cohort, division: Division) -> Sequence[Row]:
    """The folder's images for this fold. Raises InputError if their maker saw a patient whom the fold scores."""
    folder, setting = Path(template.replace("{fold}", str(fold))), "diffusion.synthetic_folder"
    file = folder / PATIENT_LIST
    if not file.is_file():
        raise InputError(f"{setting}: {file} is missing. List there, one a line, the patients behind the images.")
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    behind = {line for line in lines if not line.startswith("#")}
    if not lines or (unknown := sorted(behind - set(division.assignment))):
        raise InputError(
            f"{setting}: {file} must name patients as `study check --json` does, with a # before any from another "
            f"cohort. {'These are unknown:' + listing(unknown) if lines else 'It is empty.'}"
        )
    roles = division.folds[fold]
    if leaked := sorted(behind.intersection(division.patients(roles.validation, roles.test))):
        raise InputError(
            f"{setting}: the images in {folder} were learned from patients whom fold {fold} validates or tests on. "
            "Make them from its training patients alone (`study check --json` lists those), and put {fold} in the "
            f"path for a folder per fold:{listing(leaked, 5)}"
        )
    made, _ = read_distinct(Data(path=str(folder), one_image_per_patient=True, grades=data.grades))
    if list(made.grades) != list(cohort.grades) or not all(made.grade_counts().values()):
        raise InputError(f"{setting}: {folder} needs images in a folder for each of the grades {list(cohort.grades)}.")
    real = {row.inspection.pixel_digest for row in cohort.rows}
    copies = [row for row in made.rows if row.inspection.pixel_digest in real]
    # A generator's edit of a training image may be nearly that image, but none may be nearly one that is scored.
    scored = [row for part in (roles.validation, roles.test) for row in division.parts[part]]
    if copies := copies or _twins_of(scored, made.rows):
        raise InputError(f"{setting}: these files are copies of real images. Remove them:{listing(copies, 5)}")
    return made.rows


def _twins_of(real: Sequence[Row], made: Sequence[Row]) -> list[Row]:
    thumbnails = [row.inspection.thumbnail for row in real if row.inspection.thumbnail]
    found = twins_among(thumbnails, [row.inspection.thumbnail for row in made])
    return [row for row, twins in zip(made, found, strict=True) if twins]
