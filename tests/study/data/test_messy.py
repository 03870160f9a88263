"""Data as it really comes gives the clean result, or a message that names the place and the cause."""

import csv
import datetime
import io
import json
import os
import shutil

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import study
from search_spaces.data import Data, Splits
from search_spaces.errors import InputError
from study.data.cohort import Cohort, Row, read_cohort
from study.data.folds import divide
from study.data.manifest import list_manifest
from study.data.sets import Sets
from tests.cohorts import from_folder, write_cohort
from tests.processes import sets
from tests.study.data.test_cohort import PATTERN, content
from trainables.preprocessing import Preprocessing


def listed(file):
    return list_manifest(file, Data(path=str(file)), Sets({}))


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return book


def test_a_workbook_with_its_own_headings_gives_what_the_folders_give(written, clean, tmp_path):
    rows = [[None, f"images\\{grade}\\{file.name}", patient, float(grade), "seen"] for file, patient, grade in written]
    top = [["Export of May"], [], [None, " File name", "PATIENT_ID", "Mayo score"]]
    workbook(tmp_path / "list.XLSX", notes=[["nothing here"]], images=[*top, *rows[:9], [], *rows[9:]])
    columns = {"path": "file name", "patient": "Patient ID", "grade": "Mayo Score"}
    assert content(tmp_path / "list.XLSX", columns=columns) == clean
    with pytest.raises(InputError, match=r"data\.columns.*File name, PATIENT_ID"):
        content(tmp_path / "list.XLSX")
    with pytest.raises(InputError, match="has no column 'Person'"):
        content(tmp_path / "list.XLSX", columns=columns | {"patient": "Person"}, one_image_per_patient=True)


@pytest.mark.parametrize("where", ["images", "images/workspace"])
@pytest.mark.slow
def test_a_workspace_among_the_images_is_not_read_as_data(where, warm_ray, tmp_path):
    write_cohort(tmp_path / "images")
    overrides = from_folder(tmp_path / "images") | {
        "splits.folds": 1,
        "search.space": {},
        "augmentation.source": "csgan",
    }
    before = study.check("smoke", tmp_path / where, overrides)
    assert study.run("smoke", tmp_path / where, overrides, quiet=True).best().picture.exists()
    after = study.check("smoke", tmp_path / where, overrides)
    assert (after["grades"], after["left_out"], after["planned"]) == (before["grades"], {}, {})


def test_a_split_that_may_mean_held_out_is_never_taken_for_training(tmp_path):
    def side(split):
        (tmp_path / "list.csv").write_text(f"path,patient,grade,split\na.png,1,0,{split}\n", encoding="utf-8")
        return listed(tmp_path / "list.csv")[0].side

    assert list(map(side, ["Test set", "VAL", "train_and_validation", ""])) == ["test", "validation", "train", None]
    for split in ("test.", "tset", "Test 2", "hold-out", "external", "valdation", "fold 2", "\uff54\uff45\uff53\uff54"):
        with pytest.raises(InputError, match=r"'split' of .*list\.csv has values that are not train"):
            side(split)


def test_a_workbooks_ids_are_read_as_they_are_shown(tmp_path):
    book = workbook(
        tmp_path / "list.xlsx", s=[["path", "patient", "grade"], ["a", 7, 1], ["b", "012", 2], ["c", 123456789012, 0]]
    )
    book["s"]["B2"].number_format = "000"
    book.save(tmp_path / "list.xlsx")
    assert [own.patient for own in listed(tmp_path / "list.xlsx")] == ["007", "012", "123456789012"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"s": [["a.png", 1, 0], ["b.png", 2, datetime.date(2027, 1, 2)]]}, "sheet 's', row 3: '2027-01-02"),
        ({"s": [["a.png", None, 0]]}, "sheet 's', row 2: no patient"),
        ({"s": [["a.png", "#N/A", 0]]}, "row 2: no patient"),
        ({"s": [["a.png", 1, 0]], "t": [["b.png", 2, 1]]}, "(?s)Several sheets.*'s'.*'t'"),
    ],
)
def test_a_faulty_workbook_names_the_sheet_and_the_row(tmp_path, sheets, message):
    workbook(tmp_path / "list.xlsx", **{name: [["path", "patient", "grade"], *rows] for name, rows in sheets.items()})
    with pytest.raises(InputError, match=message):
        content(tmp_path / "list.xlsx")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("list.xlsx", b"path,patient,grade", "no Excel workbook"),
        ("list.xls", b"", r"Save it as \.xlsx"),
        ("list.txt", "path\tpatient\tgrade".encode("utf-16"), "CSV UTF-8"),
        ("list.csv", b"path,patient,grade\na.png,1.23457E+11,1", "line 2: a spreadsheet has rounded"),
        ("list.csv", b'path,patient,grade\n"a.png,1,1\nb.png,2,2', "line 2: a quotation mark is left open"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_gives_exit_code_2(command, tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InputError, match=message):
        content(tmp_path / name)
    code, _, errors = command("check", "smoke", *sets({"data.path": name}))
    assert code == 2 and name in errors


@pytest.mark.parametrize(
    "path", ["D:\\Export\\May\\images\\{}\\{}", "\\\\server\\share\\images\\{}\\{}", ".\\IMAGES\\{}\\{}"]
)
def test_paths_from_windows_find_their_files(written, clean, tmp_path, path):
    rows = "".join(f"{path.format(grade, file.name.upper())},{who},{grade}E+00\n" for file, who, grade in written)
    (tmp_path / "list.csv").write_text(f"path,patient,grade\n{rows}")
    assert content(tmp_path / "list.csv") == clean


TEXT = st.text('ab0 ,;"é\t|', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=5),
    order=st.permutations(range(3)),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Cohort"], []]]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_however_a_table_is_saved_its_cells_come_back(
    tmp_path_factory, rows, order, separator, ending, quoting, title, case, encoding
):
    text, file = io.StringIO(), tmp_path_factory.getbasetemp() / "property.csv"
    table = [[row[index] for index in order] for row in [list(map(case, ("path", "patient", "grade"))), *rows]]
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows([*title, *table, [""] * 3])
    file.write_bytes(text.getvalue().encode(encoding))
    assert [(own.file.name, own.patient, own.label) for own in listed(file)] == rows


