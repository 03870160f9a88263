"""Running a study again under its name: what may change, and what happens to the scores that it has."""

import uuid
from collections.abc import Sequence

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.study_file import flatten
from study.data.folds import divide
from study.graph import MEMORY_ONLY, Graph
from study.optuna_view import OptunaView
from study.records import Census, Configuration, PartCensus, StudyRecord
from study.workspace import StudyFolder

# Settings that change no score. The data is judged by its content, wherever it lies and however it is read.
FREE = (
    *("name", "search.", "tracking.", "resources.", "arms", "splits.assignment", "splits.lists"),
    *("data.columns.", "data.exclude"),
    *("data.path", "data.patient_pattern", "data.one_image_per_patient", "data.grades", "data.phantom_patients"),
    *(f"diffusion.{name}" for name in MEMORY_ONLY),
)


def incomparable_changes(record: StudyRecord, configurations: Sequence[Configuration], settings: Settings) -> list[str]:
    """How the new settings would make new scores incomparable with the old."""
    old = Settings(**record.settings)
    before, after = flatten(old.to_store()), flatten(settings.to_store())
    free = FREE + (("evaluation.",) if settings.families == ["grading"] else ("evaluation.metrics",))
    space = settings.search.space
    changes = [
        f"{name} was {before.get(name)!r} and is {value!r}"
        for name, value in after.items()
        if value != before.get(name) and (name == "resources.precision" or not name.startswith(free))
    ]
    if set(space) != set(old.search.space):
        changes.append(f"search.space swept {sorted(old.search.space)} and sweeps {sorted(space)}")
    else:
        searched = [own.params for own in configurations if own.role == "search"]
        allows = OptunaView(settings).allows
        for name in space:
            if lost := [params[name] for params in searched if name in params and not allows(name, params[name])]:
                changes.append(f"search.space no longer holds {name} = {lost[0]!r}, which has been scored")
    return changes


def is_stale(
    folder: StudyFolder, settings: Settings, graph: Graph, record: StudyRecord | None, known: Sequence[Configuration]
) -> bool:
    """Whether the data, the weights or a stage's version has changed since these configurations were scored."""
    # A change among the test patients alone leaves every identity as it was, but not the conclusion.
    earlier = folder.revision(record.revision).census() if record and known else None
    if earlier and earlier.parts != _census(graph).parts:
        return True
    return any(own.identity != graph.identity(settings.configured(own.params)) for own in known)


def resume(
    folder: StudyFolder, settings: Settings, graph: Graph, record: StudyRecord | None, known: Sequence[Configuration]
) -> tuple[StudyRecord, list[Configuration]]:
    """Store the study as it now is. Configurations that need scoring, for the first time or again, are `running`."""
    has_changed, census = is_stale(folder, settings, graph, record, known), _census(graph)
    identities = [graph.identity(settings.configured(own.params)) if has_changed else own.identity for own in known]
    revision = record.revision + has_changed if record else 0
    configurations = []
    for own, identity in zip(known, identities, strict=True):
        if own.identity != identity or own.retry:
            own = Configuration(**own.model_dump(include={"number", "role", "arm", "params"}), identity=identity)
        elif own.state == "pruned" and not settings.is_raced:
            own = own.model_copy(update={"state": "running"})
        own = own.model_copy(update={"targets": []} if has_changed else {})  # so that they are claimed anew
        configurations.append(own)
        if has_changed:
            folder.revision(revision).save(own)
    cohort, division = graph.cohort, graph.division
    current = {row.patient: division.assignment[row.patient] for row in cohort.rows}
    try:
        is_fresh = not record or divide(cohort, settings.splits).assignment == current
    except InputError:
        is_fresh = False
    record = StudyRecord(
        id=record.id if record else uuid.uuid4().hex,
        settings=settings.to_store(),
        grades=list(cohort.grades),
        preprocessing=vars(cohort.preprocessing),
        folds=len(division.folds),
        images=len(cohort.rows),
        patients=len(current),
        assignment=division.assignment,
        split_is_fresh=is_fresh,
        revision=revision,
    )
    if census != folder.revision(revision).census():
        folder.revision(revision).save_whole(census)
    folder.save_record(record)
    return record, configurations


def _census(graph: Graph) -> Census:
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(r.patient for r in graph.cohort.rows))}
    parts = {
        name: PartCensus(
            pack=str(graph.parts[name].pack),
            grades=graph.parts[name].grades,
            patients=[numbers[row.patient] for row in rows],
            digests=[row.digest for row in rows],
        )
        for name, rows in graph.division.parts.items()
    }
    folds, left_out = list(graph.division.folds), dict(graph.cohort.left_out)
    return Census(grade_count=len(graph.cohort.grades), parts=parts, folds=folds, left_out=left_out)
