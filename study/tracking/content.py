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
from study.tracking.runs import ALIAS, Runs, registered_name
from study.workspace.files import download, replacing
from study.workspace.records import Configuration, Curve, Running, StudyRecord
from study.workspace.stage import digest, kind_of, of_kind
from study.workspace.store import Damaged, Store

STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
NOTE, IDENTITY = "mlflow.note.content", "study.identity"


class Content:
    def __init__(self, runs: Runs, settings: Settings, record: StudyRecord, store: Store) -> None:
        self.runs, self.settings, self.record, self.store = runs, settings, record, store
        self.top, self.ended = str(record.revision), set[int]()
        self.sheets = tempfile.TemporaryDirectory(prefix="ordinal-study-")

    def begin(self) -> None:
        self._study("RUNNING")

    def progress(self, configurations: Sequence[Configuration], running: Mapping[str, Running]) -> None:
        self.begin()
        self._configurations(configurations, running)

    def final(self, result: StoredStudy) -> None:
        try:
            if self.top not in self.runs.ids:
                self.begin()
            self._configurations(result.configurations, {})
            if result.conclusion and (best := Best(result)).is_current:
                self._answer(best)
        finally:
            for place in list(self.runs.running):
                self.runs.stop(place)

    def _study(self, status: str, tags: Mapping[str, str] = {}, metrics: Mapping[str, float | None] = {}) -> None:
        record = self.record
        name = self.settings.name + (f" (revision {record.revision})" if record.revision else "")
        cohort = {"study.level": "study", "study.images": str(record.images), "study.patients": str(record.patients)}
        self.runs.write(self.top, name, status, {**cohort, **tags}, {"objective": self.settings.objective}, metrics)

    def _configurations(self, configurations: Sequence[Configuration], running: Mapping[str, Running]) -> None:
        live = {self.top}
        for place, training in running.items():
            if training.curve and training.kind != "regressor":
                live.add(self._training(place, "RUNNING", training.curve))
        for own in [own.model_copy() for own in configurations if own.number not in self.ended]:  # the sweep goes on
            live |= self._configuration(own, running)
            self.ended |= set() if own.state == "running" else {own.number}
        for place in self.runs.running - live:
            stored = self.runs.tags[place].get("study.stage")
            if stored and self.store.has(stored):
                self._training(stored, "FINISHED", self._curve(stored))
            else:
                self.runs.stop(place)

    def _configuration(self, own: Configuration, running: Mapping[str, Running]) -> set[str]:
        """Returns the places of its runs that are under way."""
        runs, place, folds = self.runs, f"{self.top}/{own.number}", self.record.folds
        params = {"augmentation.source": self.settings.augmentation.source} | own.params
        params = {name: without_folders(value) for name, value in params.items()}
        ending = {"pruned": f" (pruned after {len(own.scores)} of {folds} folds)", "failed": " (failed)"}
        if (value := own.value(self.settings.objective)) is not None:  # MLflow's table shows no metric until asked
            ending["complete"] = f": {self.settings.objective} {value:.3f}"
        name = f"#{own.number} {own.arm or own.role}{ending.get(own.state, '')}"
        tags = {"study.level": "configuration", "study.role": own.role, "study.state": own.state}
        if runs.tags.get(place, {}).get(IDENTITY, own.identity) != own.identity:
            runs.delete(place)  # of one that was proposed under this number, but stopped before it was recorded
        runs.ensure(place, name, tags | {IDENTITY: own.identity})
        if own.state == "running":
            runs.write(place, name, "RUNNING", tags, params)
        live = {place}
        for fold in range(folds):
            at, targets = f"{place}/{fold}", own.targets[fold] if own.targets else []
            title, level, index = f"#{own.number} fold {fold}", {"study.level": "fold"}, {"fold": fold}
            regressor = next(iter(of_kind("regressor", targets)), "")
            if fold in own.scores and not runs.is_final(at):
                # Under names of their own, so that sorting by a metric never sets one fold above whole configurations.
                metrics = {f"fold_{name}": value for name, value in own.scores[fold].items()}
                runs.write(at, title, "FINISHED", level, index, metrics, self._curve(regressor))
            elif fold not in own.scores and own.state == "running":
                if regressor in running and running[regressor].curve:
                    runs.write(at, title, "RUNNING", level, index, {}, running[regressor].curve)
                live.add(at)
        if own.state == "running":
            return live
        if not runs.is_final(place) or runs.tags[place].get("study.state") != own.state:
            with suppress(Damaged):  # the scores stand without them
                tags |= self._links_and_picture(place, own)
            runs.write(place, name, STATUSES[own.state], tags, params, flat(own.summary()))
        return set()

    def _links_and_picture(self, place: str, own: Configuration) -> dict[str, str]:
        lineage, links, tags = Lineage(self.store), [], {}
        for fold in sorted(own.scores) if own.targets else ():
            for training in lineage.trainings(own.targets[fold]):
                at, kind = self._training_place(training), kind_of(training)
                if not self.runs.is_final(at):
                    self._training(training, "FINISHED", self._curve(training))
                links.append(f"[{kind}, fold {fold}]({self.runs.link(at)})")
                tags[f"study.{kind}_fold_{fold}"] = self.runs.ids[at]
        sequences = lineage.sequences(own.targets[min(own.scores)]) if own.scores and own.targets else []
        if sequences and self._may_show(source_of(self.store, sequences[0])):
            file = Path(self.sheets.name, digest(sequences), "sequences.png")
            if not file.exists():  # configurations that differ only in their regressor share it
                with replacing(file) as partial:
                    save_sequence_sheet(self.store, sequences, partial)
            self.runs.client.log_artifact(self.runs.ids[place], str(file))
        return tags | ({NOTE: f"Trainings that it shares: {' · '.join(links)}"} if links else {})

    def _training_place(self, stage: str) -> str:
        return f"{self.top}/trainings/{stage.replace('/', '-')}"

    def _training(self, stage: str, status: str, curve: Curve) -> str:
        self.runs.write(f"{self.top}/trainings", "shared trainings", "FINISHED", {"study.level": "trainings"})
        (kind, _, key), tags = stage.partition("/"), {"study.level": "training", "study.stage": stage}
        self.runs.write(self._training_place(stage), f"{kind} {key[:8]}", status, tags, {"kind": kind}, {}, curve)
        return self._training_place(stage)

    def _curve(self, stage: str) -> Curve:
        return self.store.read(stage, "curve.json", []) if stage and self.store.has(stage) else []

    def _may_show(self, source: str) -> bool:
        return not is_derived(source) or self.settings.tracking.derived_pictures

    def _answer(self, best: Best) -> None:
        from study.export.mlflow_models import export_models
        from study.report import page

        runs, top, winners = self.runs, self.top, {f"{self.top}/{number}" for number in best.finalist.numbers}
        for place in runs.ids:
            runs.tag(place, "study.winner", "true" if place in winners else None)
        models = digest([best.finalist.regressors, best.finalist.generators, best.params_by_fold, ALIAS])
        ablation = best.result.ablation and best.result.ablation.model_dump()
        derived = self.settings.tracking.derived_pictures
        answer = digest([best.result.conclusion and best.result.conclusion.model_dump(), ablation, derived])
        with tempfile.TemporaryDirectory(prefix="ordinal-study-", dir=self.settings.resources.cache) as staging:
            if runs.tags[top].get("study.models") != models:
                for name, folder in export_models(best.models(), Path(staging)):
                    registered = registered_name(self.settings.name, name)
                    runs.tag(top, f"study.{name}_uri", runs.add_model(top, name, folder, registered))
                    runs.tag(top, f"study.{name}_alias", f"models:/{registered}@{ALIAS}")
                runs.tag(top, "study.models", models)
            if runs.tags[top].get("study.answer") != answer:
                if best.picture and self._may_show(best.settings().augmentation.source):
                    download(best.picture, file := Path(staging, best.picture.name))
                    runs.client.log_artifact(runs.ids[top], str(file))
                runs.client.log_text(runs.ids[top], page(best.result, derived), "report.html")
                runs.tag(top, "study.answer", answer)
        metrics: dict[str, float | None] = {}
        for name, entry in [("winner", best), ("baseline", best.baseline)]:
            metrics |= flat(entry.validation, f"{name}_validation_") | flat(entry.test, f"{name}_test_")
        for name, gain in best.gains.items():
            ends = {"": gain["mean"], "_low": gain["low"], "_high": gain["high"]}
            metrics |= {f"gain_{name}{end}": value for end, value in ends.items()}
        settings = self.settings
        table = runs.table(top, settings.objective, not settings.metric.maximise)
        self._study("FINISHED", {NOTE: f"{best.verdict()}\n\n[Compare the configurations]({table})"}, metrics)
