"""What each setting does for the winner, and how much of its lead is the luck of one seed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from search_spaces.defaults import Defaults
from search_spaces.errors import InputError, StudyFailed, did_you_mean
from search_spaces.settings import Settings
from search_spaces.space import landmarks
from study.runner.driver import driving, showing
from study.runner.progress import Display
from study.stages.graph import FoldGraph, Graph, require_generator
from study.workspace.layout import Workspace
from study.workspace.records import Ablation, Conclusion, Repeat, Variation
from study.workspace.stage import Stage, walk

MOST_VALUES = 7


class Request(NamedTuple):
    """Stages to score in each fold, and the field of the record that takes their scores."""

    record: Variation | Repeat
    field: str
    groups: list[list[Stage]]


def ablate(
    settings: Settings,
    defaults: Defaults,
    workspace: Workspace,
    conclusion: Conclusion,
    names: Sequence[str],
    repeats: int,
    display: Display,
) -> None:
    """Score the variations on the validation patients. Only the repeats, which choose nothing, meet the test ones."""
    space = settings.search.space
    around = conclusion.winner.params
    for name in names:
        if name not in space:
            raise InputError(f"The study does not sweep {name!r}. {did_you_mean(name, space) if space else ''}")
    with driving(settings, defaults, workspace, display, as_it_was=True) as run, showing(run, display):
        graph = run.plan.graph
        engine = run.engine
        requests = []
        varied = [name for name in names or space if name in around[0]]
        variations = [Variation(setting=name, value=value) for name, value in _variations(settings, varied)]
        for variation in variations:
            try:
                by_fold = [settings.configured(params | {variation.setting: variation.value}) for params in around]
                require_generator(by_fold[0])
                requests.append(Request(variation, "scores", _scoring(graph, by_fold, "validation")))
            except InputError as error:
                variation.error = str(error)
        reruns = [Repeat(seed=(settings.seed + count) % 2**32) for count in range(1, repeats + 1)]
        for repeat in reruns:
            reseeded = settings.model_copy(update={"seed": repeat.seed})
            for side in ("winner", "baseline"):
                by_fold = list(map(reseeded.configured, getattr(conclusion, side).params))
                requests.append(Request(repeat, side, _scoring(graph, by_fold, "test")))
        stages = [stage for request in requests for group in request.groups for stage in group]
        engine.expected = list(walk(stages, engine.store.has).values())
        display.expect(engine.expected)
        answers = [engine.ask(f"ablation {index}", request.groups) for index, request in enumerate(requests)]
        for request, answer in zip(requests, answers, strict=True):
            try:
                setattr(request.record, request.field, answer())
            except StudyFailed as error:
                request.record.error = str(error)
        engine.usage.revision.save_whole(Ablation(around=around, variations=variations, repeats=reruns))


def _scoring(graph: Graph, by_fold: Sequence[Settings], role: str) -> list[list[Stage]]:
    return [FoldGraph(graph, settings, fold).scoring(settings.families, role) for fold, settings in enumerate(by_fold)]


def _variations(settings: Settings, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        options = landmarks(name, settings.search.space[name])
        if len(options) > MOST_VALUES:
            options = [options[round(i * (len(options) - 1) / (MOST_VALUES - 1))] for i in range(MOST_VALUES)]
        held = [settings.canonical({name: value})[name] for value in options]
        yield from ((name, value) for index, value in enumerate(held) if value not in held[:index])
