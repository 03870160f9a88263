"""The specs that describe a generator, a grader's loss and a metric, ours or a plug-in's."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple

from search_spaces.section import Section

Factory = Callable[..., Any] | str
"""A class or function, or its import string such as `package.module:Class`, which delays importing torch."""


def resolve(factory: Factory) -> Callable[..., Any]:
    return resolve_name(factory) if isinstance(factory, str) else factory


class SizeRule(NamedTuple):
    """The image sizes that a generator can work with."""

    multiple: int
    smallest: int
    decided_by: str
    """The settings to change for a rule that allows smaller images."""


@dataclass(frozen=True, kw_only=True)
class GeneratorSpec:
    """A model that makes images at any level of severity. `augmentation.source` chooses it by its name.

    Example:
        register(GeneratorSpec(name="shift", settings=Shift, trainer=Trainer, sampler=Sampler, edits_real_images=True))
    """

    name: str
    settings: type[Section]
    """Its section of a study file, under its name. The section must have `steps` and `batch_size`."""
    trainer: Factory
    """`trainer(settings, real, device, seed, mirror)` returns a `Trainer` for one fold's `Graded` training images."""
    sampler: Factory
    """`sampler(folder, sampling, device)` returns a `Sampler` for the model that the trainer saved in the folder."""
    edits_real_images: bool
    """Whether it changes a real image, and does not start from noise. Such pictures stay out of MLflow and reports."""
    uses_sampling: bool = False
    """Whether the `sampling` section, with its guidance scale, changes its images."""
    version: int = 1
    """Raise it to retrain after a change that a plug-in's source does not show, such as a new library."""
    training_cost: float = 5
    """The cost of training on one image, where a grader's is 1. It orders the work and paces the search."""
    size_rule: Callable[[Any], SizeRule] | None = None
    """Gives the image sizes that these settings allow, so that others are refused before any training."""
    network: Factory | None = None
    """`network(settings, channels, grade_count)` builds the saved module, by which its disk space is foreseen."""


@dataclass(frozen=True, kw_only=True)
class LossSpec:
    """The grader's loss on graded images. `regressor.loss` chooses it by its name.

    Example:
        register(LossSpec(name="ordinal_focal", settings=OrdinalFocal, loss=OrdinalFocalLoss))
    """

    name: str
    loss: Factory
    """`loss(settings, grade_count)` returns a `GraderLoss`."""
    settings: type[Section] | None = None
    """Its section of a study file, under its name."""
    version: int = 1
    """Raise it to retrain after a change that a plug-in's source does not show, such as a new library."""


@dataclass(frozen=True, kw_only=True)
class MetricSpec:
    """A score of a grader's predictions. It is reported for every configuration, and may be the `objective`.

    Example:
        register(MetricSpec(name="within_one", maximise=True, score=within_one))
    """

    name: str
    maximise: bool
    score: Factory
    """`score(grades, severities, grade_count)` returns a number for two arrays with an item per image."""


Spec = GeneratorSpec | LossSpec | MetricSpec
