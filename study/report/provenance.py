"""What the study ran on, what it cost, and how to run it again."""

from collections import Counter
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from analysis.document import Block, Code
from analysis.tables import Table
from search_spaces.space import without_folders
from search_spaces.study_file import to_yaml
from study.formatting import duration
from study.results.best import Best
from study.results.lineage import Lineage
from study.results.stored_study import StoredStudy
from study.workspace.stage import kind_of
from study.workspace.store import Damaged

ABOUT_FILES = ("path", "patient_pattern", "exclude", "columns", "sets", "assignment", "lists", "cache", "tracking")


def cohort(result: StoredStudy) -> list[Block]:
    record, membership = result.record, result.require_membership()
    blocks: list[Block] = [f"{record.images:,} images of {record.patients:,} patients, in {len(record.grades)} grades."]
    blocks += [f"Left out: {count:,} files that are {reason}." for reason, count in membership.left_out.items()]
    if membership.twins:
        blocks.append(
            f"{membership.twins:,} files show a picture that another patient has too. The patients whom they join were "
            "kept on one side of every split."
        )
    if membership.left_test:
        blocks.append(
            f"{membership.left_test:,} images left the test set, because training shows them or their patients."
        )
    rows, shared = [], Counter[str]()
    for index, fold in enumerate(membership.folds):
        roles = {"training": fold.train, "validation": [fold.validation], "test": [fold.test]}
        for what in ("patients", "digests"):
            sets = [
                {own for name in names for own in getattr(membership.parts[name], what)} for names in roles.values()
            ]
            shared[what] += sum(map(len, sets)) - len(set().union(*sets))
        for role, names in roles.items():
            parts = [membership.parts[name] for name in names]
            grades, patients = "".join(own.grades for own in parts), {who for own in parts for who in own.patients}
            counts = {f"grade {name}": grades.count(str(grade)) for grade, name in enumerate(record.grades)}
            rows.append({"fold": index, "role": role, "patients": len(patients), "images": len(grades), **counts})
    blocks.append(
        f"Audit: {shared['patients']} patients and {shared['digests']} images have more than one role within a fold."
    )
    return [*blocks, Table("cohort", "Patients, and images of each grade, in every fold", rows)]


def compute(result: StoredStudy) -> list[Block]:
    status, lineage = result.status(), Lineage(result.workspace.store)
    rows = [
        {"stage": kind, "computed": own["computed"], "reused": own["reused"], "time": duration(own["seconds"])}
        for kind, own in status["stages"].items()
        if own["computed"] or own["reused"]
    ]
    blocks: list[Block] = [Table("compute", "Stages over the study's life", rows)] if rows else []

    def seconds(places: Any) -> float:
        return sum(lineage.facts(own)["seconds"] * lineage.facts(own).get("workers", 1) for own in places)

    with suppress(Damaged):
        scored = [own for own in result.configurations if own.targets and own.scores]
        each = [lineage.behind(place for fold in own.scores for place in own.targets[fold]) for own in scored]
        each = [[place for place in own if kind_of(place) != "pack"] for own in each]
        if each:
            blocks.append(
                f"The validation scores rest on {duration(seconds(set().union(*each)))} of workers' time. Had each "
                f"configuration trained all that it needs, "
                f"the same folds would have taken {duration(sum(map(seconds, each)))}."
            )
    searched = result.searched
    if skipped := sum(result.record.folds - len(own.scores) for own in searched if own.state == "pruned"):
        blocks.append(f"Racing spared a further {skipped} of the search's {len(searched) * result.record.folds} folds.")
    return blocks


def reproduction(result: StoredStudy, best: Best | None) -> list[Block]:
    settings, lineage = result.settings, Lineage(result.workspace.store)
    found: dict[str, set[str]] = {"ordinal-study (this report)": {version("ordinal-study")}}
    with suppress(Damaged):
        for place in lineage.behind(
            [*best.finalist.regressors, *filter(None, best.finalist.generators)] if best else []
        ):
            facts = lineage.facts(place)
            hardware = {name: facts[name] for name in ("device", "precision", "threads", "workers") if name in facts}
            reads = result.workspace.store.facts(place)["reads"]
            weights = {
                f"revision of {name}": reads[name] for name in ("weights", "unet", "vae", "text") if name in reads
            }
            for name, value in (facts.get("versions", {}) | hardware | weights).items():
                found.setdefault(name, set()).add(str(value))
    rows = [{"": "training seed", "value": settings.seed}, {"": "split seed", "value": settings.splits.seed}]
    rows += [{"": name, "value": ", ".join(sorted(values))} for name, values in found.items()]
    return [
        "`study best NAME -o best.yaml` writes a study file that reproduces the winner from the same data.",
        Table("versions", "Seeds, and what the winner's models were trained with", rows),
        Code(to_yaml(_without_files(result.record.settings))),
    ]


def _without_files(content: Any) -> Any:
    if isinstance(content, dict):
        return {name: _without_files(own) for name, own in content.items() if name not in ABOUT_FILES}
    return list(map(_without_files, content)) if isinstance(content, list) else without_folders(content)
