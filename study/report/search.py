"""Every configuration, and which settings mattered."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from analysis import figures
from analysis.comparison import paired_gains
from analysis.cross_validation import Gain
from analysis.document import Block, Picture
from analysis.predictions import Predictions
from analysis.tables import Table
from search_spaces.settings import Settings
from search_spaces.space import short_names, without_folders
from study.report.cells import interval, logarithmic, setting_text, spread
from study.results.stored_predictions import predictions
from study.results.stored_study import StoredStudy
from study.search.importance import importances
from study.search.racing import Race
from study.workspace.records import Configuration
from study.workspace.store import Damaged

FEWEST_FOR_IMPORTANCE = 10
MOST_COMPARED = 100


def section(result: StoredStudy) -> list[Block]:
    if not result.configurations:
        return []
    ranked = _best_first(result)
    blocks: list[Block] = [_leaderboard(result, ranked)]
    by_fold = [
        {"#": configuration.number, "fold": fold} | {name: value for name, value in scores.items() if "/" not in name}
        for configuration in result.configurations
        for fold, scores in sorted(configuration.scores.items())
    ]
    if by_fold:
        blocks.append(Table("validation-folds", "Every configuration's every fold", by_fold, is_folded=True))
    for configuration in ranked:
        if configuration.error:
            blocks.append(f"#{configuration.number} failed in {_without_paths(configuration.error)}")
    return blocks + _effects(result) + _trade_off(result)


def _best_first(result: StoredStudy) -> list[Configuration]:
    """Sort the complete configurations by their objective, and after them the others by the folds that they have."""

    def rank(configuration: Configuration) -> tuple[float, int]:
        value = configuration.value(result.settings.objective)
        merit = -math.inf if value is None else result.settings.metric.merit(value)
        return -merit, -len(configuration.scores)

    return sorted(result.configurations, key=rank)


def _complete(configurations: list[Configuration]) -> list[Configuration]:
    return [configuration for configuration in configurations if configuration.state == "complete"]


def _leaderboard(result: StoredStudy, ranked: list[Configuration]) -> Table:
    gains = _against_baseline(result, _complete(ranked))
    swept = short_names(result.settings.search.space)
    rows = []
    for configuration in ranked:
        params = configuration.params
        row: dict[str, Any] = {
            "#": configuration.number,
            "role": configuration.arm or configuration.role,
            "state": configuration.state,
            "folds": len(configuration.scores),
        }
        row |= spread(configuration.summary(), result.settings.objectives)
        row |= interval(gains.get(configuration.number))
        row |= {heading: setting_text(params[name]) for name, heading in swept.items() if name in params}
        rows.append(row)
    # The fullest row sets the order of the columns.
    headings = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    caption = "The leaderboard, on validation patients. Only a complete configuration has a mean."
    if gains:
        caption += " Differences are from the baseline, with intervals corrected for their number."
    return Table("leaderboard", caption, [{name: row.get(name) for name in headings} for row in rows])


def _against_baseline(result: StoredStudy, complete: list[Configuration]) -> dict[int, Gain]:
    """Return each configuration's gain over the best baseline on validation patients, by its number."""
    baseline = next((configuration for configuration in complete if configuration.role == "baseline"), None)
    membership = result.membership
    if baseline is None or membership is None or not all(configuration.targets for configuration in complete):
        return {}

    def predictions_of(configuration: Configuration) -> list[Predictions]:
        return predictions(result.workspace.store, membership, [targets[0] for targets in configuration.targets])

    others = [configuration for configuration in complete if configuration is not baseline]
    gains = {}
    with suppress(Damaged, KeyError):  # the leaderboard stands without them
        of_baseline = predictions_of(baseline)
        for configuration in others[:MOST_COMPARED]:
            by_metric = paired_gains(predictions_of(configuration), of_baseline, comparisons=len(others), draws=500)
            gains[configuration.number] = by_metric[result.settings.objective]
    return gains


def _effects(result: StoredStudy) -> list[Block]:
    settings = result.settings
    ended = [configuration for configuration in result.searched if configuration.state in ("complete", "pruned")]
    race = Race(result.record.folds)
    for configuration in _complete(ended):
        race.add(configuration.merits(settings))
    estimates = [(configuration, race.estimate(configuration.merits(settings))) for configuration in ended]
    winners = result.conclusion.winner.numbers if result.conclusion else []
    points: dict[str, list[tuple[Any, float, str]]] = {}
    for name in settings.search.space:
        for configuration, merits in estimates:
            if name in configuration.params:
                score = settings.metric.merit(merits[0])  # a merit is the score or its negative, so this undoes it
                state = "winner" if configuration.number in winners else configuration.state
                points.setdefault(name, []).append((without_folders(configuration.params[name]), score, state))
    if len(ended) < 2 or not points:
        return []
    label = f"validation {settings.objective}"
    caption = "Each setting's effect. A pruned configuration's score is estimated from the folds that it has."
    blocks: list[Block] = [Picture("effects", caption, lambda: figures.effects(points, logarithmic(settings), label))]
    return blocks + _importances(settings, estimates)


def _importances(settings: Settings, estimates: list[tuple[Configuration, list[float]]]) -> list[Block]:
    if not (shares := importances(settings, estimates)):
        return []
    caption = "How much each setting that varied sets the best 30% of configurations apart (Optuna's PED-ANOVA)."
    if len(estimates) < FEWEST_FOR_IMPORTANCE:
        caption += f" From only {len(estimates)} configurations, this is mostly chance."
    rows = [{"setting": name, "importance": share} for name, share in shares.items()]
    return [
        Picture("importance", caption, lambda: figures.importances(shares)),
        Table("importance", "The same as numbers", rows, is_folded=True),
    ]


def _trade_off(result: StoredStudy) -> list[Block]:
    names = result.settings.objectives
    front = result.pareto()
    if len(names) < 2 or not front:
        return []
    complete = _complete(result.searched)
    points = np.array([[configuration.value(name) for name in names[:2]] for configuration in complete])
    rows = [{"#": configuration.number} | spread(configuration.summary(), names) for configuration in front]
    is_on_front = np.array([configuration in front for configuration in complete])
    return [
        Table("pareto", "The Pareto set: no other configuration is as good on every objective", rows),
        Picture("pareto", "The first two objectives", lambda: figures.trade_off(points, is_on_front, names)),
    ]


def _without_paths(error: str) -> str:
    return re.sub(r"\S*[/\\]\S*", "…", error.partition("\n")[0])[:300]
