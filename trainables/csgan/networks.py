"""The csGAN's four networks: mapping F, generator G, and the critics E (styles) and D (real or fake)."""

import math
from functools import partial, reduce
from itertools import pairwise, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_spaces.models import Csgan
from trainables.devices import WIDE

SLOPE = 0.2


def initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _widths(settings: Csgan, halvings: int) -> list[int]:
    return [min(settings.width << level, settings.max_width) for level in range(halvings + 1)]


def _shortcut(before: int, after: int) -> nn.Module:
    return nn.Identity() if before == after else nn.Conv2d(before, after, 1, bias=False)


class Fusing(nn.Module):
    """A layer with a second form of the same function, which is cheaper only for wide layers on large images."""

    may_fuse = True

    def fuses(self, x: Tensor) -> bool:
        return self.may_fuse and x.shape[1] >= WIDE and x.shape[2] >= 16


class InstanceNorm(Fusing, nn.GroupNorm):
    """Unlike InstanceNorm2d, a group per channel stays channels-last. `styled` is each image's gain and shift."""

    def __init__(self, width: int, affine: bool = True) -> None:
        super().__init__(width, width, affine=affine)

    def forward(self, x: Tensor, styled: tuple[Tensor, Tensor] | None = None) -> Tensor:
        if x.is_cpu and self.fuses(x):
            # A CPU's kernel vectorises only within a group. Batch normalisation of one image goes across channels.
            gains, shifts = (own.float() for own in styled) if styled else (repeat(self.weight), repeat(self.bias))
            each = zip(x.split(1), gains, shifts, strict=False)
            return torch.cat([F.batch_norm(image, None, None, gain, shift, True) for image, gain, shift in each])
        normal = super().forward(x)
        return normal * styled[0][..., None, None] + styled[1][..., None, None] if styled else normal


def pooled_kernel(weight: Tensor) -> Tensor:
    """The mean of a 3x3 kernel's four placements in a 4x4 one.

    A padded `avg_pool2d` is the same, but PyTorch 2.11 gets its gradient wrong for channels-last tensors on CUDA.
    """
    padded = F.pad(weight.float(), (1, 1, 1, 1))  # weights frozen in half precision are rounded once, at the end
    total = padded[..., :-1, :-1] + padded[..., :-1, 1:] + padded[..., 1:, :-1] + padded[..., 1:, 1:]
    return (total / 4).to(weight.dtype)


class Resampling(Fusing):
    """A block whose 3x3 convolution at the finer resolution stands next to a pooling or a doubling.

    The two together are one 4x4 convolution of stride 2, at 4/9 of the work, but its kernel is made at every pass.
    """

    def fused_kernel(self, convolution: Any, x: Tensor) -> Tensor | None:
        return pooled_kernel(convolution.weight) if self.fuses(x) else None


class DownBlock(Resampling):
    """A pre-activation residual block that may halve the image."""

    def __init__(self, before: int, after: int, halve: bool, normalise: bool) -> None:
        super().__init__()
        pool = [nn.AvgPool2d(2)] if halve else []

        def layer(width: int) -> list[nn.Module]:
            norm = [InstanceNorm(before)] if normalise else []
            return [*norm, nn.LeakyReLU(SLOPE), nn.Conv2d(before, width, 3, padding=1)]

        self.branch = nn.Sequential(*layer(before), *pool, *layer(after))
        # Pooling commutes with a 1x1 convolution, and pooling first costs a quarter.
        self.shortcut = nn.Sequential(*pool, _shortcut(before, after))
        self.pooled = len(self.branch) // 2 - 1 if halve else None
        """The place of the convolution that is pooled."""

    def forward(self, x: Tensor) -> Tensor:
        at, layers = self.pooled, list[Any](self.branch)
        if at is not None and (kernel := self.fused_kernel(layers[at], x)) is not None:
            layers[at : at + 2] = [partial(F.conv2d, weight=kernel, bias=layers[at].bias, stride=2, padding=1)]
        return (reduce(lambda own, layer: layer(own), layers, x) + self.shortcut(x)) * math.sqrt(0.5)


