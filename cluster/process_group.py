"""How a training's workers find each other."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch.config import TorchConfig

from cluster.ray_internals import TorchBackend
from cluster.session import IS_PRIVATE


@contextmanager
def process_group(backend: str) -> Iterator[TorchConfig]:
    """Torch's meeting point listens on every address of the machine. In a private Ray, workers meet in a file."""
    with tempfile.TemporaryDirectory(prefix="ordinal-study-") as folder:
        yield (
            _ThroughFile(backend, Path(folder, "group").as_uri()) if IS_PRIVATE in os.environ else TorchConfig(backend)
        )


@dataclass
class _ThroughFile(TorchConfig):
    @property
    def backend_cls(self) -> type["_FileBackend"]:
        return _FileBackend


class _FileBackend(TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        count = len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _join, backend_config, rank, count) for rank in range(count)])


def _join(config: TorchConfig, rank: int, count: int) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    dist.init_process_group(config.backend, config.init_method, rank=rank, world_size=count)
