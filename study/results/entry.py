"""One configuration's scores and models."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.cross_validation import Gain, Summary, summarise
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.space import Params
from study.results.lineage import Lineage
from study.results.stored_study import StoredStudy
from study.workspace.layout import picture_name
from study.workspace.records import Configuration, Finalist
from study.workspace.stage import of_kind

if TYPE_CHECKING:
    from analysis.predictions import Predictions
    from study.export.mlflow_models import Models
    from trainables.progressions import Progressions
    from trainables.regressor.ensemble import Ensemble


class Entry:
    """`validation` and `test` give each metric's `mean`, `sd` and values in the `folds`."""

    def __init__(self, result: StoredStudy, name: str, finalist: Finalist) -> None:
        self.result, self.finalist = result, finalist
        self.params_by_fold: list[Params] = finalist.params
        """These differ only under `splits.test: rotate`, where each fold chooses for itself."""
        self.params: Params = max(finalist.params, key=finalist.params.count)
        self.validation: dict[str, Summary] = summarise(finalist.validation)
        self.test: dict[str, Summary] = summarise(finalist.test)
        self.gains: dict[str, Gain] = finalist.gains
        """Each grading metric minus the baseline's, on the test patients, with its interval."""
        files = (result.revision.pictures / picture_name(name, what) for what in ("sequences", "umap"))
        self.picture, self.umap = (file if file.exists() else None for file in files)

    @staticmethod
    def of_configuration(result: StoredStudy, own: Configuration) -> "Entry":
        membership, lineage, folds = (
            result.require_membership(),
            Lineage(result.workspace.store),
            range(len(own.scores)),
        )
        finalist = Finalist(
            numbers=[own.number for _ in folds],
            params=[own.params for _ in folds],
            validation=[own.scores[fold] for fold in folds],
            test=[],
            regressors=[place for places in own.targets for place in of_kind("regressor", places)],
            generators=[next(iter(lineage.trainings(places)), None) for places in own.targets],
            sources=[[membership.parts[name].pack for name in fold.train] for fold in membership.folds],
        )
        return Entry(result, f"configuration {own.number}", finalist)

    def to_dict(self) -> dict[str, Any]:
        pictures = {"picture": self.picture and str(self.picture), "umap": self.umap and str(self.umap)}
        named = ("params", "params_by_fold", "validation", "test", "gains")
        return {name: getattr(self, name) for name in named} | pictures

    def settings(self, fold: int = 0) -> Settings:
        return self.result.settings.configured(self.params_by_fold[self._fold(fold)])

    def predictions(self, on: str = "test") -> list["Predictions"]:
        """Each fold's stored output for every image of its `test` or `validation` patients, for `analysis`."""
        from study.results.stored_predictions import predictions

        membership = self.result.require_membership()
        places = {"test": self.finalist.predictions, "validation": self.finalist.regressors}.get(on)
        if not places:
            raise InputError(f"This configuration has no grader's predictions for the {on} patients.")
        return predictions(self.result.workspace.store, membership, places)

    def regressor(self, fold: int | None = None) -> "Ensemble":
        """The folds' regressors as one, or one fold's. Under an objective about generators, these are the judges."""
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.regressor.ensemble import Ensemble

        if not self.finalist.regressors:
            raise InputError(
                f"The objective {self.result.settings.objective} trained no regressor. Use one such as qwk."
            )
        places = self.finalist.regressors if fold is None else [self.finalist.regressors[self._fold(fold)]]
        record, device = self.result.record, Device.choose(self.result.settings.resources.precision)
        return Ensemble(list(map(self.stored, places)), Preprocessing(**record.preprocessing), record.grades, device)

    def generator(self, fold: int = 0) -> "Progressions":
        """One fold's generator, with this configuration's sampling settings."""
        from study.workspace.arrays import digits, open_array
        from trainables.datasets import Graded, Stack
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.progressions import Progressions

        settings, place = self.settings(fold), self.finalist.generators[self._fold(fold)]
        if place is None:
            raise InputError(f"This configuration has no generator: its source is {settings.augmentation.source}.")
        sources = None
        if settings.generator and settings.generator.edits_real_images:
            packs = [open_array(self.stored(pack)) for pack in self.finalist.sources[fold]]
            sources = Graded(Stack(packs), digits(self.result.workspace.store.facts(place)["reads"]["grades"]))
        preprocessing = Preprocessing(**self.result.record.preprocessing)
        grader = self.regressor(fold) if self.finalist.regressors else None
        device = Device.choose(settings.resources.precision)
        return Progressions(self.stored(place), settings.sampling, preprocessing, device, sources, grader)

    def export(self, folder: str | Path) -> dict[str, Path]:
        """Write its models into a new or empty folder, in MLflow's format and, for diffusion, in diffusers' layout."""
        from study.export.mlflow_models import export

        return export(self.models(), Path(folder))

    def models(self) -> "Models":
        """What an export of this configuration is made from."""
        from study.export.mlflow_models import Models

        settings = [self.settings(fold) for fold in range(len(self.params_by_fold))]
        return Models(self.result.workspace.store, self.result.record, self.finalist, settings)

    def stored(self, place: str) -> Path:
        return self.result.workspace.store.open(place)

    def _fold(self, fold: int) -> int:
        if fold not in range(len(self.params_by_fold)):
            raise InputError(f"There is no fold {fold}. The folds are 0 to {len(self.params_by_fold) - 1}.")
        return fold
