"""Settings of the models and of sampling: everything that a study may sweep. Defaults are the papers' values."""

from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from search_spaces.section import Count, Positive, Section, Share, Weight

RESNET18 = "resnet18"
NEW_UNET_ONLY = {"widths", "patch", "prediction", "noise_shift"}
"""The settings of `diffusion` that a checkpoint brings with it."""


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
Gamma = Annotated[Positive | None, BeforeValidator(lambda value: None if value == "off" else value)]


class Augmentation(Section):
    """What the regressor sees besides the real, labelled images."""

    source: Literal["diffusion", "csgan", "real", "none"] = "diffusion"
    """Where sequences come from. `real` ranks one real image per grade; `none` is the baseline."""
    use: Literal["ranking", "labelled"] = "ranking"
    """`ranking` puts ListNet on sequences. `labelled` adds a batch of generated whole grades to the MSE."""
    epsilon: LevelStep = 0.5
    """The interval between a sequence's levels, 1/n of a grade."""
    sequences: Count = 250
    """Sequences generated for each fold."""

    @model_validator(mode="after")
    def _labels_need_a_generator(self) -> Self:
        if self.use == "labelled" and self.source == "real":
            raise ValueError("use: labelled needs generated images. Set source to csgan or diffusion.")
        return self


class Csgan(Section):
    """The continuous severity GAN."""

    steps: Count = 100_000
    """Iterations. Each translates every image of a batch twice: from a latent code and from a reference."""
    batch_size: Count = 8
    """Source images per iteration, over all workers."""
    learning_rate: Positive = 1e-4
    """For the generator, the style encoder and the discriminator."""
    mapping_learning_rate: Positive = 1e-6
    """For the mapping network. Short runs need more, or the order loss never acts."""
    width: Count = 64
    """Channels at full resolution. They double with each halving of the image."""
    max_width: Count = 512
    """The cap on channels, and the width of the mapping network."""
    depth: Annotated[int, Field(ge=1, le=8)] = 4
    """Times that the generator halves the image."""
    bottleneck: Annotated[int, Field(ge=0, le=8)] = 2
    """Blocks on each side of the generator's lowest resolution."""
    patch: Literal[1, 2, 4] = 1
    """Folds squares of this many pixels into channels before the first layer, for small budgets."""
    residual: bool = False
    """Generate a change to the source image, not a whole image, so that a short run keeps the anatomy."""
    latent_size: Count = 16
    """Length of the latent code z."""
    style_size: Count = 64
    """Length of a style."""
    order_weight: Weight = 1
    """Weight of the order loss; 0 turns it off."""
    style_weight: Weight = 1
    """Weight of style reconstruction."""
    cycle_weight: Weight = 1
    """Weight of cycle consistency."""
    diversity_weight: Weight = 2
    """First weight of the diversity loss, which falls linearly to 0."""
    r1_weight: Weight = 1
    """Weight of the R1 penalty."""
    r1_every: Count = 4
    """Apply R1 every this many iterations, that many times stronger."""
    ema: Share = 0.999
    """Decay of the weights' moving average."""
    ada_target: Share | None = None
    """Turns on adaptive discriminator augmentation, aiming at this mean sign of D on real images (0.6 is usual)."""


class Diffusion(Section):
    """The ordinal diffusion model."""

    memory_only: ClassVar = {"micro_batch", "ema_on_cpu", "gradient_checkpointing"}

    pretrained: str | None = "CompVis/stable-diffusion-v1-4"
    """A Stable Diffusion checkpoint to fine-tune: a hub name or a folder. null trains a new U-Net."""
    vae: str | None = None
    """A VAE's hub name or folder. Unset: the checkpoint's own, or pixel space if there is no checkpoint."""
    embedder: Literal["aoe", "boe", "clip"] = "aoe"
    """Additive or basic ordinal embedder, or the checkpoint's frozen text encoder on the number."""
    min_snr_gamma: Gamma = 1
    """Min-SNR's gamma; null turns the weighting off."""
    synthetic_ratio: Share = 0.3
    """The share of training draws that are synthetic images."""
    synthetic_per_grade: Count = 1000
    """Images per grade that the fold's csGAN makes for those draws."""
    synthetic_folder: str | None = None
    """Grade folders of synthetic images made elsewhere, with `patients.txt`, in place of the csGAN's."""
    steps: Count = 21_000
    """Optimiser steps."""
    batch_size: Count = 32
    """Images per step, over all workers."""
    micro_batch: Count | None = None
    """Most images in one forward pass; gradients accumulate up to the batch. It only fits memory."""
    learning_rate: Positive = 1e-5
    """AdamW's rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` warms the rate up and lets it fall to 0."""
    ema: Share = 0.999
    """Decay of the weights' moving average."""
    ema_every: Count = 1
    """Steps between updates of the average; the decay is compounded to match."""
    ema_on_cpu: bool = False
    """Keep the average in main memory."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory."""
    condition_dropout: Share = 0.1
    """The share of draws trained on the null embedding, which guidance needs."""
    widths: Annotated[tuple[Annotated[int, Field(ge=8, multiple_of=8)], ...], Field(min_length=1)] = (128, 256, 256)
    """A new U-Net's channels at each resolution."""
    patch: Literal[1, 2, 4, 8] = 1
    """In pixel space, folds squares of this many pixels into channels."""
    noise_shift: Annotated[float, Field(ge=1, le=16)] = 1
    """Divides a new U-Net's signal-to-noise ratios by its square. Pixels are redundant, and need more noise."""
    prediction: Literal["epsilon", "v_prediction", "sample"] = "v_prediction"
    """What a new U-Net predicts. A checkpoint keeps its own target and noise schedule."""

    @model_validator(mode="after")
    def _clip_needs_a_checkpoint(self) -> Self:
        if self.embedder == "clip" and self.pretrained is None:
            raise ValueError("embedder: clip uses a checkpoint's text encoder. Set pretrained, or use aoe or boe.")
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
    listnet_weight: Weight = 1
    """Weight of the ListNet loss beside the MSE."""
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
    checkpoint_metric: Literal["qwk", "f1", "accuracy", "precision", "recall", "mae", "rmse"] | None = None
    """What those checks compare. Unset: the objective, or QWK if that is about generators."""

    @model_validator(mode="after")
    def _only_resnet18_is_reshaped(self) -> Self:
        if self.stages < 4 and self.backbone != RESNET18:
            raise ValueError(f"stages: {self.stages} cuts a ResNet-18. Set stages to 4 to use {self.backbone}.")
        if self.width and (self.backbone != RESNET18 or self.weights not in ("auto", None)):
            raise ValueError(
                f"width: {self.width} is a ResNet-18 from random weights. Set width to null to use others."
            )
        return self
