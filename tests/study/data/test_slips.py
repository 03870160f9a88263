"""A slip in a list or a name never loses an image, merges two grades or divides a patient without a word."""

import unicodedata
import zipfile
from pathlib import Path

import pytest
from PIL import ImageOps

from search_spaces.data import Data
from search_spaces.errors import InputError
from study.data.cohort import read_cohort
from study.data.grades import rank_grades
from study.data.manifest import list_manifest
from study.data.rows import Listed
from study.data.sets import Sets
from tests.drawn import deepened, picture, place, write_dicom, write_pictures
from tests.study.data.test_cohort import PATTERN
from tests.study.data.test_messy import listed, workbook


def read(path, **settings):
    return read_cohort(Data(path=str(path), **settings))


def write_manifest(folder, patient_by_path):
    """Draw an image for each path, and list them with grades 0 and 1 in turn."""
    rows = ["path,patient,grade"]
    for index, (path, patient) in enumerate(patient_by_path.items()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        picture(index).save(folder / path)
        rows.append(f"{path},{patient},{index % 2}")
    (folder / "list.csv").write_text("\n".join(rows), encoding="utf-8")
    return folder / "list.csv"


@pytest.mark.parametrize("paths", [("train/a.png", "test/b.png"), ("../train/a.png", "b.png")])
def test_a_test_folder_is_noticed_though_the_manifest_lies_in_one_of_that_name(tmp_path, paths):
    manifest = write_manifest(tmp_path / "test", dict(zip(paths, "12", strict=True)))
    with pytest.raises(InputError, match="may be held-out sets"):
        listed(manifest)
    images = list_manifest(manifest, Data(path=str(manifest)), Sets({"test": "test"}))
    assert [image.side for image in images] == [None, "test"]


def test_a_folder_that_every_listed_image_lies_in_sets_none_apart(tmp_path):
    manifest = write_manifest(tmp_path / "test", {"1/eval/a.png": 1, "2/eval/b.png": 2})
    assert [image.side for image in listed(manifest)] == [None, None]


def with_notes(folder, notes):
    manifest = write_manifest(folder, {"a.png": 1, "b.png": 2, "c.png": 3})
    lines = zip(manifest.read_text().splitlines(), ["note", *notes], strict=True)
    manifest.write_text("".join(f"{line},{note}\n" for line, note in lines))
    return manifest


@pytest.mark.parametrize("notes", [('"blurred', "", ""), ('"blurred', "", '"dark'), ('"', '"', ""), ('"a', '5"', "")])
def test_a_quotation_mark_left_open_swallows_no_rows(tmp_path, notes):
    with pytest.raises(InputError, match=r"line 2: .*quotation mark"):
        listed(with_notes(tmp_path, notes))


@pytest.mark.parametrize("notes", [('"dark,\nsmall, odd, old, wet" ', '5" wide', '"so" so'), ("", "", '"blurred')])
def test_quotation_marks_that_swallow_no_row_make_no_difference(tmp_path, notes):
    assert [image.patient for image in listed(with_notes(tmp_path, notes))] == ["1", "2", "3"]


def test_a_quotation_mark_left_open_in_the_header_is_named(tmp_path):
    (tmp_path / "list.csv").write_text('path,patient,"grade\na.png,1,0\n')
    with pytest.raises(InputError, match=r"line 1: .*quotation mark"):
        listed(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "damage", [lambda xml: xml[: len(xml) // 2], lambda xml: xml.replace(b"<v>77</v>", b"<v>x</v>")]
)
def test_a_damaged_sheet_is_refused(tmp_path, damage):
    workbook(tmp_path / "whole.xlsx", s=[["path", "patient", "grade"], *(["a.png", n, 0] for n in range(999))])
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as whole, zipfile.ZipFile(tmp_path / "list.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, damage(whole.read(name)) if name.endswith("sheet2.xml") else whole.read(name))
    with pytest.raises(InputError, match=r"list\.xlsx .*damaged.*Save it again"):
        listed(tmp_path / "list.xlsx")


def write_chain(root, length):
    """Give each of the first patients a mirrored copy of the next one's picture."""
    write_pictures(root, range(30))
    return write_pictures(root, range(length - 1), lambda p: ImageOps.mirror(picture(p + 1, (p + 1) % 3)), "copy.png")


def test_a_chain_of_copies_stays_together_whatever_the_largest_twin_group(tmp_path):
    cohort = read(write_chain(tmp_path, 4), patient_pattern=PATTERN, largest_twin_group=3)
    assert cohort.groups == dict.fromkeys("0123", "0")


def test_a_chain_too_long_to_split_around_is_refused_unless_it_is_allowed(tmp_path):
    with pytest.raises(InputError, match="join 9 patients"):
        read(write_chain(tmp_path, 9), patient_pattern=PATTERN, largest_twin_group=3)
    assert len(read(tmp_path, patient_pattern=PATTERN, largest_twin_group=9).groups) == 9


def test_pictures_that_are_taken_for_look_alikes_are_listed(tmp_path):
    cohort = read(write_chain(tmp_path, 2), patient_pattern=PATTERN, largest_twin_group=1)
    assert not cohort.groups
    assert "look-alikes" in cohort.notes[-1] and "p0_copy.png" in cohort.notes[-1]


def ranks(labels, order=None):
    rank_by_label, _ = rank_grades([Listed(Path("a.png"), label, None, None, "here") for label in labels], order)
    return [rank_by_label[label] for label in labels]


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "2b"],
        ["1", "2", "2 b"],
        ["1", "2 (moderate)", "2b"],
        ["grade -1", "grade 0", "grade 1"],
        ["grade_-2", "grade_-1"],
        ["grade 1", "grade 2", "grade >2"],
        ["A1", "B1", "B2"],
        ["stage A1", "stage B1", "stage B2"],
    ],
)
def test_grades_that_share_a_number_or_have_a_sign_are_refused_until_they_are_listed(labels):
    for order in (None, ["0", "1", "2"]):
        with pytest.raises(InputError, match=r"data\.grades"):
            ranks(labels, order)
    assert ranks(labels, labels) == list(range(len(labels)))


def test_spellings_of_one_grade_are_one_grade():
    spellings = ["2", "2.0", "Mayo 2", "grade-2", "Grade - 2", "KL2", "G2", "2 (moderate)", "Mayo score: 2"]
    assert ranks(["1", *spellings]) == [0] + [1] * len(spellings)


def test_an_accent_gives_one_patient_however_it_is_encoded(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "José") for form in ("NFC", "NFD"))
    manifest = write_manifest(tmp_path, {f"{composed}_1.png": composed, f"{decomposed}_2.png": decomposed})
    for pattern in (None, r"^(\w+)_"):
        assert {row.patient for row in read(manifest, patient_pattern=pattern).rows} == {composed}


