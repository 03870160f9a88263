"""Each loop beside its baseline, at two sizes. Needs neither Ray nor MLflow.

python -m benchmarks.loops [ROW ...] [--size small|large] [--turns N] [--output FILE]
"""

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import torch

from analysis.distances import frechet
from benchmarks.bench import CORES, RESULTS, apart, read_images, record, seconds, step_seconds, write_images
from benchmarks.full_shape import save_random_checkpoint
from benchmarks.stock.diffusion import DDPM_STEPS, StockDiffusion
from benchmarks.stock.regressor import StockRegressor
from benchmarks.stock.stargan import StockCsgan
from search_spaces.settings import Settings
from search_spaces.study_file import load_settings
from study.data.phantom import frames
from trainables.csgan.training import CsganTrainer
from trainables.datasets import Graded, Stack
from trainables.devices import Device, to_pixels
from trainables.diffusion.sampling import DiffusionSampler
from trainables.diffusion.spaces import LatentSpace
from trainables.diffusion.training import DiffusionTrainer
from trainables.memory import HUGE_PAGES
from trainables.regressor.training import RegressorTrainer

ROWS = ("diffusion_train", "diffusion_sample", "csgan_train", "regressor_train", "fid")
FULL_SHAPE_BYTES = 20e9
TURNS = 3
"""Quick cases take turns, and each side keeps its best, since other load on a machine only ever slows it."""


@dataclass(frozen=True)
class Case:
    settings: Settings
    images: Path
    steps: int
    """Timed in each of the `rounds`."""
    rounds: int
    draws_per_image: float
    """How often a whole training draws each image, over which decoding and encoding it once are spread."""

    @property
    def size(self) -> int:
        return self.settings.data.image_size


def make_case(row: str, size: str, folder: Path) -> Case:
    """Small is the demo's size. Large is the papers', with less at once where only a CPU is at hand."""
    is_small, has_gpu, changes = size == "small", torch.cuda.is_available(), dict[str, Any]()
    if row.startswith("diffusion") and (row == "diffusion_train" or not is_small):
        if not (folder / "sd").exists():
            apart(save_random_checkpoint, [folder / "sd"])
        changes = {"diffusion.pretrained": str(folder / "sd")}
        if is_small:  # the baseline has a VAE, so the small model has one too
            changes = {"diffusion.vae": str(folder / "sd/vae"), "data.image_size": 64}
    if not is_small and not has_gpu:
        changes |= {"diffusion.batch_size": 4, "sampling.batch_size": 2, "csgan.batch_size": 1}
    settings = load_settings("demo" if is_small else "joint", {"data.path": "phantom", "search.space": {}} | changes)
    images = folder / str(settings.data.image_size)
    if not images.exists():
        write_images(images, frames(40, seed=1), settings.data.image_size)
    kind = row.partition("_")[0]
    whole = getattr(load_settings("demo" if is_small else "joint", {"data.path": "phantom"}), kind)
    draws = whole.steps * whole.batch_size / (980 if is_small else 7670)  # a fold of the phantom, or of LIMUC
    is_slow = not has_gpu and (not is_small or row == "diffusion_train")
    steps = 4 if kind == "csgan" else 1 if kind == "diffusion" else 2  # the csGAN's R1 comes every fourth
    return Case(settings, images, *((steps, 1 if not is_small else 3) if is_slow else (20, 5)), draws)


def ours(row: str, case: Case, precision: str) -> float:
    """Seconds for a step, with its share of decoding and encoding the images once, or for a batch of images."""
    settings, device, found = case.settings, Device.choose(precision), list[Graded]()
    once = seconds(lambda: found.append(read_images(case.images))) / len(found[0].grades)
    real, trainer = found[0], Any
    if row == "csgan_train":
        trainer = CsganTrainer(settings.csgan, real, device, 0)
    elif row == "regressor_train":
        trainer = RegressorTrainer(
            settings.regressor.model_copy(update={"evaluations": 1}),
            real,
            real.images[np.arange(4)],
            np.mean,
            device,
            0,
        )
    else:
        diffusion = settings.diffusion
        checkpoint = Path(diffusion.pretrained) if diffusion.pretrained else None
        vae = Path(diffusion.vae) if diffusion.vae else checkpoint and checkpoint / "vae"
        if vae:
            space, rows, stored = LatentSpace(vae, 3, device), real.draw(np.arange(4), np.random.default_rng(0)), []
            for _ in range(2 if row == "diffusion_train" and case.rounds > 1 else 1):  # the first tunes kernels
                encoding = seconds(lambda: stored.append(space.stored_posteriors(real.images[rows], True)))
            real, once = Graded(Stack(stored[:1]), np.arange(4)), once + encoding / 4
            del space
        trainer = DiffusionTrainer(diffusion, real, (case.size, 3), device, 0, checkpoint=checkpoint, vae=vae)
    if row == "diffusion_sample":
        with tempfile.TemporaryDirectory(dir=case.images.parent) as folder:
            trainer.save(Path(folder))
            del trainer
            return _our_sampling(case, Path(folder), device)
    return (
        step_seconds(trainer.step, case.steps, case.rounds) + once * trainer.settings.batch_size / case.draws_per_image
    )


