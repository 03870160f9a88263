"""The scores that stored results hold."""

from collections.abc import Iterable

from search_spaces.metrics import METRICS
from study.workspace.arrays import digits, open_array
from study.workspace.records import Scores
from study.workspace.stage import Stage
from study.workspace.store import Store

GRADES_SCORED = {"regressor": "validation_grades", "predictions": "grades"}
"""The kinds of stage that store predictions, each with the name under which it reads their true grades."""


def scores_of(store: Store, stages: Iterable[Stage]) -> Scores:
    """A grading metric that is newer than a result is computed from its predictions, so that it retrains nothing."""
    scores: Scores = {}
    for stage in stages:
        stored = store.scores([stage])
        is_lacking = any(name not in stored for name, metric in METRICS.items() if metric.family == "grading")
        if stage.kind in GRADES_SCORED and is_lacking:
            from analysis.grading import grading_scores

            grades = digits(stage.reads[GRADES_SCORED[stage.kind]])
            stored = grading_scores(grades, open_array(store.open(stage), "predictions.npy"), grades.max() + 1) | stored
        scores |= stored
    return scores
