"""Choose the device and precision of this process, and find its place among the workers."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from search_spaces.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
WIDE = 64
"""From this many channels on, a layer is wide enough for bf16 on a CPU and for fused kernels to pay."""
AnyModule = TypeVar("AnyModule", bound=nn.Module)


@dataclass(frozen=True)
class Device:
    """A device says where tensors live, and the precision of autocast there."""

    where: torch.device
    precision: str = "fp32"
    is_auto: bool = False

    @classmethod
    def choose(cls, precision: str = "auto", gpu: bool | None = None) -> Self:
        """Choose the GPU if there is one, unless `gpu` says otherwise.

        The precision `auto` is the fastest that the device has hardware for.
        """
        if gpu is None:
            gpu = torch.cuda.is_available()
        if gpu:
            if not torch.cuda.is_available():
                raise InputError(
                    f"Ray offers a GPU, but PyTorch {torch.__version__} finds none that it can use. Check with "
                    "nvidia-smi that this node, or its container, sees a card, and install a PyTorch built for that "
                    "driver's CUDA. To use no GPU, set resources.gpus: 0."
                )
            torch.backends.cudnn.benchmark = True
            where = torch.device("cuda", torch.cuda.current_device())
            fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        else:
            where = torch.device("cpu")
            fastest = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
        if precision == "auto":
            return cls(where, fastest, is_auto=True)
        return cls(where, precision)

    def for_width(self, channels: int) -> Self:
        """On a CPU, `auto` keeps a narrow network in fp32: converting its tensors costs more than bf16 saves."""
        is_slower = self.is_auto and self.where.type == "cpu" and channels < WIDE
        return replace(self, precision="fp32") if is_slower else self

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.where) if self.where.type == "cuda" else "cpu"

    def peak_bytes(self) -> int:
        """Return the most memory that this process has held: on its GPU, or else in main memory."""
        if self.where.type == "cuda":
            return torch.cuda.max_memory_reserved(self.where)
        try:
            import resource
        except ImportError:
            import psutil

            memory = psutil.Process().memory_info()
            return getattr(memory, "peak_wset", memory.rss)  # only Windows keeps the peak there
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit

    def autocast(self) -> torch.autocast:
        enabled = self.precision != "fp32"
        dtype = DTYPES[self.precision] if enabled else None
        # The cache would hold a second copy of the weights: 1.7 GB for Stable Diffusion.
        return torch.autocast(self.where.type, dtype, enabled=enabled, cache_enabled=False)

    def place(self, module: AnyModule) -> AnyModule:
        """Move the module to this device, with its weights channels-last."""
        return module.to(self.where, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self, module: AnyModule) -> AnyModule:
        """Prepare the module for inference, converting once the weights that autocast would convert at every pass."""
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(DTYPES[self.precision])
        return self.place(module).eval().requires_grad_(False)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy the array to this device, with float64 narrowed to float32."""
        dtype = np.float32 if array.dtype == np.float64 else None
        tensor = torch.from_numpy(np.array(array, dtype=dtype))
        if self.where.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.where, non_blocking=True)

    def images(self, pixels: np.ndarray) -> Tensor:
        """Turn uint8 (n, height, width, channel) into channels-last floats (n, channel, height, width) in [-1, 1]."""
        return self.tensor(pixels).permute(0, 3, 1, 2).float() / 127.5 - 1

    def infer(self, model: Callable[[Tensor], Tensor], pixels: np.ndarray, batch_size: int = 64) -> np.ndarray:
        """Return a model's float32 outputs for uint8 images, computed a batch at a time."""
        outputs = []
        with torch.no_grad(), self.autocast():
            for start in range(0, len(pixels), batch_size):
                images = self.images(pixels[start : start + batch_size])
                outputs.append(model(images).float().cpu().numpy())
        return np.concatenate(outputs)


def to_pixels(images: Tensor) -> np.ndarray:
    """Undo `Device.images`. Raises FloatingPointError on NaN, which would pass for black."""
    if not images.isfinite().all():
        raise FloatingPointError("the generator produced values that are not finite; lower its learning rate")
    pixels = ((images.float() + 1) * 127.5).round().clamp(0, 255).byte()
    return pixels.permute(0, 2, 3, 1).cpu().numpy()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def workers() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def my_share(batch_size: int) -> np.ndarray:
    """Return this worker's rows of a global batch.

    Every worker draws the whole batch, so their number changes no draw.
    """
    return np.split(np.arange(batch_size), workers())[rank()]


def average_over_workers(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the workers, in one exchange."""
    if workers() == 1:
        return
    tensors = list(tensors)
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / workers()
    dist.all_reduce(flat)
    means = flat.split([tensor.numel() for tensor in tensors])
    for tensor, mean in zip(tensors, means, strict=True):
        tensor.copy_(mean.view(tensor.shape))
