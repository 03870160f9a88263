"""An exported model carries copies of two of our packages, which MLflow puts first on the import path.

They may be of another release, and one process cannot hold two packages of one name. So wherever `study` is imported,
before a model is loaded or after, both run on the installed packages.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BUNDLED = ("search_spaces", "trainables")


@contextmanager
def setting_aside_model_code(installed: Path) -> Iterator[None]:
    """Forget the packages of every loaded model. After the block, those models are loaded again without them."""
    model_paths = {entry for entry in sys.path if _is_model_code(Path(entry)) and Path(entry).resolve() != installed}
    sys.path[:] = [entry for entry in sys.path if entry not in model_paths]
    for name in [name for name in sys.modules if name.partition(".")[0] in BUNDLED]:
        file = getattr(sys.modules[name], "__file__", None)
        if file and any(Path(file).is_relative_to(entry) for entry in model_paths):
            del sys.modules[name]
    yield
    if model_paths:
        _load_again([Path(entry).parent for entry in model_paths])


def _is_model_code(folder: Path) -> bool:
    is_in_model = folder.name == "code" and (folder.parent / "MLmodel").is_file()
    return is_in_model and all((folder / name).is_dir() for name in BUNDLED)


def _load_again(model_folders: list[Path]) -> None:
    """Load the models from these folders again, now from the installed packages.

    A model imports some modules only when it is first used, and would hand them objects of its own release.
    """
    from mlflow.pyfunc.model import _PythonModelPyfuncWrapper as LoadedModel

    for model in gc.get_referrers(LoadedModel):  # MLflow keeps no list of them
        if type(model) is LoadedModel:
            artifacts = map(Path, model.context.artifacts.values())
            if any(artifact.is_relative_to(folder) for artifact in artifacts for folder in model_folders):
                model.python_model.load_context(model.context)
