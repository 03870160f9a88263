"""Values as the report's tables hold them."""

from collections.abc import Iterable, Mapping
from typing import Any

from analysis.cross_validation import Gain, Summary, flat
from analysis.tables import SPREAD
from search_spaces.settings import Settings
from search_spaces.space import Range, without_folders


def spread(summaries: Mapping[str, Summary], names: Iterable[str], prefix: str = "") -> dict[str, Any]:
    """Columns for the mean and deviation of each of the metrics that there are."""
    return flat({name: summaries[name] for name in names if name in summaries}, prefix, SPREAD)


def interval(gain: Gain | None) -> dict[str, Any]:
    return {"difference": gain["mean"], "from": gain["low"], "to": gain["high"]} if gain else {}


def setting_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "null" if value is None else str(without_folders(value))


def logarithmic(settings: Settings) -> list[str]:
    return [name for name, own in settings.search.space.items() if isinstance(own, Range) and own.log]
