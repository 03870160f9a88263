"""The commands' answers, for people. Everything printed is plain text, whatever a name contains."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from analysis.cross_validation import Summary
from search_spaces.metrics import CONSISTENCY, QUALITY
from study.formatting import describe, describe_work, duration, number, size
from study.results.best import Best, describe_gain
from study.results.entry import Entry
from study.workspace.stage import kind_of

if TYPE_CHECKING:
    from analysis.tables import Table as Findings
    from study.inference.prediction import Graded


def describe_stored(places: Mapping[str, int]) -> str:
    counts = Counter(map(kind_of, places))
    return f"{size(sum(places.values()))} of results: {', '.join(f'{count} {kind}' for kind, count in counts.items())}"


def print_check(found: Mapping[str, Any]) -> None:
    _say(f"Study {found['name']}: {found['images']:,} images of {found['patients']:,} patients.", *found["notes"])
    _table("Images per grade", list(found["grades"]), [[f"{count:,}" for count in found["grades"].values()]])
    if not isinstance(value_range := found["preprocessing"]["value_range"], str):
        _say(f"Images of more than 8 bits are scaled from black at {value_range[0]:g} to white at {value_range[1]:g}.")
    pairs = enumerate(zip(found["folds"], found["fold_images"], strict=True))
    rows = [[str(index), *(f"{len(who[role])} ({images[role]})" for role in who)] for index, (who, images) in pairs]
    _table("Patients (images)", ["fold", "train", "validation", "test"], rows)
    _say(describe_work(found["planned"]))
    if found["planned"]:
        _say(
            f"That is for {found['configurations']} configurations, none pruned, and takes {size(found['disk_bytes'])}."
        )
    if found["sheet"]:
        _say(f"Look at {found['sheet']} for a wrong crop or burnt-in text. It shows real images.")
    if "probe" in found:
        _print_probe(found["probe"])
    if found["missing_weights"]:
        _say(f"To be downloaded by `study run` or `study fetch`: {', '.join(found['missing_weights'])}.")


def _print_probe(probe: Mapping[str, Any]) -> None:
    rows = []
    for name, own in probe["stages"].items():
        peak = size(own["peak_bytes"]) if own["peak_bytes"] else "-"
        hours = [f"{own[unit]:.3g}" for unit in ("gpu_hours", "cpu_hours")]
        rows.append([name, str(own["count"]), own["device"], own["precision"] or "-", peak, *hours])
    _table("Probe", ["stage", "count", "device", "precision", "peak memory", "GPU hours", "core hours"], rows)
    _say(f"Projected if none is pruned: {probe['gpu_hours']:.3g} GPU hours, {probe['cpu_hours']:.3g} core hours.")


def print_status(status: Mapping[str, Any]) -> None:
    state = "running" if status["active"] else "finished" if status["concluded"] else "stopped; `study run` goes on"
    _say(f"Study {status['name']}: {state}.")
    roles = {"baselines": "baseline", "configurations": "search", "arms": "arm"}
    listed = [(own, own["arm"] or role) for key, role in roles.items() for own in status[key]]
    rows = [
        [str(own["number"]), role, own["state"], str(own["folds"]), number(own["value"]), describe(own["params"])]
        for own, role in listed
    ]
    _table(
        "Configurations, on validation patients", ["#", "role", "state", "folds", status["objective"], "settings"], rows
    )
    rows = [
        [k, str(own["computed"]), str(own["reused"]), duration(own["seconds"])] for k, own in status["stages"].items()
    ]
    _table("Stages", ["kind", "computed", "reused", "time"], rows)
    _say(*(f"#{own['number']} failed in {own['error']}" for own, _ in listed if own["error"]))
    _say(*(f"Now: {own['kind']} {own['share']:.0%}" for own in status["running"]))


def print_best(best: Best) -> None:
    settings = best.result.settings
    entries = list(best.entries().items())
    _say("", best.verdict())
    if best.params:
        rotates = any(params != best.params for params in best.params_by_fold)
        _table("The winner", ["setting", "by fold" if rotates else "value"], _winner_rows(best, rotates))
    objective = settings.objective
    grading = dict.fromkeys([objective, "qwk", "precision", "recall", "f1"] if "qwk" in best.test else [objective])
    rows = [
        [name, _spread(e.validation.get(objective)), *(_spread(e.test.get(m)) for m in grading)] for name, e in entries
    ]
    _table("Mean ± deviation over folds", ["", f"validation {objective}", *(f"test {name}" for name in grading)], rows)
    if best.arms and objective in best.gains:
        rows = [[name, describe_gain(e.gains[objective])] for name, e in entries if objective in e.gains]
        _table(
            f"Against real images only, with {best.gains[objective]['confidence']:.1%} intervals", ["", objective], rows
        )
    if len(settings.objectives) > 1:
        rows = [
            [str(own.number), *(number(own.value(name)) for name in settings.objectives), describe(own.params)]
            for own in best.result.pareto()
        ]
        _table("The Pareto set, on validation patients", ["#", *settings.objectives, "settings"], rows)

    generators = [(name, entry) for name, entry in entries if any(entry.finalist.generators)]
    if generators:
        beside_real = [*generators, ("real test images", best.baseline)]
        networks = settings.evaluation.networks(best.test)
        _means(f"Quality, against the test patients' images{networks}", beside_real, QUALITY)
        _means("Sequences", generators, ("spearman", "monotonicity", "anatomy", "memorised_share"))
        _means("Requested against judged level", beside_real, ("judged_images", *CONSISTENCY))
        if best.arms and settings.metric.family != "grading":
            _means(
                "The same, best 80% of sequences", generators, [f"{m}/best80" for m in ("judged_images", *CONSISTENCY)]
            )
    _say(*best.cautions())
    _say(*(f"Picture ({name}): {file}" for name, entry in entries for file in (entry.picture, entry.umap) if file))


def print_next(best: Best, workspace: str | None) -> None:
    name, where = shlex.quote(best.result.name), f" --workspace {shlex.quote(workspace)}" if workspace else ""
    commands = [f"report {name}", "ui", f"best {name} -o best.yaml"]
    commands += [f"generate {name} -o sequences"] if best.finalist.generators[0] else []
    _say("", "Next:", *(f"  study {command}{where}" for command in commands))


def print_tables(tables: Iterable["Findings"]) -> None:
    for table in tables:
        _table(table.caption, table.headings(), table.cells())


def print_graded(graded: "Graded") -> None:
    _say(*graded.notes)
    if graded.evaluation:
        scores = {name: own["mean"] for name, own in graded.evaluation["scores"].items()}
        _table(f"Scores on {graded.evaluation['images']} images", list(scores), [[f"{v:.3f}" for v in scores.values()]])


def _winner_rows(best: Best, rotates: bool) -> list[list[str]]:
    shown = best.params_by_fold if rotates else [best.params]
    return [[name, ", ".join(number(params[name]) for params in shown)] for name in best.params]


def _means(title: str, entries: Sequence[tuple[str, Entry]], metrics: Iterable[str]) -> None:
    if present := [metric for metric in metrics if any(metric in entry.test for _, entry in entries)]:
        headings = [name.removeprefix("consistency_").removesuffix("/best80") for name in present]
        measured = [(name, entry.test) for name, entry in entries if any(metric in entry.test for metric in present)]
        rows = [[name, *(number(own[m]["mean"] if m in own else None) for m in present)] for name, own in measured]
        _table(title, ["", *headings], rows)


def _spread(summary: Summary | None) -> str:
    if summary is None:
        return "-"
    return f"{summary['mean']:.3f}" + ("" if summary["sd"] is None else f" ± {summary['sd']:.3f}")


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = 200
    return console


def _say(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    _say("", title)
    _console().print(table)
