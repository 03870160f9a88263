"""Synthetic images that the user made elsewhere, for the grader or for diffusion training."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from search_spaces.data import Data
from search_spaces.errors import InputError, listing
from study.data.cohort import Cohort, Row, read_distinct
from study.data.folders import list_folder
from study.data.folds import Division
from study.data.inspection import for_each_image, inspect_file
from study.data.rows import composed
from study.data.tables import read_text
from study.data.twins import twins_among
from trainables.preprocessing import Preprocessing

PATIENT_LIST = "patients.txt"
IN_A_SEQUENCE = re.compile(r"sequence-(?P<name>.+)-level-(?P<level>\d+(\.\d+)?)", re.IGNORECASE)
"""The name that `study generate` gives a sequence's image."""
OVERVIEW = "sheet.png"


@dataclass(frozen=True)
class SyntheticFolder:
    """One fold's folder. It holds a folder for each grade, or sequences whose files are named by their level."""

    setting: str
    template: str
    """The path, in which `{fold}` stands for the fold's number."""
    fold: int
    data: Data
    cohort: Cohort
    division: Division

    @property
    def path(self) -> Path:
        return Path(self.template.replace("{fold}", str(self.fold)))

    def read(self, as_sequences: bool) -> tuple[Sequence[Row], list[float]]:
        """Return the images, and each sequence's levels if the folder holds sequences and they are wanted as such.

        Raises InputError if their maker saw a patient whom the fold scores, or if one is a copy of a real image.
        """
        self._require_training_patients_only()
        files = [image.file for image in list_folder(self.path)[0]]
        if any(IN_A_SEQUENCE.fullmatch(file.stem) for file in files):
            rows, levels = self._sequences([file for file in files if file.name != OVERVIEW], as_sequences)
        else:
            rows = list(self._graded())
            levels = []
        self._require_no_copies(rows)
        return rows, levels if as_sequences else []

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self.setting}: {cause}")

    def _require_training_patients_only(self) -> None:
        file = self.path / PATIENT_LIST
        if not file.is_file():
            raise self._fault(f"{file} is missing. List there, one a line, the patients behind the images.")
        lines = [composed(line.strip()) for line in read_text(file).splitlines() if line.strip()]
        behind = {line for line in lines if not line.startswith("#")}
        if not lines or (unknown := sorted(behind - set(self.division.assignment))):
            raise self._fault(
                f"{file} must name patients as `study check --json` does, with a # before any from another cohort. "
                f"{'These are unknown:' + listing(unknown) if lines else 'It is empty.'}"
            )
        roles = self.division.folds[self.fold]
        if leaked := sorted(behind.intersection(self.division.patients(roles.validation, roles.test))):
            raise self._fault(
                f"the images in {self.path} were learned from patients whom fold {self.fold} validates or tests on. "
                "Make them from its training patients alone (`study check --json` lists those), and put {fold} in the "
                f"path for a folder per fold:{listing(leaked, 5)}"
            )

    def _graded(self) -> Sequence[Row]:
        made, _ = read_distinct(Data(path=str(self.path), one_image_per_patient=True, grades=self.data.grades))
        if list(made.grades) != list(self.cohort.grades) or not all(made.grade_counts().values()):
            raise self._fault(
                f"{self.path} needs images in a folder for each of the grades {list(self.cohort.grades)}."
            )
        return made.rows

    def _sequences(self, files: Sequence[Path], between_grades: bool) -> tuple[list[Row], list[float]]:
        """Return the sequences one after the other, each from its mildest level, with the levels that they share."""
        sequences: dict[tuple[Path, str], list[tuple[float, Path]]] = defaultdict(list)
        for file in sorted(files):
            if not (named := IN_A_SEQUENCE.fullmatch(file.stem)):
                raise self._fault(f"{file} lies among sequences. Name it like sequence-7-level-0.5.png, or remove it.")
            level = float(named["level"])
            if between_grades or level.is_integer():
                sequences[file.parent, named["name"]].append((level, file))
        levels = sorted({level for images in sequences.values() for level, _ in images})
        for (folder, name), images in sequences.items():
            if sorted(level for level, _ in images) != levels:
                raise self._fault(f"the sequence {name} in {folder} needs one image for each of the levels {levels}.")
        whole_grades = list(range(len(self.cohort.grades)))
        if not set(whole_grades) <= set(levels) or levels[-1] > whole_grades[-1]:
            raise self._fault(
                f"the sequences in {self.path} have the levels {levels}. They need each of {whole_grades}, which count "
                "the grades from the mildest, and none above."
            )

        ordered = [image for images in sequences.values() for image in sorted(images)]
        uncropped = Preprocessing(self.data.image_size, self.cohort.preprocessing.channels)
        inspections = for_each_image(lambda file: inspect_file(file, uncropped), [file for _, file in ordered])
        rows = [
            Row(inspection.digest, file, patient="", grade=int(level), inspection=inspection)
            for (level, file), inspection in zip(ordered, inspections, strict=True)
        ]
        return rows, levels

    def _require_no_copies(self, made: Sequence[Row]) -> None:
        real = {row.inspection.pixel_digest for row in self.cohort.rows}
        copies = [row for row in made if row.inspection.pixel_digest in real]
        # A generator's edit of a training image may be nearly that image, but none may be nearly one that is scored.
        roles = self.division.folds[self.fold]
        scored = [row for part in (roles.validation, roles.test) for row in self.division.parts[part]]
        if copies := copies or _twins_of(scored, made):
            raise self._fault(f"these files are copies of real images. Remove them:{listing(copies, 5)}")


def _twins_of(real: Sequence[Row], made: Sequence[Row]) -> list[Row]:
    thumbnails = [row.inspection.thumbnail for row in real if row.inspection.thumbnail]
    found = twins_among(thumbnails, [row.inspection.thumbnail for row in made])
    return [row for row, twins in zip(made, found, strict=True) if twins]
