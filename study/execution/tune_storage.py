"""Where Tune writes. The study's records are its state, so only what the user's callbacks log is kept."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial

from cluster.launch import storage_options
from study.workspace import files
from study.workspace.files import Location

PICKLED = ("*.pkl", "*/params.pkl", "*/error.pkl", "experiment_state-*.json", "search_gen_state-*.json")
"""Tune writes these to restore a run from."""


@contextmanager
def temporary_storage() -> Iterator[dict[str, Any]]:
    """Give the options of a `RunConfig` whose files are removed after the block."""
    with tempfile.TemporaryDirectory(prefix="ordinal-study-tune-") as folder:
        yield {"name": "sweep", "storage_path": folder}


@contextmanager
def lasting_storage(folder: Location, trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    """Give the options of a `RunConfig` that keeps the logs of `trials` in `folder`, however the block ends."""
    try:
        yield {"name": folder.name} | storage_options(folder.parent)
    except BaseException:
        for trial in trials:  # loggers write under Ray's session, and Tune copies from there only at an orderly end
            if trial.local_path:
                _copy(Path(trial.local_path), folder / Path(trial.local_path).name)
        raise
    finally:
        for pattern in PICKLED:
            pickles: list[Location] = list(folder.glob(pattern))
            for file in pickles:
                file.unlink(missing_ok=True)


def _copy(source: Path, destination: Location) -> None:
    for name in files.sizes(source):
        with files.replacing(destination / name) as copy:
            shutil.copyfile(source / name, copy)
