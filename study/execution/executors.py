"""Choosing between the executors. Ray is imported only for a study that uses it."""

from collections.abc import Sequence
from typing import Any

from search_spaces.errors import InputError
from search_spaces.resources import Resources
from study.execution.engine import Engine
from study.execution.inline import InlineEngine
from study.execution.sweep import Sweep
from study.search.proposals import Search
from study.workspace.layout import Revision


def engine_class(resources: Resources) -> type[Engine]:
    """Return the executor that the settings name. Raises InputError if it is not installed or cannot honour them."""
    if resources.executor == "inline":
        require_honoured(resources)
        return InlineEngine
    try:
        from study.execution.ray_engine import RayEngine
    except ImportError as error:
        raise InputError(
            f"resources.executor is ray, but Ray cannot be imported ({error}). Install ray[default,tune,train], or "
            "set resources.executor: inline."
        ) from None
    return RayEngine


def new_sweep(search: Search, engine: Any, revision: Revision, callbacks: Sequence[Any]) -> Sweep:
    """Return the sweep that suits the engine."""
    if isinstance(engine, InlineEngine):
        return Sweep(search, engine, revision)
    from study.execution.tune_sweep import TuneSweep

    return TuneSweep(search, engine, revision, callbacks)


def require_honoured(resources: Resources, callbacks: Sequence[Any] = ()) -> None:
    """Raise InputError for a setting or a callback that the executor could not act on."""
    if resources.executor == "ray":
        if callbacks:
            engine_class(resources)  # so that a missing Ray is explained
            from study.execution.tune_sweep import require_callbacks

            require_callbacks(callbacks)
        return
    needing_ray = {
        "callbacks were given": bool(callbacks),
        "resources.address is set": resources.address is not None,
        "resources.logical_gpus is true": resources.logical_gpus,
    }
    for kind, needs in resources.by_kind().items():
        needing_ray[f"resources: {kind} has {needs.workers} workers"] = needs.workers not in (1, "auto")
    for request, is_made in needing_ray.items():
        if is_made:
            raise InputError(
                f"{request}, but resources.executor is inline, which runs in this one process without Ray. Take that "
                "out, or set resources.executor: ray."
            )
