"""The settings of what is measured on generators."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, field_validator

from search_spaces.errors import did_you_mean
from search_spaces.metrics import EVALUATIONS
from search_spaces.models import LevelStep
from search_spaces.section import Section
from search_spaces.space import (
    without_folders,
)


class Evaluation(Section):
    """What is measured on the generators of the winner and the arms, and for an objective about generators."""

    metrics: tuple[str, ...] = ("consistency", "memorisation")
    """Any of consistency, memorisation, umap, fid, kid, cmmd, fd_dinov2, precision_vgg16 and recall_vgg16."""
    sequences: Annotated[int, Field(ge=4)] = 250
    """Sequences per fold to measure on. They are free where this equals `augmentation.sequences`."""
    step: LevelStep = 0.25
    """The interval between their levels."""
    judges: Annotated[tuple[dict[str, Any], ...], Field(min_length=1, max_length=10)] = ({},)
    """The regressors that judge consistency, each as its differences from the fixed `regressor` settings."""
    inception: str | None = None
    """A folder with `inception-2015-12-05.pt`, for FID and KID. Unset: it is downloaded."""
    clip: str = "openai/clip-vit-large-patch14-336"
    """Hub name or folder of the CLIP model for CMMD."""
    vgg16: str = "timm/vgg16.tv_in1k"
    """Hub name or folder of the VGG-16 for precision and recall."""
    dinov2: str = "facebook/dinov2-large"
    """Hub name or folder of the DINOv2 model. Published figures are on this one, ViT-L/14."""

    @field_validator("metrics")
    @classmethod
    def _are_known(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        for name in metrics:
            if name not in EVALUATIONS:
                raise ValueError(f"unknown metric {name!r}. {did_you_mean(name, EVALUATIONS)}")
        return metrics

    def networks(self, measured: Collection[str]) -> str:
        """For a caption: the networks behind those of the `measured` metrics whose number depends on the choice."""
        families = {"cmmd": self.clip, "fd_dinov2": self.dinov2}
        named = [f"{metric} on {without_folders(name)}" for metric, name in families.items() if metric in measured]
        return f" ({', '.join(named)})" if named else ""
