"""Values as the report's tables hold them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from analysis.cross_validation import Gain, Summary, flat
from analysis.tables import SPREAD
from search_spaces.settings import Settings
from search_spaces.space import Range, without_folders
from study.results.best import Best


def spread(summaries: Mapping[str, Summary], names: Iterable[str], prefix: str = "") -> dict[str, Any]:
    """Return columns for the mean and deviation of each of the metrics that there are."""
    return flat({name: summaries[name] for name in names if name in summaries}, prefix, SPREAD)


def score_rows(best: Best, test_metrics: Collection[str]) -> list[dict[str, Any]]:
    """Return a row for each finalist, with its objective on the validation patients and its test metrics."""
    objective = best.result.settings.objective
    return [
        {"": name} | spread(entry.validation, [objective], "validation ") | spread(entry.test, test_metrics, "test ")
        for name, entry in best.entries().items()
    ]


def short_heading(column: str) -> str:
    """Return a generator metric's name without the parts that its table's caption gives."""
    return column.removeprefix("consistency_").replace("/best80", "")


def interval(gain: Gain | None) -> dict[str, Any]:
    """Return columns for a gain and the ends of its interval."""
    return {"difference": gain["mean"], "from": gain["low"], "to": gain["high"]} if gain else {}


def setting_text(value: Any) -> str:
    """Return a setting's value as a study file would spell it, which `shown` does not: it rounds 0.0001 to 0.000."""
    if value is None:
        return "null"
    return f"{value:.4g}" if isinstance(value, float) else str(without_folders(value))


def logarithmic(settings: Settings) -> list[str]:
    """Return the names of the settings that are swept on a logarithmic scale."""
    return [name for name, domain in settings.search.space.items() if isinstance(domain, Range) and domain.log]
