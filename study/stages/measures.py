"""The stages that compare generated images with real ones."""

import numpy as np

from analysis.likeness import memorisation_scores, thumbnails
from analysis.quality import quality_scores
from study.stages.job import Job
from study.workspace.arrays import digits, open_array


def features(job: Job) -> None:
    from analysis.features import extract

    folder = job.weights("weights")
    assert folder
    found = extract(job.stage.reads["family"], folder, job.images("images")[0], job.device.where)
    job.commit(None, {"features": found}, precision="fp32")


def quality(job: Job) -> None:
    """The candidates are generated whole grades or, for the real-against-real floor, training images."""
    reads = job.stage.reads
    real, candidates = (
        np.concatenate([open_array(folder, "features.npy") for folder in job.folders(name)])
        for name in ("real", "candidates")
    )
    grades = digits(reads["grades"])
    scale = range(grades.max() + 1)
    theirs = (
        digits(reads["candidate_grades"]) if "candidate_grades" in reads else np.arange(len(candidates)) % len(scale)
    )
    by_grade = [candidates[theirs == grade] for grade in scale], [real[grades == grade] for grade in scale]
    job.commit(quality_scores(reads["family"], *by_grade, reads["most"]))


def memorisation(job: Job) -> None:
    sets = [np.concatenate(list(map(thumbnails, job.images(name)))) for name in ("generated", "unseen", "train")]
    job.commit(memorisation_scores(*sets))
