"""A grader's loss as a plug-in: one yes-or-no output for each boundary between grades, under a focal loss.

Choose it with `regressor.loss: ordinal_focal`, and set or sweep `ordinal_focal.gamma`.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from study.plugins import GraderLoss, LossSpec, Section, Weight, register


class OrdinalFocal(Section):
    """The ordinal focal loss."""

    gamma: Weight = 2
    """How much less the boundaries count that are already called rightly; 0 gives plain cross-entropy."""


class OrdinalFocalLoss(GraderLoss):
    def __init__(self, settings: OrdinalFocal, grade_count: int) -> None:
        super().__init__()
        self.gamma = settings.gamma
        self.outputs = grade_count - 1

    def forward(self, outputs: Tensor, grades: Tensor) -> Tensor:
        is_above = grades[:, None] > torch.arange(self.outputs, device=grades.device)
        entropy = binary_cross_entropy_with_logits(outputs, is_above.float(), reduction="none")
        doubt = 1 - torch.exp(-entropy.detach())
        return (doubt**self.gamma * entropy).mean()

    def severity(self, outputs: Tensor) -> Tensor:
        """Return the expected number of boundaries that an image lies above."""
        return outputs.sigmoid().sum(1)


register(LossSpec(name="ordinal_focal", settings=OrdinalFocal, loss=OrdinalFocalLoss))
