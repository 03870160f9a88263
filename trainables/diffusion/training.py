"""Train the ordinal diffusion model, one step at a time."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler, UNet2DConditionModel
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from search_spaces.diffusion import Diffusion
from trainables.datasets import Graded, Stack, stream
from trainables.devices import Device, my_share, workers
from trainables.diffusion.denoiser import Denoiser, new_unet
from trainables.diffusion.spaces import PixelSpace
from trainables.ema import Ema
from trainables.optimiser import Optimiser, warm_cosine
from trainables.saving import load_pretrained, save_model


def min_snr_weights(alphas_cumprod: Tensor, gamma: float | None, prediction: str) -> Tensor:
    """Return each timestep's loss weight (Hang et al., 2023).

    It is min(SNR, gamma) on the clean image, restated for the target.
    """
    if gamma is None:
        return torch.ones_like(alphas_cumprod)
    snr = alphas_cumprod / (1 - alphas_cumprod)
    if prediction == "epsilon":
        return (gamma / snr).clamp(max=1)  # min(SNR, gamma) / SNR, and 1 where SNR is 0
    if prediction == "v_prediction":
        return snr.clamp(max=gamma) / (snr + 1)
    return snr.clamp(max=gamma)


def shifted_cosine_betas(shift: float) -> list[float]:
    """Return the cosine schedule with every SNR divided by shift squared (Hoogeboom et al., 2023)."""
    cosine = DDPMScheduler(beta_schedule="squaredcos_cap_v2").alphas_cumprod.double()
    shifted = cosine / (cosine + shift**2 * (1 - cosine))
    alphas_cumprod = F.pad(shifted, (1, 0), value=1)
    return (1 - alphas_cumprod[1:] / alphas_cumprod[:-1]).tolist()


class DiffusionTrainer:
    """This trains the denoiser on real images and perhaps synthetic ones, as a `Trainer` for the loop.

    With a `vae`, the data holds `LatentSpace.stored_posteriors`; without one, uint8 images.
    `shape` is the images' (size, channels), and `checkpoint` a Stable Diffusion folder to start from.
    """

    def __init__(
        self,
        settings: Diffusion,
        real: Graded,
        shape: tuple[int, int],
        device: Device,
        seed: int,
        *,
        synthetic: Graded | None = None,
        checkpoint: Path | None = None,
        vae: Path | None = None,
        mirror: bool = True,
    ) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = settings.steps
        self.mirror = mirror
        self.real = real
        self.synthetic = synthetic
        self.shape = shape
        self.checkpoint = checkpoint
        self.vae = vae
        synthetic_arrays = synthetic.images.arrays if synthetic else ()
        self.data = Stack([*real.images.arrays, *synthetic_arrays])
        if vae:
            self.sample_shape = real.images.shape[3:]
        else:
            size, channels = shape
            side = size // settings.patch
            self.sample_shape = (channels * settings.patch**2, side, side)
        torch.manual_seed(seed)
        if checkpoint:
            unet = load_pretrained(UNet2DConditionModel, checkpoint / "unet")
            self.scheduler = DDPMScheduler.from_pretrained(checkpoint / "scheduler", clip_sample=False)
        else:
            unet = new_unet(settings, self.sample_shape[0])
            self.scheduler = DDPMScheduler(
                trained_betas=shifted_cosine_betas(settings.noise_shift),
                prediction_type=settings.prediction,
                timestep_spacing="trailing",
                clip_sample=not vae,
            )
        self.device = device.for_width(unet.config.block_out_channels[0])
        if settings.gradient_checkpointing:
            unet.enable_gradient_checkpointing()
        self.denoiser = device.place(Denoiser(unet, settings.embedder, real.grade_count, checkpoint)).train()
        self.parallel: Any = self.denoiser
        if workers() > 1:
            self.parallel = DistributedDataParallel(self.denoiser, gradient_as_bucket_view=True)
        self.prediction = self.scheduler.config.prediction_type
        self.loss_weights = min_snr_weights(self.scheduler.alphas_cumprod, settings.min_snr_gamma, self.prediction)
        self.optimiser = Optimiser(
            self.denoiser.parameters(), device, settings.learning_rate, weight_decay=0.01, clip=1
        )
        self.ema = Ema(self.denoiser, settings.ema, settings.ema_every, settings.ema_on_cpu)
        self.state = {"denoiser": self.denoiser, "optimiser": self.optimiser, "ema": self.ema}

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw a global batch's rows of `self.data`, and their grades: even over grades, synthetic at the set ratio."""
        rows = self.real.draw_balanced(self.settings.batch_size, random)
        grades = self.real.grades[rows]
        is_synthetic = random.random(len(rows)) < self.settings.synthetic_ratio
        if self.synthetic:
            # These come from a child stream, so that the ratio changes no other draw.
            child_stream = random.spawn(1)[0]
            synthetic_rows = len(self.real.images) + self.synthetic.draw(grades, child_stream)
            rows = np.where(is_synthetic, synthetic_rows, rows)
        return rows, grades

    def step(self, step: int) -> dict[str, Tensor]:
        settings = self.settings
        random = stream(self.seed, "diffusion", step)
        worker_rows = my_share(settings.batch_size)
        rows, grades = self.draw(random)
        clean = self._clean_samples(rows, random)
        drawn_timesteps = random.integers(len(self.loss_weights), size=settings.batch_size)[worker_rows]
        drawn_noise = random.standard_normal((settings.batch_size, *self.sample_shape), dtype=np.float32)[worker_rows]
        drawn_dropout = random.random(settings.batch_size)[worker_rows]

        noise = self.device.tensor(drawn_noise)
        dropped = self.device.tensor(drawn_dropout < settings.condition_dropout)
        weights = self.device.tensor(self.loss_weights.numpy()[drawn_timesteps])
        timesteps = self.device.tensor(drawn_timesteps)
        levels = self.device.tensor(grades[worker_rows]).float()
        noisy = self.scheduler.add_noise(clean, noise, timesteps).contiguous(memory_format=torch.channels_last)
        if self.prediction == "v_prediction":
            target = self.scheduler.get_velocity(clean, noise, timesteps)
        elif self.prediction == "epsilon":
            target = noise
        else:
            target = clean

        total_loss = torch.zeros((), device=self.device.where)
        micro_batch_size = settings.micro_batch or len(worker_rows)
        for start in range(0, len(worker_rows), micro_batch_size):
            micro_batch = slice(start, start + micro_batch_size)
            # The workers exchange their gradients once, with the last micro-batch.
            defers_exchange = workers() > 1 and micro_batch.stop < len(worker_rows)
            with self.parallel.no_sync() if defers_exchange else nullcontext():
                with self.device.autocast():
                    output = self.parallel(
                        noisy[micro_batch], timesteps[micro_batch], levels[micro_batch], dropped[micro_batch]
                    )
                errors = (output - target[micro_batch]).square().mean((1, 2, 3))
                loss = (errors * weights[micro_batch]).sum() / len(worker_rows)
                self.optimiser.backward(loss)
            total_loss += loss.detach()
        rate_factor = warm_cosine(step, self.steps) if settings.schedule == "cosine" else 1
        self.optimiser.step(rate_factor)
        self.ema.update(step, last=step + 1 == self.steps)
        return {"loss": total_loss}

    def save(self, folder: Path) -> None:
        """Write all that sampling needs, the frozen parts included, so that the folder works anywhere."""
        description = {
            "kind": "diffusion",
            "unet": _public(self.denoiser.unet.config),
            "scheduler": _public(self.scheduler.config),
            "states_its_spacing": "timestep_spacing" not in self.scheduler.config.get("_use_default_values", ()),
            "embedder": self.settings.embedder,
            "patch": self.settings.patch,
            "sample_shape": self.sample_shape,
            "size": self.shape[0],
            "channels": self.shape[1],
            "grade_count": self.real.grade_count,
        }
        save_model(folder, description, self.ema.weights())
        if self.vae:
            _copy(self.vae, folder / "vae", "config.json", "diffusion_pytorch_model.safetensors")
        if self.checkpoint and self.settings.embedder == "clip":
            _copy(self.checkpoint / "text_encoder", folder / "text_encoder", "config.json", "model.safetensors")
            _copy(self.checkpoint / "tokenizer", folder / "tokenizer", "*.json", "*.txt")

    def _clean_samples(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """Return this worker's share of the rows, without noise, as folded pixels or as draws from the posteriors."""
        worker_rows = my_share(len(rows))
        stored = self.data[rows[worker_rows]]
        mirrored = (random.random(len(rows)) < 0.5)[worker_rows] & self.mirror
        if not self.vae:
            stored[mirrored] = stored[mirrored, :, ::-1]
            return PixelSpace(self.settings.patch).encode(self.device.images(stored))
        posterior = stored[np.arange(len(stored)), mirrored.astype(int)]
        mean = posterior[:, 0]
        deviation = posterior[:, 1]
        standard_normal = random.standard_normal((len(rows), *self.sample_shape), dtype=np.float32)[worker_rows]
        return self.device.tensor(mean + deviation * standard_normal)


def _public(config: Any) -> dict[str, Any]:
    """Return a diffusers configuration without its private entries, one of which is the path it was read from."""
    return {name: value for name, value in config.items() if not name.startswith("_")}


def _copy(source: Path, target: Path, *patterns: str) -> None:
    target.mkdir(exist_ok=True)
    for pattern in patterns:
        for file in source.glob(pattern):
            shutil.copyfile(file, target / file.name)