@pytest.mark.parametrize("spelling", ["P\u00a07", "P  7", "P \uff17", "P 7\u200b"])
def test_ids_that_only_look_the_same_are_refused(tmp_path, spelling):
    with pytest.raises(InputError, match="may be one person"):
        read(write_manifest(tmp_path, {"a.png": "P 7", "b.png": spelling}))


@pytest.fixture
def left_after(tmp_path):
    def left_after(lines, patient_by_path):
        """Return the paths that an exclusion list leaves."""
        manifest = write_manifest(tmp_path, {"y.png": "y", "z.png": "z"} | patient_by_path)
        (tmp_path / "out.txt").write_text(lines)
        rows = read(manifest, exclude=str(tmp_path / "out.txt")).rows
        return {str(row.source.relative_to(tmp_path)) for row in rows} - {"y.png", "z.png"}

    return left_after


@pytest.mark.parametrize("ids", [("007", "7"), ("ab", "AB")])
def test_an_excluded_patient_with_a_second_spelling_is_refused_until_both_are_listed(left_after, ids):
    patients = {"a.png": ids[0], "b.png": ids[1]}
    with pytest.raises(InputError, match=r"line 1: .*may be one person"):
        left_after(ids[0], patients)
    assert left_after("\n".join(ids), patients) == set()


