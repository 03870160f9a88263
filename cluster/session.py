"""Joining the cluster that we were told to, or starting a private Ray that talks to nobody.

Ray is imported only where it is used, since `environment` also serves programs that run without it.
"""

import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from cluster import ray_internals
from cluster.cores import usable_cores
from search_spaces.errors import InputError

# Ray puts the folder in which it is started first on its workers' path, where a user's analysis.py would shadow ours.
PACKAGES = Path(__file__).resolve().parents[1]
IS_PRIVATE = "STUDY_PRIVATE_RAY"
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Provide Ray for the length of the block. One that the caller has already started is used, and left running."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    callers_handler = signal.getsignal(signal.SIGTERM)

    def take_back_sigterm() -> None:
        """Ray replaces the handler as it starts and as it ends. Its own prints a stack dump, as for a crash."""
        if callable(callers_handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, callers_handler)

    with ExitStack() as stack:
        stack.callback(take_back_sigterm)
        if address == "local":
            _start_private(stack)
        else:
            stack.callback(ray.shutdown)
            try:
                with chdir(PACKAGES):
                    ray.init(address, **QUIET)
            except ray.exceptions.AuthenticationError:
                raise InputError(
                    f"The Ray cluster at {address} refused this client. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or "
                    "RAY_AUTH_TOKEN_PATH to the cluster's token."
                ) from None
            except ConnectionError as error:
                raise InputError(f"No Ray cluster answers at {address}: {error}") from None
        take_back_sigterm()
        yield


def _start_private(stack: ExitStack) -> None:
    import ray

    ray_constants = ray_internals.ray_constants
    tokens = ray_internals.AuthenticationTokenLoader.instance()
    # Ray's head asks cloud metadata addresses where it runs, unless its home folder holds this file.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Without clusters, every port is on loopback. This process read the variable when it imported Ray.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    private = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Some of Ray's processes would reach each other through the user's proxy.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    private["no_proxy"] = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1", "localhost"]))
    stack.enter_context(environment(private | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
    # Ray remembers a token for the life of the process, and this one is for this Ray alone.
    tokens.reset_cache()
    stack.callback(tokens.reset_cache)
    stack.callback(ray.shutdown)
    for_workers = {"HOME": str(Path.home()), IS_PRIVATE: "1"}
    with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), chdir(PACKAGES):
        ray.init(
            "local", num_cpus=usable_cores(), include_dashboard=False, runtime_env={"env_vars": for_workers}, **QUIET
        )
