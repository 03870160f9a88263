"""A whole study beside plain Ray Tune and beside careful scripts.

    python -m benchmarks.studies [--workspace NEW_FOLDER]

Ours is run, from an empty store. The baselines would take many hours, so they are summed from a timed sample of each
stage, for the same 40 configurations. They are charged for no start-up, tracking, test scores or idle core.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

import study
from benchmarks.bench import CORES, apart, record, seconds, step_seconds, write_images
from benchmarks.stock.diffusion import GRADES, StockDiffusion
from benchmarks.stock.regressor import StockRegressor
from benchmarks.stock.stargan import StockCsgan
from search_spaces.settings import Settings
from search_spaces.study_file import load_settings
from study.data.phantom import frames
from trainables.devices import Device

STUDY = Path(__file__).parent / "study.yaml"
SAMPLE = {"steps": 20, "rounds": 3}


def level_count(epsilon: float) -> int:
    return round((GRADES - 1) / epsilon) + 1


def stock_seconds(settings: Settings, images: Path, threads: int) -> dict[str, float]:
    """For each whole training, and for one image of each kind of sampling."""
    torch.set_num_threads(threads)
    size = settings.data.image_size
    device = Device.choose().where
    count = settings.sampling.batch_size
    csgan = StockCsgan(settings.csgan, size, device, images, 0)
    diffusion = StockDiffusion(settings.diffusion, size, device).prepare(images, 0)
    found = {"csgan": step_seconds(csgan.step, **SAMPLE) * settings.csgan.steps}
    found["diffusion"] = step_seconds(diffusion.step, **SAMPLE) * settings.diffusion.steps
    levels = torch.ones(count, device=device)
    given = (
        torch.zeros(count, 3, size, size, device=device),
        levels,
        torch.randn(count, settings.csgan.latent_size, device=device),
    )
    found["translation"] = step_seconds(lambda _: csgan.translate(*given), 3) / count
    for name, guidance in (("unguided", 1), ("guided", 2)):
        found[name] = seconds(lambda: diffusion.denoised(levels, list(range(count)), guidance)) / count  # noqa: B023
    for length in (0, *map(level_count, settings.search.space["augmentation.epsilon"])):
        regressor = StockRegressor(settings.regressor, size, device, images, 0, length)
        found[f"regressor {length}"] = step_seconds(regressor.step, **SAMPLE) * settings.regressor.steps
    return found


def baselines(configured: Sequence[Settings], cost: dict[str, float]) -> tuple[float, float]:
    """Seconds for plain Tune, where each trial makes all that it needs, and for scripts that make each thing once."""
    tune = cost["regressor 0"]
    staged = {"baseline": cost["regressor 0"]}
    for trial in configured:
        diffusion = trial.diffusion
        guidance = trial.sampling.guidance_scale
        levels = level_count(trial.augmentation.epsilon)
        generator = diffusion.min_snr_gamma, diffusion.synthetic_ratio
        needs: dict[object, float] = {
            generator: cost["diffusion"],
            trial.model_dump_json(): cost[f"regressor {levels}"],
        }
        if diffusion.synthetic_ratio:
            needs["csgan"] = cost["csgan"] + GRADES * diffusion.synthetic_per_grade * cost["translation"]
        for index in range(levels):  # level by level, so that the scripts too reuse a coarser epsilon's images
            each = cost["unguided" if guidance == 1 else "guided"]
            needs[generator, guidance, index * trial.augmentation.epsilon] = trial.augmentation.sequences * each
        tune += sum(needs.values())
        staged |= needs
    folds = configured[0].splits.folds
    return folds * tune, folds * sum(staged.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path)
    settings = load_settings(STUDY)
    with tempfile.TemporaryDirectory() as temporary:
        workspace = parser.parse_args().workspace or Path(temporary, "workspace")
        if workspace.exists():
            parser.error(f"{workspace} exists, and the store must be empty")
        images = write_images(Path(temporary, "images"), frames(160, seed=0), settings.data.image_size)
        # Each stage gets the machine in whichever way is faster: alone with every thread, or one copy on every core.
        (alone,) = apart(stock_seconds, [settings, images, CORES])
        together = apart(stock_seconds, *[[settings, images, 1]] * CORES, at_once=CORES)
        cost = {
            name: min(stage_seconds, 1 / sum(1 / copy[name] for copy in together))
            for name, stage_seconds in alone.items()
        }
        words = [sys.executable, "-m", "study", "run", str(STUDY), "--workspace", str(workspace)]
        ours = seconds(lambda: subprocess.run(words, check=True, stdout=sys.stderr))
        result = study.load(settings.name, workspace)
        searched = result.searched
        status = result.status()
    totals = baselines([settings.configured(trial.params) for trial in searched], cost)
    shared = {"our_seconds": ours, "baseline": "summed from a timed sample of stages", "cores": CORES}
    shared |= {"folds_run": sum(len(trial.scores) for trial in searched), "stock_stage_seconds": cost}
    shared |= {"trainings": {kind: status["stages"][kind]["computed"] for kind in ("csgan", "diffusion", "regressor")}}
    for row, total in zip(("study_vs_tune", "study_vs_staged"), totals, strict=True):
        record({row: {"ratio": total / ours, "baseline_seconds": total, **shared}})


if __name__ == "__main__":
    main()
