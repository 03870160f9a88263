"""What the finalists' generators make, and how well."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from analysis import figures
from analysis.cross_validation import Summary
from analysis.document import Block, Picture
from analysis.tables import Table
from search_spaces.diffusion import SYNTHETIC_SOURCE
from search_spaces.metrics import CONSISTENCY, QUALITY
from study.report.cells import short_heading, spread
from study.results.best import Best
from study.results.entry import Entry
from study.results.sheets import is_derived
from study.workspace.arrays import open_array
from study.workspace.files import read


def section(best: Best, derived_pictures: bool) -> list[Block]:
    entries = {name: entry for name, entry in best.entries().items() if any(entry.finalist.generators)}
    if not entries:
        return []
    beside_real = entries | {"real images": best.baseline}
    blocks: list[Block] = []
    for index, (name, entry) in enumerate(entries.items()):
        blocks += _pictures(index, name, entry, derived_pictures)
    if judged := {name: outputs for name, entry in entries.items() if (outputs := _judged(entry))}:
        caption = "Judged against requested level, by a grader trained on real images: the median and the middle half."
        blocks.append(Picture("levels", caption, lambda: figures.judged_levels(judged)))
    blocks += _table(
        "sequences", "Order within sequences, and kept anatomy", entries, ("spearman", "monotonicity", "anatomy")
    )
    blocks += _table("consistency", "Requested against judged level, over every sequence", beside_real, CONSISTENCY)
    of_best = [f"{metric}/best80" for metric in CONSISTENCY]
    blocks += _table("consistency-best", "The same for the best 80% of sequences", entries, of_best)
    networks = best.result.settings.evaluation.networks(best.test)
    caption = f"Against the test images{networks}. The real images' row is the floor."
    blocks += _table("quality", caption, beside_real, QUALITY)
    blocks += _quality_by_grade(beside_real, best.result.record.grades)
    caption = "Memorisation. A generator that copies nothing has a share near 0.01, and distances like unseen images'."
    blocks += _table(
        "memorisation", caption, entries, ("memorised_share", "training_distance", "training_distance/unseen")
    )
    if any(map(_mixes_in_our_own_images, entries.values())):
        blocks.append(
            "A departure from the ordinal-diffusion paper: the synthetic images mixed into diffusion training come "
            f"from each fold's own {SYNTHETIC_SOURCE}, where the paper used StyleGAN2-ADA."
        )
    return blocks


def _pictures(index: int, name: str, entry: Entry, derived_pictures: bool) -> Iterator[Block]:
    if sheet := entry.picture:
        if derived_pictures or not is_derived(entry.settings().augmentation.source):
            caption = f"Synthetic sequences of '{name}': the first that fold 0 made, not picked for their looks"
            yield Picture(f"sequences-{index}", caption, lambda: Image.open(io.BytesIO(read(sheet))))
        else:
            yield f"The sequences of '{name}' are edited real images, so only `--derived-pictures` shows them."
    for stage_id in entry.finalist.tested_by("umap")[:1]:
        points = open_array(entry.stored(stage_id), "points.npy")
        levels = open_array(entry.stored(stage_id), "levels.npy")
        caption = f"Real images and those of '{name}', in fold 0"
        yield Picture(f"umap-{index}", caption, partial(figures.umap, points, levels))


def _judged(entry: Entry) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the requested levels and, for the sequences of all folds, the mean of the judges' outputs."""
    store = entry.result.workspace.store
    measured = entry.finalist.tested_by("consistency")
    on_generated = [stage_id for stage_id in measured if store.facts(stage_id)["inputs"].get("sequences")]
    if not on_generated:
        return None
    sequences = store.facts(on_generated[0])["inputs"]["sequences"]
    levels = [level for stage_id in sequences for level in store.facts(stage_id)["reads"]["levels"]]
    outputs = [open_array(entry.stored(stage_id), "judged.npy").mean(0) for stage_id in on_generated]
    return np.sort(levels), np.concatenate(outputs)


def _quality_by_grade(entries: Mapping[str, Entry], grades: Sequence[str]) -> list[Block]:
    series: dict[str, dict[str, dict[int, Summary]]] = {}
    for metric in (*QUALITY, "consistency_mae"):
        columns = [f"{metric}/grade_{grade}" for grade in range(len(grades))]
        for name, entry in entries.items():
            summaries = {grade: entry.test[column] for grade, column in enumerate(columns) if column in entry.test}
            if summaries:
                series.setdefault(metric, {})[name] = summaries
    return [Picture("quality", "Quality at each grade", lambda: figures.by_grade(series, grades))] if series else []


def _table(name: str, caption: str, entries: Mapping[str, Entry], metrics: Sequence[str]) -> list[Block]:
    """Return a table of the entries that have any of these test metrics, or nothing if none has."""
    rows = []
    for label, entry in entries.items():
        if columns := spread(entry.test, metrics):
            rows.append({"": label} | {short_heading(column): value for column, value in columns.items()})
    return [Table(name, caption, rows)] if rows else []


def _mixes_in_our_own_images(entry: Entry) -> bool:
    settings = entry.settings()
    is_diffusion = settings.augmentation.source == "diffusion"
    diffusion = settings.diffusion
    return is_diffusion and diffusion.synthetic_ratio > 0 and not diffusion.synthetic_folder
