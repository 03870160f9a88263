"""What `study check` finds."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from analysis.pictures import is_check_sheet
from search_spaces.settings import Settings
from study.data.cohort import Cohort
from study.data.inspection import for_each_image
from study.runner.check_sheets import save_check_sheet
from study.runner.disk import disk_bytes
from study.runner.plan import make_plan
from study.workspace.layout import Workspace, picture_name
from study.workspace.outputs import require_replaceable

SHOWN_PER_GRADE = 8


def check(settings: Settings, workspace: Workspace, sheet: Path | None, probes: bool, force: bool) -> dict[str, Any]:
    if sheet:
        require_replaceable(sheet, is_check_sheet, force)
    plan = make_plan(settings, workspace, download=probes)
    graph = plan.graph
    cohort = graph.cohort
    division = graph.division
    title = "Real images, as the models will see them"
    saved = save_check_sheet(_sample(cohort), title, workspace, picture_name(settings.name, "images"), sheet)
    roles = [{"train": fold.train, "validation": [fold.validation], "test": [fold.test]} for fold in division.folds]
    report = {
        "name": settings.name,
        "images": len(cohort.rows),
        "patients": len(division.patients(*division.parts)),
        "grades": cohort.grade_counts(),
        "notes": list(cohort.notes),
        "left_out": dict(cohort.left_out),
        "twins": cohort.twins,
        "joined_patients": len(cohort.groups),
        "left_test": division.left_test,
        "preprocessing": vars(cohort.preprocessing),
        "folds": [{role: division.patients(*parts) for role, parts in fold.items()} for fold in roles],
        "fold_images": [
            {role: sum(len(division.parts[part]) for part in parts) for role, parts in fold.items()} for fold in roles
        ],
        "configurations": len(plan.foreseen),
        "planned": plan.planned(),
        "disk_bytes": disk_bytes(plan.work, graph),
        "missing_weights": [str(weights) for weights, revision in graph.revisions.known.items() if revision is None],
        "sheet": saved,
    }
    if probes:
        from study.runner.probe import probe

        report["probe"] = probe(plan, lambda text: print(text, file=sys.stderr))
    return report


def _sample(cohort: Cohort) -> dict[str, np.ndarray]:
    """Rows lie in the order of their digests, so the first of a grade are a random few."""
    sample = {}
    for grade, name in enumerate(cohort.grades):
        rows = [row for row in cohort.rows if row.grade == grade][:SHOWN_PER_GRADE]
        sample[f"grade {name}"] = np.stack(for_each_image(lambda row: row.pixels(cohort.preprocessing), rows))
    return sample
