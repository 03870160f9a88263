"""Dividing patients into parts that keep the grade shares, and making folds of the parts."""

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
from study.data.tables import read_text
from study.workspace.records import Fold

Assignment = dict[str, str]
"""Each patient's part."""
EarlierParts = Mapping[str, Counter[str]]
"""For each patient, the parts that their images have been in, with how many in each."""
TEST, VALIDATION = "test", "validation"
LISTED = "listed"
"""Under `splits.lists`, the part of everyone who is not tested."""
DEFAULT_SHARE = 0.15


@dataclass(frozen=True)
class Division:
    assignment: Assignment
    parts: Mapping[str, Sequence[Row]]
    folds: Sequence[Fold]
    notes: Sequence[str] = ()
    left_test: int = 0
    """How many images were meant for the test set, and are kept out of it because training shows them too."""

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
    earlier = {patient: Counter([stored[patient]]) for patient in patients if patient in stored} | dict(seen or {})
    kept = _least_held_out(cohort, earlier)
    if splits.lists:
        division, given = _as_listed(cohort, splits, kept), [TEST]
    else:
        cohort = _with_validation_as_test(cohort, splits)
        given = _given_sets(cohort, splits, kept)
        division = _balanced(cohort, splits, given, kept)

    def was_meant_for_testing(row: Row) -> bool:
        return row.side == TEST if TEST in given else set(earlier.get(row.patient, ())) == {TEST}

    moved = [row for row in cohort.rows if was_meant_for_testing(row) and division.assignment[row.patient] != TEST]
    left_test = len(moved) + (cohort.copied_from.get("test", 0) if TEST in given else 0)
    division = replace(division, assignment=stored | division.assignment, left_test=left_test)
    _require_every_grade(cohort, division, list(division.parts) if splits.lists else given)
    return replace(division, notes=list(_notes(cohort, division, given, moved)))


def _least_held_out(cohort: Cohort, earlier: EarlierParts) -> dict[str, str]:
    """Each group's part: the one that most of its images were in, and the test set only if they all were."""
    by_group: dict[str, Counter[str]] = defaultdict(Counter)
    for patient, parts in earlier.items():
        by_group[cohort.group_of(patient)] += parts
    return {group: min(parts, key=lambda part: (part == TEST, -parts[part], part)) for group, parts in by_group.items()}


def _has_set(cohort: Cohort, name: str) -> bool:
    return name in cohort.copied_from or any(row.side == name for row in cohort.rows)


def _with_validation_as_test(cohort: Cohort, splits: Splits) -> Cohort:
    """Many public cohorts call their one held-out set `val`."""
    if splits.test != "given" or splits.validation == "given" or _has_set(cohort, TEST):
        return cohort
    rows = [replace(row, side="test") if row.side == VALIDATION else row for row in cohort.rows]
    copies = cohort.copied_from.get("validation")
    return replace(cohort, rows=rows, copied_from={"test": copies} if copies else {}, tests_on_validation=True)


def _given_sets(cohort: Cohort, splits: Splits, kept: Mapping[str, str]) -> list[str]:
    """The data's own sets that become parts."""
    given = [TEST] if splits.test == "given" or (splits.test is None and _has_set(cohort, TEST)) else []
    # Unasked, the data's validation set is used only where that moves nobody and nothing was to be drawn afresh.
    marked = {cohort.group_of(row.patient) for row in cohort.rows if row.side == VALIDATION}
    agrees = all(group in marked for group, part in kept.items() if part == VALIDATION)
    is_meant = splits.folds == 1 and bool(marked) and splits.test in (None, "given") and agrees
    if splits.validation == "given" or (splits.validation is None and is_meant):
        given.append(VALIDATION)
    for name in given:
        if not _has_set(cohort, name):
            raise InputError(
                f"splits.{name}: given needs a {name} set: a folder of that name, or that value in a manifest's split "
                "column. Unset it, or name the set in data.sets."
            )
        inside = {row.patient for row in cohort.rows if row.side == name}
        if both := sorted(inside & {row.patient for row in cohort.rows if row.side != name}):
            raise InputError(
                f"These patients are both in the data's {name} set and outside it. Move them to one side, or set "
                f"splits.test to a share, such as 0.15, to divide everyone afresh:{listing(both)}"
            )
    return given


def _with_given(cohort: Cohort, given: Collection[str], kept: Mapping[str, str]) -> dict[str, str]:
    """The groups whose part is settled, by an earlier run or by the data's own sets."""
    marks = defaultdict(set)
    for row in cohort.rows:
        marks[cohort.group_of(row.patient)].add(row.side if row.side in given else None)
    for name in given:
        _refuse_crossing(name, [group for group, part in kept.items() if part == name and name not in marks[group]])
    fixed = {}
    for group, sides in marks.items():
        if group in kept and kept[group] not in given:
            fixed[group] = kept[group]
        elif None not in sides:
            fixed[group] = VALIDATION if VALIDATION in sides else TEST
    return fixed


