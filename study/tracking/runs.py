"""A study's nested runs in MLflow, each known by its path, so that writing one twice makes no second run."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from study.workspace.records import Curve
from study.workspace.stage import digest

# The names of a run's tags.
STUDY = "study.id"
PATH = "study.place"
LEVEL = "study.level"
CONTENT = "study.content"  # a digest of what was last written, and the status
STEP = "study.curve_step"  # the last step of the training curve that was written
NAME = "mlflow.runName"

ALIAS = "best"


def quiet_mlflow() -> None:
    """Let MLflow log only errors. Call this after importing it, which sets its level."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)


def all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    """Call one of the MLflow client's searches until it has given every result."""
    found: list[Any] = []
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        found += page
        token = page.token
        if not token:
            return found


def of_study(study_id: str) -> str:
    """Return the search filter that matches the runs of one study."""
    return f"tags.`{STUDY}` = '{study_id}'"


class Runs:
    """These are a study's runs by path. The run at "0/3/2" is nested under the run at "0/3"."""

    def __init__(self, uri: str, experiment: str, study_id: str, artifacts: str | None) -> None:
        import mlflow

        quiet_mlflow()
        self.entities = mlflow.entities
        self.study_id = study_id
        self.client = mlflow.MlflowClient(uri, uri)
        if found := self.client.get_experiment_by_name(experiment):
            self.experiment = found.experiment_id
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(self.experiment)
        else:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment = self.client.create_experiment(experiment, artifacts, tags)
        runs = all_pages(self.client.search_runs, [self.experiment], of_study(study_id))
        known = {run.data.tags[PATH]: run for run in runs}
        self.ids = {path: run.info.run_id for path, run in known.items()}
        self.tags = {path: dict(run.data.tags) for path, run in known.items()}
        self.running = {path for path, run in known.items() if run.info.status == "RUNNING"}

    def ensure(self, path: str, name: str, tags: Mapping[str, str] = {}) -> None:
        """Create the run at this path, unless it exists. Its parent must exist."""
        if path in self.ids:
            return
        parent_path = path.rpartition("/")[0]
        parent = {"mlflow.parentRunId": self.ids[parent_path]} if parent_path else {}
        all_tags = {STUDY: self.study_id, PATH: path, NAME: name, **parent, **tags}
        self.ids[path] = self.client.create_run(self.experiment, tags=all_tags).info.run_id
        self.tags[path] = all_tags
        self.running.add(path)

    def write(
        self,
        path: str,
        name: str,
        status: str,
        tags: Mapping[str, str],
        params: Mapping[str, Any] = {},
        metrics: Mapping[str, float | None] = {},
        curve: Curve = [],  # noqa: B006
    ) -> None:
        """Make the run at this path say this, unless it already does. Of a `curve`, the new points are added."""
        self.ensure(path, name, tags)
        scores = {key: value for key, value in metrics.items() if value is not None}
        last_step = int(self.tags[path].get(STEP, 0))
        new_points = [point for point in curve if point["step"] > last_step]
        tags = {**tags, NAME: name, CONTENT: f"{digest([name, tags, params, scores])} {status}"}
        if not new_points and self.tags[path].get(CONTENT) == tags[CONTENT]:
            return
        self._set_status(path, status)
        now = int(time.time() * 1000)
        logged = [self.entities.Metric(key, value, now, 0) for key, value in scores.items()]
        for point in new_points:
            losses = {key: value for key, value in point.items() if key != "step"}
            step = int(point["step"])
            logged += [self.entities.Metric(f"train_{key}", value, now, step) for key, value in losses.items()]
            tags[STEP] = str(point["step"])
        self.client.log_batch(
            self.ids[path],
            logged,
            [self.entities.Param(key, str(value)) for key, value in params.items()],
            [self.entities.RunTag(key, value) for key, value in tags.items() - self.tags[path].items()],
        )
        self.tags[path] |= tags

    def is_final(self, path: str) -> bool:
        """Say whether the run has been written whole with its ending, and not merely stopped."""
        return self.tags.get(path, {}).get(CONTENT, "").endswith(("FINISHED", "FAILED", "KILLED"))

    def tag(self, path: str, name: str, value: str | None) -> None:
        """Set a tag of the run, or remove it if the value is None."""
        if self.tags[path].get(name) != value:
            if value is None:
                self.client.delete_tag(self.ids[path], name)
                del self.tags[path][name]
            else:
                self.client.set_tag(self.ids[path], name, value)
                self.tags[path][name] = value

    def link(self, path: str) -> str:
        """Return a link to the run's page, which works from any other page of the same server."""
        return f"#/experiments/{self.experiment}/runs/{self.ids[path]}"

    def table_link(self, study_path: str, metric: str, ascending: bool) -> str:
        """Return a link to the page that lists the configurations under a study's run, sorted by a metric."""
        parent_id = self.ids[study_path]
        query = {
            "searchFilter": f"tags.`{LEVEL}` = 'configuration' and tags.`mlflow.parentRunId` = '{parent_id}'",
            "orderByKey": f"metrics.`{metric}`",
            "orderByAsc": str(ascending).lower(),
        }
        return f"#/experiments/{self.experiment}/runs?{urlencode(query, quote_via=quote)}"

    def stop(self, path: str) -> None:
        """End a run whose work has stopped, also if a driver that died left it running."""
        self.tag(path, CONTENT, "stopped")
        self._set_status(path, "KILLED")

    def delete(self, path: str) -> None:
        """Delete the run at this path, and those that are nested under it."""
        for doomed in [other for other in self.ids if f"{other}/".startswith(f"{path}/")]:
            self.client.delete_run(self.ids.pop(doomed))
            self.running.discard(doomed)
            del self.tags[doomed]

    def add_model(self, path: str, name: str, folder: Path, registered: str) -> str:
        """Store a saved model as an output of a run, and as the registered model's `best` version. Returns its URI."""
        from mlflow.exceptions import MlflowException

        client = self.client
        run_id = self.ids[path]
        model = client.create_logged_model(self.experiment, name, source_run_id=run_id)
        client.log_model_artifacts(model.model_id, str(folder))
        client.finalize_logged_model(model.model_id, "READY")
        client.log_outputs(run_id, [self.entities.LoggedModelOutput(model.model_id, 0)])
        try:
            client.create_registered_model(registered)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        # By its folder: a SQLite registry would look a `models:/` address up in the process's default tracker.
        version = client.create_model_version(registered, model.artifact_location, run_id, model_id=model.model_id)
        client.set_registered_model_alias(registered, ALIAS, version.version)
        return model.model_uri

    def _set_status(self, path: str, status: str) -> None:
        if status != "RUNNING":
            self.client.set_terminated(self.ids[path], status)
            self.running.discard(path)
        elif path not in self.running:
            self.client.update_run(self.ids[path], status)
            self.running.add(path)


def registered_name(study: str, model: str) -> str:
    """Return a name that differs for each study, without the characters with a meaning in `models:/NAME@best`."""
    plain = re.sub(r"[/\\:@?#%;]", "-", study)
    return f"{plain}-{model}" if plain == study else f"{plain}-{digest(study)[:6]}-{model}"
