"""Grading images from elsewhere with a study's models, and scoring them if they have grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.predictions import Predictions, evaluate
from analysis.tables import to_csv
from search_spaces.errors import InputError
from study.data.cohort import file_digest, for_each_image
from study.data.folders import SUFFIXES, list_folder
from study.data.grades import rank_among
from study.data.manifest import list_manifest
from study.data.rows import Listed
from study.entry import Entry
from study.outputs import make_folder
from study.stages.job import open_array
from trainables.preprocessing import decode
from trainables.regressor.ensemble import CHUNK


@dataclass
class Graded:
    table: pd.DataFrame
    """A row per image: `path`, `severity`, `grade`, `spread`, `trained_on` and, if they have grades, `true_grade`."""
    evaluation: dict[str, Any] | None = None
    """Of the images that have a grade and that no model trained on, each once."""
    notes: list[str] = field(default_factory=list)

    def csv(self) -> str:
        return to_csv(self.table)

    def save(self, file: str | Path) -> None:
        make_folder(Path(file).parent)
        try:
            Path(file).write_text(self.csv(), encoding="utf-8", errors="backslashreplace", newline="")
        except OSError as error:
            raise InputError(f"{file} cannot be written: {error.strerror}. Choose another place.") from None

    def to_dict(self) -> dict[str, Any]:
        rows = self.table.astype(object).where(self.table.notna(), None).to_dict("records")
        left_out = int(self.table["trained_on"].sum())
        return {"predictions": rows, "evaluation": self.evaluation, "trained_on": left_out, "notes": self.notes}


def predict(entry: Entry, paths: Sequence[str | Path], fold: int | None = None, score: bool = True) -> Graded:
    """`paths` are image files, folders and manifests. Grades come from a manifest's column, or from grade folders."""
    grader, grades, notes = entry.regressor(fold), entry.result.record.grades, list[str]()
    listed = [pair for path in paths for pair in _listed(Path(path), entry, score, notes)]
    images = [image for image, _ in listed]
    if not images:
        raise InputError(f"There are no images to grade. The formats read are {', '.join(SUFFIXES)}.")

    def read(image: Listed) -> np.ndarray:
        return grader.preprocessing(decode(image.file))

    # Every unreadable file is named at once, before any is graded.
    identities = for_each_image(
        lambda image: (file_digest(image.file), _of_pixels(read(image))), images, lambda own: own.origin
    )
    chunks = (images[start : start + CHUNK] for start in range(0, len(images), CHUNK))
    table = pd.concat([grader.grade(np.stack(for_each_image(read, own))) for own in chunks], ignore_index=True)
    table.insert(0, "path", [str(image.file) for image in images])
    seen = _trained_on(entry, fold)
    table["trained_on"] = [not seen.isdisjoint(own) for own in identities]
    truth = pd.Series([grade for _, grade in listed], dtype="Int64")
    if truth.isna().all():
        return Graded(table, None, notes)
    table["true_grade"] = [None if grade is None else grades[grade] for _, grade in listed]
    pixels = pd.Series([own[1] for own in identities])
    is_fresh = truth.notna() & ~table["trained_on"]
    is_scored = is_fresh & ~pixels.where(is_fresh).duplicated() & (truth.groupby(pixels).transform("nunique") == 1)
    counts = {
        "that the models trained on": table["trained_on"].sum(),
        "without a grade": (truth.isna() & ~table["trained_on"]).sum(),
        "that repeat another": (is_fresh & ~is_scored).sum(),
    }
    notes += [f"Left out of the scores: {count} images {why}." for why, count in counts.items() if count]
    known = entry.result.record.assignment
    if shared := {image.patient for image, kept in zip(images, is_scored, strict=True) if kept} & set(known):
        notes.append(
            f"{len(shared)} scored patients share an id with one of the study. "
            "If they are the same people, the scores are too high."
        )
    if truth[is_scored].nunique() < 2:
        return Graded(table, None, [*notes, "No scores: they need unseen images of two grades or more."])
    scored = Predictions(truth[is_scored].to_numpy(int), table["severity"][is_scored], pixels[is_scored], len(grades))
    return Graded(table, {"images": int(is_scored.sum()), **evaluate([scored]).to_dict()}, notes)


def _listed(path: Path, entry: Entry, score: bool, notes: list[str]) -> list[tuple[Listed, int | None]]:
    """Each image with its grade, if it has one."""
    grades = entry.result.record.grades
    if not path.exists():
        raise InputError(f"{path} does not exist. Give image files, folders or manifests.")
    if path.is_dir():
        images, others = list_folder(path)
        notes += [f"Passed over {len(others)} files in {path} that are not images."] if others else []
        ranks = [rank_among(image.label, grades) if score and image.file.parent != path else None for image in images]
        if None not in ranks:
            return list(zip(images, ranks, strict=True))
        if any(rank is not None for rank in ranks):
            notes.append(f"{path} is not scored: only some of its folders are named after the grades {grades}.")
        return [(image, None) for image in images]
    if path.suffix.lower() in SUFFIXES:
        return [(Listed(path, "", None, None, str(path)), None)]
    images = list_manifest(path, entry.result.settings.data.columns, is_cohort=False)
    for image in images if score else ():
        if image.label and rank_among(image.label, grades) is None:
            raise InputError(f"{image.origin}: {image.label!r} is none of the study's grades {grades}. Correct it.")
    return [(image, rank_among(image.label, grades) if score else None) for image in images]


def _trained_on(entry: Entry, fold: int | None) -> set[str]:
    """By file and by pixels, so that a copy in another lossless format counts too. Validation chose the weights."""
    store, census, regressors = entry.result.workspace.store, entry.result.census, entry.finalist.regressors
    inputs = [store.facts(place)["inputs"] for place in (regressors if fold is None else [regressors[fold]])]
    packs = {pack for own in inputs for pack in own["train"] + own["validation"]}
    files = {
        digest for part in (census.parts.values() if census else ()) if part.pack in packs for digest in part.digests
    }
    return files | {_of_pixels(image) for pack in packs for image in open_array(store.open(pack))}


def _of_pixels(image: np.ndarray) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()
