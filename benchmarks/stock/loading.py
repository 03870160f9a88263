"""Batches from grade folders."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

TO_TENSOR = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5], [0.5])])
MIRROR = transforms.RandomHorizontalFlip()


def batches(folder: Path, size: int, workers: int, changes: Callable = MIRROR) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless, and even over the grades. The files are already at the model's size, as a careful user keeps them."""
    images = ImageFolder(folder, transforms.Compose([changes, TO_TENSOR]))
    sampler = WeightedRandomSampler((1 / np.bincount(images.targets))[images.targets].tolist(), 500 * size)
    loader = DataLoader(images, size, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
    return itertools.chain.from_iterable(itertools.repeat(loader))
