"""What MLflow is told: study > configuration > fold, and beside the configurations the trainings that they share."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from analysis.cross_validation import flat
from search_spaces.settings import Settings
from search_spaces.space import without_folders
from study.results.best import Best
from study.results.lineage import Lineage
from study.results.sheets import is_derived, save_sequence_sheet, source_of
from study.results.stored_study import StoredStudy
from study.tracking.runs import ALIAS, LEVEL, Runs, registered_name
from study.workspace.files import download, replacing
from study.workspace.records import Configuration, Curve, Running, StudyRecord
from study.workspace.stage import digest, kind_of, of_kind
from study.workspace.store import Damaged, Store

STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
NOTE = "mlflow.note.content"
IDENTITY = "study.identity"
SEQUENCES_FILE = "sequences.png"
REPORT_FILE = "report.html"


class Content:
    """This turns a study's records into MLflow's runs. Writing the same state twice changes nothing."""

    def __init__(self, runs: Runs, settings: Settings, record: StudyRecord, store: Store) -> None:
        self.runs = runs
        self.settings = settings
        self.record = record
        self.store = store
        self.study_path = str(record.revision)
        self.ended: set[int] = set()
        """The numbers of the configurations whose last state has been written."""
        self.sheets = tempfile.TemporaryDirectory(prefix="ordinal-study-")

    def begin(self) -> None:
        self._write_study("RUNNING")

    def progress(self, configurations: Sequence[Configuration], running: Mapping[str, Running]) -> None:
        self.begin()
        self._write_configurations(configurations, running)

    def final(self, result: StoredStudy) -> None:
        """Write the study as it has ended, with its answer if it has one, and leave no run RUNNING."""
        try:
            if self.study_path not in self.runs.ids:
                self.begin()
            self._write_configurations(result.configurations, {})
            if result.conclusion and (best := Best(result)).is_current:
                self._write_answer(best)
        finally:
            for path in list(self.runs.running):
                self.runs.stop(path)

    def _write_study(self, status: str, tags: Mapping[str, str] = {}, metrics: Mapping[str, float | None] = {}) -> None:
        record = self.record
        name = self.settings.name + (f" (revision {record.revision})" if record.revision else "")
        tags = {LEVEL: "study", "study.images": str(record.images), "study.patients": str(record.patients), **tags}
        self.runs.write(self.study_path, name, status, tags, {"objective": self.settings.objective}, metrics)

    def _write_configurations(self, configurations: Sequence[Configuration], running: Mapping[str, Running]) -> None:
        live_paths = {self.study_path}
        for stage_id, training in running.items():
            if training.curve and training.kind != "regressor":
                live_paths.add(self._write_training(stage_id, "RUNNING", training.curve))
        # These are copies, because the sweep changes the configurations meanwhile.
        snapshots = [original.model_copy() for original in configurations if original.number not in self.ended]
        for configuration in snapshots:
            live_paths |= self._write_configuration(configuration, running)
            if configuration.state != "running":
                self.ended.add(configuration.number)
        for path in self.runs.running - live_paths:
            trained = self.runs.tags[path].get("study.stage")
            if trained and self.store.has(trained):
                self._write_training(trained, "FINISHED", self._curve(trained))
            else:
                self.runs.stop(path)

    def _write_configuration(self, configuration: Configuration, running: Mapping[str, Running]) -> set[str]:
        """Write a configuration's run and those of its folds. Returns the paths of those that are under way."""
        runs = self.runs
        path = f"{self.study_path}/{configuration.number}"
        name = self._run_name(configuration)
        params = {"augmentation.source": self.settings.augmentation.source} | configuration.params
        params = {setting: without_folders(value) for setting, value in params.items()}
        tags = {LEVEL: "configuration", "study.role": configuration.role, "study.state": configuration.state}
        if runs.tags.get(path, {}).get(IDENTITY, configuration.identity) != configuration.identity:
            runs.delete(path)  # another was proposed under this number, but was stopped before it was recorded
        runs.ensure(path, name, tags | {IDENTITY: configuration.identity})
        if configuration.state == "running":
            runs.write(path, name, "RUNNING", tags, params)
            return {path} | self._write_folds(path, configuration, running)
        self._write_folds(path, configuration, running)
        if not runs.is_final(path) or runs.tags[path].get("study.state") != configuration.state:
            with suppress(Damaged):  # the scores stand without the links and the picture
                links = self._link_trainings(configuration)
                self._log_sequences(path, configuration)
                tags |= links
            runs.write(path, name, STATUSES[configuration.state], tags, params, flat(configuration.summary()))
        return set()

    def _run_name(self, configuration: Configuration) -> str:
        name = f"#{configuration.number} {configuration.arm or configuration.role}"
        if configuration.state == "pruned":
            return f"{name} (pruned after {len(configuration.scores)} of {self.record.folds} folds)"
        if configuration.state == "failed":
            return f"{name} (failed)"
        if configuration.state == "complete":  # MLflow's table shows no metric until asked
            return f"{name}: {self.settings.objective} {configuration.value(self.settings.objective):.3f}"
        return name

    def _write_folds(self, parent_path: str, configuration: Configuration, running: Mapping[str, Running]) -> set[str]:
        """Write a run for each fold that has scores or a curve. Returns the paths of the folds that are under way."""
        live_paths = set()
        for fold in range(self.record.folds):
            path = f"{parent_path}/{fold}"
            name = f"#{configuration.number} fold {fold}"
            tags = {LEVEL: "fold"}
            params = {"fold": fold}
            targets = configuration.targets[fold] if configuration.targets else []
            regressor = next(iter(of_kind("regressor", targets)), "")
            if fold in configuration.scores and not self.runs.is_final(path):
                # Under names of their own, so that sorting by a metric never sets one fold above whole configurations.
                metrics = {f"fold_{metric}": value for metric, value in configuration.scores[fold].items()}
                self.runs.write(path, name, "FINISHED", tags, params, metrics, self._curve(regressor))
            elif fold not in configuration.scores and configuration.state == "running":
                if regressor in running and running[regressor].curve:
                    self.runs.write(path, name, "RUNNING", tags, params, curve=running[regressor].curve)
                live_paths.add(path)
        return live_paths

    def _link_trainings(self, configuration: Configuration) -> dict[str, str]:
        """Write the runs of the generators that a configuration rests on, and return the tags that link to them."""
        if not configuration.targets:
            return {}
        lineage = Lineage(self.store)
        links = []
        tags = {}
        for fold in sorted(configuration.scores):
            for stage_id in lineage.trainings(configuration.targets[fold]):
                path = self._training_path(stage_id)
                kind = kind_of(stage_id)
                if not self.runs.is_final(path):
                    self._write_training(stage_id, "FINISHED", self._curve(stage_id))
                links.append(f"[{kind}, fold {fold}]({self.runs.link(path)})")
                tags[f"study.{kind}_fold_{fold}"] = self.runs.ids[path]
        if links:
            tags[NOTE] = f"Trainings that it shares: {' · '.join(links)}"
        return tags

    def _log_sequences(self, path: str, configuration: Configuration) -> None:
        """Attach a picture of the sequences of the first scored fold, if it has some that may be shown."""
        if not configuration.scores or not configuration.targets:
            return
        sequences = Lineage(self.store).sequences(configuration.targets[min(configuration.scores)])
        if sequences and self._may_show(source_of(self.store, sequences[0])):
            file = Path(self.sheets.name, digest(sequences), SEQUENCES_FILE)
            if not file.exists():  # configurations that differ only in their regressor share it
                with replacing(file) as partial:
                    save_sequence_sheet(self.store, sequences, partial)
            self.runs.client.log_artifact(self.runs.ids[path], str(file))

    def _training_path(self, stage_id: str) -> str:
        return f"{self.study_path}/trainings/{stage_id.replace('/', '-')}"

    def _write_training(self, stage_id: str, status: str, curve: Curve) -> str:
        """Write the run of a generator's training, and return its path."""
        self.runs.write(f"{self.study_path}/trainings", "shared trainings", "FINISHED", {LEVEL: "trainings"})
        kind, _, key = stage_id.partition("/")
        path = self._training_path(stage_id)
        tags = {LEVEL: "training", "study.stage": stage_id}
        self.runs.write(path, f"{kind} {key[:8]}", status, tags, {"kind": kind}, curve=curve)
        return path

    def _curve(self, stage_id: str) -> Curve:
        return self.store.read(stage_id, "curve.json", []) if stage_id and self.store.has(stage_id) else []

    def _may_show(self, source: str) -> bool:
        return not is_derived(source) or self.settings.tracking.derived_pictures

    def _write_answer(self, best: Best) -> None:
        winner_paths = {f"{self.study_path}/{number}" for number in best.finalist.numbers}
        for path in self.runs.ids:
            self.runs.tag(path, "study.winner", "true" if path in winner_paths else None)
        with tempfile.TemporaryDirectory(prefix="ordinal-study-", dir=self.settings.resources.cache) as staging:
            self._log_models(best, Path(staging))
            self._log_report(best, Path(staging))
        link = self.runs.table_link(self.study_path, self.settings.objective, not self.settings.metric.maximise)
        note = f"{best.verdict()}\n\n[Compare the configurations]({link})"
        self._write_study("FINISHED", {NOTE: note}, _answer_metrics(best))

    def _log_models(self, best: Best, staging: Path) -> None:
        """Store and register the winner's models, unless the run already has these."""
        from study.export.mlflow_models import export_models

        path = self.study_path
        fingerprint = digest([best.finalist.regressors, best.finalist.generators, best.params_by_fold, ALIAS])
        if self.runs.tags[path].get("study.models") == fingerprint:
            return
        for name, folder in export_models(best.models(), staging):
            registered = registered_name(self.settings.name, name)
            self.runs.tag(path, f"study.{name}_uri", self.runs.add_model(path, name, folder, registered))
            self.runs.tag(path, f"study.{name}_alias", f"models:/{registered}@{ALIAS}")
        self.runs.tag(path, "study.models", fingerprint)

    def _log_report(self, best: Best, staging: Path) -> None:
        """Attach the report and the winner's picture, unless the run already has those of this answer."""
        from study.report import page

        result = best.result
        conclusion = result.conclusion and result.conclusion.model_dump()
        ablation = result.ablation and result.ablation.model_dump()
        derived_pictures = self.settings.tracking.derived_pictures
        fingerprint = digest([conclusion, ablation, derived_pictures])
        if self.runs.tags[self.study_path].get("study.answer") == fingerprint:
            return
        run_id = self.runs.ids[self.study_path]
        if best.picture and self._may_show(best.settings().augmentation.source):
            file = staging / best.picture.name
            download(best.picture, file)
            self.runs.client.log_artifact(run_id, str(file))
        self.runs.client.log_text(run_id, page(result, derived_pictures), REPORT_FILE)
        self.runs.tag(self.study_path, "study.answer", fingerprint)


def _answer_metrics(best: Best) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name, entry in [("winner", best), ("baseline", best.baseline)]:
        metrics |= flat(entry.validation, f"{name}_validation_") | flat(entry.test, f"{name}_test_")
    for name, gain in best.gains.items():
        metrics |= {f"gain_{name}": gain["mean"], f"gain_{name}_low": gain["low"], f"gain_{name}_high": gain["high"]}
    return metrics
