"""Deleting one study's runs and models from MLflow.

They are known by the study's id, so those of a namesake from another workspace stay. MLflow itself only marks runs and
logged models as deleted, so their files are deleted here.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path

from search_spaces.errors import InputError, StudyFailed
from study.tracking.address import absolute, reach, sqlite_file
from study.tracking.content import REPORT_FILE, SEQUENCES_FILE
from study.tracking.database import Database
from study.tracking.faults import diagnose
from study.tracking.runs import LEVEL, all_pages, of_study, quiet_mlflow, registered_name
from study.tracking.tracker import DEFAULTS, environment_defaults
from study.workspace.layout import Workspace
from study.workspace.records import StudyRecord

MODEL_NAMES = ("regressor", "generator")
RUN_FILES = (REPORT_FILE, SEQUENCES_FILE, f"winner-{SEQUENCES_FILE}")


@dataclass(frozen=True)
class Tracked:
    """This is what one tracker holds of a study, as MLflow's own objects."""

    runs: list[Any]
    models: list[Any]
    versions: list[Any]
    users_versions: list[Any]
    """The versions that a user registered from the study's models under other names. Those models are kept."""


def find_tracked(record: StudyRecord, workspace: Workspace, delete: bool = False) -> list[Tracked]:
    """Find the study in the tracker of MLFLOW_TRACKING_URI and in the workspace's database, and perhaps `delete` it.

    Raises StudyFailed if the server is down, and InputError for any other fault of a tracker.
    """
    quiet_mlflow()
    database = Database(workspace) if isinstance(workspace.root, Path) else None
    found = []

    def visit(uri: str, artifact_root: str = "") -> None:
        found.append(_find(MlflowClient(uri, uri), record))
        if delete:
            _delete(found[-1], uri, artifact_root)

    if given := os.environ.get("MLFLOW_TRACKING_URI"):
        with _explaining_faults("The tracker in MLFLOW_TRACKING_URI", given):
            uri = absolute(given)
            file = sqlite_file(uri)
            is_the_workspaces = database is not None and file == database.file
            if not is_the_workspaces and (file is None or file.exists()):
                reach(uri, record.settings["name"])
                visit(uri)
    if database and database.file.exists():
        with _explaining_faults(str(database.file), None):
            database.check()
            database.prepare()
            with database.writing() as uri:
                # The database of a workspace that was copied can still name files of the original.
                visit(uri, f"{database.artifacts}/")
    return found


@contextmanager
def _explaining_faults(tracker: str, uri: str | None) -> Iterator[None]:
    try:
        with environment_defaults(DEFAULTS):
            yield
    except Exception as error:
        fault = diagnose(error, uri)
        message = f"{tracker} cannot be used, so the study's records were not deleted. {fault.explanation}"
        if fault.is_outage:
            raise StudyFailed(f"{message} When it is back, run the same command.") from None
        raise InputError(message) from None


def _find(client: MlflowClient, record: StudyRecord) -> Tracked:
    # A study's experiment can change from run to run, and a run that the user deleted still has its files.
    experiment_ids = [experiment.experiment_id for experiment in all_pages(client.search_experiments, ViewType.ALL)]
    runs = all_pages(client.search_runs, experiment_ids, of_study(record.id), ViewType.ALL)
    registered_names = {registered_name(record.settings["name"], name) for name in MODEL_NAMES}
    tracked = Tracked(runs, models=[], versions=[], users_versions=[])
    for study_run in (run.info for run in runs if run.data.tags.get(LEVEL) == "study"):
        versions = all_pages(client.search_model_versions, f"run_id = '{study_run.run_id}'")
        users_versions = [version for version in versions if version.name not in registered_names]
        tracked.versions.extend(version for version in versions if version.name in registered_names)
        tracked.users_versions.extend(users_versions)
        if not users_versions:
            models = all_pages(client.search_logged_models, [study_run.experiment_id])
            of_run = [model for model in models if model.source_run_id == study_run.run_id]
            tracked.models.extend(model for model in of_run if model.name in MODEL_NAMES)
    return tracked


def _delete(tracked: Tracked, uri: str, artifact_root: str) -> None:
    """Delete each thing before that by which it is found, so that a deletion that is cut short can be finished.

    Files are deleted only if their address begins with `artifact_root`.
    """
    client = MlflowClient(uri, uri)
    for version in tracked.versions:
        client.delete_model_version(version.name, version.version)
        if _has_no_versions(client, version.name):
            client.delete_registered_model(version.name)
    for model in tracked.models:
        if model.artifact_location.startswith(artifact_root):
            get_artifact_repository(model.artifact_location, uri).delete_artifacts()
            _remove_empty_folders(model.artifact_location)
        client.delete_logged_model(model.model_id)
    for run in tracked.runs:
        has_files = run.data.tags.get(LEVEL) in ("study", "configuration")
        if has_files and run.info.artifact_uri.startswith(artifact_root):
            _delete_run_files(run.info.artifact_uri, uri)
        if run.info.lifecycle_stage == "active":
            client.delete_run(run.info.run_id)


def _has_no_versions(client: MlflowClient, registered: str) -> bool:
    """Say whether a registered model is known to be empty. MLflow's filters have no escape for an apostrophe."""
    return "'" not in registered and not client.search_model_versions(f"name = '{registered}'", max_results=1)


def _delete_run_files(artifact_uri: str, tracking_uri: str) -> None:
    """Delete the files that a study attaches to a run, and none that a user added."""
    repository = get_artifact_repository(artifact_uri, tracking_uri)
    for artifact in repository.list_artifacts(None):
        if artifact.path in RUN_FILES:
            repository.delete_artifacts(artifact.path)
    _remove_empty_folders(artifact_uri)


def _remove_empty_folders(artifact_uri: str) -> None:
    """On a disk, each run and model has the two folders ID/artifacts, which MLflow leaves behind."""
    if artifact_uri.startswith("file:"):
        folder = Path(local_file_uri_to_path(artifact_uri))
        for emptied in (folder, folder.parent):
            with suppress(OSError):
                emptied.rmdir()
