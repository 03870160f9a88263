"""Keep an exponential moving average of a model's trained weights."""

import torch
from torch import Tensor, nn


class Ema:
    """The average's decay warms up as (1 + n) / (10 + n), so that a short run does not keep its initial weights."""

    def __init__(self, model: nn.Module, decay: float, every: int = 1, on_cpu: bool = False) -> None:
        self.model = model
        self.decay = decay
        self.every = every
        self._live = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
        self._mean = {}
        for name, weight in self._live.items():
            self._mean[name] = weight.to("cpu" if on_cpu else weight.device, copy=True)

    def update(self, step: int, last: bool = False) -> None:
        """Take in the weights as they are after step number `step`, counted from 0."""
        steps_since_update = step % self.every + 1
        if steps_since_update == self.every or last:
            decay = min(self.decay, (1 + step) / (10 + step)) ** steps_since_update
            live = [weight.to(self._mean[name].device) for name, weight in self._live.items()]
            torch._foreach_lerp_(list(self._mean.values()), live, 1 - decay)

    def weights(self) -> dict[str, Tensor]:
        """Return the model's whole state, with the averages in place of the trained weights."""
        return self.model.state_dict() | self._mean

    def state_dict(self) -> dict[str, Tensor]:
        return self._mean

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, mean in self._mean.items():
            mean.copy_(state[name])
