"""The csGAN has four networks: mapping F, generator G, and the critics E (styles) and D (real or fake)."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_spaces.csgan import Csgan
from trainables.devices import WIDE

SLOPE = 0.2


def initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _widths(settings: Csgan, halvings: int) -> list[int]:
    """Return the number of channels before the first halving of the image, and after each."""
    return [min(settings.width << level, settings.max_width) for level in range(halvings + 1)]


def _shortcut(in_width: int, out_width: int) -> nn.Module:
    if in_width == out_width:
        return nn.Identity()
    return nn.Conv2d(in_width, out_width, 1, bias=False)


class Fusing(nn.Module):
    """This layer has a second form of the same function, which is cheaper only for wide layers on large images."""

    may_fuse = True

    def fuses(self, features: Tensor) -> bool:
        channels, height = features.shape[1:3]
        return self.may_fuse and channels >= WIDE and height >= 16


class InstanceNorm(Fusing, nn.GroupNorm):
    """This normalises with a group per channel, which unlike InstanceNorm2d stays channels-last."""

    def __init__(self, width: int, affine: bool = True) -> None:
        super().__init__(width, width, affine=affine)

    def forward(self, features: Tensor, styled: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Normalise each image. `styled` holds a gain and a shift for each, in place of the layer's weights."""
        if features.is_cpu and self.fuses(features):
            return self._image_by_image(features, styled)
        normalised = super().forward(features)
        if styled is None:
            return normalised
        gains, shifts = styled
        return normalised * gains[..., None, None] + shifts[..., None, None]

    def _image_by_image(self, features: Tensor, styled: tuple[Tensor, Tensor] | None) -> Tensor:
        # A CPU's kernel vectorises only within a group. Batch normalisation of one image goes across channels.
        gains: Iterable[Tensor] = repeat(self.weight)
        shifts: Iterable[Tensor] = repeat(self.bias)
        if styled is not None:
            gains, shifts = (tensor.float() for tensor in styled)
        normalised = []
        for image, gain, shift in zip(features.split(1), gains, shifts, strict=False):
            normalised.append(F.batch_norm(image, None, None, gain, shift, training=True))
        return torch.cat(normalised)


def pooled_kernel(weight: Tensor) -> Tensor:
    """Return the mean of a 3x3 kernel's four placements in a 4x4 one.

    A padded `avg_pool2d` is the same, but PyTorch 2.11 gets its gradient wrong for channels-last tensors on CUDA.
    """
    padded = F.pad(weight.float(), (1, 1, 1, 1))  # weights frozen in half precision are rounded once, at the end
    total = padded[..., :-1, :-1] + padded[..., :-1, 1:] + padded[..., 1:, :-1] + padded[..., 1:, 1:]
    return (total / 4).to(weight.dtype)


class Resampling(Fusing):
    """In this block, a 3x3 convolution at the finer resolution stands next to a pooling or a doubling.

    The two together are one 4x4 convolution of stride 2, at 4/9 of the work, but its kernel is made at every pass.
    """

    def fused_kernel(self, convolution: Any, features: Tensor) -> Tensor | None:
        return pooled_kernel(convolution.weight) if self.fuses(features) else None


class DownBlock(Resampling):
    """This is a pre-activation residual block that may halve the image."""

    def __init__(self, in_width: int, out_width: int, halve: bool, normalise: bool) -> None:
        super().__init__()
        pool = [nn.AvgPool2d(2)] if halve else []

        def layer(width: int) -> list[nn.Module]:
            norm = [InstanceNorm(in_width)] if normalise else []
            return [*norm, nn.LeakyReLU(SLOPE), nn.Conv2d(in_width, width, 3, padding=1)]

        self.branch = nn.Sequential(*layer(in_width), *pool, *layer(out_width))
        # Pooling commutes with a 1x1 convolution, and pooling first costs a quarter.
        self.shortcut = nn.Sequential(*pool, _shortcut(in_width, out_width))
        self.pooled = len(self.branch) // 2 - 1 if halve else None
        """This is the index in `branch` of the convolution that is pooled."""

    def forward(self, features: Tensor) -> Tensor:
        layers: list[Any] = list(self.branch)
        if self.pooled is not None:
            convolution = layers[self.pooled]
            kernel = self.fused_kernel(convolution, features)
            if kernel is not None:
                convolve_and_pool = partial(F.conv2d, weight=kernel, bias=convolution.bias, stride=2, padding=1)
                layers[self.pooled : self.pooled + 2] = [convolve_and_pool]
        branch = features
        for layer in layers:
            branch = layer(branch)
        return (branch + self.shortcut(features)) * math.sqrt(0.5)


class StyledLayer(nn.Module):
    """This layer applies adaptive instance normalisation (AdaIN) and the activation after it."""

    def __init__(self, width: int, style_size: int) -> None:
        super().__init__()
        self.norm = InstanceNorm(width, affine=False)
        self.affine = nn.Linear(style_size, 2 * width)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        gain, shift = self.affine(style).chunk(2, dim=1)
        return F.leaky_relu(self.norm(features, (1 + gain, shift)), SLOPE)


