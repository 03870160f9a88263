"""What `study.plugins` offers. It stands here because an exported model carries this package, and not `study`."""

from search_spaces.components import GeneratorSpec, LossSpec, MetricSpec, SizeRule
from search_spaces.models import Sampling
from search_spaces.registry import register
from search_spaces.scale import to_grades
from search_spaces.section import Count, Positive, Section, Share, Weight
from trainables.datasets import Graded, stream
from trainables.devices import Device, average_over_workers, my_share, to_pixels
from trainables.generation import Sampler
from trainables.loop import Trainer
from trainables.optimiser import Optimiser
from trainables.regressor.losses import GraderLoss
from trainables.saving import read_description, read_weights, save_model

__all__ = [
    "Count",
    "Device",
    "GeneratorSpec",
    "Graded",
    "GraderLoss",
    "LossSpec",
    "MetricSpec",
    "Optimiser",
    "Positive",
    "Sampler",
    "Sampling",
    "Section",
    "Share",
    "SizeRule",
    "Trainer",
    "Weight",
    "average_over_workers",
    "my_share",
    "read_description",
    "read_weights",
    "register",
    "save_model",
    "stream",
    "to_grades",
    "to_pixels",
]
