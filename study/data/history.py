"""Remember every image that a study has had, with its part, to know it again under any name and in any form."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from PIL import Image

from study.data.cohort import Cohort
from study.data.inspection import Inspection, for_each_image, inspect
from study.data.twin_detail import SIDE
from study.data.twins import is_blank, twins_among
from study.workspace.arrays import open_array
from study.workspace.files import read, replacing
from study.workspace.layout import StudyFolder
from study.workspace.records import Membership, StudyRecord
from study.workspace.store import Damaged, Store
from trainables.decoding import Decoded

FILE = "images.npy"
_TYPES = {str: "U32", bytes: f"V{SIDE * SIDE}", int: "i4", float: "f8", bool: "?"}
_INSPECTION_FIELDS = [(name, _TYPES[kind]) for name, kind in Inspection.__annotations__.items()]
RECORD = np.dtype([("part", "U32"), *_INSPECTION_FIELDS])


@dataclass
class History:
    """A history maps the digest of each file that a study has had to its part and to its inspection."""

    parts: dict[str, str] = field(default_factory=dict)
    inspections: dict[str, Inspection] = field(default_factory=dict)
    store: Store | None = None
    membership: Membership | None = None
    is_saved: bool = True

    @classmethod
    def load(cls, folder: StudyFolder, record: StudyRecord | None, store: Store) -> Self:
        """Load a study's history. If it has no file, or a damaged one, its membership and packs stand in."""
        if record is None:
            # A study that starts afresh forgets its first try, so a file that is left from it must be replaced.
            return cls(is_saved=not (folder.path / FILE).exists())
        history = cls(store=store, membership=folder.revision(record.revision).membership())
        with suppress(FileNotFoundError, ValueError, EOFError):
            records = np.load(io.BytesIO(read(folder.path / FILE)))
            for part, *fields in records.tolist():
                inspection = Inspection(*fields)
                history.parts[inspection.digest] = part
                history.inspections[inspection.digest] = inspection
        if history.membership:
            for name, part in history.membership.parts.items():
                for digest in part.digests:
                    history.parts.setdefault(digest, name)
        return history

    def of_files(self) -> dict[str, Inspection]:
        """Return the inspections that were made of the files themselves, and so spare decoding them again."""
        return {digest: inspection for digest, inspection in self.inspections.items() if not inspection.is_preprocessed}

    def inspections_of(self, digests: Collection[str]) -> list[Inspection]:
        """Return these images' inspections. Missing ones are made from the stored packs, if those are still there."""
        if missing := set(digests) - self.inspections.keys():
            self._inspect_from_packs(missing)
        return [self.inspections[digest] for digest in sorted(digests) if digest in self.inspections]

    def _inspect_from_packs(self, digests: set[str]) -> None:
        if not self.membership or not self.store:
            return
        for part in self.membership.parts.values():
            if digests.isdisjoint(part.digests):
                continue
            with suppress(Damaged):
                packed = zip(part.digests, open_array(self.store.open(part.pack)), strict=True)
                self.inspections |= {
                    digest: inspect_preprocessed(digest, pixels) for digest, pixels in packed if digest in digests
                }
                self.is_saved = False

    def earlier_parts(self, cohort: Cohort) -> dict[str, Counter[str]]:
        """For each of the cohort's patients, count their images by the part that they have been in."""
        image_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for row in cohort.rows:
            if row.digest in self.parts:
                image_counts[row.patient][self.parts[row.digest]] += 1
        # A twin of an image that is still in the cohort is joined to that image's patient already.
        current_digests = {row.digest for row in cohort.rows}
        gone = self.inspections_of(self.parts.keys() - current_digests)
        new_rows = [row for row in cohort.rows if row.digest not in self.parts and row.inspection.digest]

        def preprocessed() -> list[Inspection]:
            return for_each_image(
                lambda row: inspect_preprocessed(row.digest, row.pixels(cohort.preprocessing)), new_rows
            )

        matches = recognise([row.inspection for row in new_rows], preprocessed, gone)
        for row, digests in zip(new_rows, matches, strict=True):
            for digest in digests:
                image_counts[row.patient][self.parts[digest]] += 1
        return dict(image_counts)

    def save(self, folder: StudyFolder, cohort: Cohort, assignment: Mapping[str, str]) -> None:
        """Add the cohort as it is now divided. The phantom has no files, and so no history."""
        for row in cohort.rows:
            part = assignment[row.patient]
            is_recorded = self.parts.get(row.digest) == part and self.inspections.get(row.digest) == row.inspection
            if row.inspection.digest and not is_recorded:
                self.parts[row.digest] = part
                self.inspections[row.digest] = row.inspection
                self.is_saved = False
        if not self.is_saved:
            entries = [(self.parts[digest], *inspection) for digest, inspection in self.inspections.items()]
            records = np.array(entries, RECORD)
            with replacing(folder.path / FILE) as partial, partial.open("wb") as opened:
                np.save(opened, records)
            self.is_saved = True


def inspect_preprocessed(digest: str, pixels: np.ndarray) -> Inspection:
    """Inspect an image as the models saw it, for want of its file."""
    image = Decoded(Image.fromarray(pixels.squeeze()))
    return inspect(digest, image)._replace(is_preprocessed=True)


def recognise(
    images: Sequence[Inspection], preprocessed: Callable[[], Sequence[Inspection]], seen: Sequence[Inspection]
) -> list[set[str]]:
    """For each of the `images`, return the digests of those among the `seen` that are the same picture.

    What is known only from a pack is compared with the `preprocessed` images. Blank frames match only themselves.
    """
    seen_digests = {image.digest for image in seen}
    matches = [{image.digest} & seen_digests for image in images]
    for is_preprocessed in (False, True):
        known = [image for image in seen if image.is_preprocessed == is_preprocessed]
        if not images or not known:
            continue
        queries = preprocessed() if is_preprocessed else images
        twins = twins_among([image.thumbnail for image in known], [image.thumbnail for image in queries])
        digest_by_pixels = {image.pixel_digest: image.digest for image in known}
        for matched_digests, image, twin_indices in zip(matches, queries, twins, strict=True):
            matched_digests.update(known[index].digest for index in twin_indices)
            if image.pixel_digest in digest_by_pixels and not is_blank(image.thumbnail):
                matched_digests.add(digest_by_pixels[image.pixel_digest])
    return matches
