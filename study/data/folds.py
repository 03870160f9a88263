"""Divide patients into parts that keep the grade shares, and make folds of the parts."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from search_spaces.data import Splits
from search_spaces.errors import InputError, listing
from study.data.balance import balance
from study.data.cohort import Cohort, Row
from study.data.fold_lists import read_fold_lists
from study.data.rows import Side
from study.data.tables import read_text
from study.workspace.records import Fold

Assignment = dict[str, str]
"""An assignment maps each patient to their part."""
EarlierParts = Mapping[str, Counter[str]]
"""For each patient, this counts their images by the part that they have been in."""
TEST = "test"
VALIDATION = "validation"
LISTED = "listed"
"""Under `splits.lists`, this is the part of everyone who is not tested."""
DEFAULT_SHARE = 0.15


@dataclass(frozen=True)
class Division:
    """A division says which patients and images are in each part, and which parts make each fold."""

    assignment: Assignment
    parts: Mapping[str, Sequence[Row]]
    folds: Sequence[Fold]
    notes: Sequence[str] = ()
    left_test: int = 0
    """This many images were meant for the test set, but are kept out of it because training shows them too."""

    def patients(self, *parts: str) -> list[str]:
        return sorted({row.patient for part in parts for row in self.parts[part]})


def divide(
    cohort: Cohort, splits: Splits, stored: Assignment | None = None, seen: EarlierParts | None = None
) -> Division:
    """Divide the patients, with those whom twins join kept together.

    A patient whose images were `seen` before keeps their part, and any other keeps the part `stored` under their id.
    Where two claims meet, the test set gives way. The remaining patients are placed around them.
    """
    stored = dict(stored or _read_assignment(splits.assignment))
    patients = sorted({row.patient for row in cohort.rows})
    earlier_parts = {patient: Counter([stored[patient]]) for patient in patients if patient in stored}
    earlier_parts.update(seen or {})
    kept_parts = _parts_to_keep(cohort, earlier_parts)
    if splits.lists:
        given_sets = [TEST]
        division = _divide_as_listed(cohort, splits, kept_parts)
    else:
        cohort = _with_validation_as_test(cohort, splits)
        given_sets = _given_sets(cohort, splits, kept_parts)
        division = _divide_balanced(cohort, splits, given_sets, kept_parts)

    def was_meant_for_testing(row: Row) -> bool:
        if TEST in given_sets:
            return row.side == TEST
        return set(earlier_parts.get(row.patient, ())) == {TEST}

    moved = [row for row in cohort.rows if was_meant_for_testing(row) and division.assignment[row.patient] != TEST]
    left_test = len(moved)
    if TEST in given_sets:
        left_test += cohort.copied_from.get("test", 0)
    division = replace(division, assignment=stored | division.assignment, left_test=left_test)
    _require_every_grade(cohort, division, list(division.parts) if splits.lists else given_sets)
    return replace(division, notes=list(_notes(cohort, division, given_sets, moved)))


def _parts_to_keep(cohort: Cohort, earlier_parts: EarlierParts) -> dict[str, str]:
    """Return each group's part: the one that most of its images were in, and the test set only if they all were."""
    counts_by_group: dict[str, Counter[str]] = defaultdict(Counter)
    for patient, image_counts in earlier_parts.items():
        counts_by_group[cohort.group_of(patient)] += image_counts

    def part_to_keep(image_counts: Counter[str]) -> str:
        return min(image_counts, key=lambda part: (part == TEST, -image_counts[part], part))

    return {group: part_to_keep(image_counts) for group, image_counts in counts_by_group.items()}


def _has_set(cohort: Cohort, name: str) -> bool:
    return name in cohort.copied_from or any(row.side == name for row in cohort.rows)


def _with_validation_as_test(cohort: Cohort, splits: Splits) -> Cohort:
    """Test on the validation set if there is no other. Many public cohorts call their one held-out set `val`."""
    if splits.test != "given" or splits.validation == "given" or _has_set(cohort, TEST):
        return cohort
    rows = [replace(row, side="test") if row.side == VALIDATION else row for row in cohort.rows]
    copies = cohort.copied_from.get("validation")
    copied_from: dict[Side, int] = {"test": copies} if copies else {}
    return replace(cohort, rows=rows, copied_from=copied_from, tests_on_validation=True)


