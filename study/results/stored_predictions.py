"""Stored per-image predictions, in the form that `analysis` takes."""

from collections.abc import Sequence

import numpy as np

from analysis.predictions import Predictions
from study.workspace.arrays import digits, open_array
from study.workspace.records import Membership
from study.workspace.stage import kind_of
from study.workspace.store import Store


def predictions(store: Store, membership: Membership, places: Sequence[str]) -> list[Predictions]:
    """A fold each: a regressor's own on its validation patients, or a `predictions` stage's on the test patients."""
    found = []
    for fold, place in zip(membership.folds, places, strict=True):
        part = membership.parts[fold.validation if kind_of(place) == "regressor" else fold.test]
        severities = np.array(open_array(store.open(place), "predictions.npy"))
        groups = np.array([membership.groups.get(patient, patient) for patient in part.patients])
        found.append(Predictions(digits(part.grades), severities, groups, membership.grade_count))
    return found
