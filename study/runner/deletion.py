"""Deleting a study: its runs and models in MLflow, and then its records. Its stored results are left to `study gc`."""

from collections.abc import Callable
from typing import Any

from search_spaces.errors import InputError
from study.workspace.layout import STUDY_RECORD, StudyFolder, Workspace
from study.workspace.removal import remove_records, require_removable


def delete_study(name: str, workspace: Workspace, confirm: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    """Delete a study if `confirm` agrees, given what would be deleted.

    That description has the study's `name`, its numbers of MLflow's `runs`, `models` and `model_versions`, and `notes`
    on what stays. The result adds whether it was `deleted`, and the user's own files that were `kept` in its folder.

    Raises InputError if there is no such study, if it is running, or if the workspace is read-only.
    """
    workspace.require_writable()
    folder = workspace.study(name)
    if not folder.holds_a_study():  # one whose record is damaged or lost can be deleted too
        workspace.existing(name)
    require_removable(folder)
    if folder.is_driven():
        raise InputError(f"The study {name!r} is running, so it cannot be deleted. Wait, or stop it.")
    if not confirm(found := _in_mlflow(folder, workspace, delete=False)):
        return found | {"deleted": False, "kept": []}
    with folder.driving(is_last=True):
        # MLflow comes first, because the records hold the id by which the study is found there.
        found = _in_mlflow(folder, workspace, delete=True)
        kept = remove_records(folder)
    return found | {"deleted": True, "kept": kept}


def _in_mlflow(folder: StudyFolder, workspace: Workspace, delete: bool) -> dict[str, Any]:
    """Describe what MLflow holds of the study, and perhaps `delete` that."""
    nothing = {"name": folder.name, "runs": 0, "models": 0, "model_versions": 0, "notes": []}
    try:
        record = folder.record()
    except InputError:
        record = None
    if record is None:
        return nothing | {"notes": [f"Its {STUDY_RECORD} is damaged or missing, so any runs in MLflow stay there."]}
    if not record.settings.get("tracking", {}).get("enabled", True):
        return nothing

    from study.tracking.deletion import find_tracked

    trackers = find_tracked(record, workspace, delete)
    notes = [
        f"Version {version.version} of the registered model {version.name!r} was made from this study, so that version "
        "and the models of its run stay."
        for tracked in trackers
        for version in tracked.users_versions
    ]
    runs = sum(len(tracked.runs) for tracked in trackers)
    if not runs:  # a study's records never hold the server's address, which can contain a password
        notes.append("No run of it was found in MLflow. Those on a server are found only through MLFLOW_TRACKING_URI.")
    models = sum(len(tracked.models) for tracked in trackers)
    versions = sum(len(tracked.versions) for tracked in trackers)
    return {"name": folder.name, "runs": runs, "models": models, "model_versions": versions, "notes": notes}
