"""The stages that train generators and draw from them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from search_spaces.components import GeneratorSpec, resolve
from search_spaces.diffusion import Diffusion
from search_spaces.models import Sampling
from search_spaces.registry import COMPONENTS
from study.stages.job import Job
from study.workspace.arrays import IMAGES, digits, open_array
from study.workspace.files import write_json
from trainables.datasets import Graded, Stack
from trainables.devices import rank, workers
from trainables.generation import SequenceMaker, training_sources
from trainables.saved_components import save_plugin
from trainables.saving import read_description


def latents(job: Job) -> None:
    from trainables.diffusion.spaces import LatentSpace

    (images,) = job.images("images")
    vae = job.weights("vae")
    assert vae
    space = LatentSpace(vae, images.shape[-1], job.device)
    posteriors = []
    for start in range(0, len(images), 64):
        posteriors.append(space.stored_posteriors(images[start : start + 64], job.stage.reads["mirror"]))
        job.report(min(1, (start + 64) / len(images)))
    job.commit(None, {"latents": np.concatenate(posteriors)})


def generator(job: Job) -> None:
    """Train the generator that the stage's kind names."""
    spec = COMPONENTS[job.stage.kind].spec
    assert isinstance(spec, GeneratorSpec)
    reads = job.stage.reads
    settings = spec.settings(**reads["settings"], **job.stage.hints["memory"])
    device = job.device
    torch.manual_seed(reads["seed"])
    if isinstance(settings, Diffusion):
        trainer = _diffusion_trainer(job, spec, settings)
    else:
        trainer = resolve(spec.trainer)(settings, job.graded(), device, reads["seed"], reads["mirror"])
    curve = job.train(trainer)
    if rank() == 0:
        with job.result(workers=workers(), precision=getattr(trainer, "device", device).precision) as out:
            trainer.save(out)
            if COMPONENTS[spec.name].plugin:
                _label_plugins_model(job, out)
            write_json(out / "curve.json", curve)


def _diffusion_trainer(job: Job, spec: GeneratorSpec, settings: Diffusion) -> Any:
    """Diffusion alone may also read pretrained weights, latents and synthetic images."""
    reads = job.stage.reads
    vae = job.weights("vae")
    checkpoint = job.weights("unet")
    job.weights("text")  # lies in the checkpoint's folder, once it is on this node

    def stack(name: str) -> Stack:
        return Stack([open_array(folder, "latents.npy") for folder in job.folders(name)] if vae else job.images(name))

    real = Graded(stack("train"), digits(reads["grades"]))
    synthetic = None
    if job.has("synthetic"):
        made = stack("synthetic")
        cycling = np.arange(len(made)) % real.grade_count  # whole sequences, one after the other
        synthetic = Graded(made, digits(reads["synthetic_grades"]) if "synthetic_grades" in reads else cycling)
    given: dict[str, Any] = {"synthetic": synthetic, "checkpoint": checkpoint, "vae": vae, "mirror": reads["mirror"]}
    return resolve(spec.trainer)(settings, real, tuple(reads["shape"]), job.device, reads["seed"], **given)


def _label_plugins_model(job: Job, folder: Path) -> None:
    """Add to what a plug-in saved all that `SequenceMaker` needs, so that its author need not."""
    real = job.graded()
    size, channels = real.images.shape[2:]
    label = {"kind": job.stage.kind, "size": size, "channels": channels, "grade_count": real.grade_count}
    saved = read_description(folder) if (folder / "model.json").exists() else {}
    write_json(folder / "model.json", {"settings": job.stage.reads["settings"]} | saved | label)
    save_plugin(folder, job.stage.kind)


def sequences(job: Job) -> None:
    reads = job.stage.reads
    settings = Sampling(**reads["settings"], **job.stage.hints["memory"])
    maker = SequenceMaker(job.folders("generator")[0], settings, job.device)
    sources = training_sources(job.graded(), reads["seed"]) if maker.spec.edits_real_images else None
    with job.result(precision=getattr(maker.sampler, "device", job.device).precision) as out:
        shape = (reads["count"], len(reads["levels"]), *maker.image_shape)
        images = np.lib.format.open_memmap(out / IMAGES, "w+", np.uint8, shape)
        maker.fill(images, np.array(reads["levels"]), reads["seed"], sources, job.report)
        images.flush()
