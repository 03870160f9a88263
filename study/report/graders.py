"""The finalists' graders in detail, recomputed from their stored predictions."""

import numpy as np

from analysis import figures
from analysis.document import Block, Picture
from analysis.predictions import evaluate
from analysis.tables import Table
from study.report.answer import GRADING
from study.report.cells import spread
from study.results.best import Best

PER_GRADE = ("precision", "recall", "f1")


def section(best: Best) -> list[Block]:
    if best.result.settings.metric.family != "grading":
        return []
    grades = best.result.record.grades
    predictions = {name: entry.predictions() for name, entry in best.entries().items()}
    evaluations = {name: evaluate(folds) for name, folds in predictions.items()}
    pooled = {
        name: (np.concatenate([fold.grades for fold in folds]), np.concatenate([fold.severities for fold in folds]))
        for name, folds in predictions.items()
    }
    overall = [{"": name} | spread(evaluation.scores, GRADING) for name, evaluation in evaluations.items()]
    by_fold = [
        {"": name, "fold": fold} | {metric: evaluation.scores[metric]["folds"][fold] for metric in GRADING}
        for name, evaluation in evaluations.items()
        for fold in range(best.result.record.folds)
    ]
    by_grade = [
        {"": name, "grade": grade}
        | spread({metric: evaluation.by_grade[f"{metric}/{index}"] for metric in GRADING[1:4]}, PER_GRADE)
        for name, evaluation in evaluations.items()
        for index, grade in enumerate(grades)
    ]
    counts = [
        {"": name, "true grade": grade}
        | {f"called {called}": int(count) for called, count in zip(grades, row, strict=True)}
        for name, evaluation in evaluations.items()
        for grade, row in zip(grades, evaluation.confusion, strict=True)
    ]
    confusions = {name: evaluation.confusion for name, evaluation in evaluations.items()}
    remission = [
        {"": name} | spread(evaluation.remission, evaluation.remission) for name, evaluation in evaluations.items()
    ]
    active = grades[evaluations["winner"].active_from]
    return [
        Table("test-scores", "On the test patients", overall),
        Table("folds", "Every fold, on the test patients", by_fold, is_folded=True),
        Table("grades", "Precision, recall and F1 of each grade", by_grade, is_folded=len(by_grade) > 12),
        Picture(
            "confusion",
            "What each true grade is called, over all folds' models",
            lambda: figures.confusions(confusions, grades),
        ),
        Table("confusion", "The same as counts, summed over the folds", counts, is_folded=True),
        Picture(
            "outputs",
            "The graders' output by true grade. Severity 0 is the mildest grade.",
            lambda: figures.outputs_by_grade(pooled, grades),
        ),
        Table("remission", f"Active disease (grade {active} or worse) against remission", remission),
    ]
