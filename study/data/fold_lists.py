"""Folds that come with the data, as LIMUC publishes its ten: `fold_N/train.json` and `fold_N/val.json`."""

import json
from collections.abc import Sequence
from pathlib import Path

from search_spaces.data import listed_folds
from search_spaces.errors import InputError, listing
from study.data.cohort import Row
from study.data.rows import plain
from study.data.tables import read_text


def read_fold_lists(folder: str, count: int, rows: Sequence[Row]) -> list[tuple[set[str], set[str]]]:
    """Each fold's training and validation patients. A list holds file names, by grade or not."""
    folds = listed_folds(folder)
    if len(folds) < count:
        raise InputError(f"splits.lists: {folder} has {len(folds)} folders such as fold_0, and {count} are needed.")
    patients: dict[str, set[str]] = {}
    for row in rows:
        patients.setdefault(plain(Path(str(row)).name), set()).add(row.patient)

    def read(file: Path) -> set[str]:
        try:
            content = json.loads(read_text(file))
            names = [plain(n) for own in (content.values() if isinstance(content, dict) else [content]) for n in own]
        except (json.JSONDecodeError, TypeError, RecursionError):
            raise InputError(f"splits.lists: {file} is not JSON that lists file names under each grade.") from None
        if shared := sorted(name for name in set(names) if len(patients.get(name, ())) > 1):
            raise InputError(f"splits.lists: {file} has file names that several patients use:{listing(shared, 5)}")
        # An image may be gone because it was excluded or stood under two grades. Its patient is placed by the others.
        if not (found := {patient for name in names for patient in patients.get(name, ())}):
            raise InputError(f"splits.lists: no file in {file} is in the data. Give the lists that belong to it.")
        return found

    sides = [(read(own / "train.json"), read(own / "val.json")) for own in folds[:count]]
    for own, (train, validation) in zip(folds, sides, strict=False):
        if both := sorted(train & validation):
            raise InputError(f"splits.lists: {own} trains and validates on these patients. Move them:{listing(both)}")
    return sides
