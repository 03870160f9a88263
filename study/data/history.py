"""Every image that a study has ever had, with its part, so that it is known again under any name and in any form."""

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
from study.data.twins import are_blank, twins_among
from study.workspace.arrays import open_array
from study.workspace.files import read, replacing
from study.workspace.layout import StudyFolder
from study.workspace.records import Membership, StudyRecord
from study.workspace.store import Damaged, Store
from trainables.decoding import Decoded

FILE = "images.npy"
_TYPES = {str: "U32", bytes: f"V{SIDE * SIDE}", int: "i4", float: "f8", bool: "?"}
RECORD = np.dtype([("part", "U32"), *((name, _TYPES[kind]) for name, kind in Inspection.__annotations__.items())])


@dataclass
class History:
    """Both mappings are by the digests of files."""

    parts: dict[str, str] = field(default_factory=dict)
    inspections: dict[str, Inspection] = field(default_factory=dict)
    store: Store | None = None
    membership: Membership | None = None
    is_saved: bool = True

    @classmethod
    def load(cls, folder: StudyFolder, record: StudyRecord | None, store: Store) -> Self:
        """The history of a study. If it has no file, or a damaged one, its membership and packs stand in."""
        if record is None:
            return cls(is_saved=not (folder.path / FILE).exists())  # a study that starts afresh forgets its first try
        history = cls(store=store, membership=folder.revision(record.revision).membership())
        with suppress(FileNotFoundError, ValueError, EOFError):
            for part, *fields in np.load(io.BytesIO(read(folder.path / FILE))).tolist():
                inspection = Inspection(*fields)
                history.parts[inspection.digest] = part
                history.inspections[inspection.digest] = inspection
        for name, part in history.membership.parts.items() if history.membership else ():
            history.parts |= {digest: name for digest in part.digests if digest not in history.parts}
        return history

    def of_files(self) -> dict[str, Inspection]:
        """The inspections that were made of the files themselves, and so spare decoding them again."""
        return {digest: found for digest, found in self.inspections.items() if not found.is_preprocessed}

    def inspections_of(self, digests: Collection[str]) -> list[Inspection]:
        """Those that the history lacks are made from the stored packs, as far as these are still there."""
        missing = set(digests) - self.inspections.keys()
        for part in self.membership.parts.values() if self.membership and missing else ():
            if self.store and missing.intersection(part.digests):
                with suppress(Damaged):
                    packed = zip(part.digests, open_array(self.store.open(part.pack)), strict=True)
                    self.inspections |= {d: inspect_preprocessed(d, pixels) for d, pixels in packed if d in missing}
                    self.is_saved = False
        return [self.inspections[digest] for digest in sorted(digests) if digest in self.inspections]

    def earlier_parts(self, cohort: Cohort) -> dict[str, Counter[str]]:
        """For each of the cohort's patients, the parts that their images have been in, with how many in each."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for row in cohort.rows:
            if row.digest in self.parts:
                found[row.patient][self.parts[row.digest]] += 1
        # A twin of an image that is still in the cohort is joined to that image's patient already.
        gone = self.inspections_of(self.parts.keys() - {row.digest for row in cohort.rows})
        new = [row for row in cohort.rows if row.digest not in self.parts and row.inspection.digest]

        def preprocessed() -> list[Inspection]:
            return for_each_image(lambda row: inspect_preprocessed(row.digest, row.pixels(cohort.preprocessing)), new)

        for row, digests in zip(new, recognise([row.inspection for row in new], preprocessed, gone), strict=True):
            for digest in digests:
                found[row.patient][self.parts[digest]] += 1
        return dict(found)

    def save(self, folder: StudyFolder, cohort: Cohort, assignment: Mapping[str, str]) -> None:
        """Add the cohort as it is now divided. The phantom has no files, and so no history."""
        for row in cohort.rows:
            entry = assignment[row.patient], row.inspection
            if row.inspection.digest and entry != (self.parts.get(row.digest), self.inspections.get(row.digest)):
                self.parts[row.digest], self.inspections[row.digest] = entry
                self.is_saved = False
        if not self.is_saved:
            records = np.array([(self.parts[digest], *found) for digest, found in self.inspections.items()], RECORD)
            with replacing(folder.path / FILE) as partial, partial.open("wb") as opened:
                np.save(opened, records)
            self.is_saved = True


def inspect_preprocessed(digest: str, pixels: np.ndarray) -> Inspection:
    return inspect(digest, Decoded(Image.fromarray(pixels.squeeze())))._replace(is_preprocessed=True)


def recognise(
    images: Sequence[Inspection], preprocessed: Callable[[], Sequence[Inspection]], seen: Sequence[Inspection]
) -> list[set[str]]:
    """For each of the `images`, the digests of those among the `seen` that are the same picture.

    What is known only from a pack is compared with the `preprocessed` images. Blank frames match only themselves.
    """
    digests = {image.digest for image in seen}
    matches = [{image.digest} & digests for image in images]
    for is_preprocessed in (False, True):
        if images and (known := [image for image in seen if image.is_preprocessed == is_preprocessed]):
            asked = preprocessed() if is_preprocessed else images
            twins = twins_among([image.thumbnail for image in known], [image.thumbnail for image in asked])
            by_pixels = {image.pixel_digest: image.digest for image in known}
            for match, image, indices in zip(matches, asked, twins, strict=True):
                match.update(known[index].digest for index in indices)
                if image.pixel_digest in by_pixels and not are_blank([image.thumbnail])[0]:
                    match.add(by_pixels[image.pixel_digest])
    return matches
