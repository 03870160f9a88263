"""A study's nested runs in MLflow, each known by its place, so that writing one twice makes no second run."""

import logging
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from study.workspace.records import Curve
from study.workspace.stage import digest

STUDY, PLACE, CONTENT, STEP = "study.id", "study.place", "study.content", "study.curve_step"
NAME, ALIAS = "mlflow.runName", "best"


def quiet_mlflow() -> None:
    """Let MLflow log only errors. Call this after importing it, which sets its level."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)


class Runs:
    """A place is a path such as "0/3/2", whose run is nested under that of "0/3"."""

    def __init__(self, uri: str, experiment: str, study_id: str, artifacts: str | None) -> None:
        import mlflow

        quiet_mlflow()
        self.entities, self.study_id, self.client = mlflow.entities, study_id, mlflow.MlflowClient(uri, uri)
        if found := self.client.get_experiment_by_name(experiment):
            self.experiment = found.experiment_id
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(self.experiment)
        else:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment = self.client.create_experiment(experiment, artifacts, tags)
        known = {run.data.tags[PLACE]: run for run in self.search()}
        self.ids = {place: run.info.run_id for place, run in known.items()}
        self.tags = {place: dict(run.data.tags) for place, run in known.items()}
        self.running = {place for place, run in known.items() if run.info.status == "RUNNING"}

    def search(self) -> list[Any]:
        runs: list[Any] = []
        token = None
        while True:
            page = self.client.search_runs([self.experiment], f"tags.`{STUDY}` = '{self.study_id}'", page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def ensure(self, place: str, name: str, tags: Mapping[str, str] = {}) -> None:
        if place not in self.ids:
            parent = {"mlflow.parentRunId": self.ids[place.rpartition("/")[0]]} if "/" in place else {}
            own = {STUDY: self.study_id, PLACE: place, NAME: name, **parent, **tags}
            self.ids[place], self.tags[place] = self.client.create_run(self.experiment, tags=own).info.run_id, own
            self.running.add(place)

    def write(
        self,
        place: str,
        name: str,
        status: str,
        tags: Mapping[str, str],
        params: Mapping[str, Any] = {},
        metrics: Mapping[str, float | None] = {},
        curve: Curve = [],  # noqa: B006
    ) -> None:
        """Make the run at this place say this, unless it already does. Of a `curve`, the new points are added."""
        self.ensure(place, name, tags)
        known = {key: value for key, value in metrics.items() if value is not None}
        run, now, logged = self.ids[place], int(time.time() * 1000), int(self.tags[place].get(STEP, 0))
        points = [point for point in curve if point["step"] > logged]
        tags = {**tags, NAME: name, CONTENT: f"{digest([name, tags, params, known])} {status}"}
        if points or self.tags[place].get(CONTENT) != tags[CONTENT]:
            self._set_status(place, status)
            tags |= {STEP: str(points[-1]["step"])} if points else {}
            values = [(key, value, 0) for key, value in known.items()]
            values += [(f"train_{k}", v, int(own["step"])) for own in points for k, v in own.items() if k != "step"]
            self.client.log_batch(
                run,
                [self.entities.Metric(key, value, now, step) for key, value, step in values],
                [self.entities.Param(key, str(value)) for key, value in params.items()],
                [self.entities.RunTag(key, value) for key, value in tags.items() - self.tags[place].items()],
            )
            self.tags[place] |= tags

    def is_final(self, place: str) -> bool:
        """Whether the run has been written whole with its ending, and not merely stopped."""
        return self.tags.get(place, {}).get(CONTENT, "").endswith(("FINISHED", "FAILED", "KILLED"))

    def tag(self, place: str, name: str, value: str | None) -> None:
        if self.tags[place].get(name) != value:
            if value is None:
                self.client.delete_tag(self.ids[place], name)
                del self.tags[place][name]
            else:
                self.client.set_tag(self.ids[place], name, value)
                self.tags[place][name] = value

    def link(self, place: str) -> str:
        """The run's page, from any other page of the same server."""
        return f"#/experiments/{self.experiment}/runs/{self.ids[place]}"

    def table(self, top: str, metric: str, ascending: bool) -> str:
        """The page that lists the configurations under a study's run, sorted by a metric."""
        query = {
            "searchFilter": f"tags.`study.level` = 'configuration' and tags.`mlflow.parentRunId` = '{self.ids[top]}'",
            "orderByKey": f"metrics.`{metric}`",
            "orderByAsc": str(ascending).lower(),
        }
        return f"#/experiments/{self.experiment}/runs?{urlencode(query, quote_via=quote)}"

    def stop(self, place: str) -> None:
        """End a run whose work has stopped, also if a driver that died left it running."""
        self.tag(place, CONTENT, "stopped")
        self._set_status(place, "KILLED")

    def delete(self, place: str) -> None:
        for own in [own for own in self.ids if f"{own}/".startswith(f"{place}/")]:
            self.client.delete_run(self.ids.pop(own))
            self.running.discard(own)
            del self.tags[own]

    def add_model(self, place: str, name: str, folder: Path, registered: str) -> str:
        """Store a saved model as an output of a run, and as the registered model's `best` version. Returns its URI."""
        from mlflow.exceptions import MlflowException

        client, run = self.client, self.ids[place]
        model = client.create_logged_model(self.experiment, name, source_run_id=run)
        client.log_model_artifacts(model.model_id, str(folder))
        client.finalize_logged_model(model.model_id, "READY")
        client.log_outputs(run, [self.entities.LoggedModelOutput(model.model_id, 0)])
        try:
            client.create_registered_model(registered)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        # By its folder: a SQLite registry would look a `models:/` address up in the process's default tracker.
        version = client.create_model_version(registered, model.artifact_location, run, model_id=model.model_id).version
        client.set_registered_model_alias(registered, ALIAS, version)
        return model.model_uri

    def _set_status(self, place: str, status: str) -> None:
        if status != "RUNNING":
            self.client.set_terminated(self.ids[place], status)
            self.running.discard(place)
        elif place not in self.running:
            self.client.update_run(self.ids[place], status)
            self.running.add(place)


def registered_name(study: str, model: str) -> str:
    """Without the characters that have a meaning in `models:/NAME@best`, and still different for each study."""
    plain = re.sub(r"[/\\:@?#%;]", "-", study)
    return f"{plain}-{model}" if plain == study else f"{plain}-{digest(study)[:6]}-{model}"
