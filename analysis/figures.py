"""Charts of a study's findings. Draw them within `style()`."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from analysis.cross_validation import Gain, Summary

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREY = "#8a94a0"
MOST_IN_A_ROW = 3


@contextmanager
def style() -> Iterator[None]:
    """Set the charts' style, in which names are never read as formulas and PDFs embed fonts as journals ask."""
    parameters: Any = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9, "axes.titlesize": 10}
    parameters |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    with matplotlib.rc_context(parameters), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _panels(titles: Sequence[str], width: float = 3.1, height: float = 2.8, sharey: bool = False) -> tuple[Figure, Any]:
    columns = min(len(titles), MOST_IN_A_ROW)
    rows = math.ceil(len(titles) / MOST_IN_A_ROW)
    figure = Figure((columns * width + 0.4, rows * height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharey=sharey).ravel()
    for axes in panels[len(titles) :]:
        axes.remove()
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(title)
    return figure, panels[: len(titles)]


def gains(named: Mapping[str, Gain], label: str) -> Figure:
    """Draw a row for each gain, with its mean, its interval and a tick for each fold."""
    figure, (axes,) = _panels([""], 6, 0.9 + 0.4 * len(named))
    for row, gain in enumerate(named.values()):
        axes.plot(gain["folds"], [row + 0.2] * len(gain["folds"]), "|", color=GREY)
        if gain["low"] is not None:
            axes.plot([gain["low"], gain["high"]], [row, row], color=BLUE)
        axes.plot(gain["mean"], row, "o", color=BLUE)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(yticks=range(len(named)), yticklabels=list(named), ylim=(len(named) - 0.4, -0.6), xlabel=label)
    return figure


def confusions(named: Mapping[str, np.ndarray], grades: Sequence[str]) -> Figure:
    """Draw each grader's confusion matrix, as shares of each true grade."""
    figure, panels = _panels(list(named), height=3.1)
    for axes, counts in zip(panels, named.values(), strict=True):
        shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "black"
            axes.text(
                column, row, f"{share:.0%}", ha="center", va="center", color=colour, fontsize=10 - len(grades) / 2
            )
        _grade_axis(axes, grades)
        axes.set(yticks=range(len(grades)), yticklabels=grades, xlabel="predicted grade", ylabel="true grade")
    return figure


def outputs_by_grade(named: Mapping[str, tuple[np.ndarray, np.ndarray]], grades: Sequence[str]) -> Figure:
    """Draw box plots, from each grader's true grades and outputs."""
    figure, panels = _panels(list(named), sharey=True)
    for axes, (truth, severities) in zip(panels, named.values(), strict=True):
        groups = [severities[truth == grade] for grade in range(len(grades))]
        axes.boxplot(groups, positions=range(len(grades)), flierprops={"markersize": 2}, medianprops={"color": BLUE})
        _grade_axis(axes, grades)
        axes.set(xlabel="true grade", ylabel="predicted severity")
    return figure


def _grade_axis(axes: Any, grades: Sequence[str]) -> None:
    is_long = max(map(len, grades)) * len(grades) > 24
    axes.set_xticks(range(len(grades)), grades, **({"rotation": 30, "ha": "right"} if is_long else {}))


def effects(named: Mapping[str, Sequence[tuple[Any, float, str]]], logarithmic: Sequence[str], label: str) -> Figure:
    """Draw a panel per setting, from each configuration's value, score and state: winner, complete or pruned."""
    figure, panels = _panels(list(named), sharey=True)
    markers = {"pruned": (GREY, "x", 18), "complete": (BLUE, "o", 18), "winner": (ORANGE, "*", 90)}
    for axes, (name, points) in zip(panels, named.items(), strict=True):
        values, scores, states = zip(*points, strict=True)
        positions = _setting_axis(axes, values, name in logarithmic)
        for state, (colour, marker, size) in markers.items():
            in_state = np.array(states) == state
            if in_state.any():
                x = np.array(positions)[in_state]
                axes.scatter(x, np.array(scores)[in_state], s=size, color=colour, marker=marker, label=state)
    for axes in panels[::MOST_IN_A_ROW]:
        axes.set_ylabel(label)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def ablation(
    named: Mapping[str, Sequence[tuple[Any, Sequence[float]]]], logarithmic: Sequence[str], label: str
) -> Figure:
    """Draw a panel per setting, from each value's difference from the winner in each fold."""
    figure, panels = _panels(list(named), sharey=True)
    for axes, (name, points) in zip(panels, named.items(), strict=True):
        values, differences = zip(*points, strict=True)
        positions = _setting_axis(axes, values, name in logarithmic)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.plot(positions, differences, "_", color=GREY)
        axes.plot(positions, np.mean(differences, axis=1), "o", color=BLUE)
    for axes in panels[::MOST_IN_A_ROW]:
        axes.set_ylabel(label)
    return figure


def _setting_axis(axes: Any, values: Sequence[Any], is_logarithmic: bool) -> list[float]:
    """Label the horizontal axis for a setting's values, and return the position of each."""
    if not all(type(value) in (int, float) for value in values):
        names = sorted(set(map(str, values)))
        axes.set_xticks(range(len(names)), names)
        return [names.index(str(value)) for value in values]
    if is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    elif len(set(values)) <= 7:
        axes.set_xticks(sorted(set(values)), [f"{value:.3g}" for value in sorted(set(values))])
    return list(values)


def importances(shares: Mapping[str, float]) -> Figure:
    figure, (axes,) = _panels([""], 6, 0.8 + 0.3 * len(shares))
    axes.bar_label(axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=BLUE), fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="importance")
    return figure


