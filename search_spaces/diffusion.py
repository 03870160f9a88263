"""The diffusion model's settings and spec. Defaults are the paper's values; the model is in `trainables.diffusion`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from search_spaces.components import GeneratorSpec, SizeRule
from search_spaces.section import Count, Positive, Section, Share

SYNTHETIC_SOURCE = "csgan"
"""The generator whose images are mixed into diffusion training, unless the user gives a folder of them."""
NEW_UNET_ONLY = {"widths", "patch", "prediction", "noise_shift"}
"""The settings that a checkpoint brings with it."""
VAE_SHRINKAGE = 8

Gamma = Annotated[Positive | None, BeforeValidator(lambda value: None if value == "off" else value)]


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


def _size_rule(settings: Diffusion) -> SizeRule:
    shrinkage = VAE_SHRINKAGE if settings.pretrained or settings.vae else settings.patch
    halvings = 0 if settings.pretrained else len(settings.widths)
    return SizeRule(multiple=shrinkage, smallest=shrinkage * 2**halvings, decided_by="diffusion.patch")


SPEC = GeneratorSpec(
    name="diffusion",
    settings=Diffusion,
    trainer="trainables.diffusion.training:DiffusionTrainer",
    sampler="trainables.diffusion.sampling:DiffusionSampler",
    network="trainables.diffusion.denoiser:new_unet_for_pixels",
    edits_real_images=False,
    uses_sampling=True,
    size_rule=_size_rule,
)
