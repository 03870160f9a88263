"""The stages that train generators and draw from them."""

from typing import Any

import numpy as np

from search_spaces.models import Csgan, Diffusion, Sampling
from study.stages.job import Job
from study.workspace.arrays import IMAGES, digits, open_array
from study.workspace.files import write_json
from trainables.datasets import Graded, Stack
from trainables.devices import rank, workers
from trainables.generation import SequenceMaker, training_sources


def latents(job: Job) -> None:
    from trainables.diffusion.spaces import LatentSpace

    (images,), vae = job.images("images"), job.weights("vae")
    assert vae
    space = LatentSpace(vae, images.shape[-1], job.device)
    posteriors = []
    for start in range(0, len(images), 64):
        posteriors.append(space.stored_posteriors(images[start : start + 64], job.stage.reads["mirror"]))
        job.report(min(1, (start + 64) / len(images)))
    job.commit(None, {"latents": np.concatenate(posteriors)})


def csgan(job: Job) -> None:
    from trainables.csgan.training import CsganTrainer

    reads = job.stage.reads
    _train(job, CsganTrainer(Csgan(**reads["settings"]), job.graded(), job.device, reads["seed"], reads["mirror"]))


def diffusion(job: Job) -> None:
    from trainables.diffusion.training import DiffusionTrainer

    reads, vae, checkpoint = job.stage.reads, job.weights("vae"), job.weights("unet")
    job.weights("text")  # lies in the checkpoint's folder, once it is on this node

    def stack(name: str) -> Stack:
        return Stack([open_array(folder, "latents.npy") for folder in job.folders(name)] if vae else job.images(name))

    real, synthetic = Graded(stack("train"), digits(reads["grades"])), None
    if job.has("synthetic"):
        made = stack("synthetic")
        cycling = np.arange(len(made)) % real.grade_count  # the csGAN's sequences, one after the other
        synthetic = Graded(made, digits(reads["synthetic_grades"]) if "synthetic_grades" in reads else cycling)
    settings = Diffusion(**reads["settings"], **job.stage.hints["memory"])
    given: dict[str, Any] = {"synthetic": synthetic, "checkpoint": checkpoint, "vae": vae, "mirror": reads["mirror"]}
    _train(job, DiffusionTrainer(settings, real, tuple(reads["shape"]), job.device, reads["seed"], **given))


def sequences(job: Job) -> None:
    reads = job.stage.reads
    settings = Sampling(**reads["settings"], **job.stage.hints["memory"])
    maker = SequenceMaker(job.folders("generator")[0], settings, job.device)
    sources = training_sources(job.graded(), reads["seed"]) if maker.kind == "csgan" else None
    with job.result(precision=maker.sampler.device.precision) as out:
        shape = (reads["count"], len(reads["levels"]), *maker.image_shape)
        images = np.lib.format.open_memmap(out / IMAGES, "w+", np.uint8, shape)
        maker.fill(images, np.array(reads["levels"]), reads["seed"], sources, job.report)
        images.flush()


def _train(job: Job, trainer: Any) -> None:
    curve = job.train(trainer)
    if rank() == 0:
        with job.result(workers=workers(), precision=trainer.device.precision) as out:
            trainer.save(out)
            write_json(out / "curve.json", curve)
