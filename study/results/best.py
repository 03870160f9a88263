"""A study's answer: the winner beside its baseline and arms."""

import json
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.cross_validation import Gain
from search_spaces.metrics import MEMORISED
from search_spaces.study_file import to_yaml
from study.results.entry import Entry
from study.results.stored_study import StoredStudy
from study.workspace.outputs import is_signed, require_replaceable, signed, write_output

if TYPE_CHECKING:
    import pandas as pd


def describe_gain(gain: Gain) -> str:
    if gain["low"] is None:
        return f"{gain['mean']:+.3f}"
    return f"{gain['mean']:+.3f} ({gain['low']:+.3f} to {gain['high']:+.3f})"


class Best(Entry):
    """A study's winner, with the entries that it was compared with. It has all that an `Entry` has.

    Example:
        best = study.load("knees").best()
        print(best.verdict())
        best.regressor().predict("knee.png")

    Args:
        result: The study. Raises InputError if it has no winner yet.

    Attributes:
        baseline: The entry for real images only.
        arms: The entry of each arm that has a result, by name.
        failed_arms: The names of the other arms.
        looks: How many different winners, and arms that were since replaced, were scored on the test patients.
        is_current: False if the study has been extended since this answer.
    """

    def __init__(self, result: StoredStudy) -> None:
        conclusion = result.require_conclusion()
        super().__init__(result, "winner", conclusion.winner)
        self.baseline = Entry(result, "baseline", conclusion.baseline)
        self.arms = {name: Entry(result, f"arm {name}", finalist) for name, finalist in conclusion.arms.items()}
        self.failed_arms = [name for name in result.settings.arms if name not in self.arms]
        self.looks = result.folder.looks(conclusion.arm_looks(result.configurations))
        self.is_current = result.is_concluded

    def __repr__(self) -> str:
        return f"<Best of study {self.result.name!r}: {self.params}>"

    def to_dict(self) -> dict[str, Any]:
        """Return what `study best --json` prints."""
        return {
            "name": self.result.name,
            "objective": self.result.settings.objective,
            "verdict": self.verdict(),
            **super().to_dict(),
            "baseline": self.baseline.to_dict(),
            "arms": {name: arm.to_dict() for name, arm in self.arms.items()},
            "failed_arms": self.failed_arms,
            "looks": self.looks,
            "pareto": [
                {"number": configuration.number, "params": configuration.params, "validation": configuration.summary()}
                for configuration in self.result.pareto()
            ],
        }

    def comparison(self) -> "pd.DataFrame":
        """Return the mean test scores, with a row for each of `entries()` and a column for each metric.

        Example:
            best.comparison().loc["real images only", "qwk"]
        """
        import pandas as pd

        entries = self.entries()
        rows = [{metric: summary["mean"] for metric, summary in entry.test.items()} for entry in entries.values()]
        return pd.DataFrame(rows, index=list(entries))

    def verdict(self) -> str:
        """Say in plain words whether synthetic images helped, claiming no more than was measured.

        Example:
            print(best.verdict(), *best.cautions(), sep="\\n")
        """
        if self.result.settings.metric.family == "grading":
            return self._verdict_on_grader()
        return self._verdict_on_generator()

    def _verdict_on_generator(self) -> str:
        settings = self.result.settings
        objective = settings.objective
        baseline = self.baseline.test.get(objective)
        beside = f", where real images score {baseline['mean']:.3f}" if baseline else ""
        score = f"{objective} {self.test[objective]['mean']:.3f}{settings.evaluation.networks([objective])}"
        return f"The best generator has {score}{beside}. Whether it helps a grader was not tested."

    def _verdict_on_grader(self) -> str:
        settings = self.result.settings
        objective = settings.objective
        scores = self._describe_test_scores(objective)
        if not any(self.settings(fold).reads_generated for fold in range(len(self.params_by_fold))):
            return f"The best configuration uses no synthetic images: {scores}."
        fold_scores = zip(self.test[objective]["folds"], self.baseline.test[objective]["folds"], strict=True)
        leads = [settings.metric.merit(winner - baseline) for winner, baseline in fold_scores]
        if round(statistics.fmean(leads), 3) <= 0:  # a lead that is printed as 0.000 is none
            return f"Synthetic images did not beat the baseline: {scores}."
        gain = self.gains.get(objective)
        if gain and gain["low"] is not None and gain["high"] is not None and gain["low"] * gain["high"] > 0:
            return f"Synthetic images beat the baseline: {scores}."
        ahead = f", in {sum(lead > 0 for lead in leads)} of {len(leads)} folds" if len(leads) > 1 else ""
        return f"Synthetic images came out ahead{ahead}, but that may be chance: {scores}."

    def _describe_test_scores(self, metric: str) -> str:
        winner = self.test[metric]["mean"]
        baseline = self.baseline.test[metric]["mean"]
        text = f"test {metric} {winner:.3f} against {baseline:.3f} on real images alone"
        gain = self.gains.get(metric)
        if gain and gain["low"] is not None:
            text += f", a difference of {gain['mean']:+.3f} ({gain['confidence'] * 100:.3g}% interval "
            text += f"{gain['low']:+.3f} to {gain['high']:+.3f})"
        return text

    def cautions(self) -> list[str]:
        """Return the warnings that must be read beside the verdict."""
        cautions = [f"The arm '{name}' has no result; `study status` gives the cause." for name in self.failed_arms]
        for name, entry in self.entries().items():
            if (share := entry.test.get("memorised_share")) and share["mean"] > MEMORISED:
                cautions.append(
                    f"Warning: {share['mean']:.0%} of the images of '{name}' are unusually close to a training image."
                )
        if self.looks > 1:
            cautions.append(
                f"The test patients were looked at {self.looks} times: for this answer, and for earlier winners and "
                "arms. The intervals allow for that; report it."
            )
        if not self.is_current:
            cautions.append("This is the answer of the last run that ended. The study has been extended since.")
        return cautions

    def entries(self) -> dict[str, Entry]:
        """Return the winner, the baseline and the arms, by the names that tables give them."""
        fixed = {"winner": self, "real images only": self.baseline}
        return {**fixed, **{f"arm {name}" if name in fixed else name: arm for name, arm in self.arms.items()}}

    def save(self, file: str | Path, force: bool = False) -> None:
        """Write a study file that reproduces the winner's scores, with every setting spelled out.

        Example:
            best.save("knees-best.yaml")

        Args:
            file: Where to write. If a fresh split would differ from the study's, the patients' parts are written
                beside it, with the suffix `.patients.json`.
            force: Replace any file. Otherwise only one that this method wrote, and nobody has edited, is replaced.
        """
        file = Path(file)
        content = self._study_file_content()
        require_replaceable(file, is_signed, force)
        if not self.result.record.split_is_fresh or self.result.settings.splits.assignment:
            content["splits"]["assignment"] = self._save_assignment(file, force).name
        write_output(file, signed(to_yaml(content)).encode())

    def _study_file_content(self) -> dict[str, Any]:
        result = self.result
        content: dict[str, Any]
        if all(params == self.params for params in self.params_by_fold):
            content = self.settings().to_store() | {"search": {"space": {}}}
        else:  # each fold chose for itself, so only the search reproduces the choice
            content = result.settings.to_store()
        content |= {"name": f"{result.name.encode()[:75].decode(errors='ignore')}-best", "arms": {}}
        del content["tracking"]
        preprocessing = result.record.preprocessing
        content["data"]["channels"] = preprocessing["channels"]
        if isinstance(value_range := preprocessing.get("value_range"), list):
            content["data"]["value_range"] = value_range
        return content

    def _save_assignment(self, study_file: Path, force: bool) -> Path:
        """Write each patient's part beside the study file, and return where."""
        file = study_file.with_suffix(".patients.json")
        assignment = json.dumps(self.result.record.assignment, indent=1).encode()
        is_named_in_study_file = study_file.is_file() and file.name.encode() in study_file.read_bytes()
        require_replaceable(file, lambda existing: is_named_in_study_file or existing.read_bytes() == assignment, force)
        write_output(file, assignment)
        return file
