"""The scores that stored results hold."""

from collections.abc import Iterable

import numpy as np

from analysis.grading import Score
from search_spaces.components import MetricSpec, resolve
from search_spaces.registry import load_components
from search_spaces.settings import Settings
from study.workspace.arrays import digits, open_array
from study.workspace.records import Scores
from study.workspace.stage import Stage
from study.workspace.store import Store

GRADES_SCORED = {"regressor": "validation_grades", "predictions": "grades"}
"""The kinds of stage that store predictions, each with the name under which it reads their true grades."""


def scores_of(store: Store, stages: Iterable[Stage]) -> Scores:
    """Read these results' scores. A plug-in's metric, or one newer than a result, is computed from its predictions."""
    scores: Scores = {}
    for stage in stages:
        stored = store.scores([stage])
        scores |= stored
        if stage.kind in GRADES_SCORED:
            components = load_components(stage.hints.get("plugins", ())).values()
            metrics = [spec for spec, _ in components if isinstance(spec, MetricSpec) and spec.name not in stored]
            scores |= _from_predictions(store, stage, metrics) if metrics else {}
    return scores


def _from_predictions(store: Store, stage: Stage, metrics: Iterable[MetricSpec]) -> Scores:
    grades = digits(stage.reads[GRADES_SCORED[stage.kind]])
    severities = open_array(store.open(stage), "predictions.npy")
    grade_count = int(grades.max()) + 1
    return {spec.name: float(resolve(spec.score)(grades.copy(), np.array(severities), grade_count)) for spec in metrics}


def plugin_metrics(settings: Settings) -> dict[str, Score]:
    """Return the functions of the metrics that a study's plug-ins add."""
    components = settings.components.values()
    return {spec.name: resolve(spec.score) for spec, plugin in components if plugin and isinstance(spec, MetricSpec)}
