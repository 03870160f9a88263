"""Settings of the images, and of how their patients are divided."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from search_spaces.section import Section, Seed

PHANTOM = "phantom"
LIMUC_CROP = "limuc"
LIMUC_SIDE = 224
MAX_GRADES = 10
SetName = Literal["train", "validation", "test"]


def listed_folds(folder: str) -> list[Path]:
    """Find the `fold_N` entries of a folder, in the order of their numbers."""
    numbered = [path for path in Path(folder).glob("fold_*") if path.name.removeprefix("fold_").isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name.removeprefix("fold_")))


class Columns(Section):
    """A manifest's own headings, where they are not these."""

    path: str = "path"
    """The image's file."""
    patient: str = "patient"
    """The patient's id."""
    grade: str = "grade"
    """The image's grade."""
    split: str | None = "split"
    """Optional: `train`, `validation` or `test`. null says that the manifest sets no image apart."""

    @model_validator(mode="after")
    def _differ(self) -> Self:
        headings = [heading.strip().casefold() for heading in self.model_dump(exclude_none=True).values()]
        if len(set(headings)) < len(headings):
            raise ValueError("two of them name the same column. Give each its own.")
        return self


class Data(Section):
    """The graded images."""

    path: str = ""
    """Required: a folder of grade folders, a manifest (CSV, TSV or Excel), or `phantom`."""
    columns: Columns = Columns()
    """A manifest's own headings."""
    exclude: str | None = None
    """A text file that names, one a line, the files, folders or patients to leave out."""
    sets: dict[str, SetName] = Field(default_factory=dict)
    """What the data's folders or split values mean, where that is not plain, such as `{holdout: test}`."""
    masks: Literal["exclude", "include"] | None = None
    """What to do with files such as `a_mask.png` beside `a.png`. Unset: they are refused."""
    hidden_rows: Literal["exclude", "include"] | None = None
    """What to do with a workbook's hidden or filtered rows. Unset: they are refused."""
    frames: Literal["first"] | None = None
    """`first` reads the first frame of a TIFF or an animation with several. Unset: those are refused."""
    patient_pattern: str | None = None
    """A regular expression on the file name, whose first group is the patient."""
    one_image_per_patient: bool = False
    """States that no two images come from one patient, where the data has no ids."""
    dicom_ids: bool = True
    """Whether a DICOM file's Patient ID tells its patient."""
    largest_twin_group: Annotated[int, Field(ge=1)] | None = None
    """A picture that more patients have than this is taken for look-alikes, and joins nobody."""
    grades: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_GRADES)] | None = None
    """The grades' names from mild to severe. Needed only if they hold no numbers."""
    image_size: Annotated[int, Field(ge=16, le=1024)] = 256
    """Side of the square that every image is resized to."""
    crop: Any = None
    """Before resizing, in pixels: a centred square's side, `[left, top, right, bottom]`, or `limuc` for its frames."""
    aspect: Literal["pad", "crop", "squeeze"] = "pad"
    """How an oblong image becomes square: with black borders, as its central square, or distorted."""
    shape_may_predict: bool = False
    """Accepts a cohort in which the images' shape alone predicts the grade."""
    value_range: Any = None
    """`[black, white]` for images of more than 8 bits, or `stretch` for each one's own extremes. Unset: it is found."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. Unset: grey if at most 1% of the files have colour."""
    mirror: bool = True
    """Whether a mirror image has the same grade, so that training may flip left and right."""
    phantom_patients: Annotated[int, Field(ge=1, le=20_000)] = 240
    """The phantom's patients, with six images each on average."""

    @field_validator("path")
    @classmethod
    def _is_given(cls, path: str) -> str:
        if not path:
            raise ValueError("the study has no data. Set it in the file, or add --set data.path=YOUR_FOLDER.")
        return path

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"'{pattern}' is not a regular expression: {error}.") from None
        return pattern

    @field_validator("crop")
    @classmethod
    def _is_a_box(cls, crop: Any) -> Any:
        match crop:
            case None | "limuc":
                return crop
            case int() if crop > 0:
                return crop
            case [int(left), int(top), int(right), int(bottom)] if 0 <= left < right and 0 <= top < bottom:
                return tuple(crop)
        raise ValueError(f"{crop!r} is neither a side, such as 224, nor [left, top, right, bottom], nor limuc.")

    @field_validator("value_range")
    @classmethod
    def _is_a_range(cls, value_range: Any) -> Any:
        match value_range:
            case None | "stretch":
                return value_range
            case [int() | float() as black, int() | float() as white] if -1e30 < black < white < 1e30:
                return float(black), float(white)
        raise ValueError(f"{value_range!r} is neither [black, white], such as [0, 4096], nor stretch.")


class Splits(Section):
    """How patients are divided."""

    folds: Annotated[int, Field(ge=1, le=20)] = 5
    """Cross-validation folds. 1 is a single split that validates on 15% of the patients."""
    test: Any = None
    """A share of patients, `given` (the data's own) or `rotate`. Unset: `given` if there is one, else 0.15."""
    validation: Literal["given", "drawn"] | None = None
    """With one fold: the data's own validation set, or 15% of the patients. Unset: the data's own if it has one."""
    lists: str | None = None
    """A folder of `fold_N/train.json` and `val.json`, as LIMUC publishes. `folds` is then all of them, unless set."""
    seed: Seed = 0
    """Seeds the division, and nothing else."""
    assignment: str | None = None
    """A file of patients' parts to start from, as `study best -o` writes when a fresh split would differ."""

    @model_validator(mode="before")
    @classmethod
    def _given_folds_count_themselves(cls, given: Any) -> Any:
        match given:
            case {"lists": str(folder)}:
                return {"folds": max(1, len(listed_folds(folder)))} | given
            case {"validation": "given"}:
                return {"folds": 1} | given
        return given

    @field_validator("test")
    @classmethod
    def _may_be_quoted(cls, test: Any) -> Any:
        return float(test) if isinstance(test, str) and re.fullmatch(r"0?\.[0-9]+", test) else test

    @model_validator(mode="after")
    def _test_is_known(self) -> Self:
        if self.validation == "given" and self.folds > 1:
            raise ValueError(f"validation: given makes one fold, not {self.folds}. Set folds to 1.")
        if self.lists and self.test not in (None, "given"):
            raise ValueError(f"lists decide who is tested, so test cannot be {self.test}. Leave it unset.")
        if self.test not in (None, "given", "rotate") and not (isinstance(self.test, float) and 0 < self.test <= 0.5):
            raise ValueError(f"test: {self.test!r} is not a share above 0 and up to 0.5, 'given' or 'rotate'.")
        if self.test == "rotate" and self.folds < 3:
            raise ValueError(f"test: rotate needs at least 3 folds, not {self.folds}.")
        return self
