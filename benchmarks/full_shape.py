"""Train and sample at Stable Diffusion 1.4's full shape, with random weights, and report time and peak memory.

    python benchmarks/full_shape.py [--batch 32] [--steps 5] [--card-gb 16]

`--card-gb` holds PyTorch's allocator to what a card of that size leaves it, and trains as a V100 would, in fp16.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel

from search_spaces.diffusion import Diffusion
from search_spaces.models import Sampling
from trainables.datasets import Graded, Stack
from trainables.devices import Device
from trainables.diffusion.spaces import LatentSpace
from trainables.diffusion.training import DiffusionTrainer
from trainables.generation import SequenceMaker

SIZE = 256
CUDA_CONTEXT_GB = 1
SMALL_CARD = {"micro_batch": 8, "gradient_checkpointing": True, "ema_on_cpu": True, "ema_every": 10}


def save_random_checkpoint(folder: Path) -> None:
    UNet2DConditionModel(cross_attention_dim=768).save_pretrained(folder / "unet")
    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    ).save_pretrained(folder / "vae")
    schedule = DDPMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1)
    schedule.save_pretrained(folder / "scheduler")


def train(folder: Path, settings: Diffusion, device: Device) -> dict[str, float]:
    pixels = np.random.default_rng(0).integers(256, size=(4, SIZE, SIZE, 3), dtype=np.uint8)
    latents = LatentSpace(folder / "vae", 3, device).stored_posteriors(pixels, mirror=True)
    real = Graded(Stack([latents]), np.arange(4))
    trainer = DiffusionTrainer(settings, real, (SIZE, 3), device, 0, checkpoint=folder, vae=folder / "vae")
    seconds = []
    for step in range(settings.steps):
        start = time.perf_counter()
        loss = float(trainer.step(step)["loss"])
        seconds.append(time.perf_counter() - start)
    trainer.save(folder / "trained")
    parameters = sum(weight.numel() for weight in trainer.denoiser.unet.parameters())
    # The first step tunes kernels and allocates the optimiser's state.
    return {"parameters": parameters, "loss": loss, "seconds_per_step": float(np.mean(seconds[2:] or seconds))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=22)
    parser.add_argument("--card-gb", type=float)
    arguments = parser.parse_args()
    device = Device.choose("fp16" if arguments.card_gb else "auto")
    if arguments.card_gb:
        allowed = (arguments.card_gb - CUDA_CONTEXT_GB) * 2**30
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    memory = SMALL_CARD if arguments.card_gb else {}
    settings = Diffusion(steps=arguments.steps, batch_size=arguments.batch, **memory)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_random_checkpoint(folder)
        figures = {"device": device.name, "precision": device.precision, **train(folder, settings, device)}
        maker = SequenceMaker(folder / "trained", Sampling(), device)
        for _ in range(2 if device.where.type == "cuda" else 1):  # the first pass tunes kernels
            start = time.perf_counter()
            maker.fill(np.empty((arguments.batch, 1, SIZE, SIZE, 3), np.uint8), np.array([1.5]), seed=0)
        figures["seconds_per_image"] = (time.perf_counter() - start) / arguments.batch
    if device.where.type == "cuda":
        figures["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
