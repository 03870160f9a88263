"""Train the csGAN, one iteration at a time.

StarGAN v2 makes two discriminator and two generator updates an iteration, one of each from latent codes and one from
reference images. Here both kinds of translation go into one update of each, and the images that D has just been
trained on are the ones that G is trained on, so every source image is encoded once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_spaces.csgan import Csgan
from trainables.classic_augmentation import augment, draw_changes
from trainables.csgan.networks import Critic, Translator, of_grade
from trainables.datasets import Graded, stream
from trainables.devices import Device, average_over_workers, my_share
from trainables.ema import Ema
from trainables.optimiser import Optimiser
from trainables.saving import save_model


def order_loss(styles: Tensor) -> Tensor:
    """Sum |s_y - (s_(y-1) + s_(y+1)) / 2| over the inner grades y, for styles (batch, grade, style)."""
    return (styles[:, 1:-1] - (styles[:, :-2] + styles[:, 2:]) / 2).abs().mean((0, 2)).sum()


def r1_penalty(logits: Tensor, images: Tensor) -> Tensor:
    """Return half the mean squared norm of the logits' gradient in the images."""
    (gradient,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    return gradient.square().flatten(1).sum(1).mean() / 2


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Passes made inside give gradients to their inputs but not to this network's weights."""
    network.requires_grad_(False)
    try:
        yield
    finally:
        network.requires_grad_(True)


class AdaptiveAugmentation(nn.Module):
    """This augments what D sees, more often while D is too sure of the real images (Karras et al., 2020)."""

    def __init__(self, settings: Csgan, device: Device, mirror: bool) -> None:
        super().__init__()
        self.target = settings.ada_target
        self.device = device
        self.mirror = mirror
        self.pace = 5 / settings.steps  # it can go from never to always in a fifth of the training
        self.probability = nn.Buffer(torch.zeros((), device=device.where))

    def forward(self, images: Tensor, batch_size: int, random: np.random.Generator) -> Tensor:
        """Augment `images`, which are this worker's share of one or more batches, one after the other."""
        if self.target is None:
            return images
        worker_rows = my_share(batch_size)
        batch_count = len(images) // len(worker_rows)
        rows = np.concatenate([worker_rows + batch * batch_size for batch in range(batch_count)])
        changes = draw_changes(batch_count * batch_size, random, self.mirror)
        is_applied = self.device.tensor(random.random(changes.shape)[rows]) < self.probability
        return augment(images, self.device.tensor(changes[rows]) * is_applied)

    def adapt(self, real_logits: Tensor) -> None:
        if self.target is not None:
            confidence = real_logits.detach().sign().mean()
            average_over_workers([confidence])
            self.probability.add_((confidence - self.target).sign() * self.pace).clamp_(0, 1)


class CsganTrainer:
    """This trains the csGAN on a fold's real images, as a `Trainer` for the loop."""

    def __init__(self, settings: Csgan, real: Graded, device: Device, seed: int, mirror: bool = True) -> None:
        device = device.for_width(settings.width)
        if device.precision == "fp16":  # R1's squared gradients leave its range
            device = replace(device, precision="fp32")
        self.settings = settings
        self.device = device
        self.seed = seed
        self.steps = settings.steps
        self.mirror = mirror
        self.real = real
        size, channels = real.images.shape[2:]
        self.shape = {"size": size, "channels": channels, "grade_count": real.grade_count}
        torch.manual_seed(seed)
        self.translator = device.place(Translator(settings, channels, real.grade_count))
        self.encoder = device.place(Critic(settings, **self.shape, outputs=settings.style_size))
        self.discriminator = device.place(Critic(settings, **self.shape, outputs=1))

        def adam(rate: float, *networks: nn.Module) -> Optimiser:
            weights = nn.ModuleList(networks).parameters()
            return Optimiser(weights, device, rate, weight_decay=1e-4, betas=(0.0, 0.99))

        self.optimisers = {
            "adam_d": adam(settings.learning_rate, self.discriminator),
            "adam_g": adam(settings.learning_rate, self.translator.generator, self.encoder),
            "adam_f": adam(settings.mapping_learning_rate, self.translator.mapping),
        }
        self.ema = Ema(self.translator, settings.ema)
        self.ada = AdaptiveAugmentation(settings, device, mirror)
        networks = {"translator": self.translator, "encoder": self.encoder, "discriminator": self.discriminator}
        self.state = {**networks, **self.optimisers, "ema": self.ema, "ada": self.ada}

    def step(self, step: int) -> dict[str, Tensor]:
        settings = self.settings
        generator = self.translator.generator
        random = stream(self.seed, "csgan", step)
        worker_rows = my_share(settings.batch_size)
        drawn_grades = random.integers(self.real.grade_count, size=(2, settings.batch_size))
        grades, targets = self.device.tensor(drawn_grades[:, worker_rows])
        real = self._draw_images(drawn_grades[0], random)
        reference = self._draw_images(drawn_grades[1], random)
        other_reference = self._draw_images(drawn_grades[1], random)
        drawn_latents = random.standard_normal((2, settings.batch_size, settings.latent_size))
        latent, other_latent = self.device.tensor(drawn_latents[:, worker_rows])

        # From here on, a doubled batch holds the latent-guided half and then the reference-guided half.
        sources = torch.cat([real, real])
        both_targets = targets.repeat(2)
        with self.device.autocast():
            styles_per_grade = self.translator.mapping(latent)
            with torch.no_grad():
                references = torch.cat([reference, other_reference])
                reference_style, other_reference_style = self.encoder(references, both_targets).chunk(2)
            styles = torch.cat([of_grade(styles_per_grade, targets), reference_style])
            content = generator.encode(real)
            content = torch.cat([content, content])
            fake = generator.decode(sources, content, styles)
            augmented_fake = self.ada(fake, settings.batch_size, random)
        losses = self._train_discriminator(step, real, grades, augmented_fake.detach(), both_targets, random)

        with self.device.autocast():
            with frozen(self.discriminator):
                losses["adversarial"] = F.softplus(-self.discriminator(augmented_fake, both_targets)).mean()

            # As in StarGAN v2, E learns from the latent-guided half alone.
            from_latent, from_reference = fake.chunk(2)
            encoded = self.encoder(torch.cat([from_latent, real]), torch.cat([targets, grades]))
            recovered_latent_style, source_style = encoded.chunk(2)
            with frozen(self.encoder):
                recovered_reference_style = self.encoder(from_reference, targets)
            recovered_styles = torch.cat([recovered_latent_style, recovered_reference_style])
            losses["style"] = F.l1_loss(recovered_styles, styles)

            reconstructed = generator(fake, torch.cat([source_style, source_style.detach()]))
            losses["cycle"] = F.l1_loss(reconstructed, sources)
            losses["order"] = order_loss(styles_per_grade)
            total = (
                losses["adversarial"]
                + settings.style_weight * losses["style"]
                + settings.cycle_weight * losses["cycle"]
                + settings.order_weight * losses["order"]
            )
            if settings.diversity_weight:
                with torch.no_grad():
                    other_latent_style = of_grade(self.translator.mapping(other_latent), targets)
                    other_styles = torch.cat([other_latent_style, other_reference_style])
                    other_fake = generator.decode(sources, content, other_styles)
                losses["diversity"] = F.l1_loss(fake, other_fake)
                diversity_weight = settings.diversity_weight * (1 - step / self.steps)
                total = total - diversity_weight * losses["diversity"]
        self._update(total, "adam_g", "adam_f")
        self.ema.update(step)
        return losses

    def save(self, folder: Path) -> None:
        description = {"kind": "csgan", "settings": self.settings.model_dump(), **self.shape}
        save_model(folder, description, self.ema.weights())

    def _train_discriminator(
        self, step: int, real: Tensor, grades: Tensor, fake: Tensor, targets: Tensor, random: np.random.Generator
    ) -> dict[str, Tensor]:
        settings = self.settings
        penalise = settings.r1_weight > 0 and step % settings.r1_every == 0
        real = self.ada(real, settings.batch_size, random).detach().requires_grad_(penalise)
        with self.device.autocast():
            real_logits = self.discriminator(real, grades)
            fake_logits = self.discriminator(fake, targets)
        loss = F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean()
        penalty = settings.r1_weight * settings.r1_every * r1_penalty(real_logits, real) if penalise else 0
        self._update(loss + penalty, "adam_d")
        self.ada.adapt(real_logits)
        return {"discriminator": loss}

    def _update(self, loss: Tensor, *optimiser_names: str) -> None:
        # DistributedDataParallel cannot follow R1's double backward, or a network that is called twice.
        loss.backward()
        weights = [weight for name in optimiser_names for weight in self.optimisers[name].weights]
        average_over_workers(weight.grad for weight in weights if weight.grad is not None)
        for name in optimiser_names:
            self.optimisers[name].step()

    def _draw_images(self, grades: np.ndarray, random: np.random.Generator) -> Tensor:
        """Draw a real image of each grade, mirror half of them if that is allowed, and return this worker's share."""
        worker_rows = my_share(len(grades))
        rows = self.real.draw(grades, random)
        pixels = self.real.images[rows[worker_rows]]
        mirrored = (random.random(len(grades)) < 0.5)[worker_rows] & self.mirror
        pixels[mirrored] = pixels[mirrored, :, ::-1]
        return self.device.images(pixels)
