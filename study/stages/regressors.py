"""The stages that train a regressor or put one to use, as a grader or as a judge."""

import statistics
from pathlib import Path

import numpy as np

from analysis.consistency import anatomy, consistency_scores, judged_scores
from analysis.grading import grading_scores
from search_spaces.metrics import METRICS
from search_spaces.models import Regressor
from study.stages.job import Job
from study.workspace.arrays import digits
from study.workspace.files import write_json
from trainables.datasets import Graded, Stack, stream
from trainables.devices import Device
from trainables.regressor.model import Grader
from trainables.regressor.training import RegressorTrainer

MOST_COMPARED = 2000


def regressor(job: Job) -> None:
    reads, real = job.stage.reads, job.graded()
    settings, grades = Regressor(**reads["settings"]), digits(reads["validation_grades"])

    def merit(severities: np.ndarray) -> float:
        name = reads["settings"]["checkpoint_metric"]
        return METRICS[name].merit(grading_scores(grades, severities, real.grade_count)[name])

    ranked, labelled = None, None
    if reads.get("use") == "ranking":
        ranked = job.sequences() if job.has("sequences") else real
    elif reads.get("use") == "labelled":
        made = Stack(job.images("sequences"))
        labelled = Graded(made, np.arange(len(made)) % real.grade_count)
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
    )
    curve = job.train(trainer)
    severities = trainer.kept.predictions.numpy()
    with job.result(grading_scores(grades, severities, real.grade_count), precision=trainer.device.precision) as out:
        trainer.save(out)
        np.save(out / "predictions.npy", severities)
        write_json(out / "curve.json", curve)


def predictions(job: Job) -> None:
    data, ([grader], device) = job.graded("images"), _graders(job, job.folders("regressor"))
    severities = device.infer(grader, job.images("images")[0])
    scores = grading_scores(data.grades, severities, data.grade_count)
    job.commit(scores, {"predictions": severities}, precision=device.precision)


def consistency(job: Job) -> None:
    """The judges' view of sequences, or of real images. With several judges, plain names are their mean."""
    grades, (judges, device) = digits(job.stage.reads["grades"]), _graders(job, job.folders("judges"))
    mix = np.bincount(grades)
    if job.has("sequences"):
        sequences = job.sequences()
        order, judged = np.argsort(sequences.stored_levels), []
        for judge in judges:
            tiers = [device.infer(judge, tier).reshape(len(sequences), -1) for tier in job.images("sequences")]
            judged.append(np.concatenate(tiers, axis=1)[:, order])
        each = [consistency_scores(sequences.levels, outputs, mix) for outputs in judged]
        whole_grades = sequences.arrays[0][:MOST_COMPARED]
        scores = {"anatomy": anatomy(whole_grades[:, 0], whole_grades[:, -1])}
    else:
        judged = [device.infer(judge, job.images("images")[0]) for judge in judges]
        each, scores = [judged_scores(grades, outputs, len(mix)) for outputs in judged], {}
    scores |= {name: statistics.fmean(own[name] for own in each) for name in each[0]}
    if len(each) > 1:
        scores |= {f"{name}/judge_{index}": value for index, own in enumerate(each) for name, value in own.items()}
    job.commit(scores, {"judged": np.stack(judged)}, precision=device.precision)


def umap(job: Job) -> None:
    """As many generated images as real ones, since the silhouette depends on the sizes of its two sets."""
    from analysis.manifold import map_together

    seed, generated, real = job.stage.reads["seed"], Stack(job.images("sequences")), job.graded("images")
    levels = np.concatenate([np.tile(own.reads["levels"], own.reads["count"]) for own in job.stage.inputs["sequences"]])
    count = min(len(generated), len(real.images), MOST_COMPARED)
    chosen = stream(seed, "umap").permutation(len(generated))[:count]
    [judge], device = _graders(job, job.folders("judges")[:1])
    features = [device.infer(judge.features, own) for own in (real.images[np.arange(count)], generated[chosen])]
    points, silhouette = map_together(features[0], features[1], seed)
    arrays = {"points": points, "levels": np.concatenate([real.grades[:count], levels[chosen]])}
    job.commit({"silhouette": silhouette}, arrays, precision=device.precision)


def _graders(job: Job, folders: list[Path]) -> tuple[list[Grader], Device]:
    """With the device for all of them, since a stage has one precision."""
    graders = [job.device.place(Grader.load(folder)) for folder in folders]
    return graders, job.device.for_width(min(own.width for own in graders))
