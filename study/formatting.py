"""Settings, counts, sizes and times as people read them."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from analysis.tables import shown
from search_spaces.space import short_names


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{short}={number(params[name])}" for name, short in short_names(params).items())


def describe_work(planned: Mapping[str, int]) -> str:
    if not planned:
        return "Every stage that is known to be needed is stored."
    counts = ", ".join(f"{count} {kind}" for kind, count in planned.items())
    return f"Stages to compute, at most about: {counts}."


def size(count: float) -> str:
    return decimal(round(count))


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def number(value: Any) -> str:
    """Return a value as the terminal shows it, where a float has three significant digits."""
    return shown(value, ".3g", missing="-")
