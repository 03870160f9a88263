"""What the benchmarks share: their images, their clock, fresh processes, and the file of results."""

import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from cluster.cores import usable_cores
from study.data.phantom import Frame
from trainables.datasets import Graded, Stack

T = TypeVar("T")
CORES = usable_cores()
RESULTS = Path(__file__).parent / "results.json"


def write_images(folder: Path, frames: Sequence[Frame], size: int) -> Path:
    for index, frame in enumerate(frames):
        (folder / str(frame.grade)).mkdir(parents=True, exist_ok=True)
        frame.render(size).resize((size, size), Image.Resampling.BICUBIC).save(
            folder / str(frame.grade) / f"{index}.png"
        )
    return folder


def read_images(folder: Path) -> Graded:
    files = sorted(folder.glob("*/*.png"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    return Graded(Stack([pixels]), np.array([int(file.parent.name) for file in files]))


def seconds(action: Callable[[], object]) -> float:
    import torch

    start = time.perf_counter()
    action()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def step_seconds(step: Callable[[int], object], steps: int, rounds: int = 1, warm_up: int = 1) -> float:
    """After the warm-up, the median over rounds of the mean over so many steps."""
    seconds(lambda: [step(index) for index in range(warm_up)])
    starts = range(warm_up, warm_up + steps * rounds, steps)
    return statistics.median(seconds(lambda: [step(at + i) for i in range(steps)]) for at in starts) / steps  # noqa: B023


def apart(function: Callable[..., T], *calls: Sequence[Any], at_once: int = 1) -> list[T]:
    """Each call in a process of its own, so that none inherits another's memory, threads or warm caches."""
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        futures = [pool.submit(function, *arguments) for arguments in calls]
        return [future.result() for future in futures]


def record(rows: dict[str, Any], file: Path = RESULTS) -> None:
    """Print the rows, and put them in place of the same rows in the file."""
    print(json.dumps(rows, indent=1), flush=True)
    earlier = json.loads(file.read_text()) if file.exists() else {}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(earlier | rows, indent=1) + "\n")