def _our_sampling(case: Case, folder: Path, device: Device) -> float:
    sampling, count = case.settings.sampling, case.settings.sampling.batch_size
    steps = sampling.steps if case.rounds > 1 else 2
    sampler = DiffusionSampler(folder, sampling.model_copy(update={"steps": steps}), device)
    denoising = step_seconds(lambda _: sampler.denoised(0, np.arange(count), np.full(count, 1.5)), 1, case.rounds)
    sample = torch.randn(count, *sampler.sample_shape, device=device.where)
    return denoising * sampling.steps / steps + step_seconds(lambda _: to_pixels(sampler.space.decode(sample)), 1)


def stock(row: str, case: Case, workers: int) -> float:
    settings, device = case.settings, Device.choose().where
    if row == "diffusion_sample":
        model, count = StockDiffusion(settings.diffusion, case.size, device), settings.sampling.batch_size
        steps, levels = DDPM_STEPS if case.rounds > 1 else 2, torch.full([count], 1.5, device=device)
        guidance = settings.sampling.guidance_scale
        denoising = step_seconds(lambda _: model.denoised(levels, list(range(count)), guidance, steps), 1, case.rounds)
        return denoising * DDPM_STEPS / steps + step_seconds(
            lambda _: model.decode(torch.randn(count, *model.shape, device=device)), 1
        )
    trainer: Any
    if row == "diffusion_train":
        trainer = StockDiffusion(settings.diffusion, case.size, device).prepare(case.images, workers)
    elif row == "csgan_train":
        trainer = StockCsgan(settings.csgan, case.size, device, case.images, workers)
    else:
        trainer = StockRegressor(settings.regressor, case.size, device, case.images, workers)
    return step_seconds(trainer.step, case.steps if case.rounds > 1 else min(2, case.steps), case.rounds)


def fid(size: str) -> dict[str, float]:
    from cleanfid.fid import fid_from_feats

    random, count = np.random.default_rng(0), 1500 if size == "small" else 5000
    mixing = random.standard_normal((2048, 2048)) * np.geomspace(1, 0.01, 2048)[:, None] / 10
    first, second = (
        (random.standard_normal((count, 2048)) @ mixing + shift).clip(0).astype(np.float32) for shift in (0, 0.1)
    )
    values = []
    mine = step_seconds(lambda _: values.append(frechet(first, second)), 1, 3)
    theirs = seconds(lambda: values.append(fid_from_feats(first, second)))
    times = {"baseline_seconds": theirs, "our_seconds": mine, "relative_difference": abs(values[0] / values[-1] - 1)}
    return {"ratio": theirs / mine, "ratio_at_equal_precision": theirs / mine, **times}


def measure(row: str, size: str, folder: Path, most_turns: int = TURNS) -> dict[str, Any]:
    if row == "fid":
        return fid(size)
    is_huge = row == "diffusion_train" and size == "large" and not torch.cuda.is_available()
    if is_huge and psutil.virtual_memory().available < FULL_SHAPE_BYTES:
        return {"skipped": f"needs {FULL_SHAPE_BYTES / 1e9:.0f} GB of free memory"}
    case = make_case(row, size, folder)
    # The baseline loads its images in whichever way is faster here. Where a step takes seconds, that cannot matter.
    ways = (0, CORES) if case.steps > 4 and row != "diffusion_sample" else (0,)
    precisions, turns = ["auto"] if Device.choose().precision == "fp32" else ["auto", "fp32"], []
    for _ in range(most_turns if case.rounds > 1 else 1):
        baseline = min(apart(stock, *([row, case, workers] for workers in ways)))
        with patch.dict(os.environ, [HUGE_PAGES]):  # as in a study's workers
            turns.append([baseline, *apart(ours, *([row, case, precision] for precision in precisions))])
    theirs, *mine = np.min(turns, axis=0)
    times = {"baseline_seconds": theirs, "our_seconds": mine[0]}
    return {"ratio": theirs / mine[0], "ratio_at_equal_precision": theirs / mine[-1], **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--size", choices=["small", "large"])
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--output", type=Path, default=RESULTS)
    arguments, device = parser.parse_args(), Device.choose()
    with tempfile.TemporaryDirectory() as folder:
        for row in arguments.rows:
            sizes = {
                size: measure(row, size, Path(folder), arguments.turns)
                for size in ([arguments.size] if arguments.size else ("small", "large"))
            }
            # The row's ratio is its worse size's, except that the fid row is defined at 1,500 a side.
            counted = [timing for timing in sizes.values() if "ratio" in timing][: 1 if row == "fid" else None]
            worst = {
                name: min((timing[name] for timing in counted), default=None)
                for name in ("ratio", "ratio_at_equal_precision")
            }
            machine = {"device": device.name, "precision": device.precision, "cores": CORES}
            record({row: worst | machine | sizes}, arguments.output)


if __name__ == "__main__":
    main()
