"""The disk that stages will take. Models are measured by building them without their weights."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from search_spaces.models import Csgan, Diffusion, Regressor
from study.stages.graph import Graph
from study.workspace.stage import Stage

RECORDS = 20_000
STABLE_DIFFUSION = {"unet": 3_440_000_000, "vae": 335_000_000, "text": 490_000_000}
FEATURES = 2048
MODELS: dict[str, Any] = {"csgan": Csgan, "diffusion": Diffusion, "regressor": Regressor}


def disk_bytes(stages: Iterable[Stage], graph: Graph) -> int:
    shape, grade_count = graph.cohort.preprocessing, len(graph.cohort.grades)

    def images(stage: Stage) -> int:
        if stage.kind == "pack":
            return len(graph.packed[stage.key][1])
        return stage.reads["count"] * len(stage.reads["levels"])

    def one(stage: Stage) -> int:
        if stage.kind in ("pack", "sequences"):
            return images(stage) * shape.size**2 * shape.channels
        if stage.kind == "latents":  # mean and deviation of four channels, as it is and mirrored, in float32
            return images(stage.needs[0]) * (shape.size // 8) ** 2 * 4 * 2 * (1 + stage.reads["mirror"]) * 4
        if stage.kind == "features":
            return images(stage.needs[0]) * FEATURES * 4
        kept = sum(size for name, size in STABLE_DIFFUSION.items() if name in stage.reads)
        if stage.kind in MODELS and "unet" not in stage.reads:
            return kept + _weights(MODELS[stage.kind](**_shaping(stage)), shape.size, shape.channels, grade_count)
        return kept

    return sum(one(stage) + RECORDS for stage in stages)


def _shaping(stage: Stage) -> dict[str, Any]:
    """Without the swept settings, so that few models are built."""
    swept = ("min_snr_gamma", "synthetic_ratio", "listnet_weight", "learning_rate", "steps")
    return {name: own for name, own in stage.reads["settings"].items() if name not in swept}


@cache
def _weights(settings: Csgan | Diffusion | Regressor, size: int, channels: int, grade_count: int) -> int:
    import torch

    with torch.device("meta"):
        model: torch.nn.Module
        if isinstance(settings, Csgan):
            from trainables.csgan.networks import Translator

            model = Translator(settings, channels, grade_count)
        elif isinstance(settings, Diffusion):
            from trainables.diffusion.denoiser import new_unet

            model = new_unet(settings, channels * settings.patch**2)
        else:
            from trainables.regressor.model import Grader

            model = Grader(settings, size, channels, grade_count)
    return sum(own.nbytes for own in model.state_dict().values())