def _given_sets(cohort: Cohort, splits: Splits, kept_parts: Mapping[str, str]) -> list[str]:
    """Return the names of the data's own sets that become parts. Raises InputError if a patient straddles one."""
    given = []
    if splits.test == "given" or (splits.test is None and _has_set(cohort, TEST)):
        given.append(TEST)
    # Unasked, the data's validation set is used only where that moves nobody and nothing was to be drawn afresh.
    validation_groups = {cohort.group_of(row.patient) for row in cohort.rows if row.side == VALIDATION}
    moves_nobody = all(group in validation_groups for group, part in kept_parts.items() if part == VALIDATION)
    is_implied = splits.folds == 1 and bool(validation_groups) and splits.test in (None, "given") and moves_nobody
    if splits.validation == "given" or (splits.validation is None and is_implied):
        given.append(VALIDATION)
    for name in given:
        if not _has_set(cohort, name):
            raise InputError(
                f"splits.{name}: given needs a {name} set: a folder of that name, or that value in a manifest's split "
                "column. Unset it, or name the set in data.sets."
            )
        inside = {row.patient for row in cohort.rows if row.side == name}
        outside = {row.patient for row in cohort.rows if row.side != name}
        if both := sorted(inside & outside):
            raise InputError(
                f"These patients are both in the data's {name} set and outside it. Move them to one side, or set "
                f"splits.test to a share, such as 0.15, to divide everyone afresh:{listing(both)}"
            )
    return given


def _settled_parts(cohort: Cohort, given_sets: Collection[str], kept_parts: Mapping[str, str]) -> dict[str, str]:
    """Return the part of each group for which an earlier run or the data's own sets settle it."""
    sides_by_group = defaultdict(set)
    for row in cohort.rows:
        side = row.side if row.side in given_sets else None
        sides_by_group[cohort.group_of(row.patient)].add(side)
    for name in given_sets:
        former_members = [group for group, part in kept_parts.items() if part == name]
        _refuse_crossing(name, [group for group in former_members if name not in sides_by_group[group]])
    settled = {}
    for group, sides in sides_by_group.items():
        if group in kept_parts and kept_parts[group] not in given_sets:
            settled[group] = kept_parts[group]
        elif None not in sides:
            settled[group] = VALIDATION if VALIDATION in sides else TEST
    return settled


def _divide_balanced(
    cohort: Cohort, splits: Splits, given_sets: Collection[str], kept_parts: Mapping[str, str]
) -> Division:
    """Place the groups whose part is not settled, so that each part holds its share of every grade."""
    test = "given" if TEST in given_sets else (splits.test or DEFAULT_SHARE)
    shares, folds = _layout(splits.folds, test)
    shares = {name: share for name, share in shares.items() if name not in given_sets}
    part_names = {part for fold in folds for part in (*fold.train, fold.validation, fold.test)}
    if unknown := set(kept_parts.values()) - part_names:
        raise InputError(f"splits: patients were assigned to parts {sorted(unknown)}, which these splits do not have.")
    settled = _settled_parts(cohort, given_sets, kept_parts)

    rows = [row for row in cohort.rows if settled.get(cohort.group_of(row.patient)) not in given_sets]
    groups, counts = _images_per_group_and_grade(cohort, rows)
    parts_to_fill = list(shares)
    places = np.full(len(groups), -1, dtype=int)
    for index, group in enumerate(groups):
        if group in settled:
            places[index] = parts_to_fill.index(settled[group])
    places = balance(counts, np.array(list(shares.values())), places, splits.seed)
    part_of_group = settled | {group: parts_to_fill[place] for group, place in zip(groups, places, strict=True)}

    patients = sorted({row.patient for row in cohort.rows})
    assignment = {patient: part_of_group[cohort.group_of(patient)] for patient in patients}
    parts = {}
    for name in sorted(part_names):
        parts[name] = [row for row in cohort.rows if assignment[row.patient] == name]
    return Division(assignment, parts, folds)


def _images_per_group_and_grade(cohort: Cohort, rows: Sequence[Row]) -> tuple[list[str], np.ndarray]:
    """Return the groups of these rows, sorted, and their numbers of images as an array (group, grade)."""
    group_of_each_row = [cohort.group_of(row.patient) for row in rows]
    groups = sorted(set(group_of_each_row))
    index_of_group = {group: index for index, group in enumerate(groups)}
    group_indices = [index_of_group[group] for group in group_of_each_row]
    counts = np.zeros((len(groups), len(cohort.grades)))
    np.add.at(counts, (group_indices, [row.grade for row in rows]), 1)
    return groups, counts


