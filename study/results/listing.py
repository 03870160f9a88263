"""Every study of a workspace, in a line each."""

from typing import Any

from search_spaces.errors import InputError
from study.results.best import Best
from study.results.stored_study import StoredStudy
from study.workspace.layout import STUDIES, STUDY_RECORD, StudyFolder, Workspace

UNKNOWN = {"objective": None, "configurations": None, "test_score": None, "error": None}


def list_studies(workspace: Workspace) -> list[dict[str, Any]]:
    """Describe each study, in the order of their names. A workspace that does not exist has none.

    Each has its `name`, `state`, `objective`, number of `configurations` (baselines and arms included) and the winner's
    mean `test_score`, or None for what is not known. The state is `running`, `finished`, `stopped` or `damaged`, and a
    damaged study's `error` says what is wrong.
    """
    folders = [StudyFolder(path) for path in workspace.root.glob(f"{STUDIES}/*")]
    studies = []
    for folder in sorted(folders, key=lambda folder: folder.name):
        try:
            if folder.holds_a_study():
                studies.append({"name": folder.name, **_describe(folder, workspace)})
        except (InputError, OSError, ValueError) as error:  # one study must not hide the others
            studies.append({"name": folder.name, "state": "damaged", **UNKNOWN, "error": str(error)})
    return studies


def _describe(folder: StudyFolder, workspace: Workspace) -> dict[str, Any]:
    state = "running" if folder.is_driven() else "stopped"
    if folder.record() is None:
        if state == "stopped" and any(folder.path.glob("revision-*")):
            raise InputError(f"{folder.path / STUDY_RECORD} is missing. Restore it from a backup, or delete the study.")
        return {"state": state, **UNKNOWN}  # its first run has not recorded anything yet
    study = StoredStudy(folder.name, workspace)
    if state == "stopped" and study.is_concluded:
        state = "finished"
    objective = study.settings.objective
    test_summary = Best(study).test.get(objective) if study.conclusion else None
    return {
        "state": state,
        "objective": objective,
        "configurations": len(study.configurations),
        "test_score": test_summary["mean"] if test_summary else None,
        "error": None,
    }
