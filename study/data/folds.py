"""Dividing patients into parts that keep the grade shares, and making folds of the parts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from search_spaces.data import Splits
from search_spaces.errors import InputError, listing
from study.data.cohort import Cohort, Row
from study.data.fold_lists import read_fold_lists
from study.data.rows import Side
from study.data.tables import read_text
from study.records import Fold

Assignment = dict[str, str]
"""Each patient's part."""
TEST, VALIDATION = "test", "validation"
DEFAULT_SHARE = 0.15
PASSES = 30


@dataclass(frozen=True)
class Division:
    assignment: Assignment
    parts: Mapping[str, Sequence[Row]]
    folds: Sequence[Fold]

    def patients(self, *parts: str) -> list[str]:
        return sorted({row.patient for part in parts for row in self.parts[part]})


def divide(cohort: Cohort, splits: Splits, stored: Assignment | None = None) -> Division:
    """Patients in `stored` keep their parts, and the others are placed around them."""
    fixed = dict(stored or _read_assignment(splits.assignment))
    if splits.lists:
        return _as_listed(cohort, splits, fixed)
    rows, sides = cohort.rows, {row.side for row in cohort.rows}
    test = splits.test or ("given" if TEST in sides else DEFAULT_SHARE)
    shares, folds = _layout(splits.folds, test)
    given: list[Side] = ["test"] if test == "given" else []
    # Unasked, the data's validation set is used only where that moves nobody and nothing was to be drawn afresh.
    own = {row.patient for row in rows if row.side == VALIDATION}
    agrees = all((fixed[row.patient] == VALIDATION) == (row.patient in own) for row in rows if row.patient in fixed)
    is_meant = splits.folds == 1 and bool(own) and splits.test in (None, "given") and agrees
    if splits.validation == "given" or (splits.validation is None and is_meant):
        given.append("validation")
    for side in given:
        fixed = _with_given(str(side), {row.patient for row in rows if row.side == side}, rows, fixed)
        rows = [row for row in rows if row.side != side]
        shares.pop(str(side), None)
    names = {part for fold in folds for part in (*fold.train, fold.validation, fold.test)}
    if strange := set(fixed.values()) - names:
        raise InputError(f"splits: patients were assigned to parts {sorted(strange)}, which these splits do not have.")

    index = {patient: number for number, patient in enumerate(sorted({row.patient for row in rows}))}
    counts = np.zeros((len(index), len(cohort.grades)))
    np.add.at(counts, ([index[row.patient] for row in rows], [row.grade for row in rows]), 1)
    places = np.array([list(shares).index(fixed[patient]) if patient in fixed else -1 for patient in index], dtype=int)
    places = balance(counts, np.array(list(shares.values())), places, splits.seed)
    assignment = fixed | {patient: list(shares)[place] for patient, place in zip(index, places, strict=True)}

    parts = {name: [row for row in cohort.rows if assignment[row.patient] == name] for name in sorted(names)}
    _require_every_grade(cohort, parts, given)
    return Division(assignment, parts, folds)


def _as_listed(cohort: Cohort, splits: Splits, stored: Assignment) -> Division:
    """The lists' validation sets may overlap, so each fold has parts of its own. Whoever is in no list is tested."""
    assert splits.lists
    lists = read_fold_lists(splits.lists, splits.folds, cohort.rows)
    everyone, listed = {row.patient for row in cohort.rows}, set[str]().union(*(a | b for a, b in lists))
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
    _require_unmoved(TEST, everyone - listed, everyone, stored)
    members, folds = {TEST: everyone - listed}, []
    for index, (train, validation) in enumerate(lists):
        folds.append(Fold((f"train {index}",), f"validation {index}", TEST))
        members |= {folds[-1].train[0]: train, folds[-1].validation: validation}
    parts = {name: [row for row in cohort.rows if row.patient in own] for name, own in members.items()}
    _require_every_grade(cohort, parts, list(parts))
    return Division(stored | {own: "listed" if own in listed else TEST for own in sorted(everyone)}, parts, folds)


def _require_every_grade(cohort: Cohort, parts: Mapping[str, Sequence[Row]], given: Sequence[str | None]) -> None:
    for name, own in parts.items():
        if absent := set(range(len(cohort.grades))) - {row.grade for row in own}:
            if name in given:
                raise InputError(
                    f"The data's own {name} set has no image of grade {cohort.grades[min(absent)]}. Add some, or set "
                    "splits.test to a share, such as 0.15, to divide everyone afresh."
                )
            holders = len({row.patient for row in cohort.rows if row.grade == min(absent)})
            raise InputError(
                f"Too few patients: {holders} have grade {cohort.grades[min(absent)]}, which leaves part {name!r} "
                f"without one, and each of the {len(parts)} parts needs every grade. Add patients, lower splits.folds, "
                "or merge that grade with its neighbour."
            )


def balance(counts: np.ndarray, shares: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """Place the patients (rows of images per grade) whose place is -1, so that each part holds its share of each grade.

    Each in turn moves to the part where it most lowers the sum of (held - share)^2 / share, until none would move.
    scikit-learn's StratifiedGroupKFold makes only equal parts, and cannot add to an assignment.
    """
    places = places.copy()
    # The extra column balances the number of patients.
    weights = np.column_stack([counts, np.ones(len(counts))])
    weights /= np.maximum(weights.sum(0), 1)
    held = np.stack([weights[places == part].sum(0) for part in range(len(shares))])
    free = np.random.default_rng(seed).permutation(np.flatnonzero(places < 0))
    for _ in range(PASSES):
        before = places.copy()
        for patient in free:
            own = weights[patient]
            if places[patient] >= 0:
                held[places[patient]] -= own
            cost = (2 * held + own) @ own / shares
            # Giving a part a grade that it lacks comes before any balance.
            cost -= 1e3 * ((held < 1e-12) & (own > 0)).sum(1)
            if places[patient] < 0 or cost.min() < cost[places[patient]] - 1e-12:
                places[patient] = cost.argmin()
            held[places[patient]] += own
        if (places == before).all():
            break
    return places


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


def _with_given(side: str, inside: set[str], rows: Sequence[Row], stored: Assignment) -> Assignment:
    if not inside:
        raise InputError(f"splits.{side}: given needs a folder called {side}, or a manifest column split. Unset it.")
    if both := sorted(inside & {row.patient for row in rows if row.side != side}):
        raise InputError(
            f"These patients are both in the data's {side} set and outside it. Move them to one side, or set "
            f"splits.test to a share, such as 0.15, to divide everyone afresh:{listing(both)}"
        )
    _require_unmoved(side, inside, {row.patient for row in rows}, stored)
    return stored | dict.fromkeys(sorted(inside), side)


def _require_unmoved(side: str, inside: set[str], everyone: set[str], stored: Assignment) -> None:
    if moved := sorted(own for own in everyone if own in stored and (stored[own] == side) != (own in inside)):
        raise InputError(
            f"These patients crossed into or out of the {side} set. Give the study a new name:{listing(moved)}"
        )


def _read_assignment(file: str | None) -> Assignment:
    if file is None:
        return {}
    text = read_text(Path(file))
    try:
        return {str(patient): str(part) for patient, part in json.loads(text).items()}
    except (ValueError, AttributeError):
        raise InputError(f"splits.assignment: {file} is not a JSON object of patients and their parts.") from None
