"""From 11,000 to 110,000 images: the time to check and to pack them, and a trainer's private memory.

python -m benchmarks.scale
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import study
from benchmarks.bench import RESULTS, apart, record
from search_spaces.study_file import load_settings
from study.runner.driver import pack_images
from study.runner.plan import checked_graph
from study.stages.graph import FoldGraph
from study.stages.job import Job
from study.workspace.layout import Workspace

IMAGES_PER_PATIENT = 20


def measure(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary:
        images, workspace, random = (
            Path(temporary, "images"),
            Workspace(Path(temporary, "workspace")),
            np.random.default_rng(0),
        )
        for index in range(count):
            file = images / str(random.integers(4)) / f"{index // IMAGES_PER_PATIENT}_{index}.bmp"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(file)
        overrides = {"data.path": images, "data.patient_pattern": r"^(\d+)_", "data.image_size": 64, "search.space": {}}
        overrides |= {"augmentation.source": "none", "regressor.steps": 300}
        settings = load_settings("smoke", overrides)
        study.check("smoke", workspace.root)  # so that imports are not timed
        start = time.perf_counter()
        study.check("smoke", workspace.root, overrides)
        checked, graph = time.perf_counter() - start, checked_graph(settings, None, download=False)
        start = time.perf_counter()
        pack_images(graph, workspace.store, workspace.study("scale"))
        packed = time.perf_counter() - start
        (private,) = apart(
            train, [Job(FoldGraph(graph, settings, 0).regressor(), workspace.store, Path(temporary, "work"))]
        )
    return {"check_seconds": checked, "pack_seconds": packed, "trainer_private_bytes": private}


def train(job: Job) -> int:
    """The most memory that no file backs. The packs are mapped, so the system shares and frees their pages."""
    sizes = []

    def record_memory(*_: object) -> None:
        memory = psutil.Process().memory_info()
        sizes.append(memory.rss - memory.shared)

    job.on_progress = record_memory
    job.run()
    return max(sizes)


def main() -> None:
    small, large = apart(measure, [11_000], [110_000])
    ratios = {name: large[name] / small[name] for name in small}
    record({"scale": {"11,000": small, "110,000": large, "ratio": ratios}}, RESULTS.with_name("platform.json"))


if __name__ == "__main__":
    main()
