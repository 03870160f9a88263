"""Every configuration, and which settings mattered."""

import math
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import optuna

from analysis import figures
from analysis.comparison import paired_gains
from analysis.cross_validation import Gain
from analysis.document import Block, Picture
from analysis.tables import Table
from search_spaces.settings import Settings
from search_spaces.space import short_names, without_folders
from study.report.cells import interval, logarithmic, setting_text, spread
from study.results.stored_predictions import predictions
from study.results.stored_study import StoredStudy
from study.search.optuna_view import OptunaView
from study.search.racing import Race
from study.workspace.records import Configuration
from study.workspace.store import Damaged

FEWEST_FOR_IMPORTANCE = 10
MOST_COMPARED = 100


def section(result: StoredStudy) -> list[Block]:
    if not result.configurations:
        return []
    settings, objective = result.settings, result.settings.objective

    def rank(own: Configuration) -> tuple[float, int]:
        value = own.value(objective)
        return math.inf if value is None else -settings.metric.merit(value), -len(own.scores)

    ranked = sorted(result.configurations, key=rank)
    gains = _against_baseline(result, [own for own in ranked if own.state == "complete"])
    swept = short_names(settings.search.space)
    board = [
        {"#": own.number, "role": own.arm or own.role, "state": own.state, "folds": len(own.scores)}
        | spread(own.summary(), settings.objectives)
        | interval(gains.get(own.number))
        | {heading: setting_text(own.params[name]) for name, heading in swept.items() if name in own.params}
        for own in ranked
    ]
    headings = dict.fromkeys(name for row in sorted(board, key=len, reverse=True) for name in row)
    caption = "The leaderboard, on validation patients. Only a complete configuration has a mean."
    caption += " Differences are from the baseline, with intervals corrected for their number." if gains else ""
    by_fold = [
        {"#": own.number, "fold": fold} | {name: value for name, value in scores.items() if "/" not in name}
        for own in result.configurations
        for fold, scores in sorted(own.scores.items())
    ]
    blocks: list[Block] = [Table("leaderboard", caption, [{name: row.get(name) for name in headings} for row in board])]
    if by_fold:
        blocks.append(Table("validation-folds", "Every configuration's every fold", by_fold, is_folded=True))
    blocks += [f"#{own.number} failed in {_without_paths(own.error)}" for own in ranked if own.error]
    return blocks + _effects(result) + _trade_off(result)


def _against_baseline(result: StoredStudy, complete: list[Configuration]) -> dict[int, Gain]:
    baseline, membership = next((own for own in complete if own.role == "baseline"), None), result.membership
    if baseline is None or membership is None or not all(own.targets for own in complete):
        return {}

    def of(own: Configuration) -> Any:
        return predictions(result.workspace.store, membership, [places[0] for places in own.targets])

    others, gains = [own for own in complete if own is not baseline], {}
    with suppress(Damaged, KeyError):  # the leaderboard stands without them
        theirs = of(baseline)
        for own in others[:MOST_COMPARED]:
            found = paired_gains(of(own), theirs, comparisons=len(others), draws=500)
            gains[own.number] = found[result.settings.objective]
    return gains


def _effects(result: StoredStudy) -> list[Block]:
    settings, race = result.settings, Race(result.record.folds)
    ended = [own for own in result.searched if own.state in ("complete", "pruned")]
    for own in ended:
        if own.state == "complete":
            race.add(own.merits(settings))
    estimates = [(own, race.estimate(own.merits(settings))) for own in ended]
    winners = result.conclusion.winner.numbers if result.conclusion else []
    points = {
        name: [
            (
                without_folders(own.params[name]),
                settings.metric.merit(merit[0]),
                "winner" if own.number in winners else own.state,
            )
            for own, merit in estimates
            if name in own.params
        ]
        for name in settings.search.space
    }
    if len(ended) < 2 or not (points := {name: own for name, own in points.items() if own}):
        return []
    label = f"validation {settings.objective}"
    caption = "Each setting's effect. A pruned configuration's score is estimated from the folds that it has."
    blocks: list[Block] = [Picture("effects", caption, lambda: figures.effects(points, logarithmic(settings), label))]
    return blocks + _importances(settings, estimates)


def _importances(settings: Settings, estimates: list[tuple[Configuration, list[float]]]) -> list[Block]:
    study = OptunaView(settings).for_proposing(optuna.samplers.RandomSampler(0), estimates)
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator, target=lambda own: -own.values[0])
    # PED-ANOVA's smoothing gives some importance even to a setting that never changed.
    tried = {name: {str(own.params[name]) for own, _ in estimates if name in own.params} for name in shares}
    varied = {name: float(share) for name, share in shares.items() if len(tried[name]) > 1}
    if not (total := sum(varied.values())):
        return []
    shares = {name: share / total for name, share in sorted(varied.items(), key=lambda pair: (-pair[1], pair[0]))}
    caption = "How much each setting that varied sets the best 30% of configurations apart (Optuna's PED-ANOVA)."
    if len(estimates) < FEWEST_FOR_IMPORTANCE:
        caption += f" From only {len(estimates)} configurations, this is mostly chance."
    rows = [{"setting": name, "importance": share} for name, share in shares.items()]
    return [
        Picture("importance", caption, lambda: figures.importances(shares)),
        Table("importance", "The same as numbers", rows, is_folded=True),
    ]


def _trade_off(result: StoredStudy) -> list[Block]:
    names, front = result.settings.objectives, result.pareto()
    if len(names) < 2 or not front:
        return []
    complete = [own for own in result.searched if own.state == "complete"]
    points = np.array([[own.value(name) for name in names[:2]] for own in complete])
    rows = [{"#": own.number} | spread(own.summary(), names) for own in front]
    is_on_front = np.array([own in front for own in complete])
    return [
        Table("pareto", "The Pareto set: no other configuration is as good on every objective", rows),
        Picture("pareto", "The first two objectives", lambda: figures.trade_off(points, is_on_front, names)),
    ]


def _without_paths(error: str) -> str:
    return re.sub(r"\S*[/\\]\S*", "…", error.partition("\n")[0])[:300]
