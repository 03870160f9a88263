"""A study's answer: the winner beside its baseline and arms, and the winner's models."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.cross_validation import Summary, summarise
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.space import Params
from search_spaces.study_file import to_yaml
from study.files import read_json, write_json
from study.records import Conclusion, Finalist
from study.workspace import picture_name

if TYPE_CHECKING:
    import pandas as pd

    from study.result import Result
    from trainables.progressions import Progressions
    from trainables.regressor.ensemble import Ensemble


class Entry:
    """One row of the answer. `validation` and `test` give each metric's `mean`, `sd` and values in the `folds`."""

    def __init__(self, result: "Result", name: str, finalist: Finalist) -> None:
        self.result, self.finalist = result, finalist
        self.params_by_fold: list[Params] = finalist.params
        """These differ only under `splits.test: rotate`, where each fold chooses for itself."""
        self.params: Params = max(finalist.params, key=finalist.params.count)
        self.validation: dict[str, Summary] = summarise(finalist.validation)
        self.test: dict[str, Summary] = summarise(finalist.test)
        files = (result.revision.pictures / picture_name(name, what) for what in ("sequences", "umap"))
        self.picture, self.umap = (file if file.exists() else None for file in files)

    def to_dict(self) -> dict[str, Any]:
        pictures = {"picture": self.picture and str(self.picture), "umap": self.umap and str(self.umap)}
        return {name: getattr(self, name) for name in ("params", "params_by_fold", "validation", "test")} | pictures

    def settings(self, fold: int = 0) -> Settings:
        return self.result.settings.configured(self.params_by_fold[self._fold(fold)])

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
        from study.stages.job import digits, open_array
        from trainables.datasets import Graded, Stack
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.progressions import Progressions

        settings, place = self.settings(fold), self.finalist.generators[self._fold(fold)]
        if place is None:
            raise InputError(f"This configuration has no generator: its source is {settings.augmentation.source}.")
        folder, packs = self.stored(place), [open_array(self.stored(pack)) for pack in self.finalist.sources[fold]]
        sources = Graded(Stack(packs), digits(read_json(folder / "stage.json")["reads"]["grades"]))
        preprocessing, device = (
            Preprocessing(**self.result.record.preprocessing),
            Device.choose(settings.resources.precision),
        )
        grader = self.regressor(fold) if self.finalist.regressors else None
        return Progressions(folder, settings.sampling, preprocessing, device, sources, grader)

    def stored(self, place: str) -> Path:
        return self.result.workspace.store.root / place

    def _fold(self, fold: int) -> int:
        if fold not in range(len(self.params_by_fold)):
            raise InputError(f"There is no fold {fold}. The folds are 0 to {len(self.params_by_fold) - 1}.")
        return fold


class Best(Entry):
    """The winner, with the real-images-only `baseline` and the named `arms`."""

    def __init__(self, result: "Result", conclusion: Conclusion) -> None:
        super().__init__(result, "winner", conclusion.winner)
        self.baseline = Entry(result, "baseline", conclusion.baseline)
        self.arms = {name: Entry(result, f"arm {name}", own) for name, own in conclusion.arms.items()}
        self.failed_arms = [name for name in result.settings.arms if name not in self.arms]
        self.looks = result.folder.looks()
        """How many different winners have been scored on the test patients."""
        self.is_current = conclusion.configurations == len(result.configurations)

    def __repr__(self) -> str:
        return f"<Best of study {self.result.name!r}: {self.params}>"

    def to_dict(self) -> dict[str, Any]:
        """What `study best --json` prints."""
        return {
            "name": self.result.name,
            "objective": self.result.settings.objective,
            "verdict": self.verdict(),
            **super().to_dict(),
            "baseline": self.baseline.to_dict(),
            "arms": {name: arm.to_dict() for name, arm in self.arms.items()},
            "failed_arms": self.failed_arms,
            "looks": self.looks,
        }

    def comparison(self) -> "pd.DataFrame":
        """Mean test scores, with a row each for the winner, the baseline and the arms."""
        import pandas as pd

        entries = [("winner", self), ("real images only", self.baseline), *self.arms.items()]
        rows = [{metric: own["mean"] for metric, own in entry.test.items()} for _, entry in entries]
        return pd.DataFrame(rows, index=[name for name, _ in entries])

    def verdict(self) -> str:
        """The answer in plain words, claiming no more than was measured."""
        settings = self.result.settings
        name, metric = settings.objective, settings.metric
        mine, theirs = self.test[name], self.baseline.test.get(name)
        if metric.family != "grading":
            beside = f", where real images score {theirs['mean']:.3f}" if theirs else ""
            return (
                f"The best generator has {name} {mine['mean']:.3f}{beside}. Whether it helps a grader was not tested."
            )
        assert theirs
        scores = f"test {name} {mine['mean']:.3f} against {theirs['mean']:.3f} on real images alone"
        made = [
            read_json(self.stored(place) / "stage.json")["inputs"]["sequences"] for place in self.finalist.regressors
        ]
        if not any(made):
            return f"The best configuration uses no synthetic images: {scores}."
        gains = [metric.merit(a - b) for a, b in zip(mine["folds"], theirs["folds"], strict=True)]
        if statistics.fmean(gains) <= 0:
            return f"Synthetic images did not beat the baseline: {scores}."
        ahead = f", in {sum(gain > 0 for gain in gains)} of {len(gains)} folds" if len(gains) > 1 else ""
        return f"Synthetic images came out ahead{ahead}: {scores}. This is no test of significance, and may be chance."

    def save(self, file: str | Path) -> None:
        """Write a study file that reproduces the winner's scores, with every setting spelled out."""
        file, record = Path(file), self.result.record
        content: dict[str, Any]
        if all(params == self.params for params in self.params_by_fold):
            content = self.settings().to_store() | {"search": {"space": {}}}
        else:  # each fold chose for itself, so only the search reproduces the choice
            content = dict(record.settings)
        content |= {"name": f"{self.result.name.encode()[:75].decode(errors='ignore')}-best", "arms": {}}
        del content["tracking"]
        try:
            if not record.split_is_fresh or self.result.settings.splits.assignment:
                parts = file.with_suffix(".patients.json")
                write_json(parts, record.assignment)
                content["splits"] = content["splits"] | {"assignment": parts.name}
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(to_yaml(content), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{file} cannot be written: {error.strerror}. Choose another place.") from None
