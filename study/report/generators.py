"""What the finalists' generators make, and how well."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from analysis import figures
from analysis.document import Block, Picture
from analysis.tables import Table
from search_spaces.metrics import CONSISTENCY, QUALITY
from study.report.cells import spread
from study.results.best import Best
from study.results.entry import Entry
from study.results.sheets import is_derived
from study.workspace.arrays import open_array
from study.workspace.files import read


def section(best: Best, derived_pictures: bool) -> list[Block]:
    entries = {name: own for name, own in best.entries().items() if any(own.finalist.generators)}
    if not entries:
        return []
    beside_real, blocks = entries | {"real images": best.baseline}, list[Block]()
    for index, (name, entry) in enumerate(entries.items()):
        blocks += _pictures(index, name, entry, derived_pictures)
    if judged := {name: found for name, own in entries.items() if (found := _judged(own))}:
        caption = "Judged against requested level, by a grader trained on real images: the median and the middle half."
        blocks.append(Picture("levels", caption, lambda: figures.judged_levels(judged)))
    blocks += _table(
        "sequences", "Order within sequences, and kept anatomy", entries, ("spearman", "monotonicity", "anatomy")
    )
    blocks += _table("consistency", "Requested against judged level, over every sequence", beside_real, CONSISTENCY)
    blocks += _table(
        "consistency-best", "The same for the best 80% of sequences", entries, [f"{m}/best80" for m in CONSISTENCY]
    )
    networks = best.result.settings.evaluation.networks(best.test)
    caption = f"Against the test images{networks}. The real images' row is the floor."
    blocks += _table("quality", caption, beside_real, QUALITY)
    grades = best.result.record.grades
    by_grade = {
        metric: series
        for metric in (*QUALITY, "consistency_mae")
        if (
            series := {
                name: own for name, entry in beside_real.items() if (own := _by_grade(entry, metric, len(grades)))
            }
        )
    }
    if by_grade:
        blocks.append(Picture("quality", "Quality at each grade", lambda: figures.by_grade(by_grade, grades)))
    caption = "Memorisation. A generator that copies nothing has a share near 0.01, and distances like unseen images'."
    blocks += _table(
        "memorisation", caption, entries, ("memorised_share", "training_distance", "training_distance/unseen")
    )
    if any(_mixes_csgan_images(own) for own in entries.values()):
        blocks.append(
            "A departure from the ordinal-diffusion paper: the synthetic images mixed into diffusion training come "
            "from each fold's own csGAN, where the paper used StyleGAN2-ADA."
        )
    return blocks


def _pictures(index: int, name: str, entry: Entry, derived_pictures: bool) -> Iterator[Block]:
    if sheet := entry.picture:
        if derived_pictures or not is_derived(entry.settings().augmentation.source):
            caption = f"Synthetic sequences of '{name}': the first that fold 0 made, not picked for their looks"
            yield Picture(f"sequences-{index}", caption, lambda: Image.open(io.BytesIO(read(sheet))))
        else:
            yield f"The sequences of '{name}' are edited real images, so only `--derived-pictures` shows them."
    for place in entry.finalist.tested_by("umap")[:1]:
        points, levels = (open_array(entry.stored(place), file) for file in ("points.npy", "levels.npy"))
        yield Picture(
            f"umap-{index}", f"Real images and those of '{name}', in fold 0", partial(figures.umap, points, levels)
        )


def _judged(entry: Entry) -> tuple[np.ndarray, np.ndarray] | None:
    """Over all folds, the mean of the judges' outputs."""
    store, places = entry.result.workspace.store, entry.finalist.tested_by("consistency")
    made = [place for place in places if store.facts(place)["inputs"].get("sequences")]
    if not made:
        return None
    levels = [
        level for own in store.facts(made[0])["inputs"]["sequences"] for level in store.facts(own)["reads"]["levels"]
    ]
    return np.sort(levels), np.concatenate([open_array(entry.stored(place), "judged.npy").mean(0) for place in made])


def _by_grade(entry: Entry, metric: str, count: int) -> dict:
    return {grade: entry.test[name] for grade in range(count) if (name := f"{metric}/grade_{grade}") in entry.test}


def _table(name: str, caption: str, entries: Mapping[str, Entry], metrics: Sequence[str]) -> list[Block]:
    rows = [{"": label} | columns for label, own in entries.items() if (columns := spread(own.test, metrics))]
    short = [{key.removeprefix("consistency_").replace("/best80", ""): own for key, own in row.items()} for row in rows]
    return [Table(name, caption, short)] if rows else []


def _mixes_csgan_images(entry: Entry) -> bool:
    settings = entry.settings()
    is_diffusion, diffusion = settings.augmentation.source == "diffusion", settings.diffusion
    return is_diffusion and diffusion.synthetic_ratio > 0 and not diffusion.synthetic_folder
