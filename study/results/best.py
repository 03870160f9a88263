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
    """The winner, with the real-images-only `baseline` and the named `arms`."""

    def __init__(self, result: StoredStudy) -> None:
        conclusion = result.require_conclusion()
        super().__init__(result, "winner", conclusion.winner)
        self.baseline = Entry(result, "baseline", conclusion.baseline)
        self.arms = {name: Entry(result, f"arm {name}", own) for name, own in conclusion.arms.items()}
        self.failed_arms = [name for name in result.settings.arms if name not in self.arms]
        self.looks = result.folder.looks(conclusion.arm_looks(result.configurations))
        """How many different winners have been scored on the test patients, and arms that were since replaced."""
        self.is_current = result.is_concluded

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
            "pareto": [
                {"number": own.number, "params": own.params, "validation": own.summary()}
                for own in self.result.pareto()
            ],
        }

    def comparison(self) -> "pd.DataFrame":
        """Mean test scores, with a row each for the winner, the baseline and the arms."""
        import pandas as pd

        rows = [{metric: own["mean"] for metric, own in entry.test.items()} for entry in self.entries().values()]
        return pd.DataFrame(rows, index=list(self.entries()))

    def verdict(self) -> str:
        """The answer in plain words, claiming no more than was measured."""
        settings = self.result.settings
        name, metric = settings.objective, settings.metric
        mine, theirs = self.test[name], self.baseline.test.get(name)
        if metric.family != "grading":
            beside = f", where real images score {theirs['mean']:.3f}" if theirs else ""
            score = f"{name} {mine['mean']:.3f}{settings.evaluation.networks([name])}"
            return f"The best generator has {score}{beside}. Whether it helps a grader was not tested."
        assert theirs
        scores = f"test {name} {mine['mean']:.3f} against {theirs['mean']:.3f} on real images alone"
        gain = self.gains.get(name)
        if gain and gain["low"] is not None:
            scores += f", a difference of {gain['mean']:+.3f} ({gain['confidence'] * 100:.3g}% interval "
            scores += f"{gain['low']:+.3f} to {gain['high']:+.3f})"
        if not any(self.settings(fold).reads_generated for fold in range(len(self.params_by_fold))):
            return f"The best configuration uses no synthetic images: {scores}."
        leads = [metric.merit(a - b) for a, b in zip(mine["folds"], theirs["folds"], strict=True)]
        if round(statistics.fmean(leads), 3) <= 0:  # a lead that is printed as 0.000 is none
            return f"Synthetic images did not beat the baseline: {scores}."
        if gain and gain["low"] is not None and gain["high"] is not None and gain["low"] * gain["high"] > 0:
            return f"Synthetic images beat the baseline: {scores}."
        ahead = f", in {sum(lead > 0 for lead in leads)} of {len(leads)} folds" if len(leads) > 1 else ""
        return f"Synthetic images came out ahead{ahead}, but that may be chance: {scores}."

    def cautions(self) -> list[str]:
        """What must be read beside the verdict."""
        found = [f"The arm '{name}' has no result; `study status` gives the cause." for name in self.failed_arms]
        for name, entry in self.entries().items():
            if (share := entry.test.get("memorised_share")) and share["mean"] > MEMORISED:
                found.append(
                    f"Warning: {share['mean']:.0%} of the images of '{name}' are unusually close to a training image."
                )
        if self.looks > 1:
            found.append(
                f"The test patients were looked at {self.looks} times: for this answer, and for earlier winners and "
                "arms. The intervals allow for that; report it."
            )
        if not self.is_current:
            found.append("This is the answer of the last run that ended. The study has been extended since.")
        return found

    def entries(self) -> dict[str, Entry]:
        """The winner, the baseline and the arms, by the names that tables give them."""
        fixed = {"winner": self, "real images only": self.baseline}
        return {**fixed, **{f"arm {name}" if name in fixed else name: arm for name, arm in self.arms.items()}}

    def save(self, file: str | Path, force: bool = False) -> None:
        """Write a study file that reproduces the winner's scores, with every setting spelled out.

        Without `force`, the only file that it replaces is one that it wrote, and that nobody has edited.
        """
        file, result = Path(file), self.result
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

        require_replaceable(file, is_signed, force)
        if not result.record.split_is_fresh or result.settings.splits.assignment:
            parts = file.with_suffix(".patients.json")
            assignment = json.dumps(result.record.assignment, indent=1).encode()
            is_named_by_ours = file.is_file() and parts.name.encode() in file.read_bytes()
            require_replaceable(parts, lambda found: is_named_by_ours or found.read_bytes() == assignment, force)
            write_output(parts, assignment)
            content["splits"]["assignment"] = parts.name
        write_output(file, signed(to_yaml(content)).encode())
