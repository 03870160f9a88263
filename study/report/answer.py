"""Whether synthetic images helped."""

from collections import Counter

from analysis import figures
from analysis.document import Block, Picture
from analysis.tables import Table
from study.report.cells import interval, setting_text, spread
from study.results.best import Best
from study.results.comparison import compare
from study.results.stored_study import StoredStudy

GRADING = ("qwk", "f1", "precision", "recall", "accuracy", "mae", "rmse")


def so_far(result: StoredStudy) -> str:
    states = Counter(own.state for own in result.searched)
    counts = ", ".join(f"{count} {state}" for state, count in states.items()) or "none begun"
    return f"The study is not finished, so there is no answer yet, and no test score. Its configurations: {counts}."


def section(result: StoredStudy, best: Best | None) -> list[Block]:
    if best is None:
        return []
    objective, entries = result.settings.objective, best.entries()
    blocks: list[Block] = [*best.cautions()]
    values = {name: dict.fromkeys(setting_text(own.get(name)) for own in best.params_by_fold) for name in best.params}
    if chosen := ", ".join(f"{name} {' or '.join(own)}" for name, own in values.items()):
        blocks.append(f"The winner, chosen on validation patients: {chosen}.")
    shown = dict.fromkeys([*result.settings.objectives, *GRADING[:2], "mae"])
    rows = [
        {"": name} | spread(own.validation, [objective], "validation ") | spread(own.test, shown, "test ")
        for name, own in entries.items()
    ]
    caption = "Mean ± deviation over folds. The winner's validation score is flattered by its having been chosen."
    blocks.append(Table("scores", caption, rows))
    if gains := {name: own.gains[objective] for name, own in entries.items() if objective in own.gains}:
        blocks += [
            Picture(
                "differences",
                f"Test {objective} minus that on real images only. Grey ticks are folds. {_about_intervals(best)}",
                lambda: figures.gains(gains, f"difference in test {objective}"),
            ),
            Table(
                "differences",
                "Every metric's difference from real images only, on the test patients",
                [{"": n, "metric": m} | interval(own.gains[m]) for n, own in entries.items() for m in own.gains],
                is_folded=True,
            ),
        ]
    return blocks


def _about_intervals(best: Best) -> str:
    gain = best.gains[best.result.settings.objective]
    if gain["low"] is None:
        return "One fold cannot show the luck of training, so there is no interval."
    corrected = ", which is 95% for all the comparisons together" if gain["confidence"] > 0.951 else ""
    return f"Lines are {gain['confidence']:.1%} intervals{corrected}. They cover the patients and the luck of training."


def comparison(result: StoredStudy, other: StoredStudy) -> list[Block]:
    gains, tests = compare(result, other), (Best(result).test, Best(other).test)
    rows = [
        {"metric": name}
        | {side: test[name]["mean"] for side, test in zip(("this study", "the other"), tests, strict=True)}
        | interval(gains[name])
        for name in GRADING
        if name in gains
    ]
    caption = f"The winners of '{result.name}' and '{other.name}' on the same test patients, with 95% intervals"
    return [Table("comparison", caption, rows)]
