"""How well continuous severities match whole grades."""

import numpy as np
from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support

from search_spaces.scale import to_grades


def error_scores(truth: np.ndarray, severities: np.ndarray) -> dict[str, float]:
    errors = severities.astype(float) - truth
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}


def agreement_scores(
    grades: np.ndarray, severities: np.ndarray, grade_count: int, weights: np.ndarray | None = None
) -> dict[str, float]:
    predicted = to_grades(severities, grade_count)
    # Without `labels`, an absent grade would bring its neighbours one step closer.
    qwk = cohen_kappa_score(grades, predicted, labels=range(grade_count), weights="quadratic", sample_weight=weights)
    return {"qwk": float(qwk), "accuracy": float(np.average(predicted == grades, weights=weights))}


def grading_scores(grades: np.ndarray, severities: np.ndarray, grade_count: int) -> dict[str, float]:
    """QWK, accuracy and macro precision, recall and F1 of the rounded output; MAE and RMSE of the raw output."""
    precision, recall, f1, _ = precision_recall_fscore_support(
        grades, to_grades(severities, grade_count), labels=range(grade_count), average="macro", zero_division=0
    )
    macro = {"f1": float(f1), "precision": float(precision), "recall": float(recall)}
    return agreement_scores(grades, severities, grade_count) | macro | error_scores(grades, severities)
