"""Whole sequences from any generator."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from search_spaces.components import GeneratorSpec, resolve
from search_spaces.errors import InputError
from search_spaces.models import Sampling
from trainables.datasets import Graded, stream
from trainables.devices import Device
from trainables.saved_components import saved_spec
from trainables.saving import read_description


class Sampler(Protocol):
    """A trained generator. One that starts from noise may also have `edit(pixels, level, levels)` for real images."""

    def images(self, seed: int, numbers: np.ndarray, levels: np.ndarray, *sources: np.ndarray) -> np.ndarray:
        """Return a uint8 image (height, width, channel) for each pair of a sequence's number and a level.

        All randomness must follow from the seed and the number, since a sequence's levels are made in separate calls.
        A generator that edits real images is also given the array of those.
        """


class SequenceMaker:
    """A trained generator. A sequence is known by a seed and its number, whichever of its levels are asked for."""

    def __init__(self, folder: Path, settings: Sampling, device: Device) -> None:
        description = read_description(folder)
        spec = saved_spec(folder, description["kind"])
        assert isinstance(spec, GeneratorSpec)
        self.spec = spec
        self.grade_count = description["grade_count"]
        self.image_shape = (description["size"], description["size"], description["channels"])
        self.batch_size = settings.batch_size
        self.sampler: Sampler = resolve(spec.sampler)(folder, settings, device)

    @torch.no_grad()
    def fill(
        self,
        out: np.ndarray,
        levels: np.ndarray,
        seed: int,
        sources: Callable[[np.ndarray], np.ndarray] | None = None,
        report: Callable[[float], None] | None = None,
    ) -> np.ndarray:
        """Write sequences 0, 1, ... into `out` (sequence, level, *image_shape).

        A generator that edits real images needs `sources`, which gives them for an array of sequence numbers.
        """
        total = len(out) * len(levels)
        for start in range(0, total, self.batch_size):
            stop = min(start + self.batch_size, total)
            numbers, columns = np.divmod(np.arange(start, stop), len(levels))
            given = [sources(numbers)] if sources else []
            images = self.sampler.images(seed, numbers, levels[columns].astype(float), *given)
            self._require_pixels(images, len(numbers))
            out[numbers, columns] = images
            if report:
                report(stop / total)
        return out

    def _require_pixels(self, images: np.ndarray, count: int) -> None:
        """Refuse what numpy would silently broadcast or truncate."""
        expected = (count, *self.image_shape)
        if images.dtype != np.uint8 or images.shape != expected:
            raise InputError(
                f"The sampler of {self.spec.name} must return uint8 of shape {expected}, but returned {images.dtype} "
                f"of shape {tuple(images.shape)}. `to_pixels` converts a tensor."
            )


def training_sources(real: Graded, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives each sequence number one training image, drawn evenly from the grades."""

    def sources(numbers: np.ndarray) -> np.ndarray:
        rows = [real.draw_balanced(1, stream(seed, "source", number)) for number in numbers]
        return real.images[np.concatenate(rows)]

    return sources
