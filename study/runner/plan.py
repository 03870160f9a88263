"""Everything that can be known, and refused, before Ray starts."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from search_spaces.components import GeneratorSpec
from search_spaces.errors import InputError, listing
from search_spaces.settings import Settings
from search_spaces.space import Params, Space, condition, landmarks
from study.data.cohort import Cohort, read_cohort
from study.data.folds import TEST, Division, divide
from study.data.history import History
from study.data.scaling import find_value_range
from study.data.shapes import require_uninformative_shapes
from study.data.twin_groups import TooManyTwins
from study.data.twins import as_array
from study.runner.check_sheets import save_check_sheet
from study.runner.finalists import final_stages
from study.runner.resume import incomparable_changes
from study.search.proposals import BASELINE, Search, arm_candidates
from study.stages.backbones import try_backbone
from study.stages.graph import FoldGraph, Graph, require_generator
from study.stages.weights import Revisions, Weights
from study.workspace.former_keys import former_keys
from study.workspace.layout import Workspace, picture_name
from study.workspace.records import Configuration, StudyRecord
from study.workspace.stage import Stage, digest, walk
from trainables.value_range import ValueRange

CONTEXTS = 24
MOST_FORESEEN = 200
TWINS_SHOWN = 6


@dataclass
class Plan:
    settings: Settings
    workspace: Workspace
    graph: Graph
    record: StudyRecord | None
    """The study as it was last run."""
    configurations: Sequence[Configuration]
    found: tuple[StudyRecord | None, list[Configuration]]
    """The study's records as they lay when this was planned."""
    history: History

    @cached_property
    def foreseen(self) -> list[Configuration]:
        """The configurations so far and a guess at the rest, since the search depends on scores yet to come."""
        search = Search(self.settings, self.graph, self.configurations, self.workspace.store, blind=True)
        for _ in range(MOST_FORESEEN):
            if not search.propose():
                break
        return search.configurations

    @cached_property
    def work(self) -> list[Stage]:
        """An estimate of the stages that a run would compute."""
        wanted: list[Stage] = []
        finalists: dict[tuple[str, str | None], Settings] = {}

        def merit(configuration: Configuration) -> float:
            value = configuration.value(self.settings.objective)
            return -math.inf if value is None else self.settings.metric.merit(value)

        # The leaders so far stand in for the finalists.
        for configuration in sorted(self.foreseen, key=merit, reverse=True):
            if configuration.state in ("running", "complete") or configuration.retry:
                settings = self.settings.configured(configuration.params)
                if configuration.state != "complete":
                    wanted += [stage for stages in self.graph.targets(settings) for stage in stages]
                finalists.setdefault((configuration.role, configuration.arm), settings)
        finalists.setdefault(("baseline", None), self.settings.configured(BASELINE))
        for settings in finalists.values():
            wanted += _final_stages(self.graph, settings)
        return list(walk(wanted, self.workspace.store.has).values())

    def planned(self) -> dict[str, int]:
        """Count the stages of each kind that a run would compute."""
        return dict(sorted(Counter(stage.kind for stage in self.work).items()))


def make_plan(settings: Settings, workspace: Workspace, download: bool) -> Plan:
    """Read the data and check the settings. Raises InputError for whatever would otherwise stop the study later.

    With `download`, missing weights are fetched, and weights that cannot be had are an error.
    """
    folder = workspace.study(settings.name)
    found = folder.state()
    record, configurations = found
    comparable_record = record
    if record and (changes := incomparable_changes(record, configurations, settings)):
        if folder.looks(present_arms=()) or any(configuration.scores for configuration in configurations):
            raise InputError(
                f"The study {settings.name!r} was run with other settings, and its scores would not be comparable. "
                f"Undo the change, or add --set name=NEW_NAME, which reuses every stage that it can:{listing(changes)}"
            )
        # It was stopped before its first score, so there is nothing to protect.
        record = record.model_copy(update={"revision": record.revision + 1})
        configurations = []
        comparable_record = None
    history = History.load(folder, comparable_record, workspace.store)
    claimed = folder.revision(comparable_record.revision).claimed_ids if comparable_record else set
    try:
        graph = checked_graph(settings, comparable_record, download, history, former_keys(workspace, claimed))
    except TooManyTwins as error:
        sheet = _save_twins_sheet(error, settings.name, workspace)
        raise InputError(f"{error}\nLook at them in {sheet}." if sheet else str(error)) from None
    return Plan(settings, workspace, graph, record, configurations, found, history)


def _save_twins_sheet(error: TooManyTwins, study_name: str, workspace: Workspace) -> str | None:
    shown = enumerate(error.thumbnails[:TWINS_SHOWN], 1)
    columns = {f"picture {number}": as_array(twins[:TWINS_SHOWN])[..., None] for number, twins in shown}
    title = "Each column is taken for one picture"
    return save_check_sheet(columns, title, workspace, picture_name(study_name, "twins"))


def needed_weights(settings: Settings) -> list[Weights]:
    return list(checked_graph(settings, None, download=False).revisions.known)