class StyledLayer(nn.Module):
    """Adaptive instance normalisation (AdaIN) and the activation after it."""

    def __init__(self, width: int, style_size: int) -> None:
        super().__init__()
        self.norm = InstanceNorm(width, affine=False)
        self.affine = nn.Linear(style_size, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gain, shift = self.affine(style).chunk(2, dim=1)
        return F.leaky_relu(self.norm(x, (1 + gain, shift)), SLOPE)


class UpBlock(Resampling):
    """A styled residual block that may double the image."""

    def __init__(self, before: int, after: int, double: bool, style_size: int) -> None:
        super().__init__()
        self.grow = nn.Upsample(scale_factor=2) if double else nn.Identity()
        self.style_in, self.conv_in = StyledLayer(before, style_size), nn.Conv2d(before, after, 3, padding=1)
        self.style_out, self.conv_out = StyledLayer(after, style_size), nn.Conv2d(after, after, 3, padding=1)
        self.shortcut = _shortcut(before, after)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        branch = self.style_in(x, style)
        if isinstance(self.grow, nn.Upsample) and (kernel := self.fused_kernel(self.conv_in, x)) is not None:
            branch = F.conv_transpose2d(branch, 4 * kernel.flip(2, 3).transpose(0, 1), self.conv_in.bias, 2, 1)
        else:
            branch = self.conv_in(self.grow(branch))
        branch = self.conv_out(self.style_out(branch, style))
        return (branch + self.grow(self.shortcut(x))) * math.sqrt(0.5)


def _stem(settings: Csgan, channels: int) -> nn.Module:
    """A 3x3 convolution over patches, written as one strided convolution."""
    patch = settings.patch
    return nn.Conv2d(channels, _widths(settings, 0)[0], 3 * patch, stride=patch, padding=patch)


class Generator(nn.Module):
    """G. Encoding is apart from decoding, so that one encoding serves any number of styles."""

    def __init__(self, settings: Csgan, channels: int) -> None:
        super().__init__()
        widths = _widths(settings, settings.depth)
        blocks = [(*pair, True) for pair in pairwise(widths)] + [(widths[-1], widths[-1], False)] * settings.bottleneck
        self.encode = nn.Sequential(_stem(settings, channels), *(DownBlock(*block, True) for block in blocks))
        self.up = nn.ModuleList(UpBlock(b, a, resize, settings.style_size) for a, b, resize in reversed(blocks))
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
    """F: a latent code to one style per grade, (batch, grade, style)."""

    def __init__(self, settings: Csgan, grade_count: int) -> None:
        super().__init__()
        hidden = settings.max_width

        def layers(*sizes: int) -> list[nn.Module]:
            return [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]

        self.shared = nn.Sequential(*layers(settings.latent_size, *[hidden] * 4))
        self.heads = nn.ModuleList(
            nn.Sequential(*layers(*[hidden] * 4), nn.Linear(hidden, settings.style_size)) for _ in range(grade_count)
        )
        initialise(self)

    def forward(self, latent: Tensor) -> Tensor:
        # In half precision, rounding would swamp the small second differences that the order loss measures.
        with torch.autocast(latent.device.type, enabled=False):
            shared = self.shared(latent)
            return torch.stack([head(shared) for head in self.heads], dim=1)


class Critic(nn.Module):
    """E or D: reads an image and answers with the head of the given grade, (batch, outputs)."""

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
    """From (batch, grade, n), each row's own grade."""
    return per_grade.take_along_dim(grades[:, None, None], dim=1).squeeze(1)


class Translator(nn.Module):
    """F and G: the part of the csGAN that is kept."""

    def __init__(self, settings: Csgan, channels: int, grade_count: int) -> None:
        super().__init__()
        self.mapping = Mapping(settings, grade_count)
        self.generator = Generator(settings, channels)
