"""A study's nested runs in MLflow, each known by its place, so that writing one twice makes no second run."""

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from study.store import digest
from study.workspace import Workspace

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
STUDY, PLACE, CONTENT = "study.id", "study.place", "study.content"


def local_uri(workspace: Workspace) -> str:
    # SQLAlchemy reads these two as the start of an escape and of a query.
    return f"sqlite:///{str(workspace.root / 'mlflow.db').replace('%', '%25').replace('?', '%3F')}"


class Runs:
    """A place is a path such as "0/3/2", whose run is nested under that of "0/3"."""

    def __init__(self, uri: str, experiment: str, study_id: str, workspace: Workspace) -> None:
        for name, value in NO_TELEMETRY.items():
            os.environ.setdefault(name, value)
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.entities, self.study_id = mlflow.entities, study_id
        with FileLock(workspace.root / "mlflow.lock"):  # two studies would race to make the database
            self.client = mlflow.MlflowClient(uri)
            if found := self.client.get_experiment_by_name(experiment):
                self.experiment = found.experiment_id
                if found.lifecycle_stage == "deleted":
                    self.client.restore_experiment(self.experiment)
            else:
                artifacts = (workspace.root / "mlflow-artifacts").as_uri() if uri == local_uri(workspace) else None
                tags = {"mlflow.experimentKind": "custom_model_development"}
                self.experiment = self.client.create_experiment(experiment, artifacts, tags)
        known = self.search()
        self.ids = {run.data.tags[PLACE]: run.info.run_id for run in known}
        self.told = {run.data.tags[PLACE]: run.data.tags.get(CONTENT) for run in known}

    def search(self, *conditions: str) -> list[Any]:
        query, token = " and ".join([f"tags.`{STUDY}` = '{self.study_id}'", *conditions]), None
        runs: list[Any] = []
        while True:
            runs += (page := self.client.search_runs([self.experiment], query, page_token=token))
            if not (token := page.token):
                return runs

    def write(
        self,
        place: str,
        name: str,
        status: str,
        tags: Mapping[str, str],
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
    ) -> None:
        """Make the run at this place say this, unless it already does."""
        if place not in self.ids:
            parent = {"mlflow.parentRunId": self.ids[place.rpartition("/")[0]]} if "/" in place else {}
            own = {STUDY: self.study_id, PLACE: place} | parent
            self.ids[place] = self.client.create_run(self.experiment, tags=own, run_name=name).info.run_id
        run, content, now = self.ids[place], digest([status, tags, params, metrics]), int(time.time() * 1000)
        if self.told.get(place) != content:
            self.client.log_batch(
                run,
                [self.entities.Metric(key, value, now, 0) for key, value in metrics.items()],
                [self.entities.Param(key, str(value)) for key, value in params.items()],
                [self.entities.RunTag(key, value) for key, value in tags.items()],
            )
            if status == "RUNNING":
                self.client.update_run(run, status)
            else:
                self.client.set_terminated(run, status)
            self.client.set_tag(run, CONTENT, content)
            self.told[place] = content

    def close(self) -> None:
        """End as KILLED whatever still runs, also if a driver that died left it so."""
        for run in self.search("attributes.status = 'RUNNING'"):
            self.client.set_tag(run.info.run_id, CONTENT, "stopped")
            self.client.set_terminated(run.info.run_id, "KILLED")

    def add_model(self, place: str, name: str, folder: Path) -> str:
        """Store a saved model as an output of a run. Returns its URI."""
        model = self.client.create_logged_model(self.experiment, name, source_run_id=self.ids[place])
        self.client.log_model_artifacts(model.model_id, str(folder))
        self.client.finalize_logged_model(model.model_id, "READY")
        self.client.log_outputs(self.ids[place], [self.entities.LoggedModelOutput(model.model_id, 0)])
        return model.model_uri
