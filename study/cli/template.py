"""The commented study file that `study init` writes, and the reference page, both made from the settings."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo
from ruamel.yaml import YAML

from search_spaces.components import GeneratorSpec, LossSpec, MetricSpec
from search_spaces.data import PHANTOM, Columns
from search_spaces.errors import InputError, did_you_mean
from search_spaces.registry import BUILT_IN, settings_class
from search_spaces.resources import Needs
from search_spaces.search import Arm, Search
from search_spaces.section import Section
from search_spaces.settings import Settings
from search_spaces.study_file import PRESETS, load_settings

SHOWN = {
    "": ("seed", "objective"),
    "data": ("path", "patient_pattern", "one_image_per_patient", "image_size", "crop"),
    "splits": ("folds", "test"),
    "augmentation": ("source",),
    "resources": ("workers", "gpus"),
    "search": ("trials", "sampler"),
}
CHOSEN_BY = {GeneratorSpec: "augmentation.source", LossSpec: "regressor.loss", MetricSpec: "objective"}
LONGEST_LINE = 100_000
INTRODUCTION = """# Settings

Every setting with its default, which is the full-size value; presets change some. [Studies](studies.md) explains the
file. `make docs` writes this page from the code.
"""


def study_file(preset: str, name: str, plugins: Sequence[str] = (), folder: Path = Path()) -> str:
    """Write a study that extends the preset, with the settings that people change most, and all of each plug-in's.

    `folder` is where the file will lie.
    """
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. {did_you_mean(preset, PRESETS)}")
    path = PHANTOM if preset in ("smoke", "demo") else "path/to/your/images"
    settings = load_settings(preset, {"data.path": path, "plugins": list(plugins)})
    lines = [
        "# ordinal-study's docs/settings.md lists every setting.",
        f"extends: {_yaml(preset)}",
        f"name: {_yaml(name)}",
        *_commented(settings, SHOWN[""], indent=""),
        *_plugin_lines(settings, folder),
    ]
    for heading in filter(None, SHOWN):
        section = getattr(settings, heading)
        shown = section.model_copy(update={"path": path}) if heading == "data" else section
        lines += ["", f"{heading}:", *_commented(shown, SHOWN[heading])]
    lines += [f"  # {Search.model_fields['space'].description}", "  space:"]
    for setting, dimension in settings.search.space.items():
        values = dimension if isinstance(dimension, list) else dimension.model_dump(exclude_defaults=True)
        lines.append(f"    {setting}: {_yaml(values)}")
    return "\n".join(lines) + "\n"


def _plugin_lines(settings: Settings, folder: Path) -> list[str]:
    if not settings.plugins:
        return []
    entries = [os.path.relpath(entry, folder) if entry.endswith(".py") else entry for entry in settings.plugins]
    lines = _commented(settings.model_copy(update={"plugins": tuple(entries)}), ["plugins"], indent="")
    for name, (spec, plugin) in settings.components.items():
        if plugin:
            lines += ["", f"# {plugin.module} offers {CHOSEN_BY[type(spec)]}: {name}"]
            if section := settings_class(spec):
                lines += [f"{name}:", *_commented(settings.section(name), list(section.model_fields))]
    return lines


def _commented(section: Section, fields: Sequence[str], indent: str = "  ") -> list[str]:
    """Write each field's value under its description."""
    values = section.model_dump(mode="json", include=set(fields))
    lines = []
    for field in fields:
        description = type(section).model_fields[field].description or ""
        lines += [f"{indent}# {line}" for line in description.splitlines()]
        lines.append(f"{indent}{field}: {_yaml(values[field])}")
    return lines


def reference() -> str:
    """Write docs/settings.md."""
    fields = Settings.model_fields
    sections = {
        name: field.annotation
        for name, field in fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }
    sections |= {spec.name: section for spec in BUILT_IN if (section := settings_class(spec))}
    sections |= {"data.columns": Columns, "resources.stages.KIND": Needs, "arms.NAME": Arm}
    parts = [INTRODUCTION, _table({name: field for name, field in fields.items() if name not in sections})]
    parts += [f"## `{name}`\n\n{kind.__doc__}\n\n{_table(kind.model_fields)}" for name, kind in sections.items()]
    return "\n".join(parts)


def _table(fields: dict[str, FieldInfo]) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in fields.items():
        has_no_default = field.is_required() or field.default == "" or isinstance(field.default, Section)
        default = "" if has_no_default else f"`{_yaml(field.get_default(call_default_factory=True))}`"
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(rows) + "\n"


def _yaml(value: Any) -> str:
    """Write a value as one line of YAML."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = True
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = LONGEST_LINE
    text = io.StringIO()
    yaml.dump([value], text)  # in a list, since a scalar alone would get an end-of-document line
    return text.getvalue().strip()[1:-1]
