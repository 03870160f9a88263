"""Whether a run is tracked. MLflow is imported only for one that is."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.tracking import Tracking
from study.workspace.layout import Workspace
from study.workspace.records import Configuration, Ledger, StudyRecord

Follow = Callable[[StudyRecord, Sequence[Configuration], Ledger], AbstractContextManager[None]]


def refuse_unused_tracking(tracking: Tracking) -> None:
    """Raise InputError for a tracking setting that is given though tracking is off."""
    given = [name for name in tracking.model_dump(exclude_defaults=True) if name != "enabled"]
    if given and not tracking.enabled:
        raise InputError(
            f"tracking.{given[0]} would have no effect, since it needs tracking.enabled: true. Unset it, or "
            "change that."
        )


def prepare_tracking(settings: Settings, workspace: Workspace, say: Callable[[str], None]) -> Follow:
    """Return the function that follows a run in MLflow. Raises InputError if the record could never be written."""
    if not settings.tracking.enabled:
        return lambda *_: nullcontext()
    try:
        from study.tracking.tracker import Tracker, tracking_uri
    except ImportError as error:
        raise InputError(
            f"tracking.enabled is true, but MLflow cannot be imported ({error}). Install mlflow, or set "
            "tracking.enabled: false."
        ) from None
    uri = tracking_uri(settings, workspace)

    def follow(
        record: StudyRecord, configurations: Sequence[Configuration], ledger: Ledger
    ) -> AbstractContextManager[None]:
        return Tracker(uri, settings, record, workspace, say).following(configurations, ledger)

    return follow
