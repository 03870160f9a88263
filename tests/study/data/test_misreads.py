"""Data that could be misread gives the right cohort, or a refusal with the setting that settles it."""

import numpy as np
import pytest
from PIL import Image

import study
from search_spaces.errors import InputError
from search_spaces.study_file import load_settings
from study.runner.plan import checked_graph
from tests.cohorts import from_folder
from tests.drawn import deepened, picture, place, write_dicom, write_pictures
from tests.study.data.test_leaks import PLAIN
from tests.study.data.test_messy import workbook


@pytest.fixture
def images(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def read(images):
    def read(**more):
        settings = load_settings("smoke", PLAIN | from_folder(images) | {"data.image_size": 64} | more)
        return checked_graph(settings, None, download=False)

    return read


def pixels_by_patient(graph):
    return {int(row.patient): row.pixels(graph.cohort.preprocessing)[..., 0] for row in graph.cohort.rows}


def test_a_hot_pixel_does_not_decide_the_range(read, images):
    def draw(patient):
        values = deepened(picture(patient, patient % 3))
        values[0, 0] = 65535
        return Image.fromarray(values)

    write_pictures(images, draw=draw)
    for patient, pixels in pixels_by_patient(read()).items():
        assert (pixels == picture(patient, patient % 3)).ravel()[1:].all()


def brightened(patient):
    return Image.fromarray(deepened(picture(patient), 4 * (patient % 3 + 1)))


def test_brightness_survives_and_test_patients_have_no_say_in_the_range(read, images):
    write_pictures(images / "train", range(45), brightened)
    write_pictures(images / "test", range(45, 60), lambda patient: Image.fromarray(deepened(picture(patient), 24)))
    graph = read()
    means = [
        [pixels.mean() for p, pixels in pixels_by_patient(graph).items() if p < 45 and p % 3 == g] for g in range(3)
    ]
    assert graph.cohort.preprocessing.value_range == (0, 4096)
    assert max(means[0]) < min(means[1]) < max(means[1]) < min(means[2])


def test_the_range_is_frozen_and_travels_with_the_model_and_the_saved_winner(images, tmp_path):
    overrides = PLAIN | from_folder(write_pictures(images, draw=brightened)) | {"splits.folds": 1}
    best = study.run("smoke", tmp_path / "workspace", overrides, quiet=True).best()
    graded = best.regressor().predict([place(images, patient) for patient in range(3)])
    assert list(graded["severity"]) == sorted(graded["severity"]) and np.ptp(graded["severity"]) > 0.5
    write_pictures(images, range(60, 90), lambda patient: Image.fromarray(deepened(picture(patient), 30)))
    assert study.check("smoke", tmp_path / "workspace", overrides)["preprocessing"]["value_range"] == (0, 4096)
    assert study.check("smoke", tmp_path / "other", overrides)["preprocessing"]["value_range"] == (0, 8192)
    best.save(tmp_path / "best.yaml")
    assert load_settings(tmp_path / "best.yaml").data.value_range == (0, 4096)


def test_images_that_share_no_scale_are_refused(read, images):
    write_pictures(images, draw=lambda patient: Image.fromarray(deepened(picture(patient), 257 if patient < 9 else 8)))
    with pytest.raises(InputError, match=r"share no scale.*data\.value_range"):
        read()
    assert min(pixels.max() for pixels in pixels_by_patient(read(**{"data.value_range": "stretch"})).values()) == 255


def write_dicoms(images, name=lambda patient: f"IM{patient}", patient_id=lambda patient: f"{patient // 2}"):
    for patient in range(60):
        values, is_negative = deepened(picture(patient, patient % 3)), patient % 2
        write_dicom(
            place(images, patient).with_name(name(patient)),
            4095 - values if is_negative else values,
            photometric="MONOCHROME1" if is_negative else "MONOCHROME2",
            PatientID=patient_id(patient),
            PatientName="Zebulon^Z",
            InstitutionName="Zebulon's ward",
        )


def test_dicom_files_under_any_name_give_their_pictures_their_patients_and_no_other_tag(images, tmp_path):
    write_dicoms(images, lambda patient: [f"IM{patient}", f"{patient}.DCM", f"1.2.840.{patient}"][patient // 20])
    (images / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    overrides = PLAIN | {"data.path": images, "splits.folds": 1, "data.image_size": 64, "regressor.steps": 2}
    result = study.run("smoke", tmp_path / "workspace", overrides, quiet=True)
    packs = [np.load(result.best().stored(part.pack) / "images.npy") for part in result.membership.parts.values()]
    assert {image.tobytes() for pack in packs for image in pack} == {picture(p, p % 3).tobytes() for p in range(60)}
    assert sorted(map(int, result.record.assignment)) == list(range(30))
    assert not [file for file in result.workspace.root.rglob("*") if file.is_file() and b"Zebulon" in file.read_bytes()]
    assert study.predict("smoke", images / "0/IM0", tmp_path / "workspace").table["unlike"].tolist() == [""]


@pytest.mark.parametrize("tag", ["Anonymous", "", "12345"])
def test_an_id_that_all_dicom_files_share_is_no_id(read, images, tag):
    write_dicoms(images, lambda patient: f"p{patient}_0.dcm", lambda _: tag)
    with pytest.raises(InputError, match="no patient id"):
        read(**{"data.patient_pattern": None})
    assert len(read().division.assignment) == 60


def test_a_pattern_may_not_divide_a_patient_of_the_dicom_tags(read, images):
    write_dicoms(images, lambda patient: f"p{patient}_0.dcm")
    with pytest.raises(InputError, match=r"one DICOM Patient ID.*data\.dicom_ids"):
        read()
    assert len(read(**{"data.dicom_ids": False}).division.assignment) == 60


def test_a_presets_crop_for_limuc_does_not_keep_a_speck_of_a_larger_image(images, tmp_path):
    write_pictures(images, draw=lambda patient: picture(patient).resize((448, 448)))
    with pytest.raises(InputError, match=r"448x448\. Set data\.crop"):
        study.check("joint", tmp_path, from_folder(images))


def test_a_volume_is_refused_by_name(read, images):
    place(write_pictures(images), 3, "scan.nii.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(InputError, match=r"scan\.nii\.gz: it is a NIfTI volume"):
        read()


@pytest.mark.parametrize(("column", "agrees"), [(lambda p: p // 3, False), (lambda p: f"person {p}", True)])
def test_a_pattern_and_a_patient_column_must_agree(read, images, tmp_path, column, agrees):
    rows = [f"{place(images, p)},{column(p)},{p % 3}\n" for p in range(60)]
    write_pictures(images)
    (tmp_path / "list.csv").write_text("path,patient,grade\n" + "".join(rows))
    if agrees:
        assert len(read(**{"data.path": tmp_path / "list.csv"}).division.assignment) == 60
    else:
        with pytest.raises(InputError, match=r"disagree on whether .*line 2 and .*line 3"):
            read(**{"data.path": tmp_path / "list.csv"})


@pytest.mark.parametrize(("folder", "ending"), [("scans", "0_mask.png"), ("scans", "0-seg.bmp"), ("masks", "0.bmp")])
def test_masks_beside_their_images_are_refused_until_the_user_says(read, images, folder, ending):
    write_pictures(images / "scans")
    write_pictures(
        images / folder, draw=lambda patient: picture(100 + patient).point(lambda v: 255 * (v > 99)), ending=ending
    )
    with pytest.raises(InputError, match=r"60 files.*data\.masks"):
        read()
    assert [len(read(**{"data.masks": choice}).cohort.rows) for choice in ("exclude", "include")] == [60, 120]


def test_a_file_named_like_a_mask_is_an_image_if_it_stands_alone(read, images):
    write_pictures(images, ending="oxygen_mask.png")
    assert len(read().cohort.rows) == 60


def test_several_frames_are_refused_until_the_user_says(read, images):
    picture(3).save(place(write_pictures(images), 3, "1.tif"), save_all=True, append_images=[picture(4)])
    with pytest.raises(InputError, match=r"p3_1\.tif: it has 2 frames"):
        read()
    assert read(**{"data.frames": "first"}).cohort.left_out == {"copies with the same pixels, which count once": 1}


def test_hidden_rows_are_refused_until_the_user_says(read, images, tmp_path):
    rows = [[str(place(images, patient)), patient, patient % 3] for patient in range(60)]
    write_pictures(images)
    book = workbook(file := tmp_path / "list.xlsx", s=[["path", "patient", "grade"], [], *rows])
    book["s"].row_dimensions[5].hidden = True
    book.save(file)
    with pytest.raises(InputError, match=r"(?s)1 rows are hidden.*data\.hidden_rows.*row 5"):
        read(**{"data.path": file})
    kept = [read(**{"data.path": file, "data.hidden_rows": one}).division.assignment for one in ("include", "exclude")]
    assert kept[0].keys() - kept[1].keys() == {"2"}


def test_shapes_that_give_the_grade_away_are_refused_and_others_are_padded(read, images):
    write_pictures(images, draw=lambda patient: picture(patient, 0, (192, 64) if patient % 3 == 2 else (64, 64)))
    for aspect in ("pad", "squeeze"):
        with pytest.raises(InputError, match=r"shape alone.*3\.00 in grade 2.*data\.aspect: crop"):
            read(**{"data.aspect": aspect})
    assert pixels_by_patient(read(**{"data.aspect": "crop"}))[2].min() > 0
    assert read(**{"data.shape_may_predict": True}).cohort.preprocessing.aspect == "pad"
    write_pictures(images, draw=lambda patient: picture(patient, 0, (128, 64) if patient % 4 == 2 else (64, 64)))
    assert (pixels_by_patient(read())[2] > 0).mean() == 0.5


@pytest.mark.parametrize(("coloured", "channels"), [(2, 1), (3, 3)])
def test_up_to_a_hundredth_of_colour_files_leave_a_cohort_grey_and_are_counted(read, images, coloured, channels):
    write_pictures(images, range(200))
    write_pictures(
        images, range(coloured), lambda p: Image.merge("RGB", [picture(900 + p + band) for band in range(3)])
    )
    cohort = read().cohort
    assert cohort.preprocessing.channels == channels
    assert ("2 files with colour" in "".join(cohort.notes)) == (channels == 1)
