"""How many altered copies stay on their original's side of the split, and how many patients are joined without any.

python -m benchmarks.twins [NAME FOLDER PATIENT_PATTERN]

Without a cohort of your own, the phantom is drawn.
"""

import csv
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.bench import RESULTS, record
from search_spaces.data import Data, Splits
from study.data.cohort import Cohort, read_cohort
from study.data.folds import divide
from study.data.phantom import frames

Alteration = Callable[[Image.Image], Image.Image]
BICUBIC = Image.Resampling.BICUBIC


def _scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), BICUBIC)


def _rotated(image: Image.Image, degrees: float, expand: bool = False) -> Image.Image:
    return image.rotate(degrees, BICUBIC, expand=expand)


FORMS: dict[str, tuple[Alteration, str]] = {
    "saved as BMP": (Image.Image.copy, "bmp"),
    "saved as JPEG": (Image.Image.copy, "jpg"),
    "half the size": (partial(_scaled, factor=0.5), "png"),
    "1.5 times the size": (partial(_scaled, factor=1.5), "png"),
    "mirrored": (ImageOps.mirror, "png"),
    **{f"rotated by {degrees}": (partial(_rotated, degrees=degrees), "png") for degrees in (1, -2, 3, -4, 5)},
}
HARDER_FORMS: dict[str, tuple[Alteration, str]] = {
    "mirrored, rotated by 4, shrunk and saved as JPEG": (
        lambda i: _scaled(_rotated(ImageOps.mirror(i), 4), 0.75),
        "jpg",
    ),
    "rotated by 5 onto a larger canvas": (partial(_rotated, degrees=5, expand=True), "png"),
    "cropped by a tenth at one side": (lambda i: i.crop((i.width // 10, 0, i.width, i.height)), "png"),
}


def share_kept_together(clean: Cohort, forms: dict[str, tuple[Alteration, str]], folder: Path) -> dict[str, Any]:
    """Each form copies another random tenth of the images, and each copy goes under a patient id of its own."""
    rows = [(str(row), row.patient, row.grade) for row in clean.rows]
    originals, random = {}, np.random.default_rng(1)
    for form, (alter, suffix) in forms.items():
        for index in random.permutation(len(clean.rows))[: len(clean.rows) // 10]:
            original, alias = clean.rows[index], f"copy {len(originals)}"
            with Image.open(str(original)) as image:
                alter(image).save(folder / f"{alias}.{suffix}")
            rows.append((str(folder / f"{alias}.{suffix}"), alias, original.grade))
            originals[alias] = form, original.patient
    with (folder / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "patient", "grade"), *rows])
    cohort = read_cohort(Data(path=str(folder / "list.csv")))
    assignment = divide(cohort, Splits()).assignment
    found = Counter(
        form for alias, (form, patient) in originals.items() if cohort.group_of(alias) == cohort.group_of(patient)
    )
    # An equal copy counts once, so its id has no part.
    straddling = sum(
        assignment[alias] != assignment[patient]
        for alias, (_, patient) in originals.items()
        if alias in assignment and patient in assignment
    )
    patients = {row.patient for row in clean.rows}
    return {
        "found": {form: found[form] / (len(clean.rows) // 10) for form in forms},
        "straddling": straddling,
        "wrongly_joined": len(patients) - len(set(map(cohort.group_of, patients))),
    }


def _draw_phantom(folder: Path) -> Data:
    for frame in frames(240, seed=0):
        (folder / str(frame.grade)).mkdir(parents=True, exist_ok=True)
        frame.render(64).save(folder / str(frame.grade) / f"{frame.patient}_{frame.number}.png")
    return Data(path=str(folder), patient_pattern=r"^(\d+)_")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        if len(sys.argv) > 1:
            name, folder, pattern = sys.argv[1:]
            data = Data(path=str(Path(folder).resolve()), patient_pattern=pattern)
        else:
            name, data = "phantom", _draw_phantom(Path(temporary, "phantom"))
        clean = read_cohort(data)
        row = {
            "images": len(clean.rows),
            "joined_when_clean": len(clean.groups),
            "usual": share_kept_together(clean, FORMS, Path(temporary)),
            "harder": share_kept_together(clean, HARDER_FORMS, Path(temporary)),
        }
    record({name: row}, RESULTS.with_name("twins.json"))


if __name__ == "__main__":
    main()
