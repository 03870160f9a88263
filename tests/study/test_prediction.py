"""What `study predict` scores, leaves out and marks, and which files the commands may replace."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import study
from tests.cohorts import from_folder
from tests.drawn import ALTERATIONS, picture, place, write_dicom, write_pictures
from tests.processes import sets
from tests.study.data.test_leaks import PLAIN


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    overrides = PLAIN | from_folder(write_pictures(root / "images")) | {"splits.folds": 2}
    return study.run("smoke", root / "workspace", overrides, quiet=True)


@pytest.fixture
def trained(result):
    return [int(patient) for patient, part in result.record.assignment.items() if part != "test"]


def predict(result, folder, **options):
    return study.predict("smoke", folder, result.workspace.root, **options)


def test_altered_copies_of_training_images_are_left_out_and_counted(result, trained, tmp_path):
    for patient, alter in zip(trained, ALTERATIONS.values(), strict=False):
        alter(picture(patient, patient % 3)).save(place(tmp_path, 300 + patient))
    write_pictures(tmp_path, range(100, 112))
    ALTERATIONS["mirrored"](picture(100, 1)).save(place(tmp_path, 100, "again.png"))
    graded = predict(result, tmp_path)
    assert (graded.table["trained_on"].sum(), graded.evaluation["images"]) == (5, 12)
    assert "5 images that the models trained on" in graded.notes[0] and "1 images that repeat" in graded.notes[1]


def test_the_user_says_whose_a_shared_id_is_unless_an_image_shows_it(result, trained, command, tmp_path):
    proven, doubtful = trained[:2]
    write_pictures(tmp_path / "new", [proven, *range(100, 112)])
    picture(500, proven % 3).save(place(tmp_path / "new", proven, "later.png"))
    assert predict(result, tmp_path / "new").evaluation["images"] == 12
    picture(501, doubtful % 3).save(place(tmp_path / "new", doubtful))
    with pytest.raises(study.InputError, match=rf"(?s)1 patients.*--shared-ids same.*{doubtful}$"):
        predict(result, tmp_path / "new")
    for answer, scored in (("same", 12), ("different", 13)):
        words = ["--shared-ids", answer, "--json", "--workspace", result.workspace.root]
        assert json.loads(command("predict", "smoke", "new", *words)[1])["evaluation"]["images"] == scored
    assert len(predict(result, tmp_path / "new", score=False).table) == 15


def test_a_dicom_file_named_as_a_jpeg_gives_its_patient_id(result, trained, tmp_path):
    patient = trained[0]
    file = place(tmp_path, patient).with_name("scan.jpg")
    write_dicom(file, np.asarray(picture(500, patient % 3).convert("L")), bits=8, PatientID=str(patient))
    assert predict(result, tmp_path, shared_ids="same").table["trained_on"].tolist() == [True]


def test_the_studys_pattern_names_the_patient_however_a_manifest_spells_the_id(result, trained, tmp_path):
    patient = trained[0]
    picture(500, patient % 3).save(file := place(tmp_path, patient))
    (tmp_path / "new.csv").write_text(f"path,patient,grade\n{file},Patient {patient},{patient % 3}\n")
    assert predict(result, tmp_path / "new.csv", shared_ids="same").table["trained_on"].tolist() == [True]


def test_images_unlike_the_training_images_are_marked_and_like_ones_are_not(result, tmp_path):
    random = np.random.default_rng(0)
    unlike = {
        "colour": Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8)),
        "size": Image.new("L", (1, 1), 100),
        "shape": picture(70, 1, (200, 64)),
        "brightness": picture(71).point(lambda value: value // 8),
        "content": picture(72, 2).rotate(90),
    }
    for reason, image in unlike.items():
        image.save(tmp_path / f"{reason}.png")
    table = predict(result, tmp_path).table
    marks = {Path(row.path).stem: row.unlike.split() for row in table.itertuples()}
    assert all(reason in marks[reason] for reason in unlike), marks
    assert set(predict(result, write_pictures(tmp_path / "like", range(100, 160))).table["unlike"]) == {""}


@pytest.mark.parametrize("name", ["best", "predict", "check"])
def test_an_output_replaces_its_own_earlier_self_and_anything_else_only_by_force(name, result, command, tmp_path):
    image = place(result.settings.data.path, 0)
    words = {
        "best": ["best", "smoke", "-o"],
        "predict": ["predict", "smoke", image, "-o"],
        "check": ["check", "smoke", *sets({"name": "other"}), "--sheet"],
    }[name]

    def write(file, *more):
        return command(*words, file, "--workspace", result.workspace.root, *more)[0]

    Path("study.yaml").write_text("extends: smoke\n")
    Path("labels.csv").write_text("path,grade\na.png,1\n")
    shutil.copy(image, "image.png")
    for file in map(Path, ("study.yaml", "labels.csv", "image.png")):
        before = file.read_bytes()
        assert (write(file), file.read_bytes()) == (2, before)
    assert (write("image.png", "--force"), write("image.png"), write("new/file"), write("new/file")) == (0, 0, 0, 0)
    assert Path("image.png").read_bytes() == Path("new/file").read_bytes()


def test_an_output_that_the_user_has_edited_is_theirs(result, tmp_path):
    result.best().save(file := tmp_path / "best.yaml")
    file.write_text(file.read_text().replace("steps: 20", "steps: 21"))
    with pytest.raises(study.InputError, match="--force"):
        result.best().save(file)
    graded = predict(result, place(result.settings.data.path, 0))
    graded.table.assign(reader=2).to_csv(file := tmp_path / "grades.csv", index=False)
    with pytest.raises(study.InputError, match="--force"):
        graded.save(file)


def test_what_is_made_from_a_real_image_says_so_and_no_option_is_ignored(smoke, command):
    picture(0).save("real.png")
    generate = ("generate", "smoke", "--workspace", smoke.workspace.root, "-o", "made", "--json")
    for words in (["--level", 2], ["--image", "real.png", "--count", 3], ["--image", "real.png", "--seed", 3]):
        assert command(*generate, *words)[0] == 2
    made = json.loads(command(*generate, "--image", "real.png")[1])
    comments = [Image.open(file).info["Comment"] for file in (made["images"][0], made["sheet"])]
    comments.append(Image.open(made["animation"]).info["comment"].decode())
    assert all("from a real patient's image" in comment and "not a record" not in comment for comment in comments)
