"""What `study check` finds."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from analysis.pictures import grade_sheet
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.data.cohort import Cohort
from study.data.packing import verify
from study.disk import disk_bytes
from study.files import Location, replacing
from study.plan import make_plan
from study.workspace import Workspace, picture_name

SHOWN_PER_GRADE = 8


def check(settings: Settings, workspace: Workspace, sheet: Path | None, probes: bool) -> dict[str, Any]:
    plan = make_plan(settings, workspace, download=probes)
    graph, cohort, division = plan.graph, plan.graph.cohort, plan.graph.division
    unpacked = [own for own in graph.packed.values() if not workspace.store.has(own[0])]
    verify([(row, preprocessing) for _, rows, preprocessing in unpacked for row in rows])
    # In a hidden folder, so that it is not taken for data where the workspace lies among the images.
    saved = _save_sheet(
        cohort, sheet or workspace.root / ".checks" / picture_name(settings.name, "images"), bool(sheet)
    )
    roles = [{"train": fold.train, "validation": [fold.validation], "test": [fold.test]} for fold in division.folds]
    found = {
        "name": settings.name,
        "images": len(cohort.rows),
        "patients": len(division.patients(*division.parts)),
        "grades": cohort.grade_counts(),
        "notes": list(cohort.notes),
        "left_out": dict(cohort.left_out),
        "folds": [{role: division.patients(*parts) for role, parts in fold.items()} for fold in roles],
        "fold_images": [
            {role: sum(len(division.parts[p]) for p in own) for role, own in fold.items()} for fold in roles
        ],
        "configurations": len(plan.foreseen),
        "planned": plan.planned(),
        "disk_bytes": disk_bytes(plan.work, graph),
        "missing_weights": [str(weights) for weights, revision in graph.revisions.known.items() if revision is None],
        "sheet": saved,
    }
    if probes:
        from study.probe import probe

        found["probe"] = probe(plan, lambda text: print(text, file=sys.stderr))
    return found


def _save_sheet(cohort: Cohort, file: Location, is_asked_for: bool) -> str | None:
    """Rows lie in the order of their digests, so the first of a grade are a random few."""
    shown = {
        name: [row for row in cohort.rows if row.grade == grade][:SHOWN_PER_GRADE]
        for grade, name in enumerate(cohort.grades)
    }
    images = {name: np.stack([row.pixels(cohort.preprocessing) for row in rows]) for name, rows in shown.items()}
    try:
        with replacing(file) as partial:
            grade_sheet(images, "Real images, as the models will see them").save(partial, "PNG")
    except OSError as error:
        if is_asked_for:
            raise InputError(f"{file} cannot be written: {error.strerror}. Name another file with --sheet.") from None
        return None  # a workspace may be read-only
    return str(file)
