"""The end of a study: choose on validation, and only then score the chosen on the test patients."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from analysis.comparison import paired_gains
from analysis.cross_validation import best_per_fold
from search_spaces.errors import StudyFailed, listing
from search_spaces.metrics import EVALUATIONS
from search_spaces.settings import Settings
from study.results.sheets import save_sequence_sheet
from study.results.stored_predictions import predictions
from study.search.proposals import BASELINE, arm_candidates
from study.stages.graph import FoldGraph, Graph
from study.stages.scores import plugin_metrics, scores_of
from study.workspace.arrays import open_array
from study.workspace.files import replacing
from study.workspace.layout import Revision, picture_name
from study.workspace.records import Conclusion, Configuration, Finalist, Scores, look_of
from study.workspace.stage import Stage
from study.workspace.store import Store

if TYPE_CHECKING:
    from study.execution.engine import Engine


class FinalStages(NamedTuple):
    """What a finalist needs in one fold."""

    validation: list[Stage]
    test: list[Stage]
    shown: list[Stage]
    """The sequences of its picture."""
    regressors: list[Stage]
    """Its grader or, under an objective about generators, its first judge if it has one."""
    generators: list[Stage]


def final_stages(fold: FoldGraph) -> FinalStages:
    settings = fold.settings
    families = dict.fromkeys([*settings.families, *(EVALUATIONS[name] for name in settings.evaluation.metrics)])
    validation = fold.scoring([family for family in families if family != "umap"], "validation")
    judges = fold.judges()[:1] if "consistency" in families else []
    generator = fold.generator()
    return FinalStages(
        validation,
        fold.scoring(families, "test"),
        [] if fold.index else fold.evaluated(),
        [fold.regressor()] if "grading" in families else judges,
        [generator] if generator else [],
    )


def conclude(
    settings: Settings, graph: Graph, configurations: Sequence[Configuration], engine: "Engine", revision: Revision
) -> None:
    """Choose the winner, the baseline and the arms, score them on the test patients, and store the conclusion.

    Raises StudyFailed if there is no complete configuration to win, or no baseline to set beside it.
    """
    chosen = {name: by_fold for name, by_fold in _choose(settings, graph, configurations).items() if by_fold}
    # Recorded before the test patients are read, so that no look goes uncounted.
    engine.folder.save_look(look_of(chosen["winner"]), [configuration.number for configuration in chosen["winner"]])
    arm_looks = [look_of(by_fold) for name, by_fold in chosen.items() if name not in ("winner", "baseline")]
    engine.folder.save_arm_looks(arm_looks)

    folds = {name: _fold_graphs(settings, graph, by_fold) for name, by_fold in chosen.items()}
    stages = {name: list(map(final_stages, fold_graphs)) for name, fold_graphs in folds.items()}
    wanted = [list(itertools.chain(*fold_stages)) for by_fold in stages.values() for fold_stages in by_fold]
    engine.ask("conclusion", wanted)()
    finalists = {name: _finalist(folds[name], stages[name], chosen[name], engine.store) for name in chosen}

    if settings.metric.family == "grading" and (membership := revision.membership()):
        tested = {name: predictions(engine.store, membership, finalists[name].predictions) for name in finalists}
        baseline = tested.pop("baseline")
        rotates = settings.splits.test == "rotate"
        comparisons = len(arm_looks) + engine.folder.looks(arm_looks)  # whatever was tested had its chance
        for name, predicted in tested.items():
            rivals = _count_rivals(chosen[name][0], configurations)
            finalists[name].gains = paired_gains(
                predicted, baseline, 0.95, comparisons, rivals, rotates, other_metrics=plugin_metrics(settings)
            )
    for name in stages:
        _draw(stages[name][0], name, engine.store, revision)
    arms = {name: finalists[f"arm {name}"] for name in settings.arms if f"arm {name}" in finalists}
    revision.save_whole(
        Conclusion(
            configurations=len(configurations), winner=finalists["winner"], baseline=finalists["baseline"], arms=arms
        )
    )


def _fold_graphs(settings: Settings, graph: Graph, by_fold: Sequence[Configuration]) -> list[FoldGraph]:
    return [FoldGraph(graph, settings.configured(chosen.params), fold) for fold, chosen in enumerate(by_fold)]


def _count_rivals(chosen: Configuration, configurations: Sequence[Configuration]) -> int:
    """Count the configurations that this one was chosen from, itself included."""
    return sum((other.role, other.arm) == (chosen.role, chosen.arm) for other in configurations)


def _choose(settings: Settings, graph: Graph, known: Sequence[Configuration]) -> dict[str, list[Configuration]]:
    """Choose each fold's configuration for the winner, the baseline and each arm."""

    def best(what: str, candidates: Sequence[Configuration], required: bool = True) -> list[Configuration]:
        complete = [candidate for candidate in candidates if candidate.state == "complete"]
        if not complete and required:
            errors = [f"#{candidate.number}: {candidate.error}" for candidate in candidates]
            raise StudyFailed(f"No {what} is complete.{listing(errors)}")
        merits = [list(map(settings.metric.merit, candidate.values(settings.objective))) for candidate in complete]
        return [complete[index] for index in best_per_fold(merits, settings.splits.test == "rotate")] if merits else []

    chosen = {"winner": best("configuration", [candidate for candidate in known if candidate.role == "search"])}
    if settings.metric.family == "grading":
        chosen["baseline"] = best("baseline", [candidate for candidate in known if candidate.role == "baseline"])
    else:  # real images stand where generated ones would
        real = Configuration(number=-1, role="baseline", params=BASELINE, identity="")
        chosen["baseline"] = [real] * len(graph.division.folds)
    for name in settings.arms:
        current = {graph.identity(settings.configured(params)) for params in arm_candidates(settings, name)}
        candidates = [candidate for candidate in known if candidate.arm == name and candidate.identity in current]
        chosen[f"arm {name}"] = best(name, candidates, required=False)
    return chosen


def _finalist(
    folds: Sequence[FoldGraph], stages: Sequence[FinalStages], chosen: Sequence[Configuration], store: Store
) -> Finalist:
    validation: list[Scores] = [scores_of(store, fold_stages.validation) for fold_stages in stages]
    return Finalist(
        numbers=[configuration.number for configuration in chosen],
        params=[configuration.params for configuration in chosen],
        validation=validation,
        test=[scores_of(store, fold_stages.test) for fold_stages in stages],
        regressors=[str(stage) for fold_stages in stages for stage in fold_stages.regressors],
        generators=[str(fold_stages.generators[0]) if fold_stages.generators else None for fold_stages in stages],
        sources=[list(map(str, fold.packs)) for fold in folds],
        tested=[list(map(str, fold_stages.test)) for fold_stages in stages],
    )


def _draw(stages: FinalStages, name: str, store: Store, revision: Revision) -> None:
    """Replace a finalist's sheet of sequences and its UMAP chart."""
    sheet = revision.pictures / picture_name(name, "sequences")
    chart = revision.pictures / picture_name(name, "umap")
    sheet.unlink(missing_ok=True)
    chart.unlink(missing_ok=True)
    if stages.shown:
        with replacing(sheet) as file:
            save_sequence_sheet(store, stages.shown, file)
    for stage in stages.test:
        if stage.kind == "umap":
            from analysis.figures import umap

            points = open_array(store.open(stage), "points.npy")
            levels = open_array(store.open(stage), "levels.npy")
            with replacing(chart) as file:
                umap(points, levels).savefig(file, format="png", dpi=150)
