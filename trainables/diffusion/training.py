"""One step of ordinal diffusion training."""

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

from search_spaces.models import Diffusion
from trainables.datasets import Graded, Stack, stream
from trainables.devices import Device, my_share, workers
from trainables.diffusion.denoiser import Denoiser, new_unet
from trainables.diffusion.spaces import PixelSpace
from trainables.ema import Ema
from trainables.optimiser import Optimiser, warm_cosine
from trainables.saving import load_pretrained, save_model


def min_snr_weights(alphas_cumprod: Tensor, gamma: float | None, prediction: str) -> Tensor:
    """Each timestep's loss weight (Hang et al., 2023): min(SNR, gamma) on the clean image, restated for the target."""
    if gamma is None:
        return torch.ones_like(alphas_cumprod)
    snr = alphas_cumprod / (1 - alphas_cumprod)
    if prediction == "epsilon":
        return (gamma / snr).clamp(max=1)  # min(SNR, gamma) / SNR, and 1 where SNR is 0
    return snr.clamp(max=gamma) / (snr + 1 if prediction == "v_prediction" else 1)


def shifted_cosine_betas(shift: float) -> list[float]:
    """The cosine schedule with every SNR divided by shift squared (Hoogeboom et al., 2023)."""
    cosine = DDPMScheduler(beta_schedule="squaredcos_cap_v2").alphas_cumprod.double()
    alphas = F.pad(cosine / (cosine + shift**2 * (1 - cosine)), (1, 0), value=1)
    return (1 - alphas[1:] / alphas[:-1]).tolist()


class DiffusionTrainer:
    """With a `vae`, the data holds `LatentSpace.stored_posteriors`; without one, uint8 images.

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
        self.settings, self.seed, self.steps, self.mirror = settings, seed, settings.steps, mirror
        self.real, self.synthetic, self.shape, self.checkpoint, self.vae = real, synthetic, shape, checkpoint, vae
        self.data = Stack([*real.images.arrays, *(synthetic.images.arrays if synthetic else ())])
        size, channels = shape
        side = size // settings.patch
        self.sample_shape = real.images.shape[3:] if vae else (channels * settings.patch**2, side, side)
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
        self.optimiser = Optimiser(self.denoiser.parameters(), device, settings.learning_rate, 0.01, clip=1)
        self.ema = Ema(self.denoiser, settings.ema, settings.ema_every, settings.ema_on_cpu)
        self.state = {"denoiser": self.denoiser, "optimiser": self.optimiser, "ema": self.ema}

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A global batch's rows of `self.data`, and their grades: even over grades, synthetic at the set ratio."""
        rows = self.real.draw_balanced(self.settings.batch_size, random)
        grades = self.real.grades[rows]
        swapped = random.random(len(rows)) < self.settings.synthetic_ratio
        if self.synthetic:  # from a child stream, so that the ratio changes no other draw
            rows = np.where(swapped, len(self.real.images) + self.synthetic.draw(grades, random.spawn(1)[0]), rows)
        return rows, grades

    def step(self, step: int) -> dict[str, Tensor]:
        settings, random = self.settings, stream(self.seed, "diffusion", step)
        count, mine = settings.batch_size, my_share(settings.batch_size)
        rows, grades = self.draw(random)
        clean = self._clean(rows, random)
        timesteps = random.integers(len(self.loss_weights), size=count)[mine]
        noise = self.device.tensor(random.standard_normal((count, *self.sample_shape), dtype=np.float32)[mine])
        dropped = self.device.tensor((random.random(count) < settings.condition_dropout)[mine])
        weights = self.device.tensor(self.loss_weights.numpy()[timesteps])
        times, levels = self.device.tensor(timesteps), self.device.tensor(grades[mine]).float()
        noisy = self.scheduler.add_noise(clean, noise, times).contiguous(memory_format=torch.channels_last)
        if self.prediction == "v_prediction":
            target = self.scheduler.get_velocity(clean, noise, times)
        else:
            target = noise if self.prediction == "epsilon" else clean

        total, micro = torch.zeros((), device=self.device.where), settings.micro_batch or len(mine)
        for start in range(0, len(mine), micro):
            part = slice(start, start + micro)
            with self.parallel.no_sync() if workers() > 1 and part.stop < len(mine) else nullcontext():
                with self.device.autocast():
                    output = self.parallel(noisy[part], times[part], levels[part], dropped[part])
                loss = ((output - target[part]).square().mean((1, 2, 3)) * weights[part]).sum() / len(mine)
                self.optimiser.backward(loss)
            total += loss.detach()
        self.optimiser.step(warm_cosine(step, self.steps) if settings.schedule == "cosine" else 1)
        self.ema.update(step, last=step + 1 == self.steps)
        return {"loss": total}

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

    def _clean(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        mine = my_share(len(rows))
        taken, mirrored = self.data[rows[mine]], (random.random(len(rows)) < 0.5)[mine] & self.mirror
        if not self.vae:
            taken[mirrored] = taken[mirrored, :, ::-1]
            return PixelSpace(self.settings.patch).encode(self.device.images(taken))
        posterior = taken[np.arange(len(taken)), mirrored.astype(int)]
        spread = random.standard_normal((len(rows), *self.sample_shape), dtype=np.float32)[mine]
        return self.device.tensor(posterior[:, 0] + posterior[:, 1] * spread)


def _public(config: Any) -> dict[str, Any]:
    """A diffusers configuration without its private entries, one of which is the path it was read from."""
    return {name: value for name, value in config.items() if not name.startswith("_")}


def _copy(source: Path, target: Path, *patterns: str) -> None:
    target.mkdir(exist_ok=True)
    for pattern in patterns:
        for file in source.glob(pattern):
            shutil.copyfile(file, target / file.name)
