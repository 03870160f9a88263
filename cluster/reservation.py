"""A training's CPUs and GPUs, held by whoever may cancel it and only lent to Ray Train.

Ray keeps a placement group until its job ends. Train removes its own after a kill only if the workers had started
and a dashboard answers, so it is never allowed to make one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.placement_group import PlacementGroup

from cluster.resources import Allocation


@contextmanager
def reserved(allocation: Allocation) -> Iterator[PlacementGroup]:
    """Ask Ray for a bundle for each worker. Leaving the block withdraws the request, and ends whatever runs in it."""
    reservation = ray.util.placement_group([allocation.bundle] * allocation.workers)
    try:
        yield reservation
    finally:
        ray.util.remove_placement_group(reservation)
