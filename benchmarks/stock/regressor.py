"""torchvision's ImageFolder and transforms, a DataLoader, and a plain loop."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torchvision import transforms

from benchmarks.stock.loading import MIRROR, batches
from search_spaces.models import Regressor
from trainables.optimiser import warm_cosine
from trainables.regressor.losses import listnet
from trainables.regressor.model import Grader

GRADES = 4
CLASSIC = transforms.Compose(
    [
        MIRROR,
        transforms.RandomAffine(10, (0.05, 0.05), (0.9, 1.1), interpolation=transforms.InterpolationMode.BILINEAR),
        transforms.ColorJitter(0.1, 0.15),
    ]
)


class StockRegressor:
    """With `levels`, each step also ranks lists of that length. That is for timing: they come from the same folder."""

    def __init__(
        self, settings: Regressor, size: int, device: torch.device, folder: Path, workers: int, levels: int = 0
    ) -> None:
        self.settings, self.device, self.levels = settings, device, torch.linspace(0, GRADES - 1, levels, device=device)
        self.grader = Grader(settings, size, 3, GRADES).to(device)
        self.batches = batches(folder, settings.batch_size + settings.lists * levels, workers, CLASSIC)
        self.adam = torch.optim.AdamW(
            self.grader.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        self.rates = torch.optim.lr_scheduler.LambdaLR(self.adam, lambda step: warm_cosine(step, settings.steps))

    def step(self, _: int) -> None:
        images, grades = (tensor.to(self.device) for tensor in next(self.batches))
        real = self.settings.batch_size
        outputs = self.grader(images)
        loss = F.mse_loss(outputs[:real], grades[:real].float())
        if len(self.levels):
            loss = loss + self.settings.listnet_weight * listnet(outputs[real:].view(-1, len(self.levels)), self.levels)
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        self.rates.step()
