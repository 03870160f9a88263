import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.data import Splits
from search_spaces.errors import InputError
from study.data.cohort import Cohort, Row
from study.data.folds import divide


def cohort_of(pairs, tested=()):
    rows = [
        Row(f"{index:08}", None, str(who), grade, "test" if who in tested else None)
        for index, (who, grade) in enumerate(pairs)
    ]
    return Cohort(rows, [str(grade) for grade in range(1 + max(grade for _, grade in pairs))], None)


def random_pairs(seed, patients=120, grades=3):
    random = np.random.default_rng(seed)
    return [(who, int(random.integers(grades))) for who in range(patients) for _ in range(random.integers(1, 7))]


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([None, 0.3, "rotate"]), st.integers(2, 6))
def test_no_patient_is_in_two_parts_of_a_fold_and_none_is_lost(seed, count, test, grades):
    splits = Splits(folds=max(count, 3) if test == "rotate" else count, test=test, seed=seed)
    division = divide(cohort_of(random_pairs(seed, grades=grades)), splits)
    roles = [
        [division.patients(*f.train), division.patients(f.validation), division.patients(f.test)]
        for f in division.folds
    ]
    everyone = sorted(map(str, range(120)))
    for train, validation, tested in roles:
        assert sorted(train + validation + tested) == everyone
    if test == "rotate":
        assert sorted(who for fold in roles for who in fold[2]) == everyone
    else:
        assert all(fold[2] == roles[0][2] for fold in roles)
        assert len(roles[0][2]) == pytest.approx(120 * (test or 0.15), abs=3)
        if count > 1:
            assert sorted([who for fold in roles for who in fold[1]] + roles[0][2]) == everyone


@given(st.integers(0, 10**6))
def test_patients_keep_their_parts_when_a_label_changes_or_others_join(seed):
    pairs = random_pairs(seed, patients=140)
    early = [(who, grade) for who, grade in pairs if who < 100]
    before = divide(cohort_of(early), Splits()).assignment
    pairs[0] = (pairs[0][0], (pairs[0][1] + 1) % 3)
    after = divide(cohort_of(pairs), Splits(), before).assignment
    assert before.items() <= after.items()
    assert len(after) == 140
    assert len({after[str(who)] for who in range(100, 140)}) == 6


def test_the_split_follows_its_seed_and_not_the_order_of_rows():
    cohort = cohort_of(random_pairs(0))
    assert divide(replace(cohort, rows=cohort.rows[::-1]), Splits()).assignment == divide(cohort, Splits()).assignment
    assert divide(cohort, Splits(seed=1)).assignment != divide(cohort, Splits()).assignment


def test_one_fold_is_70_15_15():
    division = divide(cohort_of(random_pairs(0, patients=200)), Splits(folds=1))
    assert [len(division.patients(part)) for part in ("train", "validation", "test")] == pytest.approx(
        [140, 30, 30], abs=2
    )


def test_the_datas_own_test_set_is_used_unless_a_patient_straddles_it():
    cohort = cohort_of(random_pairs(0), tested=range(30))
    assert divide(cohort, Splits()).patients("test") == sorted(map(str, range(30)))
    assert len(divide(cohort, Splits(test=0.1)).patients("test")) < 15
    straddling = replace(cohort, rows=[*cohort.rows, Row("x", None, "7", 0)])
    with pytest.raises(InputError, match=r"(?s)both in the data's test set and outside it.*7"):
        divide(straddling, Splits())


def test_a_rare_grade_reaches_every_part_if_it_can_and_is_refused_if_not():
    common = random_pairs(0, grades=2)
    rare = [(who, 2) for who in range(6) for _ in range(1 + 10 * (who == 0))]
    assert len(divide(cohort_of(common + rare), Splits()).parts) == 6
    with pytest.raises(InputError, match="Too few patients: 5 have grade 2"):
        divide(cohort_of(common + rare[:-1]), Splits())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("test", [0.15, "rotate"])
def test_every_part_of_limuc_keeps_every_grades_share_within_three_percent(real_data, seed, test):
    lists = [json.loads((real_data / "limuc-folds/fold_0" / f"{part}.json").read_text()) for part in ("train", "val")]
    pairs = [(name.split("_")[2], int(grade[-1])) for own in lists for grade, names in own.items() for name in names]
    division = divide(cohort_of(pairs), Splits(test=test, seed=seed))
    assert (len(pairs), len(division.assignment)) == (9590, 478)
    totals = np.bincount([grade for _, grade in pairs])
    for name, rows in division.parts.items():
        counts, share = (
            np.bincount([row.grade for row in rows]),
            0.2 if test == "rotate" else 0.15 if name == "test" else 0.17,
        )
        assert counts / counts.sum() == pytest.approx(totals / totals.sum(), rel=0.03)
        assert counts / totals == pytest.approx([share] * 4, rel=0.03)
