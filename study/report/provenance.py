"""What the study ran on, what it cost, and how to run it again."""

from collections.abc import Iterable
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
from study.workspace.records import Fold, Membership
from study.workspace.stage import kind_of
from study.workspace.store import Damaged

ABOUT_FILES = ("path", "patient_pattern", "exclude", "columns", "sets", "assignment", "lists", "cache", "tracking")


def cohort(result: StoredStudy) -> list[Block]:
    record = result.record
    membership = result.require_membership()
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
    shared_patients = _count_in_several_roles(membership, "patients")
    shared_images = _count_in_several_roles(membership, "digests")
    blocks.append(
        f"Audit: {shared_patients} patients and {shared_images} images have more than one role within a fold."
    )
    rows = []
    for index, fold in enumerate(membership.folds):
        for role, names in _parts_by_role(fold).items():
            parts = [membership.parts[name] for name in names]
            grades = "".join(part.grades for part in parts)
            patients = {patient for part in parts for patient in part.patients}
            counts = {f"grade {name}": grades.count(str(grade)) for grade, name in enumerate(record.grades)}
            rows.append({"fold": index, "role": role, "patients": len(patients), "images": len(grades), **counts})
    return [*blocks, Table("cohort", "Patients, and images of each grade, in every fold", rows)]


def _parts_by_role(fold: Fold) -> dict[str, tuple[str, ...]]:
    return {"training": fold.train, "validation": (fold.validation,), "test": (fold.test,)}


def _count_in_several_roles(membership: Membership, field: str) -> int:
    """Count how often one of the parts' `patients` or `digests` has a further role within a fold."""
    count = 0
    for fold in membership.folds:
        by_role = [
            {member for name in names for member in getattr(membership.parts[name], field)}
            for names in _parts_by_role(fold).values()
        ]
        count += sum(map(len, by_role)) - len(set().union(*by_role))
    return count


def compute(result: StoredStudy) -> list[Block]:
    rows = [
        {"stage": kind, "computed": tally["computed"], "reused": tally["reused"], "time": duration(tally["seconds"])}
        for kind, tally in result.status()["stages"].items()
        if tally["computed"] or tally["reused"]
    ]
    blocks: list[Block] = [Table("compute", "Stages over the study's life", rows)] if rows else []
    with suppress(Damaged):
        blocks += _saved_by_sharing(result)
    folds = result.record.folds
    pruned = [configuration for configuration in result.searched if configuration.state == "pruned"]
    if skipped := sum(folds - len(configuration.scores) for configuration in pruned):
        blocks.append(f"Racing spared a further {skipped} of the search's {len(result.searched) * folds} folds.")
    return blocks


def _saved_by_sharing(result: StoredStudy) -> list[Block]:
    lineage = Lineage(result.workspace.store)

    def worker_seconds(stage_ids: Iterable[str]) -> float:
        return sum(facts["seconds"] * facts.get("workers", 1) for facts in map(lineage.facts, stage_ids))

    needed_by_each = []
    for configuration in result.configurations:
        if configuration.targets and configuration.scores:
            targets = [stage_id for fold in configuration.scores for stage_id in configuration.targets[fold]]
            needed_by_each.append([stage_id for stage_id in lineage.behind(targets) if kind_of(stage_id) != "pack"])
    if not needed_by_each:
        return []
    shared = duration(worker_seconds(set().union(*needed_by_each)))
    unshared = duration(sum(map(worker_seconds, needed_by_each)))
    return [
        f"The validation scores rest on {shared} of workers' time. Had each configuration trained all that it needs, "
        f"the same folds would have taken {unshared}."
    ]


def reproduction(result: StoredStudy, best: Best | None) -> list[Block]:
    settings = result.settings
    lineage = Lineage(result.workspace.store)
    models = [*best.finalist.regressors, *filter(None, best.finalist.generators)] if best else []
    trained_with: dict[str, set[str]] = {"ordinal-study (this report)": {version("ordinal-study")}}
    with suppress(Damaged):
        for stage_id in lineage.behind(models):
            facts = lineage.facts(stage_id)
            hardware = {name: facts[name] for name in ("device", "precision", "threads", "workers") if name in facts}
            reads = result.workspace.store.facts(stage_id)["reads"]
            weights = {
                f"revision of {name}": reads[name] for name in ("weights", "unet", "vae", "text") if name in reads
            }
            for name, value in (facts.get("versions", {}) | hardware | weights).items():
                trained_with.setdefault(name, set()).add(str(value))
    rows = [{"": "training seed", "value": settings.seed}, {"": "split seed", "value": settings.splits.seed}]
    rows += [{"": name, "value": ", ".join(sorted(values))} for name, values in trained_with.items()]
    return [
        "`study best NAME -o best.yaml` writes a study file that reproduces the winner from the same data.",
        Table("versions", "Seeds, and what the winner's models were trained with", rows),
        Code(to_yaml(_without_files(result.record.settings))),
    ]


def _without_files(content: Any) -> Any:
    """Return the settings without those that name the user's files, since a report is passed around."""
    if isinstance(content, dict):
        return {name: _without_files(value) for name, value in content.items() if name not in ABOUT_FILES}
    if isinstance(content, list):
        return [_without_files(item) for item in content]
    return without_folders(content)
