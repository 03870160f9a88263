import shutil

import numpy as np
import pytest
from PIL import Image

import study
from search_spaces.data import Data
from search_spaces.errors import InputError
from study.data.cohort import read_cohort
from study.data.phantom import frames
from tests.cohorts import from_folder, write_cohort

PATTERN = r"^p(\d+)_"


def content(path, **settings):
    cohort = read_cohort(Data(path=str(path), **settings))
    return [(row.digest, row.patient, row.grade) for row in cohort.rows]


@pytest.mark.parametrize(
    "folder", ["Mayo {grade}", "site/a/grade_{grade}", "KL{grade}", "{grade}_severity", "{grade}.0"]
)
def test_grade_folders_may_be_named_in_any_ordinary_way(folder, clean, tmp_path):
    write_cohort(tmp_path / "other", 12, folder + "/p{patient}_{number}.PNG")
    (tmp_path / "other/__MACOSX").mkdir()
    for clutter in ("__MACOSX/p1_1.png", "._p1_1.png", "Thumbs.db"):
        (tmp_path / "other" / clutter).write_text("not an image")
    assert content(tmp_path / "other", patient_pattern=PATTERN) == clean


def test_grades_may_start_at_one_or_be_words_in_a_given_order(clean, tmp_path):
    root, words = tmp_path / "images", ["none", "mild", "moderate", "severe"]
    for grade in (3, 2, 1, 0):
        (root / str(grade)).rename(root / str(grade + 1))
    assert content(root, patient_pattern=PATTERN) == clean
    for grade, word in enumerate(words):
        (root / str(grade + 1)).rename(root / word.title())
    assert content(root, patient_pattern=PATTERN, grades=words) == clean
    with pytest.raises(InputError, match=r"data\.grades"):
        content(root, patient_pattern=PATTERN)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("1-2", "not one whole-numbered"),
        ("1.5", "not one whole"),
        ("-1", "not one whole"),
        ("7", "No image has grade 1"),
    ],
)
def test_an_ambiguous_grade_is_refused(written, tmp_path, name, message):
    (tmp_path / "images/1").rename(tmp_path / "images" / name)
    with pytest.raises(InputError, match=message):
        content(tmp_path / "images", patient_pattern=PATTERN)


def test_numbered_folders_inside_grade_folders_are_not_taken_for_the_grades(tmp_path):
    write_cohort(tmp_path, 12, "{grade}/visit {number}/p{patient}_{number}.png")
    with pytest.raises(InputError, match="could be the grade"):
        content(tmp_path, patient_pattern=PATTERN)


def test_images_without_patients_are_refused_until_the_user_says_what_they_are(written, tmp_path):
    with pytest.raises(InputError, match=r"no patient id.*patient_pattern.*one_image_per_patient"):
        content(tmp_path / "images")
    with pytest.raises(InputError, match="finds no patient in"):
        content(tmp_path / "images", patient_pattern=r"^p(1)_")
    assert len({patient for _, patient, _ in content(tmp_path / "images", one_image_per_patient=True)}) == len(written)


def test_limucs_three_archives_count_each_image_once_and_give_its_test_set(tmp_path):
    by_patient = tmp_path / "patient_based_classified_images"
    written = write_cohort(by_patient, 12, "{patient}/Mayo {grade}/UC_patient_{patient}_{number}.bmp")
    (by_patient / "99/Mayo 0").mkdir(parents=True)
    for file, patient, grade in written:
        folder = tmp_path / ("test_set" if patient < 3 else "train_and_validation_sets") / f"Mayo {grade}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    assert content(tmp_path) == content(by_patient)
    rows = read_cohort(Data(path=str(tmp_path))).rows
    assert len(rows) == len(written)
    assert {row.patient for row in rows if row.side == "test"} == {"0", "1", "2"}


