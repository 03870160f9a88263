"""A study's report. Each module here makes one section from the workspace, and none reads the user's data."""

from pathlib import Path

from analysis.document import Document
from search_spaces.errors import InputError
from study.report import ablation, answer, generators, graders, provenance, search
from study.results.best import Best
from study.results.stored_study import StoredStudy
from study.workspace.outputs import make_folder

MADE = ("tables/*.csv", "tables/*.tex", "figures/*.png", "figures/*.pdf")
CONTENTS = ".files"


def document(result: StoredStudy, against: StoredStudy | None, derived_pictures: bool) -> Document:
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
    """An earlier report in the folder is replaced whole, so that none of its figures passes for this one's."""
    files, contents = document(result, against, derived_pictures).files(), folder / CONTENTS
    earlier = (
        {Path(line) for line in contents.read_text(encoding="utf-8").splitlines()} if contents.is_file() else set()
    )
    if foreign := [file for file in files if (folder / file).exists() and file not in earlier]:
        raise InputError(
            f"{folder / foreign[0]} is not from a report, and would be overwritten. Choose another folder."
        )
    for name in ("tables", "figures"):
        make_folder(folder / name)
    for file in (own for pattern in MADE for own in folder.glob(pattern) if own.relative_to(folder) in earlier):
        file.unlink()
    contents.write_text("\n".join(map(str, files)), encoding="utf-8")
    for file, content in files.items():
        (folder / file).write_bytes(content)
    return folder / "index.html"