def trade_off(points: np.ndarray, is_on_front: np.ndarray, names: Sequence[str]) -> Figure:
    figure, (axes,) = _panels([""], 5, 3.5)
    axes.scatter(*points[~is_on_front].T, color=GREY, label="complete")
    axes.scatter(*points[is_on_front].T, color=ORANGE, label="Pareto set")
    axes.set(xlabel=names[0], ylabel=names[1])
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def judged_levels(named: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Draw the median and the middle half of each generator's judged outputs (sequence, level) at its levels."""
    figure, panels = _panels(list(named), sharey=True)
    for axes, (levels, judged) in zip(panels, named.values(), strict=True):
        low, middle, high = np.percentile(judged, [25, 50, 75], axis=0)
        axes.plot(levels, levels, "--", color=GREY)
        axes.fill_between(levels, low, high, color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(levels, middle, ".-", color=BLUE)
        axes.set(xlabel="requested level", ylabel="judged severity")
    return figure


def by_grade(metrics: Mapping[str, Mapping[str, Mapping[int, Summary]]], grades: Sequence[str]) -> Figure:
    """Draw a panel per metric, with each generator's mean and deviation over folds at each grade."""
    figure, panels = _panels(list(metrics))
    for axes, series in zip(panels, metrics.values(), strict=True):
        bars = []
        for index, summaries in enumerate(series.values()):
            offset = 0.8 * ((index + 0.5) / len(series) - 0.5)
            means = [summary["mean"] for summary in summaries.values()]
            deviations = [summary["sd"] or 0 for summary in summaries.values()]
            bars.append(axes.bar(np.array(list(summaries)) + offset, means, 0.8 / len(series), yerr=deviations))
        _grade_axis(axes, grades)
        axes.set_xlabel("grade")
        axes.set_ymargin(0.3)
        axes.legend(bars, list(series), fontsize=8)
    return figure


def umap(points: np.ndarray, levels: np.ndarray) -> Figure:
    """Draw an embedding whose first half of the points are real images, and whose second half are generated."""
    figure, (axes,) = _panels(["UMAP of the judge's features"], 6, 5)
    is_real = np.arange(len(points)) < len(points) // 2
    for chosen, marker, label in [(~is_real, "x", "generated"), (is_real, "o", "real")]:
        dots = axes.scatter(*points[chosen].T, s=12, c=levels[chosen], marker=marker, vmin=0, vmax=levels.max())
        axes.scatter([], [], color="black", marker=marker, label=label)
    axes.set(xticks=[], yticks=[])
    figure.legend(loc="outside lower center", ncols=2)
    figure.colorbar(dots, label="grade, or requested level")
    return figure
