"""diffusers' usual fine-tuning loop, and its DDPM sampling with guidance."""

from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from diffusers.optimization import get_scheduler
from diffusers.training_utils import EMAModel, compute_snr
from torch import Tensor

from benchmarks.stock.loading import batches
from search_spaces.diffusion import Diffusion
from trainables.diffusion.denoiser import new_unet
from trainables.diffusion.embedders import OrdinalEmbedder
from trainables.diffusion.training import shifted_cosine_betas

GRADES, DDPM_STEPS = 4, 50


class StockDiffusion:
    def __init__(self, settings: Diffusion, size: int, device: torch.device) -> None:
        self.settings, self.device = settings, device
        vae = settings.vae or (settings.pretrained and Path(settings.pretrained, "vae"))
        self.vae = AutoencoderKL.from_pretrained(vae).requires_grad_(False).to(device) if vae else None
        self.shape = (4, size // 8, size // 8) if vae else (3 * settings.patch**2, *[size // settings.patch] * 2)
        if settings.pretrained:
            self.unet = UNet2DConditionModel.from_pretrained(settings.pretrained, subfolder="unet").to(device)
            self.scheduler = DDPMScheduler.from_pretrained(
                settings.pretrained, subfolder="scheduler", clip_sample=False
            )
        else:
            self.unet = new_unet(settings, self.shape[0]).to(device)
            self.scheduler = DDPMScheduler(
                trained_betas=shifted_cosine_betas(settings.noise_shift),
                prediction_type=settings.prediction,
                timestep_spacing="trailing",
                clip_sample=not vae,
            )
        self.embedder = OrdinalEmbedder(GRADES, self.unet.config.cross_attention_dim, additive=True).to(device)
        self.weights = [*self.unet.parameters(), *self.embedder.parameters()]

    def prepare(self, folder: Path, workers: int) -> "StockDiffusion":
        settings = self.settings
        self.batches = batches(folder, settings.batch_size, workers)
        self.optimiser = torch.optim.AdamW(self.weights, settings.learning_rate)
        self.rates = get_scheduler(
            settings.schedule, self.optimiser, num_warmup_steps=settings.steps // 10, num_training_steps=settings.steps
        )
        self.ema = EMAModel(self.weights, settings.ema)
        self.unet.train()
        return self

    def step(self, _: int) -> None:
        images, grades = (tensor.to(self.device) for tensor in next(self.batches))
        if self.vae:
            clean = self.vae.encode(images).latent_dist.sample() * self.vae.config.scaling_factor
        else:
            clean = F.pixel_unshuffle(images, self.settings.patch)
        noise, times = torch.randn_like(clean), torch.randint(1000, grades.shape, device=self.device)
        dropped = torch.rand(grades.shape, device=self.device) < self.settings.condition_dropout
        output = self._denoise(self.scheduler.add_noise(clean, noise, times), times, grades.float(), dropped)
        snr = compute_snr(self.scheduler, times)
        target, scale = {
            "epsilon": (noise, snr),
            "sample": (clean, 1),
            "v_prediction": (self.scheduler.get_velocity(clean, noise, times), snr + 1),
        }[self.scheduler.config.prediction_type]
        errors = F.mse_loss(output, target, reduction="none").mean((1, 2, 3))
        (errors * snr.clamp(max=self.settings.min_snr_gamma) / scale).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1)
        self.optimiser.step()
        self.rates.step()
        self.optimiser.zero_grad()
        self.ema.step(self.weights)

    @torch.no_grad()
    def denoised(self, levels: Tensor, numbers: list[int], guidance: float, steps: int = DDPM_STEPS) -> Tensor:
        """Images with one number share all their noise."""
        generators = [torch.Generator().manual_seed(number) for number in numbers]
        sample = torch.stack([torch.randn(self.shape, generator=generator) for generator in generators]).to(self.device)
        dropped = torch.arange(2 * len(sample), device=self.device) >= len(sample)
        self.unet.eval()
        self.scheduler.set_timesteps(steps)
        for time in self.scheduler.timesteps:
            if guidance == 1:
                output = self._denoise(sample, time, levels, dropped[: len(sample)])
            else:
                wanted, null = self._denoise(torch.cat([sample] * 2), time, levels.repeat(2), dropped).chunk(2)
                output = null + guidance * (wanted - null)
            sample = self.scheduler.step(output, time, sample, generator=generators).prev_sample
        return sample

    @torch.no_grad()
    def decode(self, sample: Tensor) -> Tensor:
        if self.vae:
            return self.vae.decode(sample / self.vae.config.scaling_factor).sample
        return F.pixel_shuffle(sample, self.settings.patch)

    def _denoise(self, noisy: Tensor, times: Tensor, levels: Tensor, dropped: Tensor) -> Tensor:
        token = self.embedder(levels, dropped)
        return self.unet(noisy, times, token, None if self.unet.class_embedding is None else token[:, 0]).sample
