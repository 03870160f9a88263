"""Whole sequences from either generator."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from search_spaces.models import Sampling
from trainables.datasets import Graded, stream
from trainables.devices import Device
from trainables.saving import read_description


class SequenceMaker:
    """A trained generator. A sequence is known by a seed and its number, whichever of its levels are asked for."""

    def __init__(self, folder: Path, settings: Sampling, device: Device) -> None:
        description = read_description(folder)
        self.kind, self.grade_count = description["kind"], description["grade_count"]
        self.image_shape = (description["size"], description["size"], description["channels"])
        self.batch_size = settings.batch_size
        self.sampler: Any
        if self.kind == "csgan":
            from trainables.csgan.sampling import CsganSampler

            self.sampler = CsganSampler(folder, device)
        else:
            from trainables.diffusion.sampling import DiffusionSampler

            self.sampler = DiffusionSampler(folder, settings, device)

    def fill(
        self,
        out: np.ndarray,
        levels: np.ndarray,
        seed: int,
        sources: Callable[[np.ndarray], np.ndarray] | None = None,
        report: Callable[[float], None] | None = None,
    ) -> np.ndarray:
        """Write sequences 0, 1, ... into `out` (sequence, level, *image_shape).

        A csGAN needs `sources`, which gives the real images for an array of sequence numbers.
        """
        total = len(out) * len(levels)
        for start in range(0, total, self.batch_size):
            stop = min(start + self.batch_size, total)
            numbers, columns = np.divmod(np.arange(start, stop), len(levels))
            given = [sources(numbers)] if sources else []
            out[numbers, columns] = self.sampler.images(seed, numbers, levels[columns].astype(float), *given)
            if report:
                report(stop / total)
        return out


def training_sources(real: Graded, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives each sequence number one training image, drawn evenly from the grades."""

    def sources(numbers: np.ndarray) -> np.ndarray:
        return real.images[np.concatenate([real.draw_balanced(1, stream(seed, "source", n)) for n in numbers])]

    return sources
