"""The end of a study: choose on validation, and only then score the chosen on the test patients."""

from collections.abc import Callable, Sequence

import numpy as np

from analysis.cross_validation import best_per_fold
from analysis.pictures import contact_sheet, save_synthetic, save_umap
from search_spaces.errors import StudyFailed, listing
from search_spaces.metrics import EVALUATIONS
from search_spaces.settings import Settings
from study.graph import FoldGraph, Graph
from study.records import Conclusion, Configuration, Finalist, Scores
from study.search import BASELINE, arm_candidates
from study.stages.job import open_array, open_sequences
from study.store import Stage, Store, digest
from study.workspace import Revision, StudyFolder, picture_name

SHOWN = 6
Scorer = Callable[[str, Sequence[Sequence[Stage]]], list[Scores]]


def final_stages(fold: FoldGraph) -> list[list[Stage]]:
    """What a finalist needs in one fold: for its validation scores, for its test scores, and for its picture."""
    settings = fold.settings
    families = dict.fromkeys([settings.metric.family, *(EVALUATIONS[name] for name in settings.evaluation.metrics)])
    on_validation = [family for family in families if family != "umap"]
    return [
        fold.scoring(on_validation, "validation"),
        fold.scoring(families, "test"),
        [] if fold.index else fold.evaluated(),
    ]


def conclude(
    settings: Settings,
    graph: Graph,
    configurations: Sequence[Configuration],
    score: Scorer,
    store: Store,
    folder: StudyFolder,
    revision: Revision,
) -> None:
    """Raises StudyFailed if there is no complete configuration to win, or no baseline to set beside it."""

    def choose(what: str, candidates: Sequence[Configuration], required: bool = True) -> list[Configuration]:
        complete = [own for own in candidates if own.state == "complete"]
        if not complete and required:
            raise StudyFailed(f"No {what} is complete.{listing([f'#{own.number}: {own.error}' for own in candidates])}")
        merits = [list(map(settings.metric.merit, own.values(settings.objective))) for own in complete]
        return [complete[index] for index in best_per_fold(merits, settings.splits.test == "rotate")] if merits else []

    chosen = {"winner": choose("configuration", [own for own in configurations if own.role == "search"])}
    if settings.metric.family == "grading":
        chosen["baseline"] = choose("baseline", [own for own in configurations if own.role == "baseline"])
    else:  # real images stand where generated ones would
        real = Configuration(number=-1, role="baseline", params=BASELINE, identity="")
        chosen["baseline"] = [real] * len(graph.division.folds)
    for name in settings.arms:
        current = {graph.identity(settings.configured(params)) for params in arm_candidates(settings, name)}
        candidates = [own for own in configurations if own.arm == name and own.identity in current]
        chosen[f"arm {name}"] = choose(name, candidates, required=False)

    # Recorded before the test patients are read, so that no look goes uncounted.
    folder.save_look(digest([own.identity for own in chosen["winner"]]), [own.number for own in chosen["winner"]])
    folds = {
        name: [FoldGraph(graph, settings.configured(own.params), index) for index, own in enumerate(by_fold)]
        for name, by_fold in chosen.items()
        if by_fold
    }
    scores = iter(
        score("conclusion", [group for own in folds.values() for fold in own for group in final_stages(fold)])
    )
    finalists = {}
    for name, own in folds.items():
        groups = [[next(scores) for _ in range(3)] for _ in own]
        finalists[name] = _finalist(own, chosen[name], [group[0] for group in groups], [group[1] for group in groups])
        _draw(own[0], name, store, revision)
    arms = {name: finalists[f"arm {name}"] for name in settings.arms if f"arm {name}" in finalists}
    revision.save_conclusion(
        Conclusion(
            configurations=len(configurations), winner=finalists["winner"], baseline=finalists["baseline"], arms=arms
        )
    )


def _finalist(
    folds: Sequence[FoldGraph], chosen: Sequence[Configuration], validation: list[Scores], test: list[Scores]
) -> Finalist:
    def place(stage: Stage) -> str:
        return f"{stage.kind}/{stage.key}"

    grades = folds[0].settings.metric.family == "grading"
    judged = [stage for fold in folds for stage in final_stages(fold)[0] if stage.kind == "consistency"]
    regressors = [fold.regressor() for fold in folds] if grades else [stage.inputs["judges"][0] for stage in judged]
    generators = [fold.generator() for fold in folds]
    return Finalist(
        numbers=[own.number for own in chosen],
        params=[own.params for own in chosen],
        validation=validation,
        test=test,
        regressors=list(map(place, regressors)),
        generators=[own and place(own) for own in generators],
        sources=[list(map(place, fold.packs)) for fold in folds],
    )


def _draw(fold: FoldGraph, name: str, store: Store, revision: Revision) -> None:
    """The first fold's first sequences, as they came: nothing is picked for its looks."""
    revision.pictures.mkdir(parents=True, exist_ok=True)
    sheet, chart = (revision.pictures / picture_name(name, what) for what in ("sequences", "umap"))
    sheet.unlink(missing_ok=True)
    chart.unlink(missing_ok=True)
    if stages := fold.evaluated():
        sequences, source = open_sequences(store, stages), fold.settings.augmentation.source
        title = f"Synthetic sequences by {source}: one per row, by requested level"
        save_synthetic(contact_sheet(sequences[:SHOWN], list(sequences.levels), title), sheet)
    for stage in final_stages(fold)[1]:
        if stage.kind == "umap":
            points, levels = (open_array(store.folder(stage), file) for file in ("points.npy", "levels.npy"))
            save_umap(points, levels, np.arange(len(points)) < len(points) // 2, chart)
