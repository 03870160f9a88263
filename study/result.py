"""A study as its workspace holds it, finished or not. Reading one starts no Ray and no MLflow."""

from pathlib import Path
from typing import TYPE_CHECKING

from analysis.cross_validation import Gain, flat
from search_spaces.errors import InputError
from study.results.best import Best
from study.results.entry import Entry
from study.results.stored_study import StoredStudy

if TYPE_CHECKING:
    import optuna
    import pandas as pd


class Result(StoredStudy):
    """A study, finished or not. `study.run` and `study.load` return one."""

    def __repr__(self) -> str:
        return f"<Result of study {self.name!r} in {self.workspace.root}>"

    def best(self) -> Best:
        """The winner of the last run that ended. Raises InputError if none has."""
        return Best(self)

    def configuration(self, number: int) -> Entry:
        """Any complete configuration, with its validation scores and its models. It has not met the test patients."""
        own = next((own for own in self.configurations if own.number == number), None)
        if own is None or own.state != "complete":
            state = f"is {own.state}" if own else "does not exist"
            raise InputError(f"Configuration {number} {state}. Choose a complete one; `study status` lists them.")
        return Entry.of_configuration(self, own)

    def table(self) -> "pd.DataFrame":
        """A row per configuration of the search, with each validation metric's mean and deviation if it is complete."""
        import pandas as pd

        rows, front = [], {own.number for own in self.pareto()}
        for own in self.searched:
            row = {"number": own.number, "state": own.state, "folds": len(own.scores), **own.params}
            row["value"] = own.value(self.settings.objective)
            row |= {"pareto": own.number in front} if len(self.settings.objectives) > 1 else {}
            rows.append(row | flat(own.summary()))
        return pd.DataFrame(rows)

    def optuna(self) -> "optuna.Study":
        """The search as an Optuna study, for Optuna's own plots."""
        from study.search.optuna_view import OptunaView

        return OptunaView(self.settings).of_finished(self.configurations)

    def compare(self, other: "Result") -> dict[str, Gain]:
        """This study's winner minus the other's, on the test patients. They must have the same images and folds."""
        from study.results.comparison import compare

        return compare(self, other)

    def report(self, folder: str | Path, against: "Result | None" = None, derived_pictures: bool = False) -> Path:
        """Write `index.html`, with its tables and figures as files beside it. Returns the page."""
        from study.report import write

        return write(self, Path(folder), against, derived_pictures)
