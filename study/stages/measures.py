"""The stages that compare generated images with real ones."""

import numpy as np

from analysis.likeness import memorisation_scores, thumbnails
from analysis.quality import quality_scores
from study.stages.job import Job
from study.workspace.arrays import digits, open_array


def features(job: Job) -> None:
    """Store the features that a metric's network finds in the images."""
    from analysis.features import extract

    folder = job.weights("weights")
    assert folder
    extracted = extract(job.stage.reads["family"], folder, job.images("images")[0], job.device.where)
    job.commit(None, {"features": extracted}, precision="fp32")


def quality(job: Job) -> None:
    """Score the candidates against real images, grade by grade.

    The candidates are generated images at whole grades or, for the real-against-real floor, training images.
    """
    reads = job.stage.reads
    real = _stored_features(job, "real")
    candidates = _stored_features(job, "candidates")
    real_grades = digits(reads["grades"])
    scale = range(real_grades.max() + 1)
    if "candidate_grades" in reads:
        candidate_grades = digits(reads["candidate_grades"])
    else:
        candidate_grades = np.arange(len(candidates)) % len(scale)
    candidates_by_grade = [candidates[candidate_grades == grade] for grade in scale]
    real_by_grade = [real[real_grades == grade] for grade in scale]
    job.commit(quality_scores(reads["family"], candidates_by_grade, real_by_grade, reads["most"]))


def memorisation(job: Job) -> None:
    """Score how close generated images lie to training images, beside real images that were not trained on."""
    sets = [np.concatenate(list(map(thumbnails, job.images(name)))) for name in ("generated", "unseen", "train")]
    job.commit(memorisation_scores(*sets))


def _stored_features(job: Job, name: str) -> np.ndarray:
    return np.concatenate([open_array(folder, "features.npy") for folder in job.folders(name)])
