"""The commands' answers, for people. Everything printed is plain text, whatever a name contains."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from analysis.tables import Table, shown
from search_spaces.metrics import CONSISTENCY, QUALITY
from study.formatting import describe, describe_work, duration, number, size
from study.report.cells import score_rows, short_heading
from study.results.best import Best, describe_gain
from study.results.entry import Entry
from study.workspace.stage import kind_of

if TYPE_CHECKING:
    from study.inference.prediction import Graded


def describe_stored(sizes: Mapping[str, int]) -> str:
    """Describe stored results, given the bytes of each by its stage id."""
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(map(kind_of, sizes)).items())
    return f"{size(sum(sizes.values()))} of results: {counts}"


def print_check(found: Mapping[str, Any]) -> None:
    _say(f"Study {found['name']}: {found['images']:,} images of {found['patients']:,} patients.", *found["notes"])
    _table("Images per grade", list(found["grades"]), [[f"{count:,}" for count in found["grades"].values()]])
    if not isinstance(value_range := found["preprocessing"]["value_range"], str):
        _say(f"Images of more than 8 bits are scaled from black at {value_range[0]:g} to white at {value_range[1]:g}.")
    rows = [
        [str(fold), *(f"{len(patients[role])} ({images[role]})" for role in patients)]
        for fold, (patients, images) in enumerate(zip(found["folds"], found["fold_images"], strict=True))
    ]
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
    for name, stage in probe["stages"].items():
        peak = size(stage["peak_bytes"]) if stage["peak_bytes"] else "-"
        hours = [f"{stage[unit]:.3g}" for unit in ("gpu_hours", "cpu_hours")]
        rows.append([name, str(stage["count"]), stage["device"], stage["precision"] or "-", peak, *hours])
    _table("Probe", ["stage", "count", "device", "precision", "peak memory", "GPU hours", "core hours"], rows)
    _say(f"Projected if none is pruned: {probe['gpu_hours']:.3g} GPU hours, {probe['cpu_hours']:.3g} core hours.")


def print_studies(studies: Sequence[Mapping[str, Any]], workspace: str) -> None:
    if not studies:
        _say(f"There is no study in {workspace}. Run one, or give --workspace.")
        return
    columns = ("name", "state", "objective", "configurations", "test_score")
    rows = [[shown(study[column], missing="-") for column in columns] for study in studies]
    _table(f"Studies in {workspace}", ["name", "state", "objective", "configurations", "winner's test score"], rows)
    _say(*(f"{study['name']}: {study['error']}" for study in studies if study["error"]))


def print_to_delete(found: Mapping[str, Any]) -> None:
    _say(f"This deletes the records of the study {found['name']!r}.")
    if found["runs"]:
        _say(
            f"It also deletes from MLflow: {found['runs']} runs, {found['models']} logged models and "
            f"{found['model_versions']} registered versions."
        )
    _say(*found["notes"])


def print_deleted(done: Mapping[str, Any]) -> None:
    if not done["deleted"]:
        _say("Nothing was deleted.")
        return
    _say(f"Deleted the study {done['name']!r}. `study gc` frees those of its stored results that no other study needs.")
    _say(*(f"Kept {file}, which ordinal-study did not write." for file in done["kept"]))


def print_status(status: Mapping[str, Any]) -> None:
    if status["active"]:
        state = "running"
    elif status["concluded"]:
        state = "finished"
    else:
        state = "stopped; `study run` resumes it"
    _say(f"Study {status['name']}: {state}.")
    rows = []
    failures = []
    for key, role in {"baselines": "baseline", "configurations": "search", "arms": "arm"}.items():
        for configuration in status[key]:
            which = [str(configuration["number"]), configuration["arm"] or role]
            progress = [configuration["state"], str(configuration["folds"]), number(configuration["value"])]
            rows.append([*which, *progress, describe(configuration["params"])])
            if configuration["error"]:
                failures.append(f"#{configuration['number']} failed in {configuration['error']}")
    headings = ["#", "role", "state", "folds", status["objective"], "settings"]
    _table("Configurations, on validation patients", headings, rows)
    rows = [
        [kind, str(tally["computed"]), str(tally["reused"]), duration(tally["seconds"])]
        for kind, tally in status["stages"].items()
    ]
    _table("Stages", ["kind", "computed", "reused", "time"], rows)
    _say(*failures)
    _say(*(f"Now: {stage['kind']} {stage['share']:.0%}" for stage in status["running"]))


def print_best(best: Best) -> None:
    _say("", best.verdict())
    _print_winning_settings(best)
    _print_scores(best)
    _print_pareto_set(best)
    _print_generators(best)
    _say(*best.cautions())
    for name, entry in best.entries().items():
        _say(*(f"Picture ({name}): {file}" for file in (entry.picture, entry.umap) if file))


def _print_winning_settings(best: Best) -> None:
    differs_by_fold = any(params != best.params for params in best.params_by_fold)
    chosen = best.params_by_fold if differs_by_fold else [best.params]
    if rows := [[name, ", ".join(number(params[name]) for params in chosen)] for name in best.params]:
        _table("The winner", ["setting", "by fold" if differs_by_fold else "value"], rows)


def _print_scores(best: Best) -> None:
    objective = best.result.settings.objective
    test_metrics = [objective, "qwk", "precision", "recall", "f1"] if "qwk" in best.test else [objective]
    scores = Table("scores", "Mean ± deviation over folds", score_rows(best, test_metrics))
    _table(scores.caption, scores.headings(), scores.cells(missing="-"))
    if best.arms and objective in best.gains:
        entries = best.entries().items()
        rows = [[name, describe_gain(entry.gains[objective])] for name, entry in entries if objective in entry.gains]
        confidence = best.gains[objective]["confidence"]
        _table(f"Against real images only, with {confidence:.1%} intervals", ["", objective], rows)


def _print_pareto_set(best: Best) -> None:
    objectives = best.result.settings.objectives
    if len(objectives) > 1:
        rows = []
        for configuration in best.result.pareto():
            values = [number(configuration.value(name)) for name in objectives]
            rows.append([str(configuration.number), *values, describe(configuration.params)])
        _table("The Pareto set, on validation patients", ["#", *objectives, "settings"], rows)


def _print_generators(best: Best) -> None:
    """Print means alone, since the report's tables of these metrics are too wide for a terminal."""
    settings = best.result.settings
    generators = [(name, entry) for name, entry in best.entries().items() if any(entry.finalist.generators)]
    if not generators:
        return
    beside_real = [*generators, ("real test images", best.baseline)]
    networks = settings.evaluation.networks(best.test)
    judged = ("judged_images", *CONSISTENCY)
    _print_means(f"Quality, against the test patients' images{networks}", beside_real, QUALITY)
    _print_means("Sequences", generators, ("spearman", "monotonicity", "anatomy", "memorised_share"))
    _print_means("Requested against judged level", beside_real, judged)
    if best.arms and settings.metric.family != "grading":
        _print_means("The same, best 80% of sequences", generators, [f"{metric}/best80" for metric in judged])


