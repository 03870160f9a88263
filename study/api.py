"""The Python interface, which the command is a thin layer over.

`study` is a study file or a preset's name, and `name` that of a study that has been run. `overrides` are settings by
dotted name, as `--set` gives them. A fault in the input raises `InputError` before anything is trained.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.study_file import Overrides, Study, load_settings, load_study, restore_settings
from study.result import Result
from study.workspace.layout import MARKER, Workspace

if TYPE_CHECKING:
    from study.inference.prediction import Graded

Place = str | Path | None
MAX_REPEATS = 100


def run(
    study: Study, workspace: Place = None, overrides: Overrides = (), quiet: bool = False, callbacks: Sequence[Any] = ()
) -> Result:
    """Run a study, or resume or extend it. Raises `StudyFailed` if no configuration is complete."""
    place = Workspace(workspace)
    settings, defaults = load_study(study, overrides, lambda name: place.study(name).record())
    _require_usable(settings, callbacks)

    from study.runner.driver import drive
    from study.runner.progress import Display

    drive(settings, defaults, place, Display(quiet), callbacks)
    return Result(settings.name, place)


def load(name: str, workspace: Place = None) -> Result:
    """A study that has been run, or is running."""
    return Result(name, Workspace(workspace))


def check(
    study: str | Path,
    workspace: Place = None,
    overrides: Overrides = (),
    sheet: str | Path | None = None,
    probe: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Read every image, and describe the cohort, the folds and the work ahead.

    A picture of the images as the models will see them goes to `sheet`, or else into the workspace. Only with `probe`,
    which runs a few steps of each stage, is anything trained or downloaded. `force` lets the sheet replace a file that
    is not an earlier sheet.
    """
    place = Workspace(workspace)
    settings, _ = load_study(study, overrides, lambda name: place.study(name).record())
    _require_usable(settings)

    from study.runner.checking import check as describe

    return describe(settings, place, Path(sheet) if sheet else None, probe, force)


def fetch(study: str | Path, overrides: Overrides = ()) -> dict[str, str]:
    """Download the weights that a study needs, without reading its data. Returns the folder of each."""
    from study.runner.plan import needed_weights

    settings = load_settings(study, overrides, without_data=True)
    return {str(weights): str(weights.obtain()) for weights in needed_weights(settings)}


def ablate(
    name: str,
    workspace: Place = None,
    settings: Sequence[str] = (),
    repeats: int = 2,
    overrides: Overrides = (),
    quiet: bool = False,
) -> Result:
    """Vary the swept `settings` (unset: all) one at a time around the winner, and repeat it with new seeds.

    The result's `ablation` holds the scores.
    """
    result = load(name, workspace)
    if not result.best().is_current:
        raise InputError(f"The study {name!r} has been extended and is not finished. `study run` goes on.")
    if repeats not in range(MAX_REPEATS + 1):
        raise InputError(f"repeats: {repeats} is not from 0 to {MAX_REPEATS}.")
    assert result.conclusion
    restored = restore_settings(result.record.settings, overrides)

    from study.runner.ablation import ablate as vary
    from study.runner.progress import Display

    vary(restored, result.record.defaults, result.workspace, result.conclusion, settings, repeats, Display(quiet))
    return Result(name, result.workspace)


def predict(
    name: str,
    paths: str | Path | Sequence[str | Path],
    workspace: Place = None,
    fold: int | None = None,
    score: bool = True,
    shared_ids: Literal["same", "different"] | None = None,
) -> "Graded":
    """Grade image files, folders or manifests with the winner, and score those that have grades.

    `shared_ids` says whether patients whose ids the study has too are the same people. It is needed only if their
    images do not show it.
    """
    winner = load(name, workspace).best()

    from study.inference.prediction import predict as grade

    return grade(winner, [paths] if isinstance(paths, str | Path) else paths, fold, score, shared_ids)


def gc(workspace: Place = None, confirm: Callable[[dict[str, int]], bool] = lambda _: False) -> dict[str, Any]:
    """Find the stored results that no study needs, and remove them if `confirm`, given their bytes by place, agrees."""
    from study.workspace import garbage

    place = Workspace(workspace)
    if not (place.root / MARKER).exists():
        raise InputError(f"{place.root} is no workspace. Give --workspace.")
    found = garbage.unneeded(place)
    removed = garbage.collect(place, found) if found and confirm(found) else []
    return {"unneeded": found, "removed": removed, "freed_bytes": sum(found[own] for own in removed)}


def _require_usable(settings: Settings, callbacks: Sequence[Any] = ()) -> None:
    """Raise InputError for a request that the chosen executor, or a run without tracking, could not act on."""
    from study.execution.executors import require_honoured
    from study.runner.tracking_switch import refuse_unused_tracking

    require_honoured(settings.resources, callbacks)
    refuse_unused_tracking(settings.tracking)
