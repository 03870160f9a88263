"""The search as an Optuna study, for Optuna's plots and for optuna-dashboard."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna import Study
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.search.optuna_view import STATES, OptunaView
from study.workspace.records import Configuration

Storage = str | Path | BaseStorage | None
STUDY_ID = "ordinal-study id"
"""This attribute marks a stored Optuna study as the copy of one of ours."""


def export_study(settings: Settings, study_id: str, searched: Sequence[Configuration], storage: Storage) -> Study:
    """Return a study with a trial for each configuration that has ended. An earlier copy is brought up to date."""
    view = OptunaView(settings)
    trials = [view.ended_trial(configuration) for configuration in searched if configuration.state in STATES]
    opened = _open(storage)
    if settings.name in optuna.get_all_study_names(opened):
        study = optuna.load_study(study_name=settings.name, storage=opened)
        if study.user_attrs.get(STUDY_ID) != study_id:
            raise InputError(
                f"storage: it already holds another Optuna study named {settings.name!r}. Give another storage, or "
                "remove that one with optuna.delete_study."
            )
        copied = list(map(_content, study.trials))
        if copied == list(map(_content, trials[: len(copied)])) and study.metric_names == settings.objectives:
            study.add_trials(trials[len(copied) :])
            return study
        optuna.delete_study(study_name=settings.name, storage=opened)  # Optuna never changes a trial that has ended
    study = optuna.create_study(study_name=settings.name, storage=opened, directions=view.directions)
    study.set_user_attr(STUDY_ID, study_id)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(settings.objectives)
    study.add_trials(trials)
    return study


def _open(storage: Storage) -> BaseStorage:
    if storage is None or isinstance(storage, BaseStorage):
        return storage or optuna.storages.InMemoryStorage()
    url = str(storage) if "://" in str(storage) else f"sqlite:///{Path(storage).expanduser()}"
    try:
        return optuna.storages.RDBStorage(url)
    except Exception as error:  # each database driver has its own errors
        shown = url.rpartition("@")[2]  # without any password
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"storage: {shown} cannot be opened: {cause}. Give a file in a folder that exists, or a database's URL."
        ) from None


def _content(trial: FrozenTrial) -> tuple[Any, ...]:
    return trial.state, trial.values, trial.params, trial.distributions, trial.intermediate_values
