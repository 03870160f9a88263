"""A study as its workspace holds it, finished or not. Reading one starts no Ray and no MLflow."""

from typing import TYPE_CHECKING, Any

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.best import Best
from study.workspace import Workspace

if TYPE_CHECKING:
    import optuna
    import pandas as pd


class Result:
    def __init__(self, name: str, workspace: Workspace) -> None:
        self.name, self.workspace, self.folder = name, workspace, workspace.existing(name)
        record = self.folder.record()
        assert record
        self.record, self.settings = record, Settings(**record.settings)
        self.revision = self.folder.revision(record.revision)
        self.configurations = self.revision.configurations()
        self.conclusion = self.revision.conclusion()

    def __repr__(self) -> str:
        return f"<Result of study {self.name!r} in {self.workspace.root}>"

    def best(self) -> Best:
        """The winner of the last run that ended. Raises InputError if none has."""
        if self.conclusion is None:
            raise InputError(
                f"The study {self.name!r} has no winner yet. `study status` shows how far it is; `study run` goes on."
            )
        return Best(self, self.conclusion)

    def table(self) -> "pd.DataFrame":
        """A row per configuration of the search, with each validation metric's mean and deviation if it is complete."""
        import pandas as pd

        rows = []
        for own in self.configurations:
            if own.role == "search":
                row = {"number": own.number, "state": own.state, "folds": len(own.scores), **own.params}
                row["value"] = own.value(self.settings.objective)
                for metric, summary in own.summary().items():
                    row |= {metric: summary["mean"], f"{metric}_sd": summary["sd"]}
                rows.append(row)
        return pd.DataFrame(rows)

    def optuna(self) -> "optuna.Study":
        """The search as an Optuna study, for Optuna's own plots."""
        from study.search import OptunaView

        view = OptunaView(self.settings)
        view.tell(self.configurations)
        return view.study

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
            "concluded": self.conclusion is not None and self.conclusion.configurations == len(self.configurations),
            "configurations": listed["search"],
            "baselines": listed["baseline"],
            "arms": listed["arm"],
            "stages": stages,
            "running": [{"kind": own.kind, "share": own.share} for own in running if own.share],
        }
