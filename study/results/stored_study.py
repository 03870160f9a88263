"""A study as its workspace holds it, finished or not. Reading one starts no Ray and no MLflow."""

from functools import cached_property
from typing import Any

from analysis.cross_validation import pareto_set
from search_spaces.components import GeneratorSpec
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.workspace.layout import Workspace
from study.workspace.records import Ablation, Conclusion, Configuration, Membership


class StoredStudy:
    def __init__(self, name: str, workspace: Workspace) -> None:
        self.name = name
        self.workspace = workspace
        self.folder = workspace.existing(name)
        record, self.configurations = self.folder.state()
        assert record
        self.record = record
        self.settings = Settings(**record.settings)
        self.revision = self.folder.revision(record.revision)
        self.conclusion = self.revision.conclusion()

    @cached_property
    def membership(self) -> Membership | None:
        return self.revision.membership()

    @cached_property
    def ablation(self) -> Ablation | None:
        """The ablation of the present winner, if `study ablate` has made one."""
        found = self.revision.ablation()
        return found if found and self.conclusion and found.around == self.conclusion.winner.params else None

    def require_membership(self) -> Membership:
        if self.membership is None:
            raise InputError(f"census.json of the study {self.name!r} is missing or damaged. `study run` restores it.")
        return self.membership

    def require_conclusion(self) -> Conclusion:
        if self.conclusion is None:
            raise InputError(
                f"The study {self.name!r} has no winner yet. `study status` shows how far it is; `study run` goes on."
            )
        return self.conclusion

    @property
    def is_concluded(self) -> bool:
        """True if the study has an answer, and has not been extended since."""
        has_ended = all(configuration.state != "running" for configuration in self.configurations)
        return self.conclusion is not None and self.conclusion.configurations == len(self.configurations) and has_ended

    @property
    def searched(self) -> list[Configuration]:
        """The configurations that the search proposed, without baselines and arms."""
        return [configuration for configuration in self.configurations if configuration.role == "search"]

    def pareto(self) -> list[Configuration]:
        """Return the search's complete configurations that no other matches on every objective's validation mean."""
        complete = [configuration for configuration in self.searched if configuration.state == "complete"]
        merits = [self.settings.merits(configuration.means()) for configuration in complete]
        return [complete[index] for index in pareto_set(merits)]

    def status(self) -> dict[str, Any]:
        """Return what `study status --json` prints."""
        by_role = self._status_by_role()
        ledgers = self.folder.ledgers()
        is_active = self.folder.is_driven()
        trainings = (*self.settings.specs(GeneratorSpec), "regressor")
        stages = {kind: {"computed": 0, "reused": 0, "seconds": 0.0} for kind in trainings}
        for ledger in ledgers:
            for kind, tally in ledger.kinds.items():
                total = stages.get(kind, {"computed": 0, "reused": 0, "seconds": 0.0})
                stages[kind] = {name: value + getattr(tally, name) for name, value in total.items()}
        running = ledgers[-1].running.values() if is_active and ledgers else []
        return {
            "name": self.name,
            "objective": self.settings.objective,
            "active": is_active,
            "concluded": self.is_concluded,
            "configurations": by_role["search"],
            "baselines": by_role["baseline"],
            "arms": by_role["arm"],
            "stages": stages,
            "running": [{"kind": stage.kind, "share": stage.share} for stage in running if stage.share],
        }

    def _status_by_role(self) -> dict[str, list[dict[str, Any]]]:
        by_role: dict[str, list[dict[str, Any]]] = {"search": [], "baseline": [], "arm": []}
        for configuration in self.configurations:
            row = configuration.model_dump(include={"number", "arm", "params", "state", "error"})
            row["folds"] = len(configuration.scores)
            row["value"] = configuration.value(self.settings.objective)
            by_role[configuration.role].append(row)
        return by_role
