"""What a stage asks of the cluster, and how many of them fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from search_spaces.errors import InputError
from search_spaces.settings import Resources


@dataclass(frozen=True)
class Allocation:
    cpus: int
    gpus: float
    workers: int
    slots: int
    """Stages, or workers, that can run at once."""

    @classmethod
    def within(cls, supply: Mapping[str, float], wanted: Resources) -> Self:
        """Raises InputError if one training cannot fit in the `supply`, as `ray.cluster_resources` gives it."""
        cpus, gpus = supply.get("CPU", 0), supply.get("GPU", 0)
        share = min(gpus, 1) if wanted.gpus is None else wanted.gpus
        slots = int(cpus // wanted.cpus)
        if share:
            slots = min(slots, int(gpus) * int(1 / share))
        if slots < wanted.workers:
            raise InputError(
                f"resources: {wanted.workers} workers need {wanted.workers * wanted.cpus} CPUs and "
                f"{wanted.workers * share:g} GPUs, but Ray has {cpus:g} and {gpus:g}. Ask for less, or add nodes."
            )
        return cls(wanted.cpus, share, wanted.workers, slots)

    @property
    def uses_train(self) -> bool:
        """One CPU worker runs the same loop in a warm process, and spares Ray Train's start-up."""
        return self.workers > 1 or self.gpus > 0