def test_an_image_under_two_grades_is_left_out_and_listed(written, tmp_path):
    file, _, grade = written[0]
    shutil.copy(file, tmp_path / "images" / str((grade + 1) % 4))
    cohort = read_cohort(Data(path=str(tmp_path / "images"), patient_pattern=PATTERN))
    assert len(cohort.rows) == len(written) - 1
    assert file.name in cohort.notes[0]


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path,patient,grade\n", "{path},{patient},{grade}\n", "utf-8"),
        ("Export of May\r\n\r\nGrade; Patient ;PATH;\r\n", "{grade},0; {patient} ;{windows};\r\n;;;\r\n", "utf-8-sig"),
        ("note\tpath\tpatient\tgrade\n", '"a\nb"\t{path}\t{patient}\tMayo {grade}\n', "utf-8"),
    ],
)
def test_a_manifest_gives_what_the_folders_give(written, clean, tmp_path, header, row, encoding):
    paths = [(str(file.relative_to(tmp_path)), patient, grade) for file, patient, grade in reversed(written)]
    rows = [
        row.format(path=path, windows=path.replace("/", "\\"), patient=who, grade=grade) for path, who, grade in paths
    ]
    (tmp_path / "list.csv").write_bytes((header + "".join(rows)).encode(encoding))
    assert content(tmp_path / "list.csv") == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,patient,grade\n", "no header row"),
        ("path,patient,grade\na.png,,1\n", "line 2: no patient"),
        ("path,patient,grade\na.png,N/A,1\n", "line 2: no patient"),
        ("path,patient,grade\na.png,1,1,5\n", "line 2: more cells"),
        ("path,patient,grade\na.png,1,1\nb.png,2,NA\n", "line 3: 'NA' is not"),
        ("path,patient,grade\na.png,007,1\nb.png,7,2\n", "'007'.*'7'.*may be one person"),
        ("path,patient,grade\na.png,1,1\nb.png,2,2\n", r"(?s)2 of the images.*line 2.*a\.png.*line 3.*b\.png"),
        ("path,grade\na.png,1\nb.png,2\n", "no patient id"),
    ],
)
def test_a_faulty_manifest_names_the_row(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        content(tmp_path / "list.csv")


def test_grey_images_have_one_channel_even_when_saved_as_rgb(written, tmp_path):
    data = Data(path=str(tmp_path / "images"), patient_pattern=PATTERN)
    assert read_cohort(data).preprocessing.channels == 3
    for index, (file, _, _) in enumerate(written):
        Image.open(file).convert("L").convert("RGB" if index % 2 else "L").save(file)
    assert read_cohort(data).preprocessing.channels == 1


@pytest.mark.parametrize("command", [study.check, study.run])
def test_every_unreadable_image_is_listed_before_training(command, tmp_path):
    written = write_cohort(tmp_path / "images")
    broken = [written[index][0] for index in (0, 90, 180)]
    for file in broken:
        file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError) as refusal:
        command("smoke", tmp_path / "workspace", from_folder(tmp_path / "images") | {"splits.folds": 2})
    assert all(file.name in str(refusal.value) for file in broken)
    assert not list(tmp_path.glob("workspace/store/csgan"))


def test_the_phantom_is_imbalanced_and_its_grades_hide_a_continuous_severity():
    made = frames(240, seed=0)
    counts = np.bincount([frame.grade for frame in made])
    assert counts.min() * 3 < counts.max()
    assert len({frame.severity for frame in made if frame.grade == 2}) > 100
    assert 0.9 < np.corrcoef([(frame.grade, frame.severity) for frame in made], rowvar=False)[0, 1] < 1


@pytest.mark.slow
def test_the_real_knee_cohort(real_data):
    found = study.check("cpu", overrides={"data.path": real_data / "knee", "data.patient_pattern": r"^(\d+)[LR]"})
    assert (found["images"], found["patients"]) == (3000, 1500)
    assert found["grades"] == {"0": 1208, "1": 503, "2": 794, "3": 416, "4": 79}
