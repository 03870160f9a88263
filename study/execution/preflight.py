"""What is checked of a cluster before it is given any work."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cluster import supply
from cluster.resources import Allocation, Provision
from search_spaces.errors import InputError, listing
from search_spaces.plugin_source import Plugin
from search_spaces.registry import load_components
from search_spaces.resources import Resources
from search_spaces.stage_kinds import stage_kind
from study.execution.engine import allocate
from study.stages.weights import Revisions
from study.workspace.files import Location, locate, write_json
from study.workspace.stage import Stage

Say = Callable[[str], None]


def provide(resources: Resources, folds: int, say: Say) -> Provision:
    """Settle whether the study uses GPUs. Raises InputError if its settings ask for one that it can never have.

    The stages foreseen have no say in this, since the search may come to others.
    """
    shares = {kind: needs.gpus for kind, needs in resources.by_kind().items() if stage_kind(kind).runs_a_model}
    one_gpu = Allocation(cpus=1, gpus=1)
    has_gpus = any(share != 0 for share in shares.values()) and _can_have(one_gpu, say)
    provision = Provision(resources, folds, has_gpus)
    if not has_gpus and (asking := [name for name, share in shares.items() if share]):
        raise _refusal(asking[0], provision.allocation(asking[0], True, 1, supply.nodes()))
    return provision


def require_room(provision: Provision, stages: Iterable[Stage], say: Say) -> None:
    """Raise InputError if one of the stages can never fit. Waits for a cluster that can grow to fit them."""
    for stage in stages:
        if not _can_have(allocation := allocate(provision, stage, supply.nodes()), say):
            raise _refusal(stage.kind, allocation)


def uses_cuda(provision: Provision, say: Say) -> bool:
    """Return whether a stage that holds a GPU computes on it. Raises InputError for a GPU that lacks a card."""
    if not provision.has_gpus:
        return False
    cardless = supply.nodes_with_logical_gpus()
    if not cardless:
        return True
    if not provision.resources.logical_gpus:
        raise InputError(
            "Ray counts GPUs on these nodes, but they see no card. Check the driver with nvidia-smi, and start a "
            "container with --gpus=all. To use no GPU, set resources.gpus: 0. To schedule by these GPUs and compute "
            f"on the CPU, as a test does, set resources.logical_gpus: true.{listing(cardless)}"
        )
    say("Ray has GPUs that are only logical. Stages take them, and compute on the CPU (resources.logical_gpus).")
    return False


def require_shared(folder: Location) -> None:
    """Raise InputError if some node that could run a stage does not see this very folder."""
    probe = folder / f".probe-{uuid.uuid4().hex}"
    address = str(probe)
    is_folder = isinstance(probe, Path)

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


def require_weights(revisions: Revisions) -> None:
    """Raise InputError if some node that could run a stage neither has nor can download all the study's weights."""
    if not revisions.known:
        return
    faults = [f"{node}: {fault}" for node, found in supply.on_every_node(revisions.faults_here) for fault in found]
    if faults:
        raise InputError(
            "Some nodes lack weights that the study needs. Give every node the same HF_HOME, and the same folders of "
            f"weights.{listing(faults)}"
        )


def require_plugins(plugins: Sequence[Plugin]) -> None:
    """Raise InputError if a plug-in cannot be imported on some node that could run a stage."""

    def fault_here() -> str | None:
        try:
            load_components(plugins)
        except InputError as error:
            return str(error)
        return None

    if plugins and (faults := [f"{node}: {fault}" for node, fault in supply.on_every_node(fault_here) if fault]):
        raise InputError(
            "A plug-in's own files travel with the study, but the libraries that it imports must be installed on every "
            f"node. These nodes cannot import it:{listing(faults)}"
        )


def _can_have(allocation: Allocation, say: Say) -> bool:
    if allocation.fits(supply.nodes()):
        return True
    if not supply.is_elastic():
        return False
    say(f"Asking the cluster to grow to fit {allocation}.")
    return supply.can_grow_to(allocation)


def _refusal(kind: str, allocation: Allocation) -> InputError:
    limit = ", and its autoscaler offers none that would do" if supply.is_elastic() else ""
    return allocation.refusal(kind, supply.nodes(), limit)
