"""One step of the regressor: its loss on graded images, plus ListNet on sequences."""

import copy
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from search_spaces.models import Regressor
from trainables.classic_augmentation import augment, draw_changes
from trainables.datasets import Graded, Sequences, stream
from trainables.devices import Device
from trainables.optimiser import Optimiser, warm_cosine
from trainables.regressor.losses import listnet
from trainables.regressor.model import Grader
from trainables.saved_components import save_plugin
from trainables.saving import save_model


class Kept(nn.Module):
    """The weights that have done best on validation so far, with their score and predictions."""

    def __init__(self, grader: Grader, validation_size: int) -> None:
        super().__init__()
        self.grader = copy.deepcopy(grader).cpu()
        self.score = nn.Buffer(torch.tensor(-math.inf, dtype=torch.float64))
        self.predictions = nn.Buffer(torch.zeros(validation_size))


class RegressorTrainer:
    """Trains a grader step by step, and keeps the weights that do best on the validation images.

    `ranked` holds the lists for ListNet: generated sequences, or real images to draw one per grade from.
    `labelled` images join the graded ones. `score` rates predictions for the `validation` images; higher is better.
    """

    def __init__(
        self,
        settings: Regressor,
        real: Graded,
        validation: np.ndarray,
        score: Callable[[np.ndarray], float],
        device: Device,
        seed: int,
        *,
        ranked: Sequences | Graded | None = None,
        labelled: Graded | None = None,
        pretrained: Path | None = None,
        mirror: bool = True,
        loss_settings: Mapping[str, Any] = {},
    ) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = settings.steps
        self.mirror = mirror
        self.real = real
        self.ranked = ranked
        self.labelled = labelled
        self.validation = validation
        self.score = score
        torch.manual_seed(seed)
        size, channels = real.images.shape[2:]
        self.grader = device.place(Grader(settings, size, channels, real.grade_count, pretrained, loss_settings))
        self.device = device.for_width(self.grader.width)
        self.optimiser = Optimiser(self.grader.parameters(), device, settings.learning_rate, settings.weight_decay)
        self.kept = Kept(self.grader, len(validation))
        self.state = {"grader": self.grader, "optimiser": self.optimiser, "kept": self.kept}

    def step(self, step: int) -> dict[str, Tensor]:
        # Real draws have a stream of their own, so the baseline sees exactly the same ones.
        images, grades = self.graded_batch(self.real, stream(self.seed, "real", step))
        extra_stream = stream(self.seed, "extra", step)
        if self.labelled is not None:
            more_images, more_grades = self.graded_batch(self.labelled, extra_stream)
            images = torch.cat([images, more_images])
            grades = torch.cat([grades, more_grades])
        if self.ranked is not None:
            lists, levels = self._lists(self.ranked, extra_stream)
            images = torch.cat([images, lists])
        with self.device.autocast():
            outputs = self.grader.outputs(images)
        total = self.grader.loss(outputs[: len(grades)], grades.long())
        losses = {self.settings.loss: total}
        if self.ranked is not None:
            severities = self.grader.loss.severity(outputs[len(grades) :])
            losses["listnet"] = listnet(severities.view(-1, len(levels)), levels)
            total = total + self.settings.listnet_weight * losses["listnet"]
        self.optimiser.backward(total)
        self.optimiser.step(warm_cosine(step, self.steps))
        if self._is_evaluated_after(step):
            self._keep_if_best()
        return losses

    def save(self, folder: Path) -> None:
        save_model(folder, self.grader.description, self.kept.grader.state_dict())
        save_plugin(folder, self.settings.loss)

    def graded_batch(self, data: Graded, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = data.draw_balanced(self.settings.batch_size, random)
        return self._augmented(data.images[rows], 1, random), self.device.tensor(data.grades[rows]).float()

    def _lists(self, ranked: Sequences | Graded, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Draw the lists for ListNet. Return their images, one list after another, and the levels that they share."""
        if isinstance(ranked, Graded):
            levels = np.arange(ranked.grade_count)
            rows = ranked.draw(np.tile(levels, self.settings.lists), random)
            images = self._augmented(ranked.images[rows], 1, random)
        else:
            levels = ranked.levels
            pixels = np.concatenate(ranked[random.integers(len(ranked), size=self.settings.lists)])
            images = self._augmented(pixels, len(levels), random)
        return images, self.device.tensor(levels).float()

    def _augmented(self, pixels: np.ndarray, together: int, random: np.random.Generator) -> Tensor:
        """Each run of `together` images gets one change, so that a sequence still differs in severity alone."""
        images = self.device.images(pixels)
        if not self.settings.classic_augmentation:
            return images
        changes = draw_changes(len(pixels) // together, random, self.mirror).repeat(together, axis=0)
        return augment(images, self.device.tensor(changes))

    def _is_evaluated_after(self, step: int) -> bool:
        """True at `settings.evaluations` evenly spaced steps, of which the last ends the training."""
        evaluations = self.settings.evaluations
        return (step + 1) * evaluations // self.steps > step * evaluations // self.steps

    def _keep_if_best(self) -> None:
        predictions = self.device.infer(self.grader.eval(), self.validation)
        self.grader.train()
        if not np.isfinite(predictions).all():
            raise FloatingPointError("training diverged: the regressor's output is not finite; lower the learning rate")
        score = self.score(predictions)
        if score >= self.kept.score:
            self.kept.grader.load_state_dict(self.grader.state_dict())
            self.kept.score.fill_(score)
            self.kept.predictions.copy_(torch.from_numpy(predictions))
