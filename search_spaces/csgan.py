"""The csGAN's settings and spec. Defaults are the paper's values, and its networks are in `trainables.csgan`."""

from typing import Annotated, Literal

from pydantic import Field

from search_spaces.components import GeneratorSpec, SizeRule
from search_spaces.section import Count, Positive, Section, Share, Weight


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


def _size_rule(settings: Csgan) -> SizeRule:
    shrinkage = settings.patch * 2**settings.depth
    return SizeRule(multiple=shrinkage, smallest=2 * shrinkage, decided_by="csgan.depth or csgan.patch")


SPEC = GeneratorSpec(
    name="csgan",
    settings=Csgan,
    trainer="trainables.csgan.training:CsganTrainer",
    sampler="trainables.csgan.sampling:CsganSampler",
    network="trainables.csgan.networks:Translator",
    edits_real_images=True,
    training_cost=15,
    size_rule=_size_rule,
)
