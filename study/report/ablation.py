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
from study.workspace.records import Ablation, Scores


def ablation_tables(result: StoredStudy) -> list[Table]:
    ablation = result.ablation
    assert ablation
    best = Best(result)
    tables = []
    if ablation.variations:
        tables.append(_variations_table(ablation, best))
    if ablation.repeats:
        tables.append(_repeats_table(ablation, best))
    return tables


def section(result: StoredStudy) -> list[Block]:
    if result.ablation is None:
        return []
    objective = result.settings.objective
    winner_scores = Best(result).validation[objective]["folds"]
    points: dict[str, list[tuple[Any, list[float]]]] = {}
    for variation in result.ablation.variations:
        if variation.scores:
            differences = np.subtract([fold[objective] for fold in variation.scores], winner_scores).tolist()
            points.setdefault(variation.setting, []).append((without_folders(variation.value), differences))
    caption = "Each change against the winner. Grey ticks are folds. The winner was chosen on these same patients, "
    caption += "so every change tends to look a little worse than it is."
    label = f"difference in validation {objective}"
    picture = Picture("ablation", caption, lambda: figures.ablation(points, logarithmic(result.settings), label))
    pictures = [picture] if points else []
    return [*pictures, *ablation_tables(result)]


def _variations_table(ablation: Ablation, best: Best) -> Table:
    objective = best.result.settings.objective
    rows = [
        {"setting": variation.setting, "value": setting_text(variation.value)}
        | _score_and_difference(variation.scores, best.finalist.validation, objective)
        for variation in ablation.variations
    ]
    caption = "One setting changed at a time, on validation patients, and the difference from the winner"
    return Table("ablation", caption, rows)


def _repeats_table(ablation: Ablation, best: Best) -> Table:
    settings = best.result.settings
    seeds = [(settings.seed, best.finalist.test, best.baseline.finalist.test)]
    seeds += [(repeat.seed, repeat.winner, repeat.baseline) for repeat in ablation.repeats]
    rows = [
        {"seed": seed}
        | spread(summarise(baseline), [settings.objective], "baseline ")
        | _score_and_difference(winner, baseline, settings.objective)
        for seed, winner, baseline in seeds
    ]
    return Table("repeats", "The winner trained again from other seeds, on test patients, and its lead", rows)


def _score_and_difference(folds: list[Scores], reference: list[Scores], objective: str) -> dict[str, Any]:
    """Return columns for the objective over these folds, and for its difference from the reference's."""
    if not folds or not reference:
        return {objective: "failed"}
    compared = []
    for scores, reference_scores in zip(folds, reference, strict=True):
        fold = {objective: scores[objective]}
        if objective in reference_scores:
            fold["difference"] = scores[objective] - reference_scores[objective]
        compared.append(fold)
    return spread(summarise(compared), [objective, "difference"])
