"""Fused AdamW with what every loop needs around it: a rate schedule, loss scaling, clipping and flat state."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from trainables.devices import Device


def warm_cosine(step: int, steps: int) -> float:
    """A factor on the rate that rises over the first tenth of training and then falls towards 0."""
    warm = max(1, steps // 10)
    if step < warm:
        return (step + 1) / warm
    return (1 + math.cos(math.pi * (step + 1 - warm) / (steps + 1 - warm))) / 2


class Optimiser:
    def __init__(
        self,
        weights: Iterable[nn.Parameter],
        device: Device,
        rate: float,
        weight_decay: float,
        betas: tuple[float, float] = (0.9, 0.999),
        clip: float | None = None,
    ) -> None:
        self.weights = [weight for weight in weights if weight.requires_grad]
        self.rate, self.clip = rate, clip
        self.adam = torch.optim.AdamW(self.weights, rate, betas, weight_decay=weight_decay, fused=True)
        self.scaler = torch.amp.GradScaler(device.where.type, enabled=device.precision == "fp16")

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, rate_factor: float = 1) -> None:
        self.adam.param_groups[0]["lr"] = self.rate * rate_factor
        if self.clip:
            self.scaler.unscale_(self.adam)
            nn.utils.clip_grad_norm_(self.weights, self.clip, foreach=True)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        moments = self.adam.state_dict()["state"]
        state = {f"{index}.{name}": value for index, named in moments.items() for name, value in named.items()}
        return state | {f"scaler.{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        scaler = {}
        for key, value in state.items():
            owner, name = key.split(".")
            if owner == "scaler":
                scaler[name] = value.item()
            else:
                # The fused kernel walks raw memory, so a moment must have its weight's channels-last layout.
                restored = value if name == "step" else torch.empty_like(self.weights[int(owner)]).copy_(value)
                moments.setdefault(int(owner), {})[name] = restored
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
        if scaler:
            self.scaler.load_state_dict(scaler)
