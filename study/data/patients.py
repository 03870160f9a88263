"""Find each image's patient, by a manifest's column, a pattern on the file's name, or DICOM's Patient ID."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from search_spaces.data import Data
from search_spaces.errors import InputError, listing
from study.data.folders import has_picture_suffix, is_dicom_file
from study.data.inspection import for_each_image
from study.data.rows import Listed, composed, plain

NO_ID = ("n/a", "#n/a", "na", "nan", "null", "none", "unknown", "-", "?")
"""Taken for one patient, these could hide a leak."""
NO_DICOM_ID = re.compile(r"anon(ymous|ymi[sz]ed)?|removed|")
MOST_OF_ONE_PATIENT = 20
INVISIBLE = "Cf"
"""This is Unicode's category for characters such as the zero-width space."""


class PatientFinder:
    """The finder reads the DICOM files' tags once, and then tells any of these images' patient.

    To spare opening every file, one that is named like `a.png` is looked into only if it is among `dicom_files`, or
    would be refused for want of a patient.
    """

    def __init__(self, images: Sequence[Listed], data: Data, dicom_files: Collection[Path] = ()) -> None:
        self.data = data
        self.tags: dict[Path, str] = {}
        if data.dicom_ids:
            self.tags = _dicom_ids([image.file for image in images if self._is_looked_into(image, dicom_files)])

    def _is_looked_into(self, image: Listed, dicom_files: Collection[Path]) -> bool:
        if not has_picture_suffix(image.file) or image.file in dicom_files:
            return True
        return not (self.data.one_image_per_patient or self.data.patient_pattern or image.patient)

    def patient_of(self, image: Listed) -> str | None:
        patient = self.by_pattern(image) or image.patient or self.tags.get(image.file)
        return patient and composed(patient)

    def by_pattern(self, image: Listed) -> str | None:
        """Return what the pattern's first group finds in the file's name, or the whole match if it has no group."""
        if not self.data.patient_pattern:
            return None
        match = re.search(composed(self.data.patient_pattern), composed(image.file.name))
        if match is None:
            return None
        return match[1] if match.re.groups else match[0]

    def with_patients(self, images: Sequence[Listed]) -> list[Listed]:
        """Return the images with their patients. Raises InputError where a patient would be a guess."""
        pattern = self.data.patient_pattern
        if pattern and (missed := [image.file for image in images if not self.by_pattern(image)]):
            raise InputError(f"data.patient_pattern '{pattern}' finds no patient in:{listing(missed, 5)}")
        named = [replace(image, patient=self.patient_of(image)) for image in images]
        if not self.data.one_image_per_patient and (unknown := [image for image in named if not image.patient]):
            raise InputError(
                f"{len(unknown)} images, such as {unknown[0].file.name}, have no patient id, so one patient could be "
                "both trained and tested on. Set data.patient_pattern to a regular expression on the file name, such "
                "as '^(\\d+)_', or use a manifest with a patient column. If no two images share a patient, set "
                "data.one_image_per_patient: true."
            )
        listed_ids = [image.patient and composed(image.patient) for image in images]
        used_ids = [image.patient for image in named]
        if pattern and (
            pair := _disagreement(named, listed_ids, used_ids) or _disagreement(named, used_ids, listed_ids)
        ):
            raise InputError(
                f"data.patient_pattern '{pattern}' and the data's own patient ids disagree on whether {pair[0].origin} "
                f"and {pair[1].origin} show one patient. Unset the pattern, or correct whichever is wrong."
            )
        dicom_ids = [self.tags.get(image.file) for image in named]
        if pair := _disagreement(named, dicom_ids, used_ids):
            raise InputError(
                f"{pair[0].origin} and {pair[1].origin} have one DICOM Patient ID, but are given as patients "
                f"{pair[0].patient!r} and {pair[1].patient!r}. Correct that or, if the tags mean nothing, set "
                "data.dicom_ids: false."
            )
        spellings = [image.patient and spelled_plainly(image.patient) for image in named]
        if pair := _disagreement(named, spellings, used_ids):
            raise InputError(
                f"Patients {pair[0].patient!r} ({pair[0].origin}) and {pair[1].patient!r} ({pair[1].origin}) may be "
                "one person. Spell them alike if so, and plainly apart if not."
            )
        return named


def spelled_plainly(patient: str) -> str:
    """Normalise an id, so that those which look the same become equal, and 007, 7 and 7.0 too."""
    letters = unicodedata.normalize("NFKC", patient).casefold()
    visible = "".join(letter for letter in letters if unicodedata.category(letter) != INVISIBLE)
    return re.sub(r"^0+(?=.)|\.0+$", "", " ".join(visible.split()))


def _disagreement(
    images: Sequence[Listed], joining_ids: Sequence[str | None], dividing_ids: Sequence[str | None]
) -> tuple[Listed, Listed] | None:
    """Find two images that have the same id in `joining_ids`, but not in `dividing_ids`."""
    first_index_by_id: dict[str, int] = {}
    for index, joining_id in enumerate(joining_ids):
        if not joining_id or not dividing_ids[index]:
            continue
        first = first_index_by_id.setdefault(joining_id, index)
        if dividing_ids[first] != dividing_ids[index]:
            return images[first], images[index]
    return None


def _dicom_ids(files: Sequence[Path]) -> dict[Path, str]:
    """Read the Patient IDs, without anonymisers' placeholders and without an id that they gave to a whole cohort."""
    if not (dicom_files := list(filter(is_dicom_file, files))):
        return {}
    from trainables.dicom import patient_id

    ids = zip(dicom_files, for_each_image(patient_id, dicom_files), strict=True)
    real_ids = {file: tag for file, tag in ids if plain(tag) not in NO_ID and not NO_DICOM_ID.fullmatch(plain(tag))}
    is_cohort_wide = len(set(real_ids.values())) == 1 and len(real_ids) >= MOST_OF_ONE_PATIENT
    return {} if is_cohort_wide else real_ids
