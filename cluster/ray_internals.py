"""Every private interface of Ray that this project relies on. Check them here before raising Ray's upper bound.

Each is imported on first use, since Train's would import torch: `from cluster.ray_internals import WorkerGroup`.
"""

from pkgutil import resolve_name
from typing import Any

HEAD_NODE = "node:__internal_head__"
"""Only a cluster's head has this resource."""

_TRAIN = "ray.train.v2._internal"
INTERFACES = {
    # Starting a Ray that listens on loopback alone, with a token of its own.
    "ray_constants": "ray._private.ray_constants",
    "AuthenticationTokenLoader": "ray._raylet:AuthenticationTokenLoader",
    # Learning what the nodes have, and what an autoscaler could add.
    "global_worker": "ray._private.worker:global_worker",
    "accelerator_manager": "ray._private.accelerators:get_accelerator_manager_for_resource",
    "get_cluster_resource_state": "ray.autoscaler.v2.sdk:get_cluster_resource_state",
    "GetClusterStatusReply": "ray.core.generated.autoscaler_pb2:GetClusterStatusReply",
    # Running Train in a placement group that it did not make, with workers that meet in a file.
    "TorchTrainer": "ray.train.v2.torch.torch_trainer:TorchTrainer",
    "TorchBackend": "ray.train.torch.config:_TorchBackend",
    "PlacementGroupCleanerCallback": f"{_TRAIN}.callbacks.placement_group_callback:PlacementGroupCleanerCallback",
    "WorkerGroupCallback": f"{_TRAIN}.execution.callback:WorkerGroupCallback",
    "FixedScalingPolicy": f"{_TRAIN}.execution.scaling_policy:FixedScalingPolicy",
    "PlacementGroupHandle": f"{_TRAIN}.execution.worker_group.placement_group_handle:DefaultPlacementGroupHandle",
    "WorkerGroup": f"{_TRAIN}.execution.worker_group.worker_group:WorkerGroup",
    # Making a ResultGrid without running Tune.
    "StorageContext": "ray.train._internal.storage:StorageContext",
}
MEMBERS = {
    "ray_constants": ("ENABLE_RAY_CLUSTER", "ENABLE_RAY_CLUSTERS_ENV_VAR"),
    "AuthenticationTokenLoader": ("instance", "reset_cache"),
    "GetClusterStatusReply": ("FromString",),
    "TorchTrainer": ("_create_default_callbacks", "_initialize_and_run_controller"),
    "TorchBackend": ("on_start",),
    "WorkerGroupCallback": ("on_worker_group_start",),
    "FixedScalingPolicy": ("after_controller_start", "_maybe_send_resource_request"),
    "PlacementGroupHandle": ("shutdown",),
    "WorkerGroup": ("_create_placement_group", "execute_single_async"),
    "StorageContext": ("trial_fs_path",),
}
"""These members are used or overridden. An override of one that Ray has dropped would silently never run."""


def __getattr__(name: str) -> Any:
    if name not in INTERFACES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(INTERFACES[name])
