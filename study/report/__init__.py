"""A study's report. Each module here makes one section from the workspace, and none reads the user's data."""

from pathlib import Path
from typing import TYPE_CHECKING

from search_spaces.errors import InputError
from study.results.best import Best
from study.results.stored_study import StoredStudy
from study.workspace.outputs import make_folder

if TYPE_CHECKING:
    from analysis.document import Document

REPLACEABLE = ("tables/*.csv", "tables/*.tex", "figures/*.png", "figures/*.pdf")
CONTENTS = ".files"
"""This file lists what the last report wrote in its folder."""


def document(result: StoredStudy, against: StoredStudy | None, derived_pictures: bool) -> "Document":
    # These import matplotlib and Optuna, which `study best` must not wait for when it imports `cells`.
    from analysis.document import Document
    from study.report import ablation, answer, generators, graders, provenance, search

    best = Best(result) if result.conclusion else None
    sections = [
        ("The answer", answer.section(result, best)),
        (f"Against {against.name}" if against else "", answer.comparison(result, against) if against else []),
        ("The graders", graders.section(best) if best else []),
        ("The search", search.section(result)),
        ("Ablation", ablation.section(result)),
        ("The generators", generators.section(best, derived_pictures) if best else []),
        ("Cohort and folds", provenance.cohort(result)),
        ("Compute", provenance.compute(result)),
        ("Reproducing it", provenance.reproduction(result, best)),
    ]
    return Document(result.name, best.verdict() if best else answer.so_far(result), sections)


def page(result: StoredStudy, derived_pictures: bool) -> str:
    return document(result, None, derived_pictures).html()


def write(result: StoredStudy, folder: Path, against: StoredStudy | None, derived_pictures: bool) -> Path:
    """Write the report into a folder, and return its page.

    An earlier report there is replaced whole, so that none of its figures passes for this one's.
    """
    files = document(result, against, derived_pictures).files()
    contents = folder / CONTENTS
    listed = contents.read_text(encoding="utf-8") if contents.is_file() else ""
    earlier = {Path(line) for line in listed.splitlines()}
    if foreign := [file for file in files if (folder / file).exists() and file not in earlier]:
        raise InputError(
            f"{folder / foreign[0]} is not from a report, and would be overwritten. Choose another folder."
        )
    for name in ("tables", "figures"):
        make_folder(folder / name)
    for pattern in REPLACEABLE:
        for file in list(folder.glob(pattern)):
            if file.relative_to(folder) in earlier:
                file.unlink()
    contents.write_text("\n".join(map(str, files)), encoding="utf-8")
    for file, content in files.items():
        (folder / file).write_bytes(content)
    return folder / "index.html"