def _balanced(cohort: Cohort, splits: Splits, given: Collection[str], kept: Mapping[str, str]) -> Division:
    shares, folds = _layout(splits.folds, "given" if TEST in given else splits.test or DEFAULT_SHARE)
    shares = {name: share for name, share in shares.items() if name not in given}
    names = {part for fold in folds for part in (*fold.train, fold.validation, fold.test)}
    if strange := set(kept.values()) - names:
        raise InputError(f"splits: patients were assigned to parts {sorted(strange)}, which these splits do not have.")
    fixed = _with_given(cohort, given, kept)

    rows = [row for row in cohort.rows if fixed.get(cohort.group_of(row.patient)) not in given]
    groups = [cohort.group_of(row.patient) for row in rows]
    index = {group: number for number, group in enumerate(sorted(set(groups)))}
    counts = np.zeros((len(index), len(cohort.grades)))
    np.add.at(counts, ([index[group] for group in groups], [row.grade for row in rows]), 1)
    places = np.array([list(shares).index(fixed[group]) if group in fixed else -1 for group in index], dtype=int)
    places = balance(counts, np.array(list(shares.values())), places, splits.seed)
    part_of = fixed | {group: list(shares)[place] for group, place in zip(index, places, strict=True)}

    assignment = {
        patient: part_of[cohort.group_of(patient)] for patient in sorted({row.patient for row in cohort.rows})
    }
    parts = {name: [row for row in cohort.rows if assignment[row.patient] == name] for name in sorted(names)}
    return Division(assignment, parts, folds)


def _as_listed(cohort: Cohort, splits: Splits, kept: Mapping[str, str]) -> Division:
    """The lists' validation sets may overlap, so each fold has parts of its own. Whoever is in no list is tested."""
    assert splits.lists
    lists = read_fold_lists(splits.lists, splits.folds, cohort.rows)
    everyone = {row.patient for row in cohort.rows}
    listed = set[str]().union(*(train | validation for train, validation in lists))
    marked = {row.patient for row in cohort.rows if row.side == TEST}
    if both := sorted(marked & listed):
        raise InputError(f"splits.lists: these patients are also in the data's test set. Move them:{listing(both)}")
    if marked and (nowhere := sorted(everyone - listed - marked)):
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
    _refuse_crossing(TEST, [g for g, part in kept.items() if (g not in unlisted if part == TEST else g in tested)])
    members, folds = {TEST: tested}, []
    for index, (train, validation) in enumerate(lists):
        folds.append(Fold((f"train {index}",), f"validation {index}", TEST))
        members[folds[-1].train[0]] = groups_of(train)
        members[folds[-1].validation] = groups_of(validation) - groups_of(train)
    parts = {name: [row for row in cohort.rows if cohort.group_of(row.patient) in members[name]] for name in members}
    assignment = {patient: TEST if cohort.group_of(patient) in tested else LISTED for patient in sorted(everyone)}
    return Division(assignment, parts, folds)


def _refuse_crossing(name: str, patients: Sequence[str]) -> None:
    if patients:
        raise InputError(
            f"These patients crossed into or out of the {name} set. Give the study a new name:{listing(patients)}"
        )


def _require_every_grade(cohort: Cohort, division: Division, given: Collection[str]) -> None:
    for name in sorted(division.parts, key=lambda name: name not in given):
        if not (absent := set(range(len(cohort.grades))) - {row.grade for row in division.parts[name]}):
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


def _layout(count: int, test: float | str) -> tuple[dict[str, float], list[Fold]]:
    """The parts to fill, each with its share, and the folds that they make."""
    names = [str(index) for index in range(count)]
    if test == "rotate":
        pairs = list(zip(names[1:] + names[:1], names, strict=True))
        folds = [Fold(tuple(name for name in names if name not in pair), *pair) for pair in pairs]
        return dict.fromkeys(names, 1 / count), folds
    locked = {} if test == "given" else {TEST: float(test)}
    rest = 1 - sum(locked.values())
    if count == 1:
        shares = {"train": rest - DEFAULT_SHARE, "validation": DEFAULT_SHARE}
        return shares | locked, [Fold(("train",), "validation", TEST)]
    folds = [Fold(tuple(other for other in names if other != name), name, TEST) for name in names]
    return dict.fromkeys(names, rest / count) | locked, folds


def _read_assignment(file: str | None) -> Assignment:
    if file is None:
        return {}
    text = read_text(Path(file))
    try:
        return {str(patient): str(part) for patient, part in json.loads(text).items()}
    except (ValueError, AttributeError):
        raise InputError(f"splits.assignment: {file} is not a JSON object of patients and their parts.") from None
