import math

import numpy as np
import pytest
import torch
from torchmetrics import functional as metrics

from analysis.cross_validation import best_per_fold, summarise
from analysis.grading import grading_scores
from search_spaces.scale import to_grades


def test_grading_scores_equal_torchmetrics():
    random = np.random.default_rng(0)
    grades = random.choice(5, 400, p=[0.4, 0.3, 0.15, 0.1, 0.05])
    severities = grades + random.normal(0, 0.8, 400)
    truth, raw = torch.tensor(grades), torch.tensor(severities)
    given = raw.round().clamp(0, 4).long(), truth, "multiclass"
    expected = {
        "qwk": metrics.cohen_kappa(*given, num_classes=5, weights="quadratic"),
        "accuracy": metrics.accuracy(*given, num_classes=5),
        "f1": metrics.f1_score(*given, num_classes=5, average="macro"),
        "precision": metrics.precision(*given, num_classes=5, average="macro"),
        "recall": metrics.recall(*given, num_classes=5, average="macro"),
        "mae": metrics.mean_absolute_error(raw, truth),
        "rmse": metrics.mean_squared_error(raw, truth, squared=False),
    }
    assert grading_scores(grades, severities, 5) == pytest.approx({k: v.item() for k, v in expected.items()}, abs=1e-6)


def test_an_absent_grade_keeps_its_place_on_the_scale():
    # Observed squared disagreement is 4/3; by chance it is (0+1+1 + 1+0+0 + 9+4+4) / 9.
    assert grading_scores(np.array([0, 1, 3]), np.array([0.0, 1, 1]), 4)["qwk"] == pytest.approx(1 - (4 / 3) / (20 / 9))


def test_rounding_clips_and_treats_all_halves_alike():
    assert to_grades(np.array([-2, 0.5, 1.5, 2.49, 9]), 4).tolist() == [0, 1, 2, 2, 3]


def test_a_metric_that_a_fold_lacks_is_not_averaged():
    folds = [{"a": 1.0, "b": 1.0, "c": 1.0}, {"a": 3.0, "b": math.nan}]
    assert summarise(folds) == {"a": {"mean": 2, "sd": pytest.approx(math.sqrt(2)), "folds": [1, 3]}}
    assert summarise(folds[:1])["a"]["sd"] is None


def test_folds_choose_together_unless_their_test_patients_validate_each_other():
    merits = [[0.9, 0.1], [0.6, 0.6]]
    assert (best_per_fold(merits, False), best_per_fold(merits, True)) == ([1, 1], [0, 1])
