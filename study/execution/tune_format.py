"""A configuration in Tune's terms: a trial's name, its config, and a result for each fold."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from search_spaces.settings import Settings
from search_spaces.space import Params, without_folders
from study.workspace.records import Configuration, Scores


def trial_name(configuration: Configuration) -> str:
    return f"{configuration.role}_{configuration.number:05}"


def trial_config(configuration: Configuration) -> Params:
    """Return the settings that the configuration varies, by dotted name."""
    return {name: without_folders(value) for name, value in configuration.params.items()}


def fold_result(configuration: Configuration, scored: Mapping[int, Scores], settings: Settings) -> dict[str, Any]:
    """Return the result of the last fold in `scored`, which holds the folds so far in the order of their reports.

    For an objective such as qwk, `mean_qwk` is the running mean. `cv_qwk` is the mean over all folds and is NaN until
    then, so that a pruned trial never ranks first.
    """
    fold = list(scored)[-1]
    result: dict[str, Any] = {"configuration": configuration.number, "role": configuration.role}
    result |= {"fold": fold, "folds": len(scored), **scored[fold]}
    for objective in settings.objectives:
        mean = statistics.fmean(scores.get(objective, math.nan) for scores in scored.values())
        result[f"mean_{objective}"] = mean
        result[f"cv_{objective}"] = mean if len(scored) == len(configuration.targets) else math.nan
    return result


def fold_results(
    configuration: Configuration, scored: Mapping[int, Scores], settings: Settings
) -> list[dict[str, Any]]:
    """Return the result of every fold in `scored`."""
    folds = list(scored.items())
    return [fold_result(configuration, dict(folds[: index + 1]), settings) for index in range(len(folds))]
