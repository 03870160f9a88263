"""A study as its workspace holds it, finished or not. Reading one starts no Ray and no MLflow."""

from pathlib import Path
from typing import TYPE_CHECKING

from analysis.cross_validation import Gain, flat
from search_spaces.errors import InputError
from study.results.best import Best
from study.results.entry import Entry
from study.results.stored_study import StoredStudy

if TYPE_CHECKING:
    import pandas as pd

    from study.execution.result_grid import ResultGrid
    from study.search.optuna_export import Storage, Study


class Result(StoredStudy):
    """A study, finished or not. `study.run` and `study.load` return one.

    Example:
        >>> result = study.load("colitis")
        >>> result.table().sort_values("value")
        >>> result.best().save("best.yaml")
    """

    def __repr__(self) -> str:
        return f"<Result of study {self.name!r} in {self.workspace.root}>"

    def best(self) -> Best:
        """Return the winner of the last run that ended. Raises InputError if none has."""
        return Best(self)

    def configuration(self, number: int) -> Entry:
        """Return any complete configuration, with its validation scores and its models.

        It has not met the test patients. Raises InputError if it does not exist or is not complete.

        Args:
            number: Its number, as in `table()` and `study status`.

        Example:
            >>> result.configuration(3).export("models")
        """
        found = next((configuration for configuration in self.configurations if configuration.number == number), None)
        if found is None or found.state != "complete":
            state = f"is {found.state}" if found else "does not exist"
            raise InputError(f"Configuration {number} {state}. Choose a complete one; `study status` lists them.")
        return Entry.of_configuration(self, found)

    def table(self) -> "pd.DataFrame":
        """Return a row for each trial of the search. A complete one has each validation metric's mean and deviation."""
        import pandas as pd

        pareto_numbers = {configuration.number for configuration in self.pareto()}
        rows = []
        for configuration in self.searched:
            row = configuration.model_dump(include={"number", "state"})
            row |= {"folds": len(configuration.scores), **configuration.params}
            row["value"] = configuration.value(self.settings.objective)
            if len(self.settings.objectives) > 1:
                row["pareto"] = configuration.number in pareto_numbers
            rows.append(row | flat(configuration.summary()))
        return pd.DataFrame(rows)

    def tune_results(self) -> "ResultGrid":
        """Return the search as Ray Tune's `ResultGrid`, with a result for each fold of each trial.

        It is made from the study's records, whichever runs and executors scored them, and starts no Ray. A result
        holds `fold`, that fold's scores and, for an objective such as qwk, the running mean `mean_qwk`. The grid ranks
        by `cv_qwk`, the mean over all folds, which a pruned trial lacks.

        Example:
            >>> grid = result.tune_results()
            >>> grid.get_best_result().config
            >>> grid[0].metrics_dataframe[["fold", "qwk", "mean_qwk"]]
        """
        if not self.searched:
            raise InputError(f"The study {self.name!r} has no trial yet. `study run` starts or resumes it.")

        from study.execution.result_grid import result_grid

        return result_grid(self.searched, self.settings)

    def optuna(self, storage: "Storage" = None) -> "Study":
        """Return the search as an Optuna study, in which each fold's score is an intermediate value.

        Args:
            storage: A database's URL, a SQLite file or an Optuna storage to keep it in. An earlier copy there is
                brought up to date, and another study of the same name is refused. Unset: it stays in memory.

        Example:
            >>> result.optuna("sqlite:///optuna.db")  # then: optuna-dashboard sqlite:///optuna.db
        """
        from study.search.optuna_export import export_study

        return export_study(self.settings, self.record.id, self.searched, storage)

    def compare(self, other: "Result") -> dict[str, Gain]:
        """Return, for each metric, this study's winner minus the other's on the test patients.

        Args:
            other: A study with the same images and folds.

        Example:
            >>> result.compare(study.load("without-ranking"))["qwk"]
        """
        from study.results.comparison import compare

        return compare(self, other)

    def report(self, folder: str | Path, against: "Result | None" = None, derived_pictures: bool = False) -> Path:
        """Write `index.html`, with its tables and figures as files beside it, and return its path.

        Args:
            folder: The folder to write.
            against: Another study on the same folds, to compare with.
            derived_pictures: Whether to include the pictures that are edited real images.

        Example:
            >>> result.report("report")
        """
        from study.report import write

        return write(self, Path(folder), against, derived_pictures)
