"""The one writer to MLflow: study > configuration > fold, fed from the records and safe to feed again."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from analysis.cross_validation import Summary, summarise
from search_spaces.settings import Settings
from search_spaces.space import SWEEPABLE
from study.best import Best, Entry
from study.records import Configuration, StudyRecord
from study.result import Result
from study.store import digest
from study.workspace import Workspace

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
STUDY, PLACE, CONTENT = "study.id", "study.place", "study.content"


def local_uri(workspace: Workspace) -> str:
    # SQLAlchemy reads these two as the start of a query and of an escape.
    return f"sqlite:///{str(workspace.root / 'mlflow.db').replace('%', '%25').replace('?', '%3F')}"


class Tracker:
    """A fault in tracking is told to `warn` and stops no training. The next call, or the next run, catches up."""

    def __init__(self, settings: Settings, workspace: Workspace, warn: Callable[[str], None]) -> None:
        self.settings, self.workspace, self.warn = settings, workspace, warn
        self.uri = settings.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)
        self.client: Any = None
        self.runs: dict[str, tuple[str, str | None]] = {}
        """By place in the study: the run's id, and a digest of what it was last told."""
        self.is_behind = False

    def follow(self, record: StudyRecord, configurations: Sequence[Configuration]) -> None:
        with self._tolerant():
            self._write(record, configurations, ended=False)

    def finish(self, result: Result) -> None:
        """Leave no run RUNNING, and add the answer if there is one."""
        self.is_behind = False
        with self._tolerant():
            best = result.best() if result.conclusion and result.best().is_current else None
            self._write(result.record, result.configurations, ended=True, best=best)

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
            self.is_behind = False
        except Exception as error:
            if not self.is_behind:  # by its type alone: the message can quote an address with its password
                self.warn(f"MLflow is behind ({type(error).__name__}). Results are safe; running again catches it up.")
            logging.getLogger(__name__).debug("tracking failed", exc_info=True)
            self.is_behind, self.client = True, None

    def _connect(self, record: StudyRecord) -> None:
        for name, value in NO_TELEMETRY.items():
            os.environ.setdefault(name, value)
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        name, is_local = self.settings.tracking.experiment or self.settings.name, self.uri == local_uri(self.workspace)
        with FileLock(self.workspace.root / "mlflow.lock"):  # two studies would race to make the database
            client = mlflow.MlflowClient(self.uri)
            if found := client.get_experiment_by_name(name):
                self.experiment = found.experiment_id
                if found.lifecycle_stage == "deleted":
                    client.restore_experiment(self.experiment)
            else:
                artifacts = (self.workspace.root / "mlflow-artifacts").as_uri() if is_local else None
                tags = {"mlflow.experimentKind": "custom_model_development"}
                self.experiment = client.create_experiment(name, artifacts, tags)
        self.runs, token = {}, None
        while True:
            page = client.search_runs([self.experiment], f"tags.`{STUDY}` = '{record.id}'", page_token=token)
            self.runs |= {run.data.tags[PLACE]: (run.info.run_id, run.data.tags.get(CONTENT)) for run in page}
            if not (token := page.token):
                break
        self.client = client

    def _write(
        self, record: StudyRecord, configurations: Sequence[Configuration], ended: bool, best: Best | None = None
    ) -> None:
        if self.client is None:
            self._connect(record)
        self.study_id, top = record.id, f"revision {record.revision}"
        name = self.settings.name + (f" (revision {record.revision})" if record.revision else "")
        cohort = {"objective": self.settings.objective, "images": record.images, "patients": record.patients}
        if top not in self.runs or not ended:
            self._run(top, name, "RUNNING", {"study.level": "study"}, cohort)
        for own in configurations:
            self._configuration(top, own.model_copy(), ended, best)
        for place, (run, _) in list(self.runs.items()):  # a driver that died left its revision open
            if (
                ended
                and not place.startswith(f"{top}/")
                and place != top
                and self.client.get_run(run).info.status == "RUNNING"
            ):
                self.client.set_terminated(run, "KILLED")
        if ended and best is None:
            self._run(top, name, "KILLED", {"study.level": "study"}, cohort)
        elif best:
            self._answer(top, name, cohort, best)

    def _configuration(self, top: str, own: Configuration, ended: bool, best: Best | None) -> None:
        place, settings = f"{top}/{own.number}", self.settings.configured(own.params)
        names = dict.fromkeys([*own.params, "augmentation.source"])
        params = {name: settings.value(name) for name in names}
        folds = [own.scores[fold] for fold in sorted(own.scores)] if own.state == "complete" else []
        tags = {
            "study.level": "configuration",
            "study.role": own.role,
            "study.state": own.state,
            "study.arm": own.arm or "",
        }
        if best:
            tags["study.winner"] = str(own.number in best.finalist.numbers).lower()
        status = "KILLED" if ended and own.state == "running" else STATUSES[own.state]
        self._run(place, f"#{own.number} {own.arm or own.role}", status, tags, params, _flat(summarise(folds)))
        for fold, scores in own.scores.items():
            # Under names of their own, so that sorting by a metric never sets one fold above whole configurations.
            metrics = {f"fold_{name}": value for name, value in scores.items()}
            self._run(
                f"{place}/{fold}",
                f"#{own.number} fold {fold}",
                "FINISHED",
                {"study.level": "fold"},
                {"fold": fold},
                metrics,
            )

    def _answer(self, top: str, name: str, cohort: Mapping[str, Any], best: Best) -> None:
        metrics = _flat(best.validation, "winner_validation_") | _flat(best.test, "winner_test_")
        metrics |= _flat(best.baseline.validation, "baseline_validation_") | _flat(best.baseline.test, "baseline_test_")
        run, exported = (
            self.runs[top][0],
            digest(best.finalist.regressors + best.finalist.generators + best.params_by_fold),
        )
        if self.client.get_run(run).data.tags.get("study.models") != exported:
            self._models(run, best)
            self.client.set_tag(run, "study.models", exported)
        # A csGAN's pictures are real images, slightly changed, and stay in the workspace.
        if best.picture and best.settings().augmentation.source == "diffusion":
            self.client.log_artifact(run, str(best.picture))
        fixed = {
            name: best.settings().value(name)
            for name in SWEEPABLE
            if not Path(str(best.settings().value(name))).is_absolute()
        }
        self.client.log_dict(run, fixed, "winner-settings.json")
        self._run(
            top, name, "FINISHED", {"study.level": "study", "mlflow.note.content": best.verdict()}, cohort, metrics
        )

    def _models(self, run: str, best: Entry) -> None:
        from study.export import export_models

        with tempfile.TemporaryDirectory(dir=self.workspace.root, prefix=".export-") as staging:
            for name, folder in export_models(best, Path(staging)):
                model = self.client.create_logged_model(self.experiment, name, source_run_id=run)
                self.client.log_model_artifacts(model.model_id, str(folder))
                self.client.finalize_logged_model(model.model_id, "READY")
                self.client.log_outputs(run, [_entities().LoggedModelOutput(model.model_id, 0)])
                self.client.set_tag(run, f"study.{name}_uri", model.model_uri)

    def _run(
        self,
        place: str,
        name: str,
        status: str,
        tags: Mapping[str, str],
        params: Mapping[str, Any],
        metrics: Mapping[str, float] | None = None,
    ) -> None:
        """Make the run at this place say this, unless it already does."""
        content, entities = digest([status, tags, params, metrics]), _entities()
        if place not in self.runs:
            parent = {"mlflow.parentRunId": self.runs[place.rpartition("/")[0]][0]} if "/" in place else {}
            run = self.client.create_run(
                self.experiment, tags={STUDY: self.study_id, PLACE: place} | parent, run_name=name
            )
            self.runs[place] = run.info.run_id, None
        run_id, told = self.runs[place]
        if told != content:
            now = int(time.time() * 1000)
            self.client.log_batch(
                run_id,
                [entities.Metric(key, value, now, 0) for key, value in (metrics or {}).items()],
                [entities.Param(key, _shown(value)) for key, value in params.items()],
                [entities.RunTag(key, value) for key, value in tags.items() if value],
            )
            (self.client.update_run if status == "RUNNING" else self.client.set_terminated)(run_id, status)
            self.client.set_tag(run_id, CONTENT, content)
            self.runs[place] = run_id, content


def _entities() -> Any:
    import mlflow.entities

    return mlflow.entities


def _shown(value: Any) -> str:
    """A setting as MLflow shows it, without this machine's folders."""
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else str(value)


def _flat(summaries: Mapping[str, Summary], prefix: str = "") -> dict[str, float]:
    means = {f"{prefix}{name}": own["mean"] for name, own in summaries.items()}
    return means | {f"{prefix}{name}_sd": own["sd"] for name, own in summaries.items() if own["sd"] is not None}
