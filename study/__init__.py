"""Find out whether synthetic disease progression improves a severity grader, and with which settings.

import study

result = study.run("colitis.yaml")
result.table()
result.best().save("best.yaml")
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from study.name_clashes import check_import_path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # here, since MLflow reads it when it is imported
check_import_path()

from search_spaces.errors import InputError, StudyFailed  # noqa: E402

if TYPE_CHECKING:
    from study.api import ablate, check, fetch, gc, load, predict, run
    from study.result import Result
    from study.results.best import Best

__all__ = ["Best", "InputError", "Result", "StudyFailed", "ablate", "check", "fetch", "gc", "load", "predict", "run"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command's help and Ray's workers do not pay for these imports.
    if name not in __all__:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(import_module({"Best": "study.results.best", "Result": "study.result"}.get(name, "study.api")), name)
