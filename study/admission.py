"""What is checked of a cluster before it is given any work."""

import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from cluster import supply
from cluster.resources import Allocation, Provision
from search_spaces.errors import InputError, listing
from search_spaces.resources import Resources
from study.broker import allocate
from study.files import Location, locate, write_json
from study.stage import KINDS, Stage


def admit(resources: Resources, folds: int, stages: Iterable[Stage], say: Callable[[str], None]) -> Provision:
    """Raises InputError if one of the stages can never fit. Waits for a cluster that can grow to fit them."""
    is_elastic = supply.is_elastic()
    stages = list({(own.kind, own.batch_size): own for own in stages if own.kind != "pack"}.values())

    def can_have(allocation: Allocation) -> bool:
        if is_elastic and not allocation.fits(supply.nodes()):
            say(f"Asking the cluster to grow to fit {allocation}.")
            return supply.can_grow_to(allocation)
        return allocation.fits(supply.nodes())

    is_left_open = any(KINDS[own.kind].runs_a_model and resources.of(own.kind).gpus is None for own in stages)
    provision = Provision(resources, folds, has_gpus=is_left_open and can_have(Allocation(cpus=1, gpus=1)))
    for stage in stages:
        if not can_have(allocation := allocate(provision, stage, supply.nodes())):
            limit = ", and its autoscaler offers none that would do" if is_elastic else ""
            raise allocation.refusal(stage.kind, supply.nodes(), limit)
    return provision


def require_shared(folder: Location) -> None:
    """Raise InputError if some node that could run a stage does not see this very folder."""
    probe = folder / f".probe-{uuid.uuid4().hex}"
    address, is_folder = str(probe), isinstance(probe, Path)

    def sees() -> bool:
        try:
            return (Path(address) if is_folder else locate(address)).exists()
        except Exception:  # no keys, no route or no library: each client has its own errors
            return False

    write_json(probe, None)
    try:
        blind = [node for node, answer in supply.on_every_node(sees) if not answer]
    finally:
        probe.unlink()
    if blind:
        raise InputError(
            f"These nodes do not see {folder}. Put --workspace on a shared file system, or on S3 with the `s3` extra "
            f"and the AWS_* variables on every node:{listing(blind)}"
        )
