"""A study as its workspace holds it, finished or not. Reading one starts no Ray and no MLflow."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.cross_validation import Gain, flat, pareto_set
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.best import Best
from study.entry import Entry
from study.records import Ablation, Census, Configuration
from study.workspace import Workspace

if TYPE_CHECKING:
    import optuna
    import pandas as pd


class Result:
    def __init__(self, name: str, workspace: Workspace) -> None:
        self.name, self.workspace, self.folder = name, workspace, workspace.existing(name)
        record, self.configurations = self.folder.state()
        assert record
        self.record, self.settings = record, Settings(**record.settings)
        self.revision = self.folder.revision(record.revision)
        self.conclusion = self.revision.conclusion()

    def __repr__(self) -> str:
        return f"<Result of study {self.name!r} in {self.workspace.root}>"

    @cached_property
    def census(self) -> Census | None:
        return self.revision.census()

    @cached_property
    def ablation(self) -> Ablation | None:
        """That of the present winner, if `study ablate` has made one."""
        found = self.revision.ablation()
        return found if found and self.conclusion and found.around == self.conclusion.winner.params else None

    def require_census(self) -> Census:
        if self.census is None:
            raise InputError(f"The census of the study {self.name!r} is missing or damaged. `study run` restores it.")
        return self.census

    def best(self) -> Best:
        """The winner of the last run that ended. Raises InputError if none has."""
        if self.conclusion is None:
            raise InputError(
                f"The study {self.name!r} has no winner yet. `study status` shows how far it is; `study run` goes on."
            )
        return Best(self, self.conclusion)

    def configuration(self, number: int) -> Entry:
        """Any complete configuration, with its validation scores and its models. It has not met the test patients."""
        own = next((own for own in self.configurations if own.number == number), None)
        if own is None or own.state != "complete":
            state = f"is {own.state}" if own else "does not exist"
            raise InputError(f"Configuration {number} {state}. Choose a complete one; `study status` lists them.")
        return Entry.of_configuration(self, own)

    @property
    def searched(self) -> list[Configuration]:
        """The search's own configurations, without baselines and arms."""
        return [own for own in self.configurations if own.role == "search"]

    def pareto(self) -> list[Configuration]:
        """The search's complete configurations that no other matches on every objective's validation mean."""
        complete = [own for own in self.searched if own.state == "complete"]
        merits = [self.settings.merits(own.means()) for own in complete]
        return [complete[index] for index in pareto_set(merits)]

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
        from study.optuna_view import OptunaView

        return OptunaView(self.settings).of_finished(self.configurations)

    def compare(self, other: "Result") -> dict[str, Gain]:
        """This study's winner minus the other's, on the test patients. They must have the same images and folds."""
        from analysis.comparison import paired_gains

        ours, theirs = self.require_census(), other.require_census()
        contents = [
            {name: (own.digests, own.grades) for name, own in census.parts.items()} for census in (ours, theirs)
        ]
        if contents[0] != contents[1] or ours.folds != theirs.folds:
            raise InputError(
                f"The studies {self.name!r} and {other.name!r} do not have the same images in the same folds, so their "
                "scores cannot be paired. Run one again under a new name, with the other's data and splits."
            )
        rivals = max(len(self.searched), len(other.searched))
        sides, rotates = (self.best().predictions(), other.best().predictions()), self.settings.splits.test == "rotate"
        return paired_gains(*sides, chosen_from=rivals, chosen_by_fold=rotates)

    def report(self, folder: str | Path, against: "Result | None" = None, derived_pictures: bool = False) -> Path:
        """Write `index.html`, with its tables and figures as files beside it. Returns the page."""
        from study.report import write

        return write(self, Path(folder), against, derived_pictures)

    def status(self) -> dict[str, Any]:
        """What `study status --json` prints."""
        listed: dict[str, list[dict[str, Any]]] = {"search": [], "baseline": [], "arm": []}
        for own in self.configurations:
            entry = own.model_dump(include={"number", "arm", "params", "state", "error"})
            listed[own.role].append(entry | {"folds": len(own.scores), "value": own.value(self.settings.objective)})
        ledgers, is_active = self.folder.ledgers(), self.folder.is_driven()
        stages = {kind: {"computed": 0, "reused": 0, "seconds": 0.0} for kind in ("csgan", "diffusion", "regressor")}
        for kind, tally in (pair for ledger in ledgers for pair in ledger.kinds.items()):
            total = stages.setdefault(kind, {"computed": 0, "reused": 0, "seconds": 0.0})
            stages[kind] = {name: value + getattr(tally, name) for name, value in total.items()}
        running = ledgers[-1].running.values() if is_active and ledgers else []
        return {
            "name": self.name,
            "objective": self.settings.objective,
            "active": is_active,
            "concluded": self.conclusion is not None and self.best().is_current,
            "configurations": listed["search"],
            "baselines": listed["baseline"],
            "arms": listed["arm"],
            "stages": stages,
            "running": [{"kind": own.kind, "share": own.share} for own in running if own.share],
        }
