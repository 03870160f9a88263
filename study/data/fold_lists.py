"""Read folds that come with the data, as LIMUC publishes its ten: `fold_N/train.json` and `fold_N/val.json`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from search_spaces.data import listed_folds
from search_spaces.errors import InputError, listing
from study.data.cohort import Row
from study.data.rows import plain
from study.data.tables import read_text


def read_fold_lists(folder: str, count: int, rows: Sequence[Row]) -> list[tuple[set[str], set[str]]]:
    """Return the training patients and the validation patients of each of the first `count` folds."""
    fold_folders = listed_folds(folder)
    if len(fold_folders) < count:
        raise InputError(
            f"splits.lists: {folder} has {len(fold_folders)} folders such as fold_0, and {count} are needed."
        )
    patients_by_file_name: dict[str, set[str]] = {}
    for row in rows:
        file_name = plain(Path(str(row)).name)
        patients_by_file_name.setdefault(file_name, set()).add(row.patient)

    folds = []
    for fold_folder in fold_folders[:count]:
        train = _listed_patients(fold_folder / "train.json", patients_by_file_name)
        validation = _listed_patients(fold_folder / "val.json", patients_by_file_name)
        folds.append((train, validation))
    for fold_folder, (train, validation) in zip(fold_folders, folds, strict=False):
        if in_both := sorted(train & validation):
            raise InputError(
                f"splits.lists: {fold_folder} trains and validates on these patients. Move them:{listing(in_both)}"
            )
    return folds


def _listed_patients(file: Path, patients_by_file_name: Mapping[str, set[str]]) -> set[str]:
    """Return the patients whose files are in a list. It holds file names, by grade or not."""
    try:
        content = json.loads(read_text(file))
        name_lists = content.values() if isinstance(content, dict) else [content]
        names = {plain(name) for name_list in name_lists for name in name_list}
    except (json.JSONDecodeError, TypeError, RecursionError):
        raise InputError(f"splits.lists: {file} is not JSON that lists file names under each grade.") from None
    # An image may be gone because it was excluded or stood under two grades. Its patient is placed by the others.
    present = [name for name in names if name in patients_by_file_name]
    if ambiguous := sorted(name for name in present if len(patients_by_file_name[name]) > 1):
        raise InputError(f"splits.lists: {file} has file names that several patients use:{listing(ambiguous, 5)}")
    if not present:
        raise InputError(f"splits.lists: no file in {file} is in the data. Give the lists that belong to it.")
    return {patient for name in present for patient in patients_by_file_name[name]}
