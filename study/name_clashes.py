"""Our packages have names that users' own files often have too."""

import sys
from importlib.util import find_spec
from pathlib import Path

SIBLINGS = ("analysis", "cluster", "search_spaces", "trainables")


def check_import_path() -> None:
    """Raise ImportError, naming the file, if something else would be imported in place of one of our packages."""
    root = Path(__file__).resolve().parents[1]
    if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "study" and Path(sys.path[0]).resolve() != root:
        # `python -m` puts the current folder first on the path. The command has no use for it.
        sys.path[:1] = [] if Path(sys.path[0]) == Path.cwd() else sys.path[:1]
    for name in SIBLINGS:
        origin = getattr(find_spec(name), "origin", None)
        if origin and Path(origin).resolve().parent != root / name:
            raise ImportError(
                f"{origin} hides ordinal-study's own package {name!r}. Rename it, or start Python in another folder."
            )
