"""Whether our loops learn as well as the baselines, from three seeds each, at the demo's size.

    python -m benchmarks.quality

Ours run in fp32, and again at the machine's fastest precision, which is what larger models get.
Needs `make weights`: the Fréchet distance is on the features of ImageNet's ResNet-18, at 64 pixels.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from analysis.consistency import consistency_scores
from analysis.distances import frechet
from analysis.grading import grading_scores
from benchmarks.bench import CORES, RESULTS, apart, read_images, record, write_images
from benchmarks.stock.diffusion import GRADES, StockDiffusion
from benchmarks.stock.regressor import StockRegressor
from benchmarks.stock.stargan import StockCsgan
from search_spaces.models import Regressor
from search_spaces.study_file import load_settings
from study.data.phantom import frames
from study.stages.backbones import backbone_weights
from trainables.csgan.training import CsganTrainer
from trainables.devices import Device, to_pixels
from trainables.diffusion.training import DiffusionTrainer
from trainables.generation import SequenceMaker, training_sources
from trainables.loop import train
from trainables.regressor.model import Grader
from trainables.regressor.training import RegressorTrainer

SETTINGS = load_settings("demo", {"search.space": {}, "diffusion.synthetic_ratio": 0, "regressor.evaluations": 1})
SIZE, SEEDS, SEQUENCES, LEVELS = SETTINGS.data.image_size, (0, 1, 2), 96, np.arange(2 * GRADES - 1) / 2
LESS_IS_BETTER = "fd_resnet18"


def ours(kind: str, seed: int, folder: Path, precision: str) -> np.ndarray:
    """A generator's sequences, or a regressor's outputs for the held-out images."""
    torch.set_num_threads(1)
    device, real, held_out = Device.choose(precision), read_images(folder / "train"), read_images(folder / "held out")
    saved = folder / f"{kind} {seed} {precision}"
    if kind == "regressor":
        trainer = RegressorTrainer(SETTINGS.regressor, real, held_out.images.arrays[0], np.mean, device, seed)
        train(trainer)
        trainer.save(saved)
        return trainer.kept.predictions.numpy()
    if kind == "csgan":
        generator = CsganTrainer(SETTINGS.csgan, real, device, seed)
    else:
        generator = DiffusionTrainer(SETTINGS.diffusion, real, (SIZE, 3), device, seed)
    train(generator)
    generator.save(saved)
    out = np.empty((SEQUENCES, len(LEVELS), SIZE, SIZE, 3), np.uint8)
    sources = training_sources(real, seed) if kind == "csgan" else None
    return SequenceMaker(saved, SETTINGS.sampling, device).fill(out, LEVELS, seed, sources)


def stock(kind: str, seed: int, folder: Path) -> np.ndarray:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    device, settings, images = Device.choose("fp32"), getattr(SETTINGS, kind), folder / "train"
    if kind == "diffusion":
        model = StockDiffusion(settings, SIZE, device.where).prepare(images, 0)
    else:
        model = (StockCsgan if kind == "csgan" else StockRegressor)(settings, SIZE, device.where, images, 0)
    for step in range(settings.steps):
        model.step(step)
    if kind == "regressor":
        return device.infer(model.grader.eval(), read_images(folder / "held out").images.arrays[0])
    numbers, levels = np.arange(SEQUENCES).repeat(len(LEVELS)), device.tensor(np.tile(LEVELS, SEQUENCES))
    if kind == "csgan":
        sources = device.images(training_sources(read_images(images), seed)(numbers))
        made = model.translate(
            sources, levels, torch.randn(SEQUENCES, settings.latent_size, device=device.where)[numbers]
        )
    else:
        model.ema.copy_to(model.weights)
        made = model.decode(model.denoised(levels, (numbers + 1000 * seed).tolist(), SETTINGS.sampling.guidance_scale))
    return to_pixels(made).reshape(SEQUENCES, len(LEVELS), SIZE, SIZE, 3)


def scores(kind: str, output: np.ndarray, folder: Path) -> dict[str, float]:
    device, held_out = Device.choose("fp32"), read_images(folder / "held out")
    if kind == "regressor":
        return {"qwk": grading_scores(held_out.grades, output, GRADES)["qwk"]}
    network = device.place(Grader(Regressor(), 64, 3, GRADES, backbone_weights(Regressor()).obtain())).eval()
    real = held_out.images[held_out.draw(np.tile(np.arange(GRADES), SEQUENCES), np.random.default_rng(0))]
    sets = real, output[:, ::2].reshape(real.shape)
    features = [
        device.infer(lambda x: network.features(F.interpolate(x, 64, mode="bilinear")), images) for images in sets
    ]
    judged = device.infer(device.place(Grader.load(folder / "regressor 0 fp32")), np.concatenate(output))
    found = consistency_scores(LEVELS, judged.reshape(SEQUENCES, -1), np.bincount(held_out.grades))
    return {"fd_resnet18": frechet(*features)} | {name: found[name] for name in ("consistency_qwk", "spearman")}


def main() -> None:
    rows, precisions = {}, list(dict.fromkeys(["fp32", Device.choose().precision]))
    with tempfile.TemporaryDirectory() as temporary:
        folder, everyone = Path(temporary), frames(320, seed=0)
        write_images(folder / "train", [frame for frame in everyone if frame.patient < 160], SIZE)
        write_images(folder / "held out", [frame for frame in everyone if frame.patient >= 160], SIZE)
        kinds = ("regressor", "csgan", "diffusion")
        calls = [[kind, seed, folder] for kind in kinds for seed in SEEDS]
        outputs = {}
        for precision in precisions:
            outputs[precision] = apart(ours, *[[*call, precision] for call in calls], at_once=CORES)
        outputs["baseline"] = apart(stock, *calls, at_once=CORES)
        for side, made in outputs.items():
            for (kind, _, _), output in zip(calls, made, strict=True):
                for name, value in scores(kind, output, folder).items():
                    rows.setdefault(f"{kind} {name}", {}).setdefault(side, []).append(value)
    for name, row in rows.items():
        sign = -1 if name.endswith(LESS_IS_BETTER) else 1
        worst = min(sign * score for score in row["baseline"])
        row["no_worse"] = {precision: sign * statistics.fmean(row[precision]) >= worst for precision in precisions}
    record({"quality": rows}, RESULTS.with_name("quality.json"))


if __name__ == "__main__":
    main()
