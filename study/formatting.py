"""Settings, counts, sizes and times as people read them."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from search_spaces.space import short_names


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{short}={number(params[name])}" for name, short in short_names(params).items())


def describe_work(planned: Mapping[str, int]) -> str:
    counts = ", ".join(f"{count} {kind}" for kind, count in planned.items())
    return (
        f"Stages to compute, at most about: {counts}."
        if counts
        else "Every stage that is known to be needed is stored."
    )


def size(count: float) -> str:
    return decimal(round(count))


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "-" if value is None else str(value)
