"""Images at any level from a trained csGAN."""

from pathlib import Path

import numpy as np
import torch

from search_spaces.csgan import Csgan
from search_spaces.models import Sampling
from trainables.csgan.networks import Translator
from trainables.datasets import stream
from trainables.devices import Device, to_pixels
from trainables.levels import interpolate
from trainables.saving import read_description, read_weights


class CsganSampler:
    """Translates real images in one pass, so no setting of `sampling` changes them."""

    def __init__(self, folder: Path, sampling: Sampling, device: Device) -> None:
        description = read_description(folder)
        self.settings = Csgan(**description["settings"])
        self.device = device.for_width(self.settings.width)
        self.translator = Translator(self.settings, description["channels"], description["grade_count"])
        self.translator.load_state_dict(read_weights(folder))
        device.place(self.translator).eval()

    @torch.no_grad()
    def images(self, seed: int, numbers: np.ndarray, levels: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Each source image at its level. A sequence's number fixes its latent code."""
        latents = np.stack([stream(seed, "latent", n).standard_normal(self.settings.latent_size) for n in numbers])
        styles = interpolate(self.translator.mapping(self.device.tensor(latents)), self.device.tensor(levels))
        with self.device.autocast():
            return to_pixels(self.translator.generator(self.device.images(sources), styles))
