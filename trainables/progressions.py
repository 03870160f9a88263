"""A trained generator as users call it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from search_spaces.errors import InputError
from search_spaces.models import LevelStep, Sampling
from search_spaces.scale import levels_at
from search_spaces.section import Count, Section, Seed, explained
from trainables.datasets import Graded
from trainables.devices import Device
from trainables.generation import SequenceMaker, training_sources
from trainables.preprocessing import ImageFile, Preprocessing
from trainables.regressor.ensemble import Ensemble

MAX_BYTES = 8_000_000_000


class Request(Section):
    count: Count
    step: LevelStep
    seed: Seed


@dataclass(frozen=True)
class Progression:
    levels: np.ndarray
    """From 0, the mildest grade, to the most severe."""
    images: np.ndarray
    """uint8 (sequence, level, height, width, channel)."""


class Progressions:
    """`sources` are the real images for a generator that edits. `grader` finds the level of an image to edit."""

    def __init__(
        self,
        folder: Path,
        sampling: Sampling,
        preprocessing: Preprocessing,
        device: Device,
        sources: Graded | None = None,
        grader: Ensemble | None = None,
    ) -> None:
        self.maker = SequenceMaker(folder, sampling, device)
        self.kind = self.maker.spec.name
        self.edits_real_images = self.maker.spec.edits_real_images
        self.preprocessing = preprocessing
        self.sources = sources
        self.grader = grader

    def sequences(self, count: int = 4, step: float | str = 0.25, seed: int = 0) -> Progression:
        """Make new sequences over the whole scale. A generator that edits starts each from a training image."""
        made = self._empty(count, step, seed)
        sources = None
        if self.edits_real_images:
            if self.sources is None:
                raise InputError(f"The {self.kind} model changes an existing image. Give it one.")
            sources = training_sources(self.sources, seed)
        self.maker.fill(made.images, made.levels, seed, sources)
        return made

    def from_image(
        self, image: ImageFile, step: float | str = 0.25, count: int = 1, seed: int = 0, level: float | None = None
    ) -> Progression:
        """Make a real image milder and worse.

        A generator that edits makes `count` sequences in different styles. Diffusion makes one, by inversion from the
        image's `level`, which the study's regressor estimates unless it is given.
        """
        pixels = self.preprocessing.read(image)
        if self.edits_real_images:
            made = self._empty(count, step, seed)
            self.maker.fill(made.images, made.levels, seed, lambda numbers: np.stack([pixels] * len(numbers)))
            return made
        if not hasattr(self.maker.sampler, "edit"):
            raise InputError(f"The {self.kind} model cannot start from an image. Leave the image out.")
        if count != 1:
            raise InputError(f"count: {self.kind} makes one sequence from an image, not {count}. Leave it out.")
        made = self._empty(1, step, seed)
        top = self.maker.grade_count - 1
        if level is None and self.grader:
            level = float(self.grader.severities(pixels[None]).mean().clip(0, top))
        if level is None or not 0 <= level <= top:
            raise InputError(
                f"{self.kind.capitalize()} needs the image's own level, from 0 to {top}, and has {level}. Give it."
            )
        made.images[0] = self.maker.sampler.edit(pixels, level, made.levels)
        return made

    def _empty(self, count: int, step: float | str, seed: int) -> Progression:
        with explained():
            request = Request(count=count, step=step, seed=seed)
        levels = np.array(levels_at(request.step, self.maker.grade_count), float)
        shape = (count, len(levels), *self.maker.image_shape)
        if np.prod(shape) > MAX_BYTES:
            raise InputError(f"{count} such sequences take over {MAX_BYTES:,} bytes. Make fewer at a time, by seed.")
        return Progression(levels, np.empty(shape, np.uint8))
