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
    """Raises StudyFailed if there is no complete configuration to win, or no baseline to set beside it."""
    chosen = {name: by_fold for name, by_fold in _choose(settings, graph, configurations).items() if by_fold}
    # Recorded before the test patients are read, so that no look goes uncounted.
    engine.folder.save_look(look_of(chosen["winner"]), [configuration.number for configuration in chosen["winner"]])
    arm_looks = [look_of(by_fold) for name, by_fold in chosen.items() if name not in ("winner", "baseline")]
    engine.folder.save_arm_looks(arm_looks)
    folds = {
        name: [FoldGraph(graph, settings.configured(own.params), index) for index, own in enumerate(by_fold)]
        for name, by_fold in chosen.items()
    }
    stages = {name: list(map(final_stages, own)) for name, own in folds.items()}
    engine.ask("conclusion", [list(itertools.chain(*own)) for own in itertools.chain(*stages.values())])()
    finalists = {name: _finalist(folds[name], stages[name], chosen[name], engine.store) for name in chosen}
    if settings.metric.family == "grading" and (membership := revision.membership()):
        found = {name: predictions(engine.store, membership, own.predictions) for name, own in finalists.items()}
        baseline, rotates = found.pop("baseline"), settings.splits.test == "rotate"
        comparisons = len(arm_looks) + engine.folder.looks(arm_looks)  # whatever was tested had its chance
        for name, own in found.items():
            first = chosen[name][0]
            rivals = sum((other.role, other.arm) == (first.role, first.arm) for other in configurations)
            finalists[name].gains = paired_gains(
                own, baseline, 0.95, comparisons, rivals, rotates, other_metrics=plugin_metrics(settings)
            )
    for name in stages:
        _draw(stages[name][0], name, engine.store, revision)
    arms = {name: finalists[f"arm {name}"] for name in settings.arms if f"arm {name}" in finalists}
    revision.save_whole(
        Conclusion(
            configurations=len(configurations), winner=finalists["winner"], baseline=finalists["baseline"], arms=arms
        )
    )


def _choose(settings: Settings, graph: Graph, known: Sequence[Configuration]) -> dict[str, list[Configuration]]:
    """For the winner, the baseline and each arm, the configuration of each fold."""

    def best(what: str, candidates: Sequence[Configuration], required: bool = True) -> list[Configuration]:
        complete = [own for own in candidates if own.state == "complete"]
        if not complete and required:
            raise StudyFailed(f"No {what} is complete.{listing([f'#{own.number}: {own.error}' for own in candidates])}")
        merits = [list(map(settings.metric.merit, own.values(settings.objective))) for own in complete]
        return [complete[index] for index in best_per_fold(merits, settings.splits.test == "rotate")] if merits else []

    chosen = {"winner": best("configuration", [own for own in known if own.role == "search"])}
    if settings.metric.family == "grading":
        chosen["baseline"] = best("baseline", [own for own in known if own.role == "baseline"])
    else:  # real images stand where generated ones would
        real = Configuration(number=-1, role="baseline", params=BASELINE, identity="")
        chosen["baseline"] = [real] * len(graph.division.folds)
    for name in settings.arms:
        current = {graph.identity(settings.configured(params)) for params in arm_candidates(settings, name)}
        candidates = [own for own in known if own.arm == name and own.identity in current]
        chosen[f"arm {name}"] = best(name, candidates, required=False)
    return chosen


def _finalist(
    folds: Sequence[FoldGraph], stages: Sequence[FinalStages], chosen: Sequence[Configuration], store: Store
) -> Finalist:
    validation: list[Scores] = [scores_of(store, own.validation) for own in stages]
    return Finalist(
        numbers=[own.number for own in chosen],
        params=[own.params for own in chosen],
        validation=validation,
        test=[scores_of(store, own.test) for own in stages],
        regressors=[str(stage) for own in stages for stage in own.regressors],
        generators=[str(own.generators[0]) if own.generators else None for own in stages],
        sources=[list(map(str, fold.packs)) for fold in folds],
        tested=[list(map(str, own.test)) for own in stages],
    )


def _draw(stages: FinalStages, name: str, store: Store, revision: Revision) -> None:
    sheet, chart = (revision.pictures / picture_name(name, what) for what in ("sequences", "umap"))
    sheet.unlink(missing_ok=True)
    chart.unlink(missing_ok=True)
    if stages.shown:
        with replacing(sheet) as file:
            save_sequence_sheet(store, stages.shown, file)
    for stage in stages.test:
        if stage.kind == "umap":
            from analysis.figures import umap

            points, levels = (open_array(store.open(stage), file) for file in ("points.npy", "levels.npy"))
            with replacing(chart) as file:
                umap(points, levels).savefig(file, format="png", dpi=150)
