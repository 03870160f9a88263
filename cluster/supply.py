"""The cluster's nodes: those that it has, those that it can get, and what they see."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster import ray_internals
from cluster.reservation import reserved
from cluster.resources import Allocation, Node

T = TypeVar("T")
SILENT_SECONDS = 120


def nodes() -> list[Node]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(resources.get("CPU", 0), resources.get("GPU", 0)) for resources in alive]


def beside_me() -> NodeAffinitySchedulingStrategy:
    """Place a task that only coordinates. On the driver's node it is lost only when the run is lost anyway."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def on_every_node(action: Callable[[], T], having: str = "CPU", seconds: float | None = None) -> list[tuple[str, T]]:
    """Run `action` on each node that has the resource, and return their addresses and answers.

    A node that is lost meanwhile, or is slower than `seconds`, gives none.
    """
    task: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: action())
    asked = {
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(): node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get(having)
    }
    answers = []
    for ready in ray.wait(list(asked), num_returns=len(asked), timeout=seconds)[0] if asked else ():
        try:
            answers.append((asked[ready]["NodeManagerAddress"], ray.get(ready)))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError:
            continue
    return answers


def nodes_with_logical_gpus() -> list[str]:
    """Return the addresses of the nodes that offer Ray a GPU though they see no card."""

    def cards() -> int:
        return ray_internals.accelerator_manager("GPU").get_current_node_num_accelerators()

    return [address for address, count in on_every_node(cards, having="GPU") if not count]


def is_elastic() -> bool:
    """Return whether an autoscaler or an operator makes the nodes. KubeRay and the VM launcher name node types."""
    state = ray_internals.get_cluster_resource_state(ray_internals.global_worker.gcs_client)
    return any(node.ray_node_type_name for node in state.node_states)


def can_grow_to(allocation: Allocation) -> bool:
    """Ask an elastic cluster for the allocation. Returns when it has the nodes, or says that it never will."""
    asked_at = time.monotonic()
    with reserved(allocation) as request:
        while not allocation.fits(nodes()):
            status = ray_internals.global_worker.gcs_client.get_cluster_status()
            state = ray_internals.GetClusterStatusReply.FromString(status).autoscaling_state
            if any(request.id.hex() in refused.details for refused in state.infeasible_gang_resource_requests):
                return False
            if not state.autoscaler_state_version and time.monotonic() - asked_at > SILENT_SECONDS:
                return False  # no autoscaler reports, and the pods that were starting have had their time
            time.sleep(1)
        return True