class UpBlock(Resampling):
    """This is a styled residual block that may double the image."""

    def __init__(self, in_width: int, out_width: int, double: bool, style_size: int) -> None:
        super().__init__()
        self.grow = nn.Upsample(scale_factor=2) if double else nn.Identity()
        self.style_in = StyledLayer(in_width, style_size)
        self.conv_in = nn.Conv2d(in_width, out_width, 3, padding=1)
        self.style_out = StyledLayer(out_width, style_size)
        self.conv_out = nn.Conv2d(out_width, out_width, 3, padding=1)
        self.shortcut = _shortcut(in_width, out_width)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        branch = self.style_in(features, style)
        if isinstance(self.grow, nn.Upsample) and (kernel := self.fused_kernel(self.conv_in, features)) is not None:
            transposed_kernel = 4 * kernel.flip(2, 3).transpose(0, 1)
            branch = F.conv_transpose2d(branch, transposed_kernel, self.conv_in.bias, stride=2, padding=1)
        else:
            branch = self.conv_in(self.grow(branch))
        branch = self.conv_out(self.style_out(branch, style))
        return (branch + self.grow(self.shortcut(features))) * math.sqrt(0.5)


def _stem(settings: Csgan, channels: int) -> nn.Module:
    """Make a 3x3 convolution over patches, written as one strided convolution."""
    patch = settings.patch
    return nn.Conv2d(channels, _widths(settings, 0)[0], 3 * patch, stride=patch, padding=patch)


class Generator(nn.Module):
    """G repaints an image in a style.

    Encoding is apart from decoding, so that one encoding serves any number of styles.
    """

    def __init__(self, settings: Csgan, channels: int) -> None:
        super().__init__()
        widths = _widths(settings, settings.depth)
        # Each block has an outer width, an inner width, and whether it resizes. The decoder mirrors the encoder.
        blocks = [(outer, inner, True) for outer, inner in pairwise(widths)]
        blocks += [(widths[-1], widths[-1], False)] * settings.bottleneck
        self.encode = nn.Sequential(_stem(settings, channels))
        for outer, inner, resizes in blocks:
            self.encode.append(DownBlock(outer, inner, halve=resizes, normalise=True))
        self.up = nn.ModuleList()
        for outer, inner, resizes in reversed(blocks):
            self.up.append(UpBlock(inner, outer, double=resizes, style_size=settings.style_size))
        paint = nn.Conv2d(widths[0], channels * settings.patch**2, 1)
        # Normalising a change would force it to vary over the image as much for a near grade as for a far one.
        norm = nn.Identity() if settings.residual else InstanceNorm(widths[0])
        self.paint = nn.Sequential(norm, nn.LeakyReLU(SLOPE), paint, nn.PixelShuffle(settings.patch))
        self.residual = settings.residual
        initialise(self)
        if self.residual:
            nn.init.zeros_(paint.weight)

    def decode(self, source: Tensor, content: Tensor, style: Tensor) -> Tensor:
        for block in self.up:
            content = block(content, style)
        painted = self.paint(content).float()
        return source + painted if self.residual else painted

    def forward(self, source: Tensor, style: Tensor) -> Tensor:
        return self.decode(source, self.encode(source), style)


class Mapping(nn.Module):
    """F maps a latent code to one style per grade, (batch, grade, style)."""

    def __init__(self, settings: Csgan, grade_count: int) -> None:
        super().__init__()
        hidden = settings.max_width

        def hidden_layers(input_size: int, count: int) -> list[nn.Module]:
            layers: list[nn.Module] = []
            for size in [input_size] + [hidden] * (count - 1):
                layers += [nn.Linear(size, hidden), nn.ReLU()]
            return layers

        self.shared = nn.Sequential(*hidden_layers(settings.latent_size, count=4))
        self.heads = nn.ModuleList()
        for _ in range(grade_count):
            head = nn.Sequential(*hidden_layers(hidden, count=3), nn.Linear(hidden, settings.style_size))
            self.heads.append(head)
        initialise(self)

    def forward(self, latent: Tensor) -> Tensor:
        # In half precision, rounding would swamp the small second differences that the order loss measures.
        with torch.autocast(latent.device.type, enabled=False):
            shared = self.shared(latent)
            return torch.stack([head(shared) for head in self.heads], dim=1)


class Critic(nn.Module):
    """A critic, E or D, reads an image and answers with the head of the given grade, (batch, outputs)."""

    def __init__(self, settings: Csgan, size: int, channels: int, grade_count: int, outputs: int) -> None:
        super().__init__()
        side = size // settings.patch
        halvings = max(0, (side // 4).bit_length() - 1)
        widths = _widths(settings, halvings)
        self.layers = nn.Sequential(
            _stem(settings, channels),
            *(DownBlock(*pair, halve=True, normalise=False) for pair in pairwise(widths)),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(widths[-1], widths[-1], side >> halvings),
            nn.LeakyReLU(SLOPE),
            nn.Flatten(),
            nn.Linear(widths[-1], grade_count * outputs),
            nn.Unflatten(1, (grade_count, outputs)),
        )
        initialise(self)

    def forward(self, images: Tensor, grades: Tensor) -> Tensor:
        return of_grade(self.layers(images).float(), grades)


def of_grade(per_grade: Tensor, grades: Tensor) -> Tensor:
    """From a tensor (batch, grade, n), take each row's vector for its grade, (batch, n)."""
    return per_grade.take_along_dim(grades[:, None, None], dim=1).squeeze(1)


class Translator(nn.Module):
    """The translator holds F and G, which are the part of the csGAN that is kept."""

    def __init__(self, settings: Csgan, channels: int, grade_count: int) -> None:
        super().__init__()
        self.mapping = Mapping(settings, grade_count)
        self.generator = Generator(settings, channels)
