"""Two studies' winners on the same test patients."""

from analysis.comparison import paired_gains
from analysis.cross_validation import Gain
from search_spaces.errors import InputError
from study.results.best import Best
from study.results.stored_study import StoredStudy
from study.stages.scores import plugin_metrics


def compare(first: StoredStudy, second: StoredStudy) -> dict[str, Gain]:
    """Subtract the second winner's scores from the first's. Raises InputError unless images and folds are the same."""
    if _images_and_folds(first) != _images_and_folds(second):
        raise InputError(
            f"The studies {first.name!r} and {second.name!r} do not have the same images in the same folds, so their "
            "scores cannot be paired. Run one again under a new name, with the other's data and splits."
        )
    return paired_gains(
        Best(first).predictions(),
        Best(second).predictions(),
        chosen_from=max(len(first.searched), len(second.searched)),
        chosen_by_fold=first.settings.splits.test == "rotate",
        other_metrics=plugin_metrics(first.settings),
    )


def _images_and_folds(study: StoredStudy) -> object:
    membership = study.require_membership()
    return {name: (part.digests, part.grades) for name, part in membership.parts.items()}, membership.folds
