"""Running a study again under its name: what may change, and what happens to the scores that it has."""

import uuid
from collections.abc import Sequence

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.study_file import flatten
from study.data.folds import divide
from study.graph import MEMORY_ONLY, Graph
from study.records import Configuration, StudyRecord
from study.search import distribution, holds
from study.workspace import StudyFolder

# Settings that change no score. The data is judged by its content, wherever it lies and however it is read.
FREE = (
    *("name", "search.", "tracking.", "resources.", "arms", "splits.assignment"),
    *("data.path", "data.patient_pattern", "data.one_image_per_patient", "data.grades", "data.phantom_patients"),
    *(f"diffusion.{name}" for name in MEMORY_ONLY),
)


def incomparable_changes(record: StudyRecord, configurations: Sequence[Configuration], settings: Settings) -> list[str]:
    """How the new settings would make new scores incomparable with the old."""
    old = Settings(**record.settings)
    before, after = flatten(old.to_store()), flatten(settings.to_store())
    free = FREE + (("evaluation.",) if settings.metric.family == "grading" else ("evaluation.metrics",))
    space = settings.search.space
    changes = [
        f"{name} was {before[name]!r} and is {value!r}"
        for name, value in after.items()
        if value != before[name] and (name == "resources.precision" or not name.startswith(free))
    ]
    if set(space) != set(old.search.space):
        changes.append(f"search.space swept {sorted(old.search.space)} and sweeps {sorted(space)}")
    else:
        searched = [own.params for own in configurations if own.role == "search"]
        for name, dimension in space.items():
            allowed = distribution(settings, name, dimension)
            if lost := [params[name] for params in searched if not holds(allowed, params[name])]:
                changes.append(f"search.space no longer holds {name} = {lost[0]!r}, which has been scored")
    return changes


def resume(
    folder: StudyFolder, settings: Settings, graph: Graph, record: StudyRecord | None, known: Sequence[Configuration]
) -> tuple[StudyRecord, list[Configuration]]:
    """Store the study as it now is. Configurations that need scoring, for the first time or again, are `running`."""
    identities = [graph.identity(settings.configured(own.params)) for own in known]
    is_stale = any(own.identity != identity for own, identity in zip(known, identities, strict=True))
    revision = record.revision + is_stale if record else 0
    configurations = []
    for own, identity in zip(known, identities, strict=True):
        if own.identity != identity or own.retry:
            own = Configuration(**own.model_dump(include={"number", "role", "arm", "params"}), identity=identity)
        configurations.append(own)
        if is_stale:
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
    folder.save_record(record)
    return record, configurations
