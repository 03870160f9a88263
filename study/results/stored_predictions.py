"""Stored per-image predictions, in the form that `analysis` takes."""

from collections.abc import Sequence

import numpy as np

from analysis.predictions import Predictions
from study.workspace.arrays import digits, open_array
from study.workspace.records import Membership
from study.workspace.stage import kind_of
from study.workspace.store import Store


def predictions(store: Store, membership: Membership, stage_ids: Sequence[str]) -> list[Predictions]:
    """Read one stage per fold: a regressor for its validation patients, or a `predictions` stage for the test ones."""
    by_fold = []
    for fold, stage_id in zip(membership.folds, stage_ids, strict=True):
        part = membership.parts[fold.validation if kind_of(stage_id) == "regressor" else fold.test]
        severities = np.array(open_array(store.open(stage_id), "predictions.npy"))
        groups = np.array([membership.groups.get(patient, patient) for patient in part.patients])
        by_fold.append(Predictions(digits(part.grades), severities, groups, membership.grade_count))
    return by_fold
