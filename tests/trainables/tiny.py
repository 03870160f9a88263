"""Tiny real trainers."""

import numpy as np

from search_spaces.csgan import Csgan
from search_spaces.diffusion import Diffusion
from search_spaces.models import Regressor
from trainables.csgan.training import CsganTrainer
from trainables.datasets import Graded, Sequences, Stack
from trainables.devices import Device
from trainables.diffusion.spaces import LatentSpace
from trainables.diffusion.training import DiffusionTrainer
from trainables.regressor.training import RegressorTrainer

CPU = Device.choose("fp32", gpu=False)


def brightening(channels=3, grades=3, count=30, seed=0):
    """Noisy images that get brighter with their grade, in two arrays."""
    labels = np.arange(count) % grades
    noise = np.random.default_rng(seed).integers(60, size=(count, 16, 16, channels))
    images = (noise + (180 // (grades - 1) * labels)[:, None, None, None]).astype(np.uint8)
    return Graded(Stack([images[:7], images[7:]]), labels)


def csgan(device=CPU, data=None, **changes):
    sizes = {"width": 8, "max_width": 16, "depth": 1, "bottleneck": 1, "style_size": 4, "batch_size": 4}
    settings = Csgan(**{"steps": 6, "r1_every": 2, "ada_target": 0, **sizes} | changes)
    return CsganTrainer(settings, data or brightening(), device, seed=1)


def diffusion(device=CPU, data=None, checkpoint=None, **changes):
    data = data or brightening()
    shape, vae = data.images.shape[2:], checkpoint and checkpoint / "vae"
    sizes = {"widths": [8, 16], "patch": 2, "batch_size": 4, "pretrained": checkpoint and str(checkpoint)}
    settings = Diffusion(**{"steps": 6, "learning_rate": 1e-3, "schedule": "cosine", **sizes} | changes)
    if vae:
        space = LatentSpace(vae, shape[1], device)
        data = Graded(Stack([space.stored_posteriors(own, True) for own in data.images.arrays]), data.grades)
    return DiffusionTrainer(settings, data, shape, device, seed=1, synthetic=data, checkpoint=checkpoint, vae=vae)


def regressor(device=CPU, data=None, given=None, **changes):
    data = data or brightening()
    images = data.images[np.arange(len(data.images))]
    if given is None:
        given = {
            "ranked": Sequences([images.reshape(-1, data.grade_count, *images.shape[1:])], np.arange(data.grade_count))
        }
    settings = Regressor(
        **{"width": 4, "stages": 2, "steps": 6, "batch_size": 6, "lists": 2, "evaluations": 3} | changes
    )
    return RegressorTrainer(settings, data, images, lambda out: -np.abs(out - data.grades).mean(), device, 1, **given)


TRAINERS = {"csgan": csgan, "diffusion": diffusion, "regressor": regressor}
