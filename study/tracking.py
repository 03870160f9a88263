"""What MLflow is told: study > configuration > fold, from the records, by the study's one driver."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.cross_validation import Summary
from search_spaces.settings import Settings
from study.best import Best
from study.mlflow_runs import Runs, local_uri
from study.records import Configuration, StudyRecord
from study.result import Result
from study.store import digest
from study.workspace import Workspace

STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class Tracker:
    """A fault in tracking is told to `warn` and stops no training. The next call, or the next run, catches up."""

    def __init__(self, settings: Settings, record: StudyRecord, workspace: Workspace, warn: Callable[[str], None]):
        self.settings, self.record, self.workspace, self.warn = settings, record, workspace, warn
        self.uri = settings.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or local_uri(workspace)
        self.top = str(record.revision)
        self.runs: Runs | None = None
        self.is_behind = False

    def follow(self, configurations: Sequence[Configuration]) -> None:
        self._attempt(lambda runs: self._progress(runs, configurations))

    def finish(self) -> None:
        """Add the answer if there is one, and leave no run RUNNING."""
        result = Result(self.settings.name, self.workspace)

        def end(runs: Runs) -> None:
            self._progress(runs, result.configurations)
            try:
                if result.conclusion and (best := result.best()).is_current:
                    self._answer(runs, best)
            finally:
                runs.close()

        self.is_behind = False
        self._attempt(end)

    def _attempt(self, write: Callable[[Runs], None]) -> None:
        try:
            experiment = self.settings.tracking.experiment or self.settings.name
            self.runs = self.runs or Runs(self.uri, experiment, self.record.id, self.workspace)
            write(self.runs)
            self.is_behind = False
        except Exception as error:
            if not self.is_behind:  # by its type alone: the message can quote an address with its password
                self.warn(f"MLflow is behind ({type(error).__name__}). Results are safe; running again catches it up.")
            logging.getLogger(__name__).debug("tracking failed", exc_info=True)
            self.is_behind, self.runs = True, None

    def _study(self, runs: Runs, status: str, tags: Mapping[str, str], metrics: Mapping[str, float]) -> None:
        record = self.record
        name = self.settings.name + (f" (revision {record.revision})" if record.revision else "")
        cohort = {"study.level": "study", "study.images": str(record.images), "study.patients": str(record.patients)}
        runs.write(self.top, name, status, {**cohort, **tags}, {"objective": self.settings.objective}, metrics)

    def _progress(self, runs: Runs, configurations: Sequence[Configuration]) -> None:
        self._study(runs, "RUNNING", {}, {})
        for own in [own.model_copy() for own in configurations]:  # the sweep goes on changing them
            place, source = f"{self.top}/{own.number}", self.settings.augmentation.source
            params = {name: _shown(value) for name, value in ({"augmentation.source": source} | own.params).items()}
            tags = {"study.level": "configuration", "study.role": own.role, "study.state": own.state}
            runs.write(
                place, f"#{own.number} {own.arm or own.role}", STATUSES[own.state], tags, params, _flat(own.summary())
            )
            for fold, scores in own.scores.items():
                # Under names of their own, so that sorting by a metric never sets one fold above whole configurations.
                metrics = {f"fold_{name}": value for name, value in scores.items()}
                runs.write(
                    f"{place}/{fold}",
                    f"#{own.number} fold {fold}",
                    "FINISHED",
                    {"study.level": "fold"},
                    {"fold": fold},
                    metrics,
                )

    def _answer(self, runs: Runs, best: Best) -> None:
        client, top = runs.client, runs.ids[self.top]
        for former in runs.search("tags.`study.winner` = 'true'"):
            client.delete_tag(former.info.run_id, "study.winner")
        for number in set(best.finalist.numbers):
            client.set_tag(runs.ids[f"{self.top}/{number}"], "study.winner", "true")
        models = digest([best.finalist.regressors, best.finalist.generators, best.params_by_fold])
        if client.get_run(top).data.tags.get("study.models") != models:
            from study.export import export_models

            with tempfile.TemporaryDirectory(dir=self.workspace.root, prefix=".export-") as staging:
                for name, folder in export_models(best, Path(staging)):
                    client.set_tag(top, f"study.{name}_uri", runs.add_model(self.top, name, folder))
            client.set_tag(top, "study.models", models)
        # A csGAN's pictures are real images, slightly changed, and stay in the workspace.
        if best.picture and best.settings().augmentation.source == "diffusion":
            client.log_artifact(top, str(best.picture))
        metrics: dict[str, float] = {}
        for name, entry in [("winner", best), ("baseline", best.baseline)]:
            metrics |= _flat(entry.validation, f"{name}_validation_") | _flat(entry.test, f"{name}_test_")
        self._study(runs, "FINISHED", {"mlflow.note.content": best.verdict()}, metrics)


def _shown(value: Any) -> Any:
    """A setting without this machine's folders."""
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _flat(summaries: Mapping[str, Summary], prefix: str = "") -> dict[str, float]:
    means = {f"{prefix}{name}": own["mean"] for name, own in summaries.items()}
    return means | {f"{prefix}{name}_sd": own["sd"] for name, own in summaries.items() if own["sd"] is not None}
