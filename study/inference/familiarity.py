"""Which of the images that a user brings a study's models have seen, and which are unlike any that they have."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from analysis.novelty import Novelty
from search_spaces.errors import InputError, listing
from study.data.folds import LISTED
from study.data.history import History, inspect_preprocessed, recognise
from study.data.inspection import Inspection, for_each_image
from study.data.patients import spelled_plainly
from study.data.rows import Listed
from study.results.entry import Entry
from study.workspace.arrays import open_array
from trainables.preprocessing import Preprocessing

SharedIds = Literal["same", "different"]
"""Whether the people behind ids that the study has too are its own patients."""
MOST_COMPARED = 2000
SHAPE_MARGIN = 1.25


class Familiarity:
    """What the models of one fold, or of all, have learned from. Validation counts, since it chose their weights."""

    def __init__(self, entry: Entry, fold: int | None) -> None:
        result = entry.result
        membership = result.require_membership()
        folds = membership.folds if fold is None else [membership.folds[fold]]
        names = sorted({name for roles in folds for name in (*roles.train, roles.validation)})
        self.store = result.workspace.store
        self.parts = [membership.parts[name] for name in names]
        self.preprocessing = Preprocessing(**result.record.preprocessing)
        history = History.load(result.folder, result.record, self.store)
        self.seen = history.inspections_of({digest for part in self.parts for digest in part.digests})
        assignment = result.record.assignment
        self.ids = {spelled_plainly(patient) for patient, part in assignment.items() if part in (*names, LISTED)}

    def are_copies(self, images: Sequence[Listed], inspections: Sequence[Inspection]) -> np.ndarray:
        def preprocessed() -> list[Inspection]:
            return for_each_image(lambda image: inspect_preprocessed("", self.preprocessing.load(image.file)), images)

        return np.array(list(map(bool, recognise(inspections, preprocessed, self.seen))))

    def are_of_seen_patients(
        self, images: Sequence[Listed], are_copies: np.ndarray, are_graded: np.ndarray, shared_ids: SharedIds | None
    ) -> np.ndarray:
        """Mark the images of the study's patients. A patient is the study's if one of their images is.

        Raises InputError if a score would rest on a guess.
        """
        ids = [spelled_plainly(image.patient) if image.patient else None for image in images]
        proven = {patient for patient, is_copy in zip(ids, are_copies, strict=True) if patient and is_copy}
        doubtful = self.ids.intersection(ids) - proven
        scored = {
            image.patient
            for image, patient, is_graded in zip(images, ids, are_graded, strict=True)
            if is_graded and patient in doubtful
        }
        if scored and shared_ids is None:
            raise InputError(
                f"{len(scored)} patients have the id of one whom the models trained on, but none of that one's images. "
                "Add --shared-ids same if they are the same people, which leaves them out of the scores, or "
                f"--shared-ids different if they are not:{listing(sorted(map(str, scored)), 5)}"
            )
        seen = proven | doubtful if shared_ids == "same" else proven
        return np.array([patient in seen for patient in ids])

    def unlikeness(self, inspections: Sequence[Inspection], pixels: np.ndarray) -> list[str]:
        """Name the ways in which each image is unlike the training images. The text is empty if there are none."""
        return [
            " ".join(sorted({*pixel_reasons, *self._file_reasons(inspection)}))
            for pixel_reasons, inspection in zip(self._novelty.reasons(pixels), inspections, strict=True)
        ]

    def _file_reasons(self, image: Inspection) -> list[str]:
        """Name the differences that preprocessing would hide."""
        smallest_side, narrowest, widest, has_colour = self._file_limits
        differs = {
            "colour": image.has_colour and not has_colour,
            "size": min(image.width, image.height) < smallest_side / 2,
            "shape": not narrowest / SHAPE_MARGIN <= image.width / image.height <= widest * SHAPE_MARGIN,
        }
        return [reason for reason, is_different in differs.items() if is_different]

    @cached_property
    def _file_limits(self) -> tuple[int, float, float, bool]:
        files = [image for image in self.seen if not image.is_preprocessed]
        smallest_side = min([self.preprocessing.size, *(min(image.width, image.height) for image in files)])
        ratios = [image.width / image.height for image in files] or [0, np.inf]
        return smallest_side, min(ratios), max(ratios), self.preprocessing.channels == 3

    @cached_property
    def _novelty(self) -> Novelty:
        """Packs lie in the order of their digests, so their first images are a random sample."""
        packs = {part.pack for part in self.parts}
        samples = [open_array(self.store.open(pack))[: MOST_COMPARED // len(packs)] for pack in sorted(packs)]
        return Novelty(np.concatenate(samples))
