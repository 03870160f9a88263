"""Diffusion works in one of two spaces: folded pixels, or a frozen VAE's latents."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.devices import Device
from trainables.saving import load_pretrained


class PixelSpace:
    """In this space, each square of `patch` pixels a side is folded into channels."""

    def __init__(self, patch: int) -> None:
        self.patch = patch

    def encode(self, images: Tensor) -> Tensor:
        return F.pixel_unshuffle(images, self.patch)

    def decode(self, samples: Tensor) -> Tensor:
        return F.pixel_shuffle(samples, self.patch)


class LatentSpace:
    """This space holds latents, scaled as the U-Net expects them. Grey images pass through the VAE as RGB."""

    def __init__(self, folder: Path, channels: int, device: Device) -> None:
        from diffusers import AutoencoderKL

        self.vae = device.freeze(load_pretrained(AutoencoderKL, folder))
        self.channels = channels
        self.device = device
        self.scale = self.vae.config.scaling_factor

    def posterior(self, images: Tensor) -> Tensor:
        """Return the latents' mean and deviation, (batch, 2, channel, height, width)."""
        gaussian = self.vae.encode(images.expand(-1, 3, -1, -1)).latent_dist
        return torch.stack([gaussian.mean, gaussian.std], dim=1).float() * self.scale

    def stored_posteriors(self, pixels: np.ndarray, mirror: bool) -> np.ndarray:
        """Return the posteriors that training draws from.

        Their shape is (image, as it is or mirrored, 2, channel, height, width).
        """
        views = [pixels, pixels[:, :, ::-1]] if mirror else [pixels]
        return np.stack([self.device.infer(self.posterior, view, batch_size=16) for view in views], axis=1)

    def encode(self, images: Tensor) -> Tensor:
        with self.device.autocast():
            return self.posterior(images)[:, 0]

    def decode(self, samples: Tensor) -> Tensor:
        # The decoder's activations are far larger than the U-Net's, so it takes fewer images at once.
        with self.device.autocast():
            images = torch.cat([self.vae.decode(chunk / self.scale).sample.float() for chunk in samples.split(8)])
        return images.mean(1, keepdim=True) if self.channels == 1 else images
