"""Stored per-image predictions, in the form that `analysis` takes."""

from collections.abc import Sequence

import numpy as np

from analysis.predictions import Predictions
from study.records import Census
from study.stage import kind_of
from study.stages.job import digits, open_array
from study.store import Store


def predictions(store: Store, census: Census, places: Sequence[str]) -> list[Predictions]:
    """A fold each: a regressor's own on its validation patients, or a `predictions` stage's on the test patients."""
    found = []
    for fold, place in zip(census.folds, places, strict=True):
        part = census.parts[fold.validation if kind_of(place) == "regressor" else fold.test]
        severities = np.array(open_array(store.open(place), "predictions.npy"))
        groups = np.array([census.groups.get(patient, patient) for patient in part.patients])
        found.append(Predictions(digits(part.grades), severities, groups, census.grade_count))
    return found
