"""The Python interface, which the command is a thin layer over.

The functions share these arguments. A fault in any input raises `InputError` before anything is trained.

    study: A study file, a preset's name, or a dict with a study file's content.
    name: The name of a study that has been run, or its file.
    workspace: A folder or an s3:// address. Unset: `STUDY_WORKSPACE`, or else ./workspace.
    overrides: Settings by dotted name, as a dict or as the `name=YAML` strings of `--set`.
    quiet: Whether to show no progress.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from search_spaces.study_file import Overrides, Study, load_settings, load_study, restore_settings
from study.result import Result
from study.workspace.layout import MARKER, Workspace
from study.workspace.names import study_name

if TYPE_CHECKING:
    from study.inference.prediction import Graded

WorkspacePath = str | Path | None
MAX_REPEATS = 100


def run(
    study: Study,
    workspace: WorkspacePath = None,
    overrides: Overrides = (),
    quiet: bool = False,
    callbacks: Sequence[Any] | None = None,
    sampler: Any = None,
) -> Result:
    """Run a study, or resume or extend it. Raises `StudyFailed` if no configuration is complete.

    Args:
        callbacks: Ray Tune callbacks. They hear of each configuration that this run scores, with a result for every
            fold. Loggers write under `studies/NAME/tune/` in the workspace.
        sampler: An Optuna sampler, in place of `search.sampler`. What it suggests is what runs.

    Example:
        >>> from optuna.samplers import QMCSampler
        >>> from ray.tune.logger import CSVLoggerCallback
        >>> settings = {"extends": "smoke", "search": {"trials": 8}}
        >>> result = study.run(settings, callbacks=[CSVLoggerCallback()], sampler=QMCSampler(seed=0))
    """
    from study.runner.driver import drive
    from study.runner.progress import Display
    from study.search.samplers import sampler_name

    if sampler is not None:
        overrides = _overridden(overrides, "search.sampler", sampler_name(sampler))
    if not isinstance(callbacks, Sequence | None):
        raise InputError(f"callbacks: {callbacks!r} is not a list. Put it in one.")
    opened = Workspace(workspace)
    settings, defaults = load_study(study, overrides, lambda name: opened.study(name).record())
    _require_usable(settings, callbacks or (), sampler)
    drive(settings, defaults, opened, Display(quiet), callbacks or (), sampler)
    return Result(settings.name, opened)


def load(name: str | Path, workspace: WorkspacePath = None) -> Result:
    """Return a study that has been run, or is running.

    Example:
        >>> study.load("colitis").best().params
    """
    opened = Workspace(workspace)
    return Result(study_name(name, opened), opened)


def check(
    study: Study,
    workspace: WorkspacePath = None,
    overrides: Overrides = (),
    sheet: str | Path | None = None,
    probe: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Read every image, and describe the cohort, the folds and the work ahead.

    Args:
        sheet: A PNG file for a sample of the images, as the models will see them. Unset: it goes in the workspace.
        probe: Whether to run a few steps of each stage. Without it, nothing is trained or downloaded.
        force: Whether the sheet may replace a file that is not an earlier sheet.

    Example:
        >>> study.check("colitis.yaml")["planned"]
    """
    opened = Workspace(workspace)
    settings, _ = load_study(study, overrides, lambda name: opened.study(name).record())
    _require_usable(settings)

    from study.runner.checking import check as describe

    return describe(settings, opened, Path(sheet) if sheet else None, probe, force)


def fetch(study: Study, overrides: Overrides = ()) -> dict[str, str]:
    """Download the weights that a study needs, without reading its data. Returns the folder of each.

    Example:
        >>> study.fetch("joint")
    """
    from study.runner.plan import needed_weights

    settings = load_settings(study, overrides, without_data=True)
    return {str(weights): str(weights.obtain()) for weights in needed_weights(settings)}


def ablate(
    name: str | Path,
    workspace: WorkspacePath = None,
    settings: Sequence[str] = (),
    repeats: int = 2,
    overrides: Overrides = (),
    quiet: bool = False,
) -> Result:
    """Vary the swept settings one at a time around the winner, and repeat it with new seeds.

    Args:
        settings: The dotted names of those to vary. Unset: all that were swept.
        repeats: How many new seeds the winner and the baseline are trained from.

    Example:
        >>> study.ablate("colitis", settings=["augmentation.epsilon"]).ablation.variations
    """
    result = load(name, workspace)
    if not result.best().is_current:
        raise InputError(f"The study {result.name!r} has been extended and is not finished. `study run` resumes it.")
    if repeats not in range(MAX_REPEATS + 1):
        raise InputError(f"repeats: {repeats} is not from 0 to {MAX_REPEATS}.")
    assert result.conclusion
    restored = restore_settings(result.record.settings, overrides)

    from study.runner.ablation import ablate as vary
    from study.runner.progress import Display

    vary(restored, result.record.defaults, result.workspace, result.conclusion, settings, repeats, Display(quiet))
    return Result(result.name, result.workspace)


def predict(
    name: str | Path,
    paths: str | Path | Sequence[str | Path],
    workspace: WorkspacePath = None,
    fold: int | None = None,
    score: bool = True,
    shared_ids: Literal["same", "different"] | None = None,
) -> "Graded":
    """Grade image files, folders or manifests with the winner, and score those that have grades.

    Args:
        paths: One path or several.
        fold: The fold whose model to use. Unset: the ensemble of all folds.
        score: Whether to score the images that have grades.
        shared_ids: Whether patients whose ids the study has too are the same people. It is needed only if their images
            do not show it.

    Example:
        >>> study.predict("colitis", "new-images").table
    """
    winner = load(name, workspace).best()

    from study.inference.prediction import predict as grade

    return grade(winner, [paths] if isinstance(paths, str | Path) else paths, fold, score, shared_ids)


def gc(workspace: WorkspacePath = None, confirm: Callable[[dict[str, int]], bool] = lambda _: False) -> dict[str, Any]:
    """Find the stored results that no study needs, and remove them if `confirm` agrees.

    Args:
        confirm: It is given the bytes of each such result, by stage id. Unset: nothing is removed.

    Example:
        >>> study.gc(confirm=lambda unneeded: True)["freed_bytes"]
    """
    from study.workspace import garbage

    opened = Workspace(workspace)
    if not (opened.root / MARKER).exists():
        raise InputError(f"{opened.root} is no workspace. Give --workspace.")
    found = garbage.unneeded(opened)
    removed = garbage.collect(opened, found) if found and confirm(found) else []
    return {"unneeded": found, "removed": removed, "freed_bytes": sum(found[stage_id] for stage_id in removed)}


def _overridden(overrides: Overrides, name: str, value: str) -> Overrides:
    return {**overrides, name: value} if isinstance(overrides, Mapping) else [*overrides, f"{name}={value}"]


def _require_usable(settings: Settings, callbacks: Sequence[Any] = (), sampler: Any = None) -> None:
    """Raise InputError for a request that the executor, the tracking or the search could not act on."""
    from study.execution.executors import require_honoured
    from study.runner.tracking_switch import refuse_unused_tracking
    from study.search.samplers import load_sampler

    require_honoured(settings.resources, callbacks)
    refuse_unused_tracking(settings.tracking)
    if sampler is None:
        load_sampler(settings)
