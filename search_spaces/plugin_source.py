"""A plug-in's source code: finding it, naming its version, and importing it in any process.

The source travels with each stage, so that a worker runs the very code whose hash is in the stage's key.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, resolve_name, spec_from_loader
from pathlib import Path

from search_spaces.errors import InputError

OUR_PACKAGES = ("analysis", "cluster", "search_spaces", "study", "trainables")
IMPORT_STRING = re.compile(r"([\w.]+):[\w.]+")


@dataclass(frozen=True)
class Plugin:
    """A module, with the user's other modules that it imports."""

    module: str
    root: Path = field(compare=False)
    """The folder from which it is imported, on the machine that read it."""
    sources: Mapping[str, str] = field(repr=False)
    """The text of each file, by its path below the root."""

    @cached_property
    def digest(self) -> str:
        """A hash of the code. Moving the files or changing their line endings leaves it as it is."""
        return hashlib.sha256("\0".join(sorted(self.sources.values())).encode()).hexdigest()[:24]

    @property
    def libraries(self) -> set[str]:
        """The installed packages that it imports."""
        imported = {name.partition(".")[0] for path, text in self.sources.items() for name in _imports(path, text)}
        local = {_module_name(path).partition(".")[0] for path in self.sources}
        return imported - local - {*OUR_PACKAGES, *sys.stdlib_module_names}

    def save(self, folder: Path) -> None:
        for path, text in self.sources.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")

    def execute(self) -> None:
        """Import the module anew from this source, whatever the files hold by now."""
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        for path in self.sources:
            for package in Path(path).parents[:-1]:
                _FINDER.loaders[".".join(package.parts)] = _Loader(self.root / package / "__init__.py", "")
        for path, text in self.sources.items():
            _FINDER.loaders[_module_name(path)] = _Loader(self.root / path, text)
            sys.modules.pop(_module_name(path), None)
        import_module(self.module)


def read_plugin(entry: str, roots: Sequence[Path] = ()) -> Plugin:
    """Read the plug-in that an entry of `plugins` names: a module, or the path of a Python file.

    A module is looked for in `roots`, or else in the current folder and on Python's path. So is a file that has moved.
    """
    roots = roots or [Path.cwd(), *map(Path, sys.path)]
    module = entry
    if entry.endswith(".py"):
        module = Path(entry).stem
        roots = [Path(entry).parent, *roots]
    top = module.partition(".")[0]
    if top in OUR_PACKAGES or top in sys.stdlib_module_names:
        raise InputError(f"{entry} would hide the package {top!r}. Rename it.")
    for root in roots:
        if _file_of(module, root):
            return Plugin(module, root.resolve(), _local_sources(module, root))
    raise InputError(
        f"found no Python file for {entry!r}. Put it beside the study file or in the current folder, or install it."
    )


def _local_sources(module: str, root: Path) -> dict[str, str]:
    """Collect the module and all that it imports from its folder. Among installed packages, only its own counts."""
    is_installed = root.name in ("site-packages", "dist-packages")
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top in OUR_PACKAGES or top in sys.stdlib_module_names or (is_installed and top != module.partition(".")[0]):
            continue
        if "." in name:
            waiting.append(name.rpartition(".")[0])
        path = _file_of(name, root)
        if path and path not in sources:
            sources[path] = decode_source((root / path).read_bytes())
            waiting += _imports(path, sources[path])
    return sources


def _file_of(module: str, root: Path) -> str | None:
    stem = module.replace(".", "/")
    return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if (root / path).is_file()), None)


def _module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _imports(path: str, text: str) -> Iterator[str]:
    """Yield the name of every module that the file may import, by a statement or by an import string."""
    package = ".".join(Path(path).parent.parts)
    for node in ast.walk(ast.parse(text, path)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in node.names)
            case ast.Constant(str(value)) if named := IMPORT_STRING.fullmatch(value):
                yield named[1]


@dataclass
class _Loader(SourceLoader):
    file: Path
    text: str

    def get_filename(self, fullname: str) -> str:
        return str(self.file)

    def get_data(self, path: str) -> bytes:
        return self.text.encode()


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.loaders: dict[str, _Loader] = {}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(fullname, self.loaders[fullname]) if fullname in self.loaders else None


_FINDER = _Finder()
