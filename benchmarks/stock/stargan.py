"""StarGAN v2's iteration, with the order loss: two D updates with R1 and two G updates, from z and from a reference."""

import copy
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.stock.loading import batches
from search_spaces.csgan import Csgan
from trainables.csgan.networks import Critic, Generator, Mapping, of_grade
from trainables.csgan.training import order_loss, r1_penalty
from trainables.levels import interpolate

GRADES = 4
Style = Callable[[int], Tensor]


class StockCsgan:
    def __init__(self, settings: Csgan, size: int, device: torch.device, folder: Path, workers: int) -> None:
        self.settings, self.device = settings, device
        self.nets = nn.ModuleDict(
            {
                "G": Generator(settings, 3),
                "F": Mapping(settings, GRADES),
                "E": Critic(settings, size, 3, GRADES, settings.style_size),
                "D": Critic(settings, size, 3, GRADES, 1),
            }
        ).to(device)
        for block in self.nets.modules():
            block.may_fuse = False
        self.averages = {name: copy.deepcopy(self.nets[name]) for name in "GFE"}
        rates = dict.fromkeys("GED", settings.learning_rate) | {"F": settings.mapping_learning_rate}
        self.adams = {
            n: torch.optim.Adam(self.nets[n].parameters(), r, (0.0, 0.99), weight_decay=1e-4) for n, r in rates.items()
        }
        self.sources = batches(folder, settings.batch_size, workers)
        self.references = batches(folder, 2 * settings.batch_size, workers)

    def step(self, step: int) -> None:
        real, grades = (tensor.to(self.device) for tensor in next(self.sources))
        shown, theirs = (tensor.to(self.device) for tensor in next(self.references))
        # Two references of one grade each: neighbours in grade order, where a grade's last is paired with itself.
        order = theirs.argsort().view(-1, 2)
        order[:, 1] = torch.where(theirs[order[:, 0]] == theirs[order[:, 1]], order[:, 1], order[:, 0])
        references, targets = shown[order.T], theirs[order[:, 0]]
        latents = torch.randn(2, len(real), self.settings.latent_size, device=self.device)

        def from_latent(index: int) -> Tensor:
            return of_grade(self.nets["F"](latents[index]), targets)

        def from_reference(index: int) -> Tensor:
            return self.nets["E"](references[index], targets)

        for style in (from_latent, from_reference):
            self._update(self._discriminator_loss(real, grades, targets, style), "D")
        ordering = self.settings.order_weight * order_loss(self.nets["F"](latents[0]))
        self._update(self._generator_loss(real, grades, targets, from_latent, step) + ordering, "GFE")
        self._update(self._generator_loss(real, grades, targets, from_reference, step), "G")
        with torch.no_grad():
            for name, average in self.averages.items():
                for mean, live in zip(average.parameters(), self.nets[name].parameters(), strict=True):
                    mean.lerp_(live, 1 - self.settings.ema)

    @torch.no_grad()
    def translate(self, sources: Tensor, levels: Tensor, latents: Tensor) -> Tensor:
        return self.averages["G"](sources, interpolate(self.averages["F"](latents), levels))

    def _discriminator_loss(self, real: Tensor, grades: Tensor, targets: Tensor, style: Style) -> Tensor:
        real = real.detach().requires_grad_()
        logits = self.nets["D"](real, grades)
        with torch.no_grad():
            fake = self.nets["G"](real, style(0))
        loss = F.softplus(-logits).mean() + F.softplus(self.nets["D"](fake, targets)).mean()
        return loss + self.settings.r1_weight * r1_penalty(logits, real)

    def _generator_loss(self, real: Tensor, grades: Tensor, targets: Tensor, style: Style, step: int) -> Tensor:
        settings, (generator, _, encoder, discriminator) = self.settings, self.nets.values()
        wanted = style(0)
        fake = generator(real, wanted)
        loss = F.softplus(-discriminator(fake, targets)).mean()
        loss = loss + settings.style_weight * F.l1_loss(encoder(fake, targets), wanted)
        loss = loss + settings.cycle_weight * F.l1_loss(generator(fake, encoder(real, grades)), real)
        if settings.diversity_weight:
            other = generator(real, style(1)).detach()
            loss = loss - settings.diversity_weight * (1 - step / settings.steps) * F.l1_loss(fake, other)
        return loss

    def _update(self, loss: Tensor, names: str) -> None:
        self.nets.zero_grad()
        loss.backward()
        for name in names:
            self.adams[name].step()
