"""Our packages have names that users' own files often have too."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from study.model_code import BUNDLED, setting_aside_model_code

SIBLINGS = ("analysis", "cluster", "search_spaces", "trainables")


def check_import_path() -> None:
    """Raise ImportError, naming the file, if something else would be imported in place of one of our packages."""
    root = Path(__file__).resolve().parents[1]
    is_run_as_module = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "study"
    if is_run_as_module and Path(sys.path[0]) == Path.cwd() and Path.cwd().resolve() != root:
        del sys.path[0]  # `python -m` puts the current folder first on the path, and the command has no use for it
    with setting_aside_model_code(root):
        for name in SIBLINGS:
            origin = getattr(find_spec(name), "origin", None)
            if origin and Path(origin).resolve().parent != root / name:
                raise ImportError(
                    f"{origin} hides ordinal-study's own package {name!r}. Rename it, or start Python in another "
                    "folder."
                )
        for name in BUNDLED:
            import_module(name)  # now, so that the copy in a model that is loaded later cannot take its place
