"""The finalists' graders in detail, recomputed from their stored predictions."""

import numpy as np

from analysis import figures
from analysis.document import Block, Picture
from analysis.predictions import evaluate
from analysis.tables import Table
from study.report.answer import GRADING
from study.report.cells import spread
from study.results.best import Best


def section(best: Best) -> list[Block]:
    if best.result.settings.metric.family != "grading":
        return []
    grades, predictions = best.result.record.grades, {name: own.predictions() for name, own in best.entries().items()}
    found = {name: evaluate(folds) for name, folds in predictions.items()}
    pooled = {
        name: (np.concatenate([own.grades for own in folds]), np.concatenate([own.severities for own in folds]))
        for name, folds in predictions.items()
    }
    by_fold = [
        {"": name, "fold": fold} | {metric: own.scores[metric]["folds"][fold] for metric in GRADING}
        for name, own in found.items()
        for fold in range(best.result.record.folds)
    ]
    by_grade = [
        {"": name, "grade": grade}
        | spread({m: own.by_grade[f"{m}/{index}"] for m in GRADING[1:4]}, ("precision", "recall", "f1"))
        for name, own in found.items()
        for index, grade in enumerate(grades)
    ]
    counts = [
        {"": name, "true grade": grade}
        | {f"called {called}": int(count) for called, count in zip(grades, row, strict=True)}
        for name, own in found.items()
        for grade, row in zip(grades, own.confusion, strict=True)
    ]
    active = grades[found["winner"].active_from]
    return [
        Table(
            "test-scores", "On the test patients", [{"": n} | spread(own.scores, GRADING) for n, own in found.items()]
        ),
        Table("folds", "Every fold, on the test patients", by_fold, is_folded=True),
        Table("grades", "Precision, recall and F1 of each grade", by_grade, is_folded=len(by_grade) > 12),
        Picture(
            "confusion",
            "What each true grade is called, over all folds' models",
            lambda: figures.confusions({name: own.confusion for name, own in found.items()}, grades),
        ),
        Table("confusion", "The same as counts, summed over the folds", counts, is_folded=True),
        Picture(
            "outputs",
            "The graders' output by true grade. Severity 0 is the mildest grade.",
            lambda: figures.outputs_by_grade(pooled, grades),
        ),
        Table(
            "remission",
            f"Active disease (grade {active} or worse) against remission",
            [{"": name} | spread(own.remission, own.remission) for name, own in found.items()],
        ),
    ]
