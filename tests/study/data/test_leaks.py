"""No picture, in any form or under any name, is on two sides of a split."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import study
from analysis.pictures import save_synthetic
from search_spaces.data import Splits
from search_spaces.errors import InputError
from study.data import twins
from study.data.folds import divide
from study.data.inspection import thumbnail
from study.data.twin_groups import join_patients
from tests.cohorts import from_folder
from tests.drawn import ALTERATIONS, picture, place, write_pictures
from tests.study.data.test_folds import cohort_of, random_pairs

PLAIN = {"search.space": {}, "augmentation.source": "none", "evaluation.metrics": [], "resources.executor": "inline"}


@pytest.fixture
def check(tmp_path):
    def check(path="images", **more):
        data = {"data.path": tmp_path / path} if path.endswith(".csv") else from_folder(tmp_path / path)
        return study.check("smoke", tmp_path / "workspace", PLAIN | data | more)

    return check


def roles(found, patient):
    return [next(role for role, patients in fold.items() if str(patient) in patients) for fold in found["folds"]]


def held_out_patients(found):
    return sorted(map(int, found["folds"][0]["test"]))


@pytest.mark.parametrize("form", ALTERATIONS)
def test_an_altered_copy_under_another_id_stays_with_its_original(form, check, tmp_path):
    write_pictures(tmp_path / "images")
    write_pictures(
        tmp_path / "images", range(300, 360), lambda alias: ALTERATIONS[form](picture(alias - 300, alias % 3))
    )
    found = check()
    assert all(roles(found, patient) == roles(found, patient + 300) for patient in range(60))
    assert (found["images"], found["twins"], len(held_out_patients(found))) == (120, 120, 18)


def test_different_pictures_with_a_shared_structure_and_blank_frames_join_nobody(check, tmp_path):
    write_pictures(tmp_path / "images")
    write_pictures(tmp_path / "images", draw=lambda patient: Image.new("L", (64, 64), patient % 6), ending="blank.png")
    assert check()["joined_patients"] == 0


def test_equal_pixels_count_once_and_their_two_ids_stay_together(check, tmp_path):
    write_pictures(tmp_path / "images")
    write_pictures(tmp_path / "images", range(300, 360), lambda p: picture(p - 300, p % 3).convert("RGB"), "0.bmp")
    write_pictures(tmp_path / "images", [*range(60), *range(300, 360)], lambda p: picture(1000 + p, p % 3), "1.png")
    found = check()
    assert (found["images"], list(found["left_out"].values())) == (180, [60])
    assert all(roles(found, patient) == roles(found, patient + 300) for patient in range(60))


def test_twins_are_found_across_the_cells_of_a_large_cohort(monkeypatch):
    monkeypatch.setattr(twins, "IMAGES_PER_CELL", 50)
    originals = [picture(seed) for seed in range(600)]
    copies = [ALTERATIONS["rotated"](ALTERATIONS["mirrored"](image)) for image in originals[:60]]
    pairs = twins.find_twins(list(map(thumbnail, originals + copies)))
    assert sorted(map(sorted, pairs)) == [[index, 600 + index] for index in range(60)]


def test_a_group_too_large_to_split_is_refused_with_a_sheet_and_an_override(check, tmp_path):
    write_pictures(tmp_path / "images")
    write_pictures(
        tmp_path / "images", range(40), lambda patient: picture(999).rotate(patient / 10, Image.BICUBIC), "logo.png"
    )
    ALTERATIONS["mirrored"](picture(1, 1)).save(place(tmp_path / "images", 58, "copy.png"))
    with pytest.raises(InputError, match=r"(?s)join 41 patients.*largest_twin_group.*Look at") as refusal:
        check()
    assert Image.open(str(refusal.value).rpartition(" in ")[2][:-1]).height > 6 * 160
    found = check(**{"data.largest_twin_group": 5})
    assert (found["joined_patients"], roles(found, 1)) == (2, roles(found, 58))


def test_twins_of_training_images_leave_a_given_test_set_and_are_counted(check, tmp_path):
    write_pictures(tmp_path / "images/train", range(45))
    write_pictures(tmp_path / "images/test", range(45, 60))
    ALTERATIONS["compressed"](picture(0)).save(place(tmp_path / "images/test", 45, "copy.png"))
    picture(1, 1).save(place(tmp_path / "images/test", 61, "copy.bmp"))
    found = check()
    assert (held_out_patients(found), found["left_test"], roles(found, 45)) == (list(range(46, 60)), 3, roles(found, 0))


def test_a_test_set_that_is_a_copy_of_the_training_set_is_called_that(check, tmp_path):
    shutil.copytree(write_pictures(tmp_path / "images/train"), tmp_path / "images/test")
    with pytest.raises(InputError, match="60 of its images are copies of training images"):
        check()


def test_twins_follow_each_other_into_listed_folds(check, tmp_path):
    write_pictures(tmp_path / "images")
    for patient, original in ((30, 0), (57, 33)):
        ALTERATIONS["mirrored"](picture(original)).save(place(tmp_path / "images", patient, "copy.png"))
    (tmp_path / "lists/fold_0").mkdir(parents=True)
    for side, patients in (("train", range(30)), ("val", range(30, 45))):
        (tmp_path / f"lists/fold_0/{side}.json").write_text(json.dumps([f"p{patient}_0.png" for patient in patients]))
    found = check(**{"splits.lists": tmp_path / "lists"})
    assert [roles(found, patient) for patient in (30, 57, 58)] == [["train"], ["validation"], ["test"]]


@given(st.integers(0, 10**6), st.sampled_from([None, "rotate"]), st.booleans())
def test_joined_patients_share_a_part_and_nobody_trained_on_is_ever_tested(seed, test, has_test_set):
    random = np.random.default_rng(seed)
    cohort = cohort_of(random_pairs(seed), tested=range(40) if has_test_set else ())
    before = divide(cohort, Splits(test=test)).assignment
    sharing = [set(map(str, random.integers(120, size=3))) for _ in range(5)]
    joined = replace(cohort, groups=join_patients(sharing))
    fresh = divide(joined, Splits(test=test)).assignment
    resumed = divide(joined, Splits(test=test), before).assignment
    assert all(len({after[patient] for patient in patients}) == 1 for patients in sharing for after in (fresh, resumed))
    assert all(before[patient] == "test" for patient, part in resumed.items() if part == "test")
    assert divide(joined, Splits(test=test), resumed).assignment == resumed
    seen = {patient: Counter([part]) for patient, part in resumed.items()}
    wrong_ids = dict(zip(resumed, random.permutation(list(resumed.values())), strict=True))
    assert divide(joined, Splits(test=test), wrong_ids, seen).assignment == resumed


@pytest.mark.parametrize("has_history", [True, False])
@pytest.mark.slow
def test_renamed_and_altered_images_keep_their_parts(has_history, check, tmp_path):
    small = {"splits.folds": 2, "data.image_size": 48, "regressor.steps": 2}
    overrides = PLAIN | small | from_folder(write_pictures(tmp_path / "images"))
    result = study.run("smoke", tmp_path / "workspace", overrides, quiet=True)
    before = check(**small)
    if not has_history:
        (result.folder.path / "images.npy").unlink()
    shutil.rmtree(tmp_path / "images")
    forms = [lambda image: image, *ALTERATIONS.values()]
    for patient in range(60):  # each takes another's id
        forms[patient // 10](picture(patient, patient % 3)).save(place(tmp_path / "images", (patient + 21) % 60))
    after = check(**small)
    assert all(roles(after, (patient + 21) % 60) == roles(before, patient) for patient in range(60))


@pytest.mark.slow
def test_an_image_that_was_trained_on_and_removed_never_comes_back_as_a_test_image(check, tmp_path):
    small = {"splits.folds": 1, "regressor.steps": 2}
    write_pictures(tmp_path / "images/train", range(45))
    write_pictures(tmp_path / "images/test", range(45, 60))
    for _ in range(2):
        study.run("smoke", tmp_path / "workspace", PLAIN | small | from_folder(tmp_path / "images"), quiet=True)
        place(tmp_path / "images/train", 0).unlink(missing_ok=True)
    ALTERATIONS["compressed"](picture(0)).save(place(tmp_path / "images/test", 90))
    found = check(**small)
    assert (held_out_patients(found), found["left_test"]) == (list(range(45, 60)), 1)


@pytest.mark.parametrize("name", ["holdout", "external_test", "test2", "imagesTs", "eval", "Held-Out", "site B"])
def test_a_folder_that_may_be_held_out_is_refused_until_it_is_mapped(name, check, tmp_path):
    write_pictures(tmp_path / "images" / ("train" if name == "site B" else "all"), range(48))
    write_pictures(tmp_path / "images" / name, range(48, 60))
    with pytest.raises(InputError, match=rf"data\.sets: \{{'{name}': test\}}"):
        check()
    assert held_out_patients(check(**{"data.sets": {name: "test"}})) == list(range(48, 60))
    assert len(held_out_patients(check(**{"data.sets": {name: "train"}}))) == 9
    with pytest.raises(InputError, match="'other' is no folder"):
        check(**{"data.sets": {name: "test", "other": "test"}})


@pytest.mark.parametrize("name", ["intestine", "latest", "Valencia", "household survey", "train_test_split/train"])
def test_an_innocent_folder_is_no_held_out_set(name, check, tmp_path):
    write_pictures(tmp_path / "images" / name)
    assert check()["images"] == 60


def write_manifest(root, heading, training, held_out):
    write_pictures(root / "images")
    rows = [f"{place(root / 'images', p)},{p},{p % 3},{held_out if p >= 48 else training}\n" for p in range(60)]
    (root / "list.csv").write_text(f"path,patient,grade,{heading}\n" + "".join(rows))


@pytest.mark.parametrize(
    ("heading", "training", "held_out", "remedy"),
    [
        ("set", "train", "test", None),
        ("Phase", "Training", "Testing", None),
        ("split", "", "test", None),
        ("split", "train", "eval", {"data.sets": {"eval": "test"}}),
        ("split", "train", "", {"data.sets": {"": "test"}}),
        ("split", "0", "1", {"data.sets": {0: "train", 1: "test"}}),
        ("cohort", "internal", "external", {"data.sets": {"internal": "train", "external": "test"}}),
        ("is_test", "no", "yes", {"data.sets": {"no": "train", "yes": "test"}}),
    ],
)
def test_a_column_that_marks_a_held_out_set_is_obeyed_or_refused(heading, training, held_out, remedy, check, tmp_path):
    write_manifest(tmp_path, heading, training, held_out)
    if remedy:
        with pytest.raises(InputError, match=r"data\.sets|data\.columns\.split"):
            check("list.csv")
    assert held_out_patients(check("list.csv", **(remedy | {"data.columns.split": heading} if remedy else {}))) == [
        *range(48, 60)
    ]
    assert len(held_out_patients(check("list.csv", **{"data.columns.split": None}))) == 9


def test_a_manifest_without_a_split_does_not_train_on_a_test_folder_unasked(check, tmp_path):
    write_pictures(tmp_path / "train", range(48))
    write_pictures(tmp_path / "test", range(48, 60))
    rows = [f"{'test' if p >= 48 else 'train'}/{p % 3}/p{p}_0.png,{p},{p % 3}\n" for p in range(60)]
    (tmp_path / "list.csv").write_text("path,patient,grade\n" + "".join(rows))
    with pytest.raises(InputError, match="no split column, but lists images in folders"):
        check("list.csv")
    assert held_out_patients(check("list.csv", **{"data.sets": {"test": "test"}})) == list(range(48, 60))


def test_a_validation_set_can_serve_as_the_test_set_and_check_says_what_became_of_it(check, tmp_path):
    write_manifest(tmp_path, "split", "train", "val")
    found = check("list.csv", **{"splits.test": "given"})
    assert held_out_patients(found) == list(range(48, 60)) and "its validation set is the test set" in found["notes"][0]
    assert "validation set is not kept apart" in check("list.csv")["notes"][0]


def test_our_own_generated_images_are_not_taken_for_real_ones(check, tmp_path):
    save_synthetic(picture(99), place(write_pictures(tmp_path / "images"), 99), is_derived=False)
    with pytest.raises(InputError, match=r"(?s)marked as generated.*p99_0\.png"):
        check()


def test_synthetic_images_from_elsewhere_may_not_be_twins_of_scored_ones(check, tmp_path):
    write_pictures(tmp_path / "images")
    (fold,) = check(**{"splits.folds": 1})["folds"]
    write_pictures(tmp_path / "made", range(100, 106))
    Path(tmp_path, "made/patients.txt").write_text("\n".join(fold["train"]))
    asked = {"splits.folds": 1, "augmentation.source": "diffusion", "diffusion.synthetic_folder": tmp_path / "made"}
    for role in ("train", "test"):
        patient = int(fold[role][0])
        ALTERATIONS["rotated"](picture(patient, patient % 3)).save(place(tmp_path / "made", patient, f"{role}.png"))
    with pytest.raises(InputError, match=r"(?s)copies of real images[^\n]*\n[^\n]*test\.png$"):
        check(**asked)
