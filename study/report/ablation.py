"""What `study ablate` found."""

from typing import Any

import numpy as np

from analysis import figures
from analysis.cross_validation import summarise
from analysis.document import Block, Picture
from analysis.tables import Table
from search_spaces.space import without_folders
from study.report.cells import logarithmic, setting_text, spread
from study.results.best import Best
from study.results.stored_study import StoredStudy
from study.workspace.records import Scores


def ablation_tables(result: StoredStudy) -> list[Table]:
    ablation, best, objective = result.ablation, Best(result), result.settings.objective
    assert ablation
    variations = [
        {"setting": own.setting, "value": setting_text(own.value)}
        | (_beside(own.scores, best.finalist.validation, objective) if own.scores else {objective: "failed"})
        for own in ablation.variations
    ]
    seeds = [(result.settings.seed, best.finalist.test, best.baseline.finalist.test)]
    seeds += [(own.seed, own.winner, own.baseline) for own in ablation.repeats]
    repeats = [
        {"seed": seed}
        | spread(summarise(baseline), [objective], "baseline ")
        | (_beside(winner, baseline, objective) if winner and baseline else {objective: "failed"})
        for seed, winner, baseline in seeds
    ]
    tables = [
        Table(
            "ablation",
            "One setting changed at a time, on validation patients, and the difference from the winner",
            variations,
        ),
        Table("repeats", "The winner trained again from other seeds, on test patients, and its lead", repeats),
    ]
    return [table for table, content in zip(tables, (ablation.variations, ablation.repeats), strict=True) if content]


def section(result: StoredStudy) -> list[Block]:
    if result.ablation is None:
        return []
    objective, winner = result.settings.objective, Best(result).validation[result.settings.objective]["folds"]
    points: dict[str, list[tuple[Any, list[float]]]] = {}
    for own in result.ablation.variations:
        if own.scores:
            differences = np.subtract([fold[objective] for fold in own.scores], winner).tolist()
            points.setdefault(own.setting, []).append((without_folders(own.value), differences))
    caption = "Each change against the winner. Grey ticks are folds. The winner was chosen on these same patients, "
    caption += "so every change tends to look a little worse than it is."
    label = f"difference in validation {objective}"
    picture = Picture("ablation", caption, lambda: figures.ablation(points, logarithmic(result.settings), label))
    return [*([picture] if points else []), *ablation_tables(result)]


def _beside(own: list[Scores], other: list[Scores], objective: str) -> dict[str, Any]:
    pairs = [
        {objective: mine[objective]}
        | ({"difference": mine[objective] - theirs[objective]} if objective in theirs else {})
        for mine, theirs in zip(own, other, strict=True)
    ]
    return spread(summarise(pairs), [objective, "difference"])
