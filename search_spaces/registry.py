"""The components that this process knows: the built-in ones, and those of the plug-ins that it has loaded."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from traceback import extract_tb
from typing import NamedTuple

from search_spaces.components import GeneratorSpec, LossSpec, MetricSpec, Spec
from search_spaces.errors import InputError
from search_spaces.metrics import GRADING_METRICS, METRICS, Metric
from search_spaces.models import OTHER_SOURCES, Augmentation, Regressor, Sampling
from search_spaces.plugin_source import Plugin, read_plugin
from search_spaces.section import Section
from search_spaces.stage_kinds import PACK, STAGE_KINDS

BUILT_IN: list[Spec] = [
    resolve_name("search_spaces.csgan:SPEC"),
    resolve_name("search_spaces.diffusion:SPEC"),
    LossSpec(name="mse", loss="trainables.regressor.losses:SquaredError"),
    *GRADING_METRICS,
]


class Component(NamedTuple):
    spec: Spec
    plugin: Plugin | None = None
    """The plug-in that registered it, unless it is built in."""


COMPONENTS: dict[str, Component] = {}
"""Every component by its name. Of two studies' plug-ins with one name, this holds the one that was used last."""
MODEL_SECTIONS: dict[str, type[Section]] = {"augmentation": Augmentation, "sampling": Sampling, "regressor": Regressor}
"""The sections of a study file whose settings may be swept."""

_RESERVED = {*MODEL_SECTIONS, *OTHER_SOURCES, *METRICS, *STAGE_KINDS, PACK, *(spec.name for spec in BUILT_IN)}
_loaded: dict[str, tuple[Plugin, list[Spec]]] = {}
_registered: list[Spec] = []


def register(spec: Spec) -> None:
    """Offer a component to every study that lists the calling module under `plugins`.

    Args:
        spec: A `GeneratorSpec`, a `LossSpec` or a `MetricSpec`.

    Raises:
        InputError: If its name is taken or cannot stand in a study file, or if its settings lack what is needed.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", spec.name):
        raise InputError(f"{spec.name!r} cannot name a component. Use up to 40 small letters, digits and underscores.")
    if spec.name in _RESERVED:
        raise InputError(f"the name {spec.name!r} is taken by ordinal-study itself. Choose another.")
    if settings := settings_class(spec):
        if not issubclass(settings, Section) or any(field.is_required() for field in settings.model_fields.values()):
            raise InputError(f"the settings of {spec.name} must be a Section that gives each a default.")
        if isinstance(spec, GeneratorSpec) and not {"steps", "batch_size"} <= settings.model_fields.keys():
            raise InputError(f"the settings of the generator {spec.name} need `steps` and `batch_size`. Add them.")
    _registered.append(spec)


def settings_class(spec: Spec) -> type[Section] | None:
    return None if isinstance(spec, MetricSpec) else spec.settings


def generator_names() -> list[str]:
    return [name for name, (spec, _) in COMPONENTS.items() if isinstance(spec, GeneratorSpec)]


def read_plugins(entries: Sequence[str]) -> tuple[Plugin, ...]:
    """Read the source of the plug-ins that a study lists, each once."""
    plugins = {}
    for entry in entries:
        with _blaming(entry):
            plugin = read_plugin(entry)
        plugins[plugin.module, plugin.digest] = plugin
    return tuple(plugins.values())


def load_components(plugins: Sequence[Plugin] = ()) -> dict[str, Component]:
    """Import the plug-ins if need be, and return their components and the built-in ones by name."""
    components = {spec.name: Component(spec) for spec in BUILT_IN}
    for plugin in plugins:
        for spec in _specs_of(plugin):
            if spec.name in components:
                raise InputError(f"plugins: the name {spec.name!r} is registered twice. Rename one, or list one file.")
            components[spec.name] = Component(spec, plugin)
    COMPONENTS.update(components)
    for name, (spec, _) in components.items():
        if isinstance(spec, MetricSpec):
            METRICS[name] = Metric("grading", spec.maximise)
        elif spec.settings:
            MODEL_SECTIONS[name] = spec.settings
    return components


def _specs_of(plugin: Plugin) -> list[Spec]:
    if plugin.module not in _loaded or _loaded[plugin.module][0] != plugin:
        _registered.clear()
        with _blaming(plugin.module):
            plugin.execute()
            if not _registered:
                raise InputError("it registers nothing. Call study.plugins.register in it.")
        _loaded[plugin.module] = plugin, list(_registered)
    return _loaded[plugin.module][1]


@contextmanager
def _blaming(entry: str) -> Iterator[None]:
    """Turn any fault in the user's code into an InputError that names the plug-in and the place."""
    try:
        yield
    except InputError as error:
        raise InputError(f"plugins: {entry}: {error}") from None
    except Exception as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        raise InputError(f"plugins: {entry} cannot be imported: {type(error).__name__}: {error}{where}") from error


load_components()
