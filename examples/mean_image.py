"""A generator as a plug-in: it learns each grade's mean image, and draws noisy blends of neighbouring grades.

It is as simple as a generator can be, and no method to use. Choose it with `augmentation.source: mean_image`.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from study.plugins import (
    Count,
    Device,
    GeneratorSpec,
    Graded,
    Optimiser,
    Positive,
    Sampling,
    Section,
    Weight,
    average_over_workers,
    my_share,
    read_description,
    read_weights,
    register,
    save_model,
    stream,
    to_pixels,
)


class MeanImage(Section):
    """The mean-image generator."""

    steps: Count = 200
    """Optimiser steps."""
    batch_size: Count = 32
    """Images per step, over all workers."""
    learning_rate: Positive = 0.05
    """AdamW's rate."""
    noise: Weight = 0.1
    """The deviation of the noise that sets one sequence apart from another."""


class MeanImageTrainer:
    def __init__(self, settings: MeanImage, real: Graded, device: Device, seed: int, mirror: bool) -> None:
        self.settings = settings
        self.real = real
        self.device = device
        self.seed = seed
        self.steps = settings.steps
        height, width, channels = real.images.shape[1:]
        means = nn.Parameter(torch.zeros(real.grade_count, channels, height, width, device=device.where))
        self.model = nn.ParameterDict({"means": means})
        self.optimiser = Optimiser(self.model.parameters(), device, settings.learning_rate, weight_decay=0)
        self.state = {"model": self.model, "optimiser": self.optimiser}  # all that a checkpoint must hold

    def step(self, step: int) -> dict[str, Tensor]:
        batch_size = self.settings.batch_size
        rows = self.real.draw_balanced(batch_size, stream(self.seed, "batch", step))[my_share(batch_size)]
        means = self.model["means"]
        images = self.device.images(self.real.images[rows])
        loss = nn.functional.mse_loss(means[self.device.tensor(self.real.grades[rows])], images)
        self.optimiser.backward(loss)
        average_over_workers([means.grad])
        self.optimiser.step()
        return {"mse": loss}

    def save(self, folder: Path) -> None:
        save_model(folder, {"noise": self.settings.noise}, self.model.state_dict())


class MeanImageSampler:
    def __init__(self, folder: Path, sampling: Sampling, device: Device) -> None:
        self.means = read_weights(folder)["means"]
        self.noise = read_description(folder)["noise"]

    def images(self, seed: int, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        nearness = (1 - np.abs(levels[:, None] - np.arange(len(self.means)))).clip(min=0)
        blends = torch.tensordot(torch.tensor(nearness, dtype=torch.float32), self.means, dims=1)
        noise = np.stack([stream(seed, "noise", number).standard_normal(blends.shape[1:]) for number in numbers])
        return to_pixels(blends + self.noise * torch.from_numpy(noise))


register(
    GeneratorSpec(
        name="mean_image",
        settings=MeanImage,
        trainer=MeanImageTrainer,
        sampler=MeanImageSampler,
        edits_real_images=False,
    )
)
