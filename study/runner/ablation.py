"""What each setting does for the winner, and how much of its lead is the luck of one seed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from search_spaces.defaults import Defaults
from search_spaces.errors import InputError, StudyFailed, did_you_mean
from search_spaces.settings import Settings
from search_spaces.space import landmarks
from study.runner.driver import driving, showing
from study.runner.progress import Display
from study.stages.graph import FoldGraph, require_generator
from study.workspace.layout import Workspace
from study.workspace.records import Ablation, Conclusion, Repeat, Scores, Variation
from study.workspace.stage import Stage, walk

MOST_VALUES = 7


def ablate(
    settings: Settings,
    defaults: Defaults,
    workspace: Workspace,
    conclusion: Conclusion,
    names: Sequence[str],
    repeats: int,
    display: Display,
) -> None:
    """Variations are scored on the validation patients. Only the repeats, which choose nothing, meet the test ones."""
    space, around = settings.search.space, conclusion.winner.params
    for name in names:
        if name not in space:
            raise InputError(f"The study does not sweep {name!r}. {did_you_mean(name, space) if space else ''}")
    with driving(settings, defaults, workspace, display, as_it_was=True) as run, showing(run, display):
        graph, engine = run.plan.graph, run.engine

        def groups(by_fold: Sequence[Settings], role: str) -> list[list[Stage]]:
            return [FoldGraph(graph, own, fold).scoring(settings.families, role) for fold, own in enumerate(by_fold)]

        wanted: list[tuple[Variation | Repeat, str, list[list[Stage]]]] = []
        variations = []
        for name, value in _variations(settings, [name for name in names or space if name in around[0]]):
            variations.append(own := Variation(setting=name, value=value))
            try:
                by_fold = [settings.configured(params | {name: value}) for params in around]
                require_generator(by_fold[0])
                wanted.append((own, "scores", groups(by_fold, "validation")))
            except InputError as error:
                own.error = str(error)
        again = [Repeat(seed=(settings.seed + count) % 2**32) for count in range(1, repeats + 1)]
        for repeat in again:
            reseeded = settings.model_copy(update={"seed": repeat.seed})
            for side in ("winner", "baseline"):
                by_fold = list(map(reseeded.configured, getattr(conclusion, side).params))
                wanted.append((repeat, side, groups(by_fold, "test")))
        stages = [stage for *_, own in wanted for group in own for stage in group]
        engine.expected = list(walk(stages, engine.store.has).values())
        display.expect(engine.expected)
        answers: list[Callable[[], list[Scores]]] = [
            engine.ask(f"ablation {index}", own) for index, (*_, own) in enumerate(wanted)
        ]
        for (record, field, _), answer in zip(wanted, answers, strict=True):
            try:
                setattr(record, field, answer())
            except StudyFailed as error:
                record.error = str(error)
        engine.usage.revision.save_whole(Ablation(around=around, variations=variations, repeats=again))


def _variations(settings: Settings, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        options = landmarks(name, settings.search.space[name])
        if len(options) > MOST_VALUES:
            options = [options[round(i * (len(options) - 1) / (MOST_VALUES - 1))] for i in range(MOST_VALUES)]
        held = [settings.canonical({name: value})[name] for value in options]
        yield from ((name, value) for index, value in enumerate(held) if value not in held[:index])