def _divide_as_listed(cohort: Cohort, splits: Splits, kept_parts: Mapping[str, str]) -> Division:
    """Follow `splits.lists`, and test whoever is in no list.

    The lists' validation sets may overlap, so each fold has parts of its own.
    """
    assert splits.lists
    lists = read_fold_lists(splits.lists, splits.folds, cohort.rows)
    everyone = {row.patient for row in cohort.rows}
    listed = set[str]().union(*(train | validation for train, validation in lists))
    in_test_set = {row.patient for row in cohort.rows if row.side == TEST}
    if both := sorted(in_test_set & listed):
        raise InputError(f"splits.lists: these patients are also in the data's test set. Move them:{listing(both)}")
    if in_test_set and (nowhere := sorted(everyone - listed - in_test_set)):
        raise InputError(
            f"splits.lists: these patients are in no list, nor in the data's test set. Add them to one, or to "
            f"data.exclude:{listing(nowhere)}"
        )
    if everyone == listed:
        raise InputError("splits.lists: every patient is in a list, so nobody is left to test on. Add the test set.")

    def groups_of(patients: Iterable[str]) -> set[str]:
        return set(map(cohort.group_of, patients))

    unlisted = groups_of(everyone - listed)
    tested = unlisted - groups_of(listed)
    crossing = []
    for group, earlier_part in kept_parts.items():
        leaves_test = earlier_part == TEST and group not in unlisted
        enters_test = earlier_part != TEST and group in tested
        if leaves_test or enters_test:
            crossing.append(group)
    _refuse_crossing(TEST, crossing)

    groups_by_part = {TEST: tested}
    folds = []
    for index, (train, validation) in enumerate(lists):
        train_part = f"train {index}"
        validation_part = f"validation {index}"
        folds.append(Fold((train_part,), validation_part, TEST))
        groups_by_part[train_part] = groups_of(train)
        groups_by_part[validation_part] = groups_of(validation) - groups_of(train)
    parts = {}
    for name, groups in groups_by_part.items():
        parts[name] = [row for row in cohort.rows if cohort.group_of(row.patient) in groups]
    assignment = {patient: TEST if cohort.group_of(patient) in tested else LISTED for patient in sorted(everyone)}
    return Division(assignment, parts, folds)


def _refuse_crossing(name: str, patients: Sequence[str]) -> None:
    if patients:
        raise InputError(
            f"These patients crossed into or out of the {name} set. Give the study a new name:{listing(patients)}"
        )


def _require_every_grade(cohort: Cohort, division: Division, given: Collection[str]) -> None:
    given_parts_first = sorted(division.parts, key=lambda name: name not in given)
    for name in given_parts_first:
        present = {row.grade for row in division.parts[name]}
        absent = set(range(len(cohort.grades))) - present
        if not absent:
            continue
        grade = cohort.grades[min(absent)]
        if name == TEST and division.left_test:
            raise InputError(
                f"The test set has no image of grade {grade} left: {division.left_test} of its images are copies of "
                "training images, belong with such copies, or were trained on in an earlier run. Give a test set of "
                "other patients, or start a study of a new name with splits.test set to a share, such as 0.15."
            )
        if name in given:
            raise InputError(
                f"The data's own {name} set has no image of grade {grade} that training does not have too. Add some, "
                "or set splits.test to a share, such as 0.15, to divide everyone afresh."
            )
        holders = len({cohort.group_of(row.patient) for row in cohort.rows if row.grade == min(absent)})
        counted = ", counting those whom twins join as one" if cohort.groups else ""
        raise InputError(
            f"Too few patients: {holders} have grade {grade}{counted}, which leaves part {name!r} without one, and "
            f"each of the {len(division.parts)} parts needs every grade. Add patients, lower splits.folds, or merge "
            "that grade with its neighbour."
        )


def _notes(cohort: Cohort, division: Division, given: Collection[str], moved: Sequence[Row]) -> Iterable[str]:
    if cohort.tests_on_validation:
        yield "The data has no test set, so its validation set is the test set."
    for name in (VALIDATION, TEST):
        if name not in given and _has_set(cohort, name):
            yield f"The data's own {name} set is not kept apart: its patients are divided with the others."
    if division.left_test:
        yield (
            f"{division.left_test} images left the test set, because training has or had them, their twins or their "
            f"patients.{listing(moved, 5)}"
        )
    if VALIDATION in given:
        marked = [row for row in cohort.rows if row.side == VALIDATION]
        if left := [row for row in marked if division.assignment[row.patient] != VALIDATION]:
            yield f"{len(left)} images left the validation set, to stay with their twins.{listing(left, 5)}"


def _layout(fold_count: int, test: float | str) -> tuple[dict[str, float], list[Fold]]:
    """Return the parts to fill, each with its share of the images, and the folds that they make."""
    names = [str(index) for index in range(fold_count)]
    folds = []
    if test == "rotate":
        for index, test_part in enumerate(names):
            validation_part = names[(index + 1) % fold_count]
            train_parts = tuple(name for name in names if name not in (validation_part, test_part))
            folds.append(Fold(train_parts, validation_part, test_part))
        return dict.fromkeys(names, 1 / fold_count), folds

    test_shares = {} if test == "given" else {TEST: float(test)}
    remaining_share = 1 - sum(test_shares.values())
    if fold_count == 1:
        shares = {"train": remaining_share - DEFAULT_SHARE, "validation": DEFAULT_SHARE}
        return shares | test_shares, [Fold(("train",), "validation", TEST)]
    for validation_part in names:
        train_parts = tuple(name for name in names if name != validation_part)
        folds.append(Fold(train_parts, validation_part, TEST))
    return dict.fromkeys(names, remaining_share / fold_count) | test_shares, folds


def _read_assignment(file: str | None) -> Assignment:
    if file is None:
        return {}
    text = read_text(Path(file))
    try:
        return {str(patient): str(part) for patient, part in json.loads(text).items()}
    except (ValueError, AttributeError):
        raise InputError(f"splits.assignment: {file} is not a JSON object of patients and their parts.") from None
