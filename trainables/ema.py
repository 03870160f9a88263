"""An exponential moving average of a model's trained weights."""

import torch
from torch import Tensor, nn


class Ema:
    """Warms up as (1 + n) / (10 + n), so that a short run does not keep its initial weights."""

    def __init__(self, model: nn.Module, decay: float, every: int = 1, on_cpu: bool = False) -> None:
        self.model, self.decay, self.every = model, decay, every
        self._live = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
        self._mean = {name: w.to("cpu" if on_cpu else w.device, copy=True) for name, w in self._live.items()}

    def update(self, step: int, last: bool = False) -> None:
        """Take in the weights as they are after step number `step`, counted from 0."""
        waited = step % self.every + 1
        if waited == self.every or last:
            decay = min(self.decay, (1 + step) / (10 + step)) ** waited
            live = [weight.to(self._mean[name].device) for name, weight in self._live.items()]
            torch._foreach_lerp_(list(self._mean.values()), live, 1 - decay)

    def weights(self) -> dict[str, Tensor]:
        """The model's whole state, with the averages in place of the trained weights."""
        return self.model.state_dict() | self._mean

    def state_dict(self) -> dict[str, Tensor]:
        return self._mean

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, mean in self._mean.items():
            mean.copy_(state[name])
