"""The Python interface, which the command is a thin layer over.

Each function takes a study file or a preset's name. `overrides` are settings by dotted name, as `--set` gives them.
A fault in the input raises `InputError` before anything is trained.
"""

from pathlib import Path
from typing import Any

from search_spaces.study_file import Overrides, load_settings
from study.result import Result
from study.workspace import Workspace

Location = str | Path | None


def run(study: str | Path, workspace: Location = None, overrides: Overrides = (), quiet: bool = False) -> Result:
    """Run a study, or resume or extend it. Raises `StudyFailed` if no configuration is complete."""
    settings, place = load_settings(study, overrides), Workspace(workspace)

    from study.driver import drive
    from study.progress import Display

    drive(settings, place, Display(quiet))
    return Result(settings.name, place)


def load(name: str, workspace: Location = None) -> Result:
    """A study that has been run, or is running."""
    return Result(name, Workspace(workspace))


def check(study: str | Path, workspace: Location = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Read every image, and describe the cohort, the folds and the work ahead. Trains, downloads and writes nothing."""
    settings = load_settings(study, overrides)

    from study.data.packing import verify
    from study.plan import make_plan

    plan = make_plan(settings, Workspace(workspace), download=False)
    graph, cohort, division = plan.graph, plan.graph.cohort, plan.graph.division
    unpacked = [own for own in graph.packed.values() if not plan.workspace.store.has(own[0])]
    verify([(row, preprocessing) for _, rows, preprocessing in unpacked for row in rows])
    roles = [{"train": fold.train, "validation": [fold.validation], "test": [fold.test]} for fold in division.folds]
    return {
        "name": settings.name,
        "images": len(cohort.rows),
        "patients": len(division.patients(*division.parts)),
        "grades": cohort.grade_counts(),
        "notes": list(cohort.notes),
        "folds": [{role: division.patients(*parts) for role, parts in fold.items()} for fold in roles],
        "fold_images": [
            {role: sum(len(division.parts[p]) for p in own) for role, own in fold.items()} for fold in roles
        ],
        "planned": plan.planned(),
        "missing_weights": [str(weights) for weights, revision in graph.revisions.known.items() if revision is None],
    }


def fetch(study: str | Path, overrides: Overrides = ()) -> dict[str, str]:
    """Download the weights that a study needs, without reading its data. Returns the folder of each."""
    from study.plan import needed_weights

    settings = load_settings(study, overrides, without_data=True)
    return {str(weights): str(weights.obtain()) for weights in needed_weights(settings)}
