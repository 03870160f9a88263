"""The kinds of stage. Besides those listed here, each generator's training is a kind that has the generator's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StageKind:
    function: str
    """The function in `study.stages` that computes it, as `module:name`."""
    runs_a_model: bool = True
    version: int = 1
    """Raise it with any change to what the stage computes, and stored results are no longer reused."""


STAGE_KINDS = {
    "latents": StageKind("generators:latents"),
    "sequences": StageKind("generators:sequences"),
    "regressor": StageKind("regressors:regressor"),
    "predictions": StageKind("regressors:predictions"),
    "features": StageKind("measures:features"),
    "quality": StageKind("measures:quality", runs_a_model=False),
    "consistency": StageKind("regressors:consistency"),
    "memorisation": StageKind("measures:memorisation", runs_a_model=False),
    "umap": StageKind("regressors:umap"),
}
PACK = "pack"
"""The kind of a stage that preprocesses images. The driver computes it, so it has no resources."""


def trains_a_generator(kind: str) -> bool:
    return kind != PACK and kind not in STAGE_KINDS


def stage_kind(kind: str) -> StageKind:
    if kind == PACK:
        return StageKind("", runs_a_model=False)
    return STAGE_KINDS.get(kind, StageKind("generators:generator"))
