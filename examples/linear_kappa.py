"""A metric as a plug-in: Cohen's kappa with linear weights.

It is reported for every configuration. Make it the `objective`, or choose checkpoints by it.
"""

import numpy as np

from study.plugins import MetricSpec, register, to_grades


def linear_kappa(grades: np.ndarray, severities: np.ndarray, grade_count: int) -> float:
    predicted = to_grades(severities, grade_count)
    true_shares = np.bincount(grades, minlength=grade_count) / len(grades)
    predicted_shares = np.bincount(predicted, minlength=grade_count) / len(grades)
    distances = np.abs(np.subtract.outer(range(grade_count), range(grade_count)))
    return 1 - np.abs(predicted - grades).mean() / (true_shares @ distances @ predicted_shares)


register(MetricSpec(name="linear_kappa", maximise=True, score=linear_kappa))
