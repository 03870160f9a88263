"""The component behind a saved model. A plug-in's model keeps a copy of the source that trained it."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from search_spaces.components import Spec
from search_spaces.errors import InputError
from search_spaces.plugin_source import read_plugin
from search_spaces.registry import COMPONENTS, load_components

COPY = "plugin"
LABEL = "plugin.json"


def save_plugin(folder: Path, name: str) -> None:
    """Put the source of this component beside its model, unless it is built in."""
    if plugin := COMPONENTS[name].plugin:
        plugin.save(folder / COPY)
        label = {"module": plugin.module, "digest": plugin.digest, "libraries": sorted(plugin.libraries)}
        (folder / LABEL).write_text(json.dumps(label), encoding="utf-8")


def plugin_label(folder: Path) -> dict[str, Any] | None:
    return json.loads((folder / LABEL).read_bytes()) if (folder / LABEL).exists() else None


def saved_spec(folder: Path, name: str) -> Spec:
    """Return the spec of the component that trained this model. Raises InputError if its source has changed since.

    The copy is not run in its place, since a workspace may come from somebody else.
    """
    label = plugin_label(folder)
    spec, plugin = COMPONENTS.get(name, (None, None))
    if spec is None or (label and (plugin is None or plugin.digest != label["digest"])):
        raise InputError(
            f"This model was trained with another version of the plug-in {name}, and today's could misread it. Run the "
            f"study again, or restore that version from {folder / COPY}."
        )
    return spec


def load_carried_plugin(folder: Path) -> None:
    """Run the copy that an exported model carries. Such a model is code that its user has chosen to run."""
    if label := plugin_label(folder):
        with _offering_public_names():
            load_components([read_plugin(label["module"], roots=[folder / COPY])])


@contextmanager
def _offering_public_names() -> Iterator[None]:
    """Let a plug-in import `study.plugins`, though an exported model does not carry `study`."""
    if "study" in sys.modules:
        yield
        return
    names = import_module("trainables.plugin_names")
    package = ModuleType("study")
    vars(package)["plugins"] = names
    sys.modules.update({"study": package, "study.plugins": names})
    try:
        yield
    finally:
        del sys.modules["study"], sys.modules["study.plugins"]
