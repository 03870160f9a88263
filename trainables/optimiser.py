"""Wrap fused AdamW in what every loop needs: a rate schedule, loss scaling, clipping and flat state."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from trainables.devices import Device


def warm_cosine(step: int, steps: int) -> float:
    """Return a factor on the rate that rises over the first tenth of training and then falls towards 0."""
    warmup_steps = max(1, steps // 10)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step + 1 - warmup_steps) / (steps + 1 - warmup_steps))) / 2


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
        self.rate = rate
        self.clip = clip
        self.adam = torch.optim.AdamW(self.weights, rate, betas, weight_decay=weight_decay, fused=True)
        self.scaler = torch.amp.GradScaler(device.where.type, enabled=device.precision == "fp16")

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, rate_factor: float = 1) -> None:
        """Update the weights at `rate_factor` times the learning rate, and clear their gradients."""
        self.adam.param_groups[0]["lr"] = self.rate * rate_factor
        if self.clip:
            self.scaler.unscale_(self.adam)
            nn.utils.clip_grad_norm_(self.weights, self.clip, foreach=True)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.adam.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return Adam's moments as `INDEX.NAME`, by their weight's index, and the scaler's state as `scaler.NAME`."""
        state = {}
        for index, moments in self.adam.state_dict()["state"].items():
            for name, value in moments.items():
                state[f"{index}.{name}"] = value
        for name, value in self.scaler.state_dict().items():
            state[f"scaler.{name}"] = torch.tensor(value)
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        scaler_state = {}
        for key, value in state.items():
            prefix, name = key.split(".")
            if prefix == "scaler":
                scaler_state[name] = value.item()
                continue
            index = int(prefix)
            if name != "step":
                # The fused kernel walks raw memory, so a moment must have its weight's channels-last layout.
                value = torch.empty_like(self.weights[index]).copy_(value)
            moments.setdefault(index, {})[name] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
        if scaler_state:
            self.scaler.load_state_dict(scaler_state)