def test_an_exclusion_list_names_files_folders_and_patients_and_takes_their_copies_too(written, clean, tmp_path):
    root, (first, second, third) = tmp_path / "images", [own for own in written if own[1] != 5][:3]
    (root / "unsure").mkdir()
    (root / "unsure/broken.png").write_text("no image")
    shutil.copy(first[0], first[0].with_name("p99_0.png"))
    lines = [
        "File",
        "# blurred",
        first[0].name.upper(),
        f'"{second[2]}\\{second[0].name}"',
        third[0].stem,
        "",
        "5",
        "unsure/",
    ]
    (tmp_path / "out.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    cohort = read_cohort(Data(path=str(root), patient_pattern=PATTERN, exclude=str(tmp_path / "out.txt")))
    gone = 3 + sum(patient == 5 for _, patient, _ in written)
    assert (len(cohort.rows), list(cohort.left_out.values())) == (len(written) - gone, [gone + 2])
    assert not {"5", "99"} & {row.patient for row in cohort.rows}
    for line, message in [
        ("p1_99.png", "line 1: 'p1_99.png' is no file"),
        ("2", "line 1: '2' is a (folder and a patient|patient and a folder)"),
    ]:
        (tmp_path / "out.txt").write_text(line)
        with pytest.raises(InputError, match=message):
            content(root, patient_pattern=PATTERN, exclude=str(tmp_path / "out.txt"))


@pytest.mark.parametrize("as_manifest", [False, True])
def test_given_training_validation_and_test_sets_are_the_split(tmp_path, as_manifest):
    sides, rows = {"train": range(30), "Val": range(30, 45), "test_set": range(45, 60)}, ["path,patient,grade,split"]
    for file, patient, grade in write_cohort(tmp_path / "all", 60):
        side = next(name for name, own in sides.items() if patient in own)
        (tmp_path / f"data/{side}/{grade}").mkdir(parents=True, exist_ok=True)
        rows.append(f"{file},{patient},{grade},{side}")
        last = shutil.copy(file, tmp_path / f"data/{side}/{grade}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    data = {"data.path": tmp_path / "list.csv"} if as_manifest else from_folder(tmp_path / "data")
    for splits in ({"splits.validation": "given"}, {"splits.folds": 1}):
        (fold,) = study.check("smoke", tmp_path, data | splits)["folds"]
        assert [sorted(map(int, own)) for own in fold.values()] == list(map(list, sides.values()))
    assert len(study.check("smoke", tmp_path, data)["folds"]) == 5
    Image.open(last).rotate(90).save(straddling := tmp_path / "data/train/0/p31_99.png")
    (tmp_path / "list.csv").write_text("\n".join([*rows, f"{straddling},31,0,train"]))
    with pytest.raises(InputError, match=r"(?s)both in the data's validation set and outside it.*31"):
        study.check("smoke", tmp_path, data | {"splits.validation": "given"})


def test_limucs_official_lists_are_the_folds(real_data, tmp_path):
    lists = [
        [json.loads((real_data / f"limuc-folds/fold_{n}/{side}.json").read_text()) for side in ("train", "val")]
        for n in range(10)
    ]
    named = [(name, int(grade[-1])) for own in lists[0] for grade, names in own.items() for name in names]
    named += [(f"UC_patient_900_{grade}.bmp", grade) for grade in range(4)]
    rows = [Row(str(index), tmp_path / name, name.split("_")[2], grade) for index, (name, grade) in enumerate(named)]
    division = divide(Cohort(rows, list("0123"), None), Splits(lists=str(real_data / "limuc-folds")))
    assert len(division.folds) == 10 and division.patients("test") == ["900"]
    for fold, sides in zip(division.folds, lists, strict=True):
        for part, side in zip((fold.train[0], fold.validation), sides, strict=True):
            assert sorted(row.source.name for row in division.parts[part]) == sorted(sum(side.values(), []))  # noqa: RUF017


@pytest.mark.slow
def test_a_study_runs_on_listed_folds_and_refuses_a_patient_on_both_sides(warm_ray, tmp_path):
    written = write_cohort(tmp_path / "images", 60)
    for fold, validation in enumerate((range(15), range(10, 25))):
        (tmp_path / f"lists/fold_{fold}").mkdir(parents=True)
        for side, inside in (("train", False), ("val", True)):
            names = [file.name for file, who, _ in written if who < 45 and (who in validation) == inside]
            (tmp_path / f"lists/fold_{fold}/{side}.json").write_text(json.dumps({"all": names}))
    overrides = from_folder(tmp_path / "images") | {"splits.lists": tmp_path / "lists", "search.space": {}}
    result = study.run("smoke", tmp_path / "workspace", overrides | {"augmentation.source": "real"}, quiet=True)
    assert [len(set(own.patients)) for on in ("validation", "test") for own in result.best().predictions(on)] == [
        15
    ] * 4
    (tmp_path / "lists/fold_1/val.json").write_text(json.dumps([file.name for file, who, _ in written if who < 25]))
    with pytest.raises(InputError, match="fold_1 trains and validates on"):
        study.check("smoke", tmp_path / "other", overrides)


def test_every_format_and_kind_of_pixel_gives_the_same_picture(tmp_path):
    ramp = np.linspace(0, 255, 48 * 32).reshape(32, 48).round().astype(np.uint8)
    grey, turned = Image.fromarray(ramp), Image.Exif()
    turned[0x0112] = 6
    forms = {
        f"a.{suffix}": (grey, {"lossless": True, "quality": 100})
        for suffix in ("BMP", "png", "JPEG", "jpg", "Tif", "tiff", "webp")
    }
    forms |= {f"16.{suffix}": (Image.fromarray(ramp.astype(np.uint16) * 16), {}) for suffix in ("png", "tif")}
    forms |= {f"{mode}.png": (grey.convert(mode), {}) for mode in ("P", "LA", "RGBA")}
    forms |= {
        "large.png": (grey.resize((480, 320), 0), {}),
        "turned.png": (grey.rotate(90, expand=True), {"exif": turned}),
    }
    for index, (name, (image, options)) in enumerate(forms.items()):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        image.save(file := tmp_path / str(index % 2) / name, **options)
        assert np.abs(Preprocessing(16, 1).read(file).astype(int) - Preprocessing(16, 1)(grey)).max() <= 2, name
    cohort = read_cohort(Data(path=str(tmp_path), one_image_per_patient=True))
    assert len(cohort.rows) + sum(cohort.left_out.values()) == len(forms) and "not images" not in cohort.left_out


@pytest.mark.parametrize("count", [1, 2, 10, 11])
def test_two_to_ten_grades(tmp_path, count):
    for grade in range(count):
        (tmp_path / str(grade)).mkdir()
        Image.new("L", (4, 4), grade).save(tmp_path / f"{grade}/a.png")
    if count in (2, 10):
        assert sorted(grade for *_, grade in content(tmp_path, one_image_per_patient=True)) == list(range(count))
    else:
        with pytest.raises(InputError, match="2 to 10"):
            content(tmp_path, one_image_per_patient=True)


def test_what_is_past_a_limit_is_refused_by_name(written, tmp_path, monkeypatch):
    root = tmp_path / "images"
    with (root / "0/p1_98.png").open("wb") as file:
        file.truncate(2_000_000_000)
    os.mkfifo(root / "0/p1_99.png")
    with pytest.raises(
        InputError, match=r"(?s)p1_98.png: it has more than 1,000,000,000 bytes.*p1_99.png: it is not an ord"
    ):
        content(root, patient_pattern=PATTERN)
    root.joinpath(*"x" * 40).mkdir(parents=True)
    with pytest.raises(InputError, match="more than 32 folders deep"):
        content(root, patient_pattern=PATTERN)
    monkeypatch.setattr("study.data.folders.MAX_IMAGES", 10)
    with pytest.raises(InputError, match="more than 10 files"):
        content(root, patient_pattern=PATTERN)
