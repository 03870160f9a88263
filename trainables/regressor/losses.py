"""The grader's losses: one on graded images, which is a component, and ListNet on sequences."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn


class GraderLoss(nn.Module, ABC):
    """A loss says what the network's outputs mean. Its parameters, if any, are trained and saved with the network."""

    outputs: int
    """The number of outputs that the network has for each image."""

    @abstractmethod
    def forward(self, outputs: Tensor, grades: Tensor) -> Tensor:
        """Return the mean loss of `outputs` (image, output) for whole `grades` (image), which count from 0."""

    @abstractmethod
    def severity(self, outputs: Tensor) -> Tensor:
        """Return one number per image on the scale of the grades. ListNet takes its gradient, and metrics round it."""


class SquaredError(GraderLoss):
    """Regression on the grade. An output of 0 stands for the middle of the scale."""

    outputs = 1

    def __init__(self, settings: None, grade_count: int) -> None:
        super().__init__()
        self.middle = (grade_count - 1) / 2

    def forward(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return F.mse_loss(self.severity(outputs), grades.float())

    def severity(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(1) + self.middle


def listnet(severities: Tensor, levels: Tensor) -> Tensor:
    """Top-one ListNet, -sum softmax(level) log softmax(severity), averaged over lists (the rows of `severities`)."""
    return F.cross_entropy(severities, levels.softmax(-1).expand_as(severities))
