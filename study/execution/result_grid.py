"""Tune's `ResultGrid`, made from a study's records. It starts no Ray and reads nothing pickled."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray.tune import ExperimentAnalysis, ResultGrid
from ray.tune.experiment import Trial

from cluster.ray_internals import StorageContext
from search_spaces.settings import Settings
from study.execution.tune_format import fold_results, trial_config, trial_name
from study.workspace.records import Configuration

STATUSES = {"running": Trial.RUNNING, "complete": Trial.TERMINATED, "pruned": Trial.TERMINATED, "failed": Trial.ERROR}


def result_grid(configurations: Sequence[Configuration], settings: Settings) -> ResultGrid:
    """Return a grid with a trial for each configuration. Its files are temporary, and last as long as it does."""
    folder = tempfile.mkdtemp(prefix="ordinal-study-tune-")
    storage = StorageContext(folder, "sweep")
    analysis = ExperimentAnalysis(
        Path(folder, "sweep", "experiment_state.json"),  # never read, since the trials are given
        trials=[_trial(configuration, settings, storage) for configuration in configurations],
        default_metric=f"cv_{settings.objective}",
        default_mode="max" if settings.metric.maximise else "min",
    )
    grid = ResultGrid(analysis)
    weakref.finalize(grid, shutil.rmtree, folder, ignore_errors=True)
    return grid


def _trial(configuration: Configuration, settings: Settings, storage: Any) -> Trial:
    name = trial_name(configuration)
    config = trial_config(configuration)
    trial: Any = Trial("cross_validate", config=config, trial_id=name, storage=storage, stub=True)
    trial.storage.trial_dir_name = name
    trial.set_status(STATUSES[configuration.state])
    folder = Path(trial.path)
    folder.mkdir()
    (folder / "params.json").write_text(json.dumps(config, indent=1))
    with (folder / "result.json").open("w") as log:
        for result in fold_results(configuration, dict(sorted(configuration.scores.items())), settings):
            is_last = trial.status == Trial.TERMINATED and result["folds"] == len(configuration.scores)
            result |= {"trial_id": name, "training_iteration": result["folds"], "done": is_last, "config": config}
            trial.update_last_result(result)
            print(json.dumps(result), file=log)
    trial.last_result.setdefault("config", config)  # a trial may have failed before its first fold
    if configuration.error:
        trial.run_metadata.error_filename = "error.txt"
        (folder / "error.txt").write_text(configuration.error, encoding="utf-8")
    return trial
