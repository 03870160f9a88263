"""The disk that stages will take. Models are measured by building them without their weights."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from search_spaces.components import GeneratorSpec, resolve
from search_spaces.diffusion import VAE_SHRINKAGE
from search_spaces.models import Regressor
from study.stages.graph import Graph
from study.workspace.stage import Stage

RECORD_BYTES = 20_000
STABLE_DIFFUSION_BYTES = {"unet": 3_440_000_000, "vae": 335_000_000, "text": 490_000_000}
FEATURE_COUNT = 2048
FLOAT_BYTES = 4
LATENT_CHANNELS = 8  # a mean and a deviation for each of four
NOT_SHAPING = ("min_snr_gamma", "synthetic_ratio", "listnet_weight", "learning_rate", "steps", "loss")
"""Settings that are often swept and hardly change a model's size. Leaving them out means that few models are built."""


def disk_bytes(stages: Iterable[Stage], graph: Graph) -> int:
    return sum(_result_bytes(stage, graph) + RECORD_BYTES for stage in stages)


def _result_bytes(stage: Stage, graph: Graph) -> int:
    shape = graph.cohort.preprocessing
    if stage.kind in ("pack", "sequences"):
        return _image_count(stage, graph) * shape.size**2 * shape.channels
    if stage.kind == "latents":
        views = 2 if stage.reads["mirror"] else 1
        latent_bytes = (shape.size // VAE_SHRINKAGE) ** 2 * LATENT_CHANNELS * FLOAT_BYTES
        return _image_count(stage.needs[0], graph) * views * latent_bytes
    if stage.kind == "features":
        return _image_count(stage.needs[0], graph) * FEATURE_COUNT * FLOAT_BYTES

    pretrained_bytes = sum(size for name, size in STABLE_DIFFUSION_BYTES.items() if name in stage.reads)
    generator = graph.settings.specs(GeneratorSpec).get(stage.kind)
    if stage.kind != "regressor" and (generator is None or generator.network is None or "unet" in stage.reads):
        return pretrained_bytes
    shaping = {name: value for name, value in stage.reads["settings"].items() if name not in NOT_SHAPING}
    settings = generator.settings(**shaping) if generator else Regressor(**shaping)
    return pretrained_bytes + _weight_bytes(generator, settings, shape.size, shape.channels, len(graph.cohort.grades))


def _image_count(stage: Stage, graph: Graph) -> int:
    if stage.kind == "pack":
        return len(graph.packed[stage.key][1])
    return stage.reads["count"] * len(stage.reads["levels"])


@cache
def _weight_bytes(generator: GeneratorSpec | None, settings: Any, size: int, channels: int, grade_count: int) -> int:
    import torch

    with torch.device("meta"):
        if generator and generator.network:
            model = resolve(generator.network)(settings, channels, grade_count)
        else:
            from trainables.regressor.model import Grader

            model = Grader(settings, size, channels, grade_count)
    return sum(tensor.nbytes for tensor in model.state_dict().values())
