"""Images at any level from a trained diffusion model, from noise or from a real image."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DDPMScheduler, DPMSolverMultistepScheduler, UNet2DConditionModel
from torch import Tensor

from search_spaces.models import Sampling
from trainables.datasets import stream
from trainables.devices import Device, to_pixels
from trainables.diffusion.denoiser import Denoiser
from trainables.diffusion.spaces import LatentSpace, PixelSpace
from trainables.saving import read_description, read_weights

INVERSION_STEPS = 50
# Inversion takes the detail that the model cannot draw for noise of this size. From less, it blows that detail up.
INVERSION_NOISE = 0.15


def cubic_timesteps(steps: int, total: int) -> list[int]:
    """Return distinct timesteps from the last down, which lie closer together as the noise falls.

    A few evenly spaced steps would end at a noise that leaves a small model's images mottled.
    """
    return [left - 1 + round((total - steps) * (left / steps) ** 3) for left in range(steps, 0, -1)]


class DiffusionSampler:
    """A trained diffusion model, loaded from its folder to make or edit images."""

    def __init__(self, folder: Path, settings: Sampling, device: Device) -> None:
        description = read_description(folder)
        self.settings = settings
        self.device = device.for_width(description["unet"]["block_out_channels"][0])
        self.schedule = description["scheduler"]
        self.sample_shape = description["sample_shape"]
        # DDPM filled in its own spacing, "leading", where the checkpoint had none. Each solver is to fill in its own.
        if self.schedule["timestep_spacing"] == "leading" and not description.get("states_its_spacing"):
            del self.schedule["timestep_spacing"]
        with torch.device("meta"):  # skips initialising weights that are about to be replaced
            unet = UNet2DConditionModel.from_config(description["unet"])
        self.denoiser = Denoiser(unet, description["embedder"], description["grade_count"], folder)
        self.denoiser.load_state_dict(read_weights(folder), assign=True)
        self.device.freeze(self.denoiser)
        self.space: LatentSpace | PixelSpace = PixelSpace(description["patch"])
        if (folder / "vae").exists():
            self.space = LatentSpace(folder / "vae", description["channels"], device)

    @torch.no_grad()
    def images(self, seed: int, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Make one image per level. A sequence's number fixes all its noise, and so its anatomy."""
        return to_pixels(self.space.decode(self.denoised(seed, numbers, levels)))

    @torch.no_grad()
    def denoised(self, seed: int, numbers: np.ndarray, levels: np.ndarray) -> Tensor:
        seeds = [int(stream(seed, "noise", number).integers(2**62)) for number in numbers]
        generators = [torch.Generator().manual_seed(noise_seed) for noise_seed in seeds]
        sample = torch.stack([torch.randn(self.sample_shape, generator=generator) for generator in generators])
        sample = sample.to(self.device.where)
        level_tensor = self.device.tensor(levels)
        solver = self._solver()
        for timestep in solver.timesteps:
            output = self._guided(sample, timestep, level_tensor, self.settings.guidance_scale)
            sample = solver.step(output, timestep, sample, generator=generators).prev_sample
        return sample

    @torch.no_grad()
    def edit(self, pixels: np.ndarray, level: float, levels: np.ndarray) -> np.ndarray:
        """Move a real image to other levels: DDIM runs it to noise at its own level, and back at each of the others.

        Both ways are unguided. Guidance on the way back would change the image at its own level too.
        """
        sample = self.space.encode(self.device.images(pixels[None]))
        alphas = DDPMScheduler.from_config(self.schedule).alphas_cumprod
        first = int((1 - alphas < INVERSION_NOISE**2).sum())
        timesteps = torch.linspace(first, len(alphas) - 1, INVERSION_STEPS + 1).long()[:-1]
        signal = alphas[first].sqrt()
        noise = self._walk(sample * signal, alphas, timesteps, np.array([level]))
        edited = []
        for start in range(0, len(levels), self.settings.batch_size):
            batch_levels = levels[start : start + self.settings.batch_size]
            sample = self._walk(noise.expand(len(batch_levels), -1, -1, -1), alphas, timesteps.flip(0), batch_levels)
            edited.append(to_pixels(self.space.decode(sample / signal)))
        return np.concatenate(edited)

    def _walk(self, sample: Tensor, alphas: Tensor, timesteps: Tensor, levels: np.ndarray) -> Tensor:
        """Run deterministic DDIM in either direction. The model is asked at each step's noisier end, both ways."""
        level_tensor = self.device.tensor(levels.astype(float))
        for now, after in pairwise(timesteps):
            output = self._guided(sample, max(now, after), level_tensor, 1)
            signal = alphas[now].sqrt()
            spread = (1 - alphas[now]).sqrt()
            if self.schedule["prediction_type"] == "epsilon":
                noise = output
                clean = (sample - spread * noise) / signal
            else:
                is_clean = self.schedule["prediction_type"] == "sample"
                clean = output if is_clean else signal * sample - spread * output
                noise = (sample - signal * clean) / spread
            sample = alphas[after].sqrt() * clean + (1 - alphas[after]).sqrt() * noise
        return sample

    def _solver(self) -> Any:
        kind = DDPMScheduler if self.settings.solver == "ddpm" else DPMSolverMultistepScheduler
        solver = kind.from_config(self.schedule)
        if self.settings.solver == "dpm_cubic":
            solver.set_timesteps(timesteps=cubic_timesteps(self.settings.steps, solver.config.num_train_timesteps))
        else:
            solver.set_timesteps(self.settings.steps)
        return solver

    def _guided(self, sample: Tensor, timestep: Tensor, levels: Tensor, scale: float) -> Tensor:
        """Return the model's output under classifier-free guidance. A scale of 1 needs no unconditional pass."""
        passes = 1 if scale == 1 else 2
        dropped = torch.arange(passes * len(sample), device=sample.device) >= len(sample)
        batch = sample.repeat(passes, 1, 1, 1).contiguous(memory_format=torch.channels_last)
        with self.device.autocast():
            output = self.denoiser(batch, timestep, levels.repeat(passes), dropped)
        if passes == 1:
            return output
        conditional, null = output.chunk(2)
        return null + scale * (conditional - null)
