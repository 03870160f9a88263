"""Running a study again under its name: what may change, and what happens to the scores that it has."""

import uuid
from collections.abc import Sequence

from search_spaces.defaults import Defaults
from search_spaces.errors import InputError
from search_spaces.registry import MODEL_SECTIONS
from search_spaces.settings import Settings
from search_spaces.study_file import flatten
from study.data.folds import divide
from study.search.optuna_view import OptunaView
from study.stages.graph import Graph
from study.workspace.layout import StudyFolder
from study.workspace.records import NOT_FINITE, Configuration, Membership, PartMembers, StudyRecord

# Settings that change no score. The data is judged by its content, wherever it lies and however it is read.
FREE = (
    *("name", "plugins", "search.", "tracking.", "resources.", "arms", "splits.assignment", "splits.lists"),
    *("data.path", "data.columns.", "data.exclude", "data.sets", "data.masks", "data.hidden_rows", "data.frames"),
    *("data.patient_pattern", "data.one_image_per_patient", "data.dicom_ids", "data.largest_twin_group"),
    *("data.grades", "data.phantom_patients", "data.shape_may_predict"),
)


def incomparable_changes(record: StudyRecord, configurations: Sequence[Configuration], settings: Settings) -> list[str]:
    """Say how the new settings would make new scores incomparable with the old."""
    old = Settings(**record.settings)
    before = flatten(old.to_store())
    after = flatten(settings.to_store())
    free: tuple[str, ...] = FREE + (("evaluation.",) if settings.families == ["grading"] else ("evaluation.metrics",))
    free += tuple(f"{section}.{name}" for section, kind in MODEL_SECTIONS.items() for name in kind.memory_only)
    # No score so far came from the component of a new plug-in.
    free += tuple(f"{name}." for name in settings.components.keys() - old.components.keys())
    space = settings.search.space
    changes = [
        f"{name} was {before.get(name)!r} and is {value!r}"
        for name, value in after.items()
        if value != before.get(name) and (name == "resources.precision" or not name.startswith(free))
    ]
    if set(space) != set(old.search.space):
        changes.append(f"search.space swept {sorted(old.search.space)} and sweeps {sorted(space)}")
    else:
        searched = [configuration.params for configuration in configurations if configuration.role == "search"]
        allows = OptunaView(settings).allows
        for name in space:
            if lost := [params[name] for params in searched if name in params and not allows(name, params[name])]:
                changes.append(f"search.space no longer holds {name} = {lost[0]!r}, which has been scored")
    return changes


def is_stale(
    folder: StudyFolder, settings: Settings, graph: Graph, record: StudyRecord | None, known: Sequence[Configuration]
) -> bool:
    """True if the data, the weights or a stage's version has changed since these configurations were scored."""
    # A change among the test patients alone leaves every identity as it was, but not the conclusion.
    earlier = folder.revision(record.revision).membership() if record and known else None
    if earlier and earlier.parts != _membership(graph).parts:
        return True
    return not all(_scores_hold(configuration, settings, graph) for configuration in known)


def _scores_hold(configuration: Configuration, settings: Settings, graph: Graph) -> bool:
    """True if each fold that it has a score for would be scored by the same stages today."""
    configured = settings.configured(configuration.params)
    if not configuration.targets:
        return not configuration.scores or configuration.identity == graph.identity(configured)
    targets = graph.targets(configured)
    return all(configuration.targets[fold] == list(map(str, targets[fold])) for fold in configuration.scores)


def _carried_over(configuration: Configuration, settings: Settings, graph: Graph, has_changed: bool) -> Configuration:
    """Return the configuration as this run begins with it. Without `targets`, it is claimed and saved anew."""
    is_kept_as_it_is = configuration.state == "complete" and not has_changed
    identity = configuration.identity if is_kept_as_it_is else graph.identity(settings.configured(configuration.params))
    has_moved = identity != configuration.identity
    # Judging a stored score again costs nothing, and a later release may not need the one that was missing.
    may_pass_now = configuration.retry or (configuration.error or "").endswith(NOT_FINITE)
    if may_pass_now or (has_moved and (has_changed or configuration.state == "failed")):
        return configuration.unscored(identity)
    changes: dict[str, object] = {"identity": identity, "targets": []} if has_changed or has_moved else {}
    if configuration.state == "pruned" and not settings.is_raced:
        changes["state"] = "running"
    return configuration.model_copy(update=changes)


def resume(
    folder: StudyFolder,
    settings: Settings,
    defaults: Defaults,
    graph: Graph,
    record: StudyRecord | None,
    known: Sequence[Configuration],
) -> tuple[StudyRecord, list[Configuration]]:
    """Store the study as it now is. Configurations that need scoring, for the first time or again, are `running`."""
    if record and (conclusion := folder.revision(record.revision).conclusion()):
        folder.save_arm_looks(conclusion.arm_looks(known))  # release 0.2.0 kept no other trace of them
    has_changed = is_stale(folder, settings, graph, record, known)
    membership = _membership(graph)
    revision = record.revision + has_changed if record else 0
    configurations = [_carried_over(configuration, settings, graph, has_changed) for configuration in known]
    if has_changed:
        for configuration in configurations:
            folder.revision(revision).save(configuration)
    cohort = graph.cohort
    division = graph.division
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
        defaults=defaults,
    )
    if membership != folder.revision(revision).membership():
        folder.revision(revision).save_whole(membership)
    folder.save_record(record)
    return record, configurations


def _membership(graph: Graph) -> Membership:
    """Describe the parts and folds for the store, with a number in place of each patient's id."""
    cohort = graph.cohort
    patients = dict.fromkeys(row.patient for row in cohort.rows)
    numbers = {patient: number for number, patient in enumerate(patients)}
    parts = {
        name: PartMembers(
            pack=str(graph.parts[name].pack),
            grades=graph.parts[name].grades,
            patients=[numbers[row.patient] for row in rows],
            digests=[row.digest for row in rows],
        )
        for name, rows in graph.division.parts.items()
    }
    first_of_group: dict[str, int] = {}
    joined = {number: cohort.groups[patient] for patient, number in numbers.items() if patient in cohort.groups}
    return Membership(
        grade_count=len(cohort.grades),
        parts=parts,
        folds=list(graph.division.folds),
        left_out=dict(cohort.left_out),
        groups={number: first_of_group.setdefault(group, number) for number, group in joined.items()},
        twins=cohort.twins,
        left_test=graph.division.left_test,
    )
