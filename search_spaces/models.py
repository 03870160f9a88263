"""The settings of the grader and of the images that it is given. Defaults are the papers' values."""

from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from search_spaces.section import Count, Positive, Section, Weight

RESNET18 = "resnet18"
OTHER_SOURCES = ("folder", "real", "none")
"""The values of `augmentation.source` that name no generator."""


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        return value


def _divides_a_grade(step: float) -> float:
    parts = round(1 / step)
    if abs(step * parts - 1) > 0.011:
        raise ValueError(f"{step:g} does not divide a grade evenly. Use 1, 0.5, 1/3, 0.25, 0.2, 0.1 or another 1/n.")
    return 1 / parts


LevelStep = Annotated[float, Field(ge=0.01, le=1), BeforeValidator(_fraction), AfterValidator(_divides_a_grade)]


class Augmentation(Section):
    """What the regressor sees besides the real, labelled images."""

    source: str = "diffusion"
    """A generator's name; `folder` for your own images; `real` to rank one real image per grade; or `none`."""
    folder: str | None = None
    """For `source: folder`: grade folders or sequences that were generated elsewhere, with `patients.txt`."""
    use: Literal["ranking", "labelled"] = "ranking"
    """`ranking` puts ListNet on sequences. `labelled` adds a batch of generated whole grades to the graded ones."""
    epsilon: LevelStep = 0.5
    """The interval between a sequence's levels, 1/n of a grade."""
    sequences: Count = 250
    """Sequences generated for each fold."""

    @model_validator(mode="after")
    def _labels_need_a_generator(self) -> Self:
        if self.use == "labelled" and self.source == "real":
            raise ValueError("use: labelled needs generated images. Set source to a generator, or to folder.")
        return self


class Sampling(Section):
    """How images are drawn from a trained generator."""

    memory_only: ClassVar = {"batch_size"}

    guidance_scale: Annotated[float, Field(ge=0, le=50)] = 2
    """Classifier-free guidance; 1 is none, at half the cost."""
    solver: Literal["dpm", "dpm_cubic", "ddpm"] = "dpm"
    """DPM-Solver++ (multistep), the same with most of its steps at low noise, or the paper's DDPM, which wants 50."""
    steps: Annotated[int, Field(ge=1, le=999)] = 15
    """Denoising steps."""
    batch_size: Count = 32
    """Images generated at once. It only fits memory."""


class Regressor(Section):
    """The severity grader."""

    backbone: str = RESNET18
    """Any timm model name."""
    weights: str | None = "auto"
    """A hub name or a folder with `model.safetensors`. `auto` is timm's choice for the backbone; null is random."""
    width: Annotated[int, Field(ge=4, multiple_of=2)] | None = None
    """A narrow ResNet-18 with this many channels in place of 64, trained from random weights."""
    stages: Annotated[int, Field(ge=1, le=4)] = 4
    """Keeps this many of ResNet-18's four stages. On small images, two cost less and grade better."""
    loss: str = "mse"
    """The loss on graded images: `mse`, or a plug-in's."""
    listnet_weight: Weight = 1
    """Weight of the ListNet loss beside it."""
    lists: Count = 4
    """Sequences ranked in each step."""
    classic_augmentation: bool = True
    """Random mirroring, rotation, zoom, shift, brightness and contrast."""
    steps: Count = 5000
    """Optimiser steps."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    """Real images per step, drawn evenly from the grades."""
    learning_rate: Positive = 1e-3
    """AdamW's peak rate, with warm-up and cosine decay."""
    weight_decay: Weight = 0.01
    """AdamW's weight decay."""
    evaluations: Count = 10
    """Evenly spaced checks on the validation patients; the best one's weights are kept."""
    checkpoint_metric: str | None = None
    """The grading metric that those checks compare. Unset: the objective, or QWK if that is about generators."""

    @model_validator(mode="after")
    def _only_resnet18_is_reshaped(self) -> Self:
        if self.stages < 4 and self.backbone != RESNET18:
            raise ValueError(f"stages: {self.stages} cuts a ResNet-18. Set stages to 4 to use {self.backbone}.")
        if self.width and (self.backbone != RESNET18 or self.weights not in ("auto", None)):
            raise ValueError(
                f"width: {self.width} is a ResNet-18 from random weights. Set width to null to use others."
            )
        return self