def checked_graph(
    settings: Settings,
    record: StudyRecord | None,
    download: bool,
    history: History | None = None,
    former_keys: Mapping[str, str] = {},
) -> Graph:
    """Build the study's graph of stages, and check its space and its arms.

    `record` and `history` are those of the study's earlier runs, if it has had any.
    """
    cohort, division = _read_data(settings, record, history or History())
    graph = Graph(settings, cohort, division, Revisions(download), former_keys)
    _check_space(graph, settings, settings.search.space, "search.space")
    for name, arm in settings.arms.items():
        try:
            _check_space(graph, settings.configured(arm.set), settings.arm_space(name), "space")
            arm_candidates(settings, name)
        except InputError as error:
            raise InputError(f"arms: {name}: {error}") from None
    return graph


def _read_data(settings: Settings, record: StudyRecord | None, history: History) -> tuple[Cohort, Division]:
    """Read the images and divide their patients, keeping the channels and value range of the study's first run."""
    recorded = record.preprocessing if record else {}
    cohort = read_cohort(settings.data, history.of_files(), recorded.get("channels"))
    if settings.data.aspect != "crop" and not settings.data.shape_may_predict:
        require_uninformative_shapes(cohort)
    division = divide(cohort, settings.splits, record.assignment if record else None, history.earlier_parts(cohort))
    preprocessing = cohort.preprocessing
    if preprocessing.value_range == "auto":
        if isinstance(frozen := recorded.get("value_range"), list):
            value_range: ValueRange = frozen[0], frozen[1]
        else:
            untested = [row for row in cohort.rows if division.assignment[row.patient] != TEST]
            value_range = find_value_range(cohort.rows, untested)
        preprocessing = replace(preprocessing, value_range=value_range)
    return replace(cohort, preprocessing=preprocessing, notes=[*cohort.notes, *division.notes]), division


def _check_space(graph: Graph, settings: Settings, space: Space, where: str) -> None:
    """Raise InputError unless each value is one that can run, and each setting can change the objective's key."""
    options = {name: landmarks(name, dimension) for name, dimension in space.items()}
    first = {name: values[0] for name, values in options.items()}
    # For each setting, a point at which its `when` holds.
    enabling = {
        name: first | {other: allowed[0] for other, allowed in condition(dimension).items() if other in space}
        for name, dimension in space.items()
    }
    points = [enabling[name] | {name: value} for name, values in options.items() for value in _at_most(values, 50)]
    for point in [first, *points]:
        try:
            configured = settings.configured(settings.applicable(point, space))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        _check_configuration(graph, configured)

    _require_effects(graph, settings, space, options, enabling, where)


def _require_effects(
    graph: Graph,
    settings: Settings,
    space: Space,
    options: Mapping[str, list[object]],
    enabling: Mapping[str, Params],
    where: str,
) -> None:
    """Raise InputError for a swept setting that changes the objective's key at none of the points that are tried."""
    first = {name: values[0] for name, values in options.items()}

    def key(point: Params) -> str | None:
        try:
            configured = settings.configured(settings.applicable(point, space))
            return digest(list(map(str, FoldGraph(graph, configured, 0).objective())))
        except InputError:
            return None

    chooser = random.Random(0)
    contexts = [first, *({name: chooser.choice(values) for name, values in options.items()} for _ in range(CONTEXTS))]
    for name, values in options.items():
        tried = _at_most(values, 4)
        varies = len({str(settings.canonical(first | {name: value})[name]) for value in tried}) > 1
        keys_by_context = (
            {key(context | {name: value}) for value in tried} - {None} for context in [*contexts, enabling[name]]
        )
        if varies and all(len(keys) < 2 for keys in keys_by_context):
            raise InputError(
                f"{where}: {name} cannot affect the objective {settings.objective}, because no stage that leads to it "
                f"reads that setting here (augmentation.source is {settings.augmentation.source}). Take it out of the "
                "space."
            )


def _at_most(options: list[object], most: int) -> list[object]:
    """Return at most `most` of the options, always with the last."""
    return options if len(options) <= most else [*options[: most - 1], options[-1]]


def _final_stages(graph: Graph, settings: Settings) -> list[Stage]:
    return [stage for fold in graph.folds(settings) for group in final_stages(fold) for stage in group]


def _check_configuration(graph: Graph, settings: Settings) -> None:
    require_generator(settings)
    # Building the stages also finds the weights and the synthetic folders.
    stages = walk(_final_stages(graph, settings))
    _check_sizes(settings, stages.values())
    for regressor in (settings.regressor, *settings.judges()):
        try_backbone(regressor, graph.cohort.preprocessing, graph.revisions)


def _check_sizes(settings: Settings, stages: Iterable[Stage]) -> None:
    """Raise InputError unless each generator among the stages can take the images, and its workers share its batch."""
    size = settings.data.image_size
    kinds = {stage.kind for stage in stages}
    for name, spec in settings.specs(GeneratorSpec).items():
        if name not in kinds:
            continue
        section = settings.section(name)
        rule = spec.size_rule(section) if spec.size_rule else None
        if rule and (size % rule.multiple or size < rule.smallest):
            raise InputError(
                f"data.image_size: {size} must be a multiple of {rule.multiple}, and at least {rule.smallest}, for the "
                f"{name} model. Change it, or make the model shallower ({rule.decided_by})."
            )
        workers = settings.resources.of(name).workers
        if isinstance(workers, int) and section.batch_size % workers:
            raise InputError(
                f"{name}.batch_size: {section.batch_size} cannot be shared by {workers} workers. Make it a multiple."
            )
