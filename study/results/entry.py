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
    """The scores and trained models of one configuration: a study's winner, its baseline, an arm or any other.

    Example:
        baseline = study.load("knees").best().baseline
        print(baseline.params, baseline.test["qwk"]["mean"])

    Args:
        result: The study that it belongs to.
        name: The name that its pictures are stored under, such as `winner`.
        finalist: The stored record of its scores and stages.

    Attributes:
        params: The values of the swept settings that most folds have.
        params_by_fold: Each fold's. They differ only under `splits.test: rotate`, where each fold chooses for itself.
        validation: Each metric's `mean`, `sd` and values in the `folds`, on the validation patients.
        test: The same on the test patients. It is empty unless this is the winner, the baseline or an arm.
        gains: Each grading metric minus the baseline's, on the test patients, with its interval.
        picture: The file that shows some of its sequences, or None.
        umap: The file of its UMAP chart, or None.
    """

    def __init__(self, result: StoredStudy, name: str, finalist: Finalist) -> None:
        self.result = result
        self.finalist = finalist
        self.params_by_fold: list[Params] = finalist.params
        self.params: Params = max(finalist.params, key=finalist.params.count)
        self.validation: dict[str, Summary] = summarise(finalist.validation)
        self.test: dict[str, Summary] = summarise(finalist.test)
        self.gains: dict[str, Gain] = finalist.gains
        picture = result.revision.pictures / picture_name(name, "sequences")
        self.picture = picture if picture.exists() else None
        umap = result.revision.pictures / picture_name(name, "umap")
        self.umap = umap if umap.exists() else None

    @staticmethod
    def of_configuration(result: StoredStudy, configuration: Configuration) -> "Entry":
        """Make the entry of any scored configuration of the study. It has no test scores."""
        membership = result.require_membership()
        lineage = Lineage(result.workspace.store)
        folds = range(len(configuration.scores))
        finalist = Finalist(
            numbers=[configuration.number for _ in folds],
            params=[configuration.params for _ in folds],
            validation=[configuration.scores[fold] for fold in folds],
            test=[],
            regressors=[
                stage_id for stage_ids in configuration.targets for stage_id in of_kind("regressor", stage_ids)
            ],
            generators=[next(iter(lineage.trainings(stage_ids)), None) for stage_ids in configuration.targets],
            sources=[[membership.parts[name].pack for name in fold.train] for fold in membership.folds],
        )
        return Entry(result, f"configuration {configuration.number}", finalist)

    def to_dict(self) -> dict[str, Any]:
        """Return its settings, scores and pictures' paths, ready for JSON."""
        pictures = {"picture": self.picture and str(self.picture), "umap": self.umap and str(self.umap)}
        named = ("params", "params_by_fold", "validation", "test", "gains")
        return {name: getattr(self, name) for name in named} | pictures

    def settings(self, fold: int = 0) -> Settings:
        """Return all the settings that it had in a fold, swept or not. Folds count from 0."""
        return self.result.settings.configured(self.params_by_fold[self._checked_fold(fold)])

    def predictions(self, on: str = "test") -> list["Predictions"]:
        """Return each fold's stored output for every image, in the form that `analysis` takes.

        Example:
            analysis.predictions.evaluate(entry.predictions("validation"))

        Args:
            on: Whose images: the `test` or the `validation` patients'. Raises InputError if it has no such output.
        """
        from study.results.stored_predictions import predictions

        membership = self.result.require_membership()
        stage_ids = {"test": self.finalist.predictions, "validation": self.finalist.regressors}.get(on)
        if not stage_ids:
            raise InputError(f"This configuration has no grader's predictions for the {on} patients.")
        return predictions(self.result.workspace.store, membership, stage_ids)

    def regressor(self, fold: int | None = None) -> "Ensemble":
        """Load the trained regressors. Under an objective about generators, these are the judges.

        Example:
            entry.regressor().predict(["left.png", "right.png"])

        Args:
            fold: The one fold to load, counted from 0. None loads them all, and averages their outputs.
        """
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.regressor.ensemble import Ensemble

        if not self.finalist.regressors:
            raise InputError(
                f"The objective {self.result.settings.objective} trained no regressor. Use one such as qwk."
            )
        stage_ids = self.finalist.regressors if fold is None else [self.finalist.regressors[self._checked_fold(fold)]]
        record = self.result.record
        device = Device.choose(self.result.settings.resources.precision)
        return Ensemble(list(map(self.stored, stage_ids)), Preprocessing(**record.preprocessing), record.grades, device)

    def generator(self, fold: int = 0) -> "Progressions":
        """Load a trained generator, with this configuration's sampling settings. Raises InputError if it has none.

        Example:
            entry.generator().sequences(count=4, step=0.5).images

        Args:
            fold: The fold that trained it, counted from 0.
        """
        from study.workspace.arrays import digits, open_array
        from trainables.datasets import Graded, Stack
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.progressions import Progressions

        settings = self.settings(fold)
        stage_id = self.finalist.generators[self._checked_fold(fold)]
        if stage_id is None:
            raise InputError(f"This configuration has no generator: its source is {settings.augmentation.source}.")
        sources = None
        if settings.generator and settings.generator.edits_real_images:
            packs = [open_array(self.stored(pack)) for pack in self.finalist.sources[fold]]
            sources = Graded(Stack(packs), digits(self.result.workspace.store.facts(stage_id)["reads"]["grades"]))
        preprocessing = Preprocessing(**self.result.record.preprocessing)
        grader = self.regressor(fold) if self.finalist.regressors else None
        device = Device.choose(settings.resources.precision)
        return Progressions(self.stored(stage_id), settings.sampling, preprocessing, device, sources, grader)

    def export(self, folder: str | Path) -> dict[str, Path]:
        """Write its models in MLflow's format and, for diffusion, in diffusers' layout.

        Example:
            mlflow.pyfunc.load_model(entry.export("models")["regressor"])

        Args:
            folder: A new or empty folder.

        Returns:
            The folder of each of `regressor`, `generator` and `diffusers` that was written.
        """
        from study.export.mlflow_models import export

        return export(self.models(), Path(folder))

    def models(self) -> "Models":
        """Collect what an export of this configuration is made from."""
        from study.export.mlflow_models import Models

        settings = [self.settings(fold) for fold in range(len(self.params_by_fold))]
        return Models(self.result.workspace.store, self.result.record, self.finalist, settings)

    def stored(self, stage_id: str) -> Path:
        """Return the local folder that holds a stage's result."""
        return self.result.workspace.store.open(stage_id)

    def _checked_fold(self, fold: int) -> int:
        if fold not in range(len(self.params_by_fold)):
            raise InputError(f"There is no fold {fold}. The folds are 0 to {len(self.params_by_fold) - 1}.")
        return fold
