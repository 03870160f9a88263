"""The stages that train a regressor or put one to use, as a grader or as a judge."""

import math
import statistics
from pathlib import Path

import numpy as np

from analysis.consistency import anatomy, consistency_scores, judged_scores
from analysis.grading import grading_scores
from search_spaces.components import MetricSpec, resolve
from search_spaces.models import Regressor
from search_spaces.registry import COMPONENTS
from study.stages.job import Job
from study.workspace.arrays import digits
from study.workspace.files import write_json
from trainables.datasets import Graded, Sequences, Stack, stream
from trainables.devices import Device
from trainables.regressor.model import Grader
from trainables.regressor.training import RegressorTrainer

MOST_COMPARED = 2000


def regressor(job: Job) -> None:
    reads = job.stage.reads
    settings = Regressor(**reads["settings"])
    real = job.graded()
    grades = digits(reads["validation_grades"])
    metric = COMPONENTS[reads["settings"]["checkpoint_metric"]].spec
    assert isinstance(metric, MetricSpec)

    def merit(severities: np.ndarray) -> float:
        value = float(resolve(metric.score)(grades.copy(), severities.copy(), real.grade_count))
        if not math.isfinite(value):
            raise FloatingPointError(f"the metric {metric.name} is {value}, so no checkpoint can be chosen by it")
        return value if metric.maximise else -value

    synthetic = _synthetic(job)
    ranked = (real if synthetic is None else synthetic) if reads.get("use") == "ranking" else None
    labelled = _with_grades(synthetic) if reads.get("use") == "labelled" else None
    trainer = RegressorTrainer(
        settings,
        real,
        job.images("validation")[0],
        merit,
        job.device,
        reads["seed"],
        ranked=ranked,
        labelled=labelled,
        pretrained=job.weights("weights"),
        mirror=reads["mirror"],
        loss_settings=reads.get("loss", {}).get("settings", {}),
    )
    curve = job.train(trainer)
    severities = trainer.kept.predictions.numpy()
    with job.result(grading_scores(grades, severities, real.grade_count), precision=trainer.device.precision) as out:
        trainer.save(out)
        np.save(out / "predictions.npy", severities)
        write_json(out / "curve.json", curve)


def _synthetic(job: Job) -> Sequences | Graded | None:
    """Return the generated images that the regressor is given, if any. They come from a generator or a folder."""
    if job.has("sequences"):
        return job.sequences()
    if not job.has("folder"):
        return None
    (images,) = job.images("folder")
    if levels := job.stage.reads.get("folder_levels"):
        return Sequences([images.reshape(-1, len(levels), *images.shape[1:])], np.array(levels))
    return Graded(Stack([images]), digits(job.stage.reads["folder_grades"]))


def _with_grades(synthetic: Sequences | Graded | None) -> Graded | None:
    """Take sequences of whole grades apart into graded images."""
    if not isinstance(synthetic, Sequences):
        return synthetic
    (array,) = synthetic.arrays
    grades = np.tile(synthetic.stored_levels.astype(int), len(array))
    return Graded(Stack([array.reshape(-1, *array.shape[2:])]), grades)


def predictions(job: Job) -> None:
    data = job.graded("images")
    (grader,), device = _graders(job, job.folders("regressor"))
    severities = device.infer(grader, job.images("images")[0])
    scores = grading_scores(data.grades, severities, data.grade_count)
    job.commit(scores, {"predictions": severities}, precision=device.precision)


def consistency(job: Job) -> None:
    """Have the judges grade sequences, or real images. With several judges, plain names are their mean."""
    grades = digits(job.stage.reads["grades"])
    judges, device = _graders(job, job.folders("judges"))
    mix = np.bincount(grades)
    if job.has("sequences"):
        sequences = job.sequences()
        order = np.argsort(sequences.stored_levels)
        judged = []
        for judge in judges:
            tiers = [device.infer(judge, tier).reshape(len(sequences), -1) for tier in job.images("sequences")]
            judged.append(np.concatenate(tiers, axis=1)[:, order])
        by_judge = [consistency_scores(sequences.levels, outputs, mix) for outputs in judged]
        whole_grades = sequences.arrays[0][:MOST_COMPARED]
        scores = {"anatomy": anatomy(whole_grades[:, 0], whole_grades[:, -1])}
    else:
        judged = [device.infer(judge, job.images("images")[0]) for judge in judges]
        by_judge = [judged_scores(grades, outputs, len(mix)) for outputs in judged]
        scores = {}
    scores |= {name: statistics.fmean(verdict[name] for verdict in by_judge) for name in by_judge[0]}
    if len(by_judge) > 1:
        for index, verdict in enumerate(by_judge):
            scores |= {f"{name}/judge_{index}": value for name, value in verdict.items()}
    job.commit(scores, {"judged": np.stack(judged)}, precision=device.precision)


def umap(job: Job) -> None:
    """Map as many generated images as real ones, since the silhouette depends on the sizes of its two sets."""
    from analysis.manifold import map_together

    seed = job.stage.reads["seed"]
    generated = Stack(job.images("sequences"))
    real = job.graded("images")
    tiers = job.stage.inputs["sequences"]
    levels = np.concatenate([np.tile(tier.reads["levels"], tier.reads["count"]) for tier in tiers])
    count = min(len(generated), len(real.images), MOST_COMPARED)
    chosen = stream(seed, "umap").permutation(len(generated))[:count]
    [judge], device = _graders(job, job.folders("judges")[:1])
    features = [device.infer(judge.features, images) for images in (real.images[np.arange(count)], generated[chosen])]
    points, silhouette = map_together(features[0], features[1], seed)
    arrays = {"points": points, "levels": np.concatenate([real.grades[:count], levels[chosen]])}
    job.commit({"silhouette": silhouette}, arrays, precision=device.precision)


def _graders(job: Job, folders: list[Path]) -> tuple[list[Grader], Device]:
    """Load the graders, and return them with one device for all, since a stage has one precision."""
    graders = [job.device.place(Grader.load(folder)) for folder in folders]
    return graders, job.device.for_width(min(grader.width for grader in graders))