@pytest.mark.parametrize(
    ("line", "gone"),
    [
        ("a.png # blurred", "a.png"),
        ('"a.png",#blurred # twice', "a.png"),
        ("1\t# withdrew", "a.png"),
        ("a #2.png", "a #2.png"),
        ("a #2.png # blurred", "a #2.png"),
    ],
)
def test_a_comment_may_follow_a_name_and_a_name_may_hold_its_mark(left_after, line, gone):
    patients = {"a.png": 1, "a #2.png": 2}
    assert left_after(line, patients) == patients.keys() - {gone}


@pytest.mark.parametrize("line", ["1.png", "1"])
@pytest.mark.parametrize("second_patient", ["A", "B"])
def test_an_excluded_name_that_different_images_share_is_refused(left_after, line, second_patient):
    patients = {"v/1.png": "A", "w/1.png": second_patient}
    with pytest.raises(InputError, match=r"line 1: .*2 different files.*folder"):
        left_after(line, patients)
    assert left_after("v/1.png", patients) == {"w/1.png"}


def test_a_whole_path_excludes_no_namesake_in_a_deeper_folder(left_after):
    assert left_after("v/1.png", {"v/1.png": "A", "w/v/1.png": "B"}) == {"w/v/1.png"}


@pytest.mark.parametrize(("line", "folders"), [("p0_0.png", ["scans", "again"]), ("scans/0/p0_0.png", ["scans"])])
def test_an_excluded_images_copy_and_mask_go_with_it(tmp_path, line, folders):
    root = tmp_path / "images"
    for folder in folders:
        write_pictures(root / folder, range(6))
    write_pictures(root / "masks", range(6), lambda patient: picture(100 + patient))
    (tmp_path / "out.txt").write_text(line)
    cohort = read(root, patient_pattern=PATTERN, masks="exclude", exclude=str(tmp_path / "out.txt"))
    assert sorted(row.patient for row in cohort.rows) == list("12345")


@pytest.fixture
def misnamed_dicoms(tmp_path):
    for number in range(6):
        file = place(tmp_path, number, "0.jpg" if number % 2 else "0.png")
        write_dicom(file, deepened(picture(number)), PatientID=f"id{number // 2}")
    return tmp_path


@pytest.mark.parametrize("one_image_per_patient", [False, True])
def test_dicom_under_another_formats_suffix_gives_its_patient(misnamed_dicoms, one_image_per_patient):
    cohort = read(misnamed_dicoms, one_image_per_patient=one_image_per_patient)
    assert {row.patient for row in cohort.rows} == {"id0", "id1", "id2"}


def test_a_pattern_may_not_divide_the_patient_of_a_misnamed_dicom_file(misnamed_dicoms):
    with pytest.raises(InputError, match="one DICOM Patient ID"):
        read(misnamed_dicoms, patient_pattern=PATTERN)


@pytest.mark.parametrize("settings", [{"patient_pattern": PATTERN}, {"one_image_per_patient": True}])
def test_each_ordinary_image_is_opened_once(tmp_path, monkeypatch, settings):
    files = sorted(write_pictures(tmp_path, range(6)).rglob("*.png"))
    opened = []
    open_path = Path.open

    def record_and_open(file, *arguments, **options):
        opened.append(file)
        return open_path(file, *arguments, **options)

    monkeypatch.setattr(Path, "open", record_and_open)
    read(tmp_path, **settings)
    assert sorted(file for file in opened if file.suffix == ".png") == files
