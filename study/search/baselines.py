"""Whether a study can still have a baseline, without which it has no answer."""

import math
from collections.abc import Iterable

from search_spaces.errors import StudyFailed, listing
from search_spaces.space import condition, is_finite, landmarks
from study.search.proposals import Search
from study.workspace.records import Configuration


def require_baseline(search: Search, running: Iterable[Configuration]) -> None:
    """Raise StudyFailed if no baseline can complete any more, and the `running` configurations would be wasted."""
    baselines = [configuration for configuration in search.configurations if configuration.role == "baseline"]
    if not baselines or any(baseline.state != "failed" for baseline in baselines):
        return
    if _may_bring_another(search, baselines):
        return
    # A configuration with a baseline's very stages has failed with it, and is about to be recorded so.
    failed = {baseline.identity for baseline in baselines}
    if all(configuration.identity in failed for configuration in running):
        return
    causes = listing([f"#{baseline.number}: {baseline.error}" for baseline in baselines])
    raise StudyFailed(
        "No baseline can complete, so no gain could be measured, and the study has stopped. The baseline is the "
        f"regressor on real images alone. Remove the cause and run again, which reuses the finished stages.{causes}"
    )


def _may_bring_another(search: Search, baselines: list[Configuration]) -> bool:
    """Return whether the search may yet try regressor settings that have no baseline so far."""
    if search.is_over or len(search.searched) >= search.settings.search.most_trials:
        return False
    space = search.settings.search.space
    is_about_the_grader = search.settings.is_about_the_grader
    # A setting with a condition may enter a later baseline, though it is in none of these.
    if any(is_about_the_grader(name) and condition(dimension) for name, dimension in space.items()):
        return True
    swept = {name: space[name] for name in baselines[0].params if is_about_the_grader(name) and name in space}
    if not is_finite(swept):
        return True
    points = math.prod(len(landmarks(name, dimension)) for name, dimension in swept.items())
    return len(baselines) < points
