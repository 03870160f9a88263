"""Whether synthetic images helped."""

from collections import Counter

from analysis import figures
from analysis.document import Block, Picture
from analysis.tables import Table
from search_spaces.metrics import GRADING_METRICS
from study.report.cells import interval, score_rows, setting_text
from study.results.best import Best
from study.results.comparison import compare
from study.results.stored_study import StoredStudy
from study.stages.scores import plugin_metrics

GRADING = tuple(spec.name for spec in GRADING_METRICS)


def so_far(result: StoredStudy) -> str:
    """Say how far an unfinished study is, in the place of its verdict."""
    states = Counter(configuration.state for configuration in result.searched)
    counts = ", ".join(f"{count} {state}" for state, count in states.items()) or "none begun"
    return f"The study is not finished, so there is no answer yet, and no test score. Its configurations: {counts}."


def section(result: StoredStudy, best: Best | None) -> list[Block]:
    if best is None:
        return []
    blocks: list[Block] = [*best.cautions()]
    if best.params:
        blocks.append(f"The winner, chosen on validation patients: {_winning_settings(best)}.")
    test_metrics = dict.fromkeys([*result.settings.objectives, *GRADING[:2], "mae", *plugin_metrics(result.settings)])
    caption = "Mean ± deviation over folds. The winner's validation score is flattered by its having been chosen."
    blocks.append(Table("scores", caption, score_rows(best, test_metrics)))
    return blocks + _differences(best)


def _winning_settings(best: Best) -> str:
    """List the winner's settings, with every value that a fold chose."""
    described = []
    for name in best.params:
        values = dict.fromkeys(setting_text(params.get(name)) for params in best.params_by_fold)
        described.append(f"{name} {' or '.join(values)}")
    return ", ".join(described)


def _differences(best: Best) -> list[Block]:
    objective = best.result.settings.objective
    entries = best.entries()
    gains = {name: entry.gains[objective] for name, entry in entries.items() if objective in entry.gains}
    if not gains:
        return []
    rows = [
        {"": name, "metric": metric} | interval(gain)
        for name, entry in entries.items()
        for metric, gain in entry.gains.items()
    ]
    caption = f"Test {objective} minus that on real images only. Grey ticks are folds. {_about_intervals(best)}"
    table_caption = "Every metric's difference from real images only, on the test patients"
    return [
        Picture("differences", caption, lambda: figures.gains(gains, f"difference in test {objective}")),
        Table("differences", table_caption, rows, is_folded=True),
    ]


def _about_intervals(best: Best) -> str:
    gain = best.gains[best.result.settings.objective]
    if gain["low"] is None:
        return "One fold cannot show the luck of training, so there is no interval."
    corrected = ", which is 95% for all the comparisons together" if gain["confidence"] > 0.951 else ""
    return f"Lines are {gain['confidence']:.1%} intervals{corrected}. They cover the patients and the luck of training."


def comparison(result: StoredStudy, other: StoredStudy) -> list[Block]:
    gains = compare(result, other)
    ours = Best(result).test
    theirs = Best(other).test
    rows = [
        {"metric": name, "this study": ours[name]["mean"], "the other": theirs[name]["mean"]} | interval(gains[name])
        for name in GRADING
        if name in gains
    ]
    caption = f"The winners of '{result.name}' and '{other.name}' on the same test patients, with 95% intervals"
    return [Table("comparison", caption, rows)]