def _print_means(title: str, entries: Sequence[tuple[str, Entry]], metrics: Iterable[str]) -> None:
    """Print a table of the test means that there are, or nothing if there are none."""
    measured = [metric for metric in metrics if any(metric in entry.test for _, entry in entries)]
    rows = []
    for name, entry in entries:
        means = {metric: entry.test[metric]["mean"] for metric in measured if metric in entry.test}
        if means:
            rows.append([name, *(number(means.get(metric)) for metric in measured)])
    if rows:
        _table(title, ["", *map(short_heading, measured)], rows)


def print_next(best: Best, workspace: str | None) -> None:
    name = shlex.quote(best.result.name)
    workspace_option = f" --workspace {shlex.quote(workspace)}" if workspace else ""
    commands = [f"report {name}", f"best {name} -o best.yaml"]
    if best.result.settings.tracking.enabled:
        commands.insert(1, "ui")
    if best.finalist.generators[0]:
        commands.append(f"generate {name} -o sequences")
    _say("", "Next:", *(f"  study {command}{workspace_option}" for command in commands))


def print_tables(tables: Iterable[Table]) -> None:
    for table in tables:
        _table(table.caption, table.headings(), table.cells())


def print_graded(graded: "Graded") -> None:
    _say(*graded.notes)
    if graded.evaluation:
        scores = graded.evaluation["scores"]
        means = [f"{summary['mean']:.3f}" for summary in scores.values()]
        _table(f"Scores on {graded.evaluation['images']} images", list(scores), [means])


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = 200
    return console


def _say(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = RichTable(*headings, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    _say("", title)
    _console().print(table)
