"""The commented study file that `study init` writes, and the reference page, both made from the settings."""

import json
from typing import Any

from pydantic.fields import FieldInfo

from search_spaces.data import PHANTOM, Columns
from search_spaces.errors import InputError, did_you_mean
from search_spaces.resources import Needs
from search_spaces.section import Section
from search_spaces.settings import Arm, Settings
from search_spaces.study_file import PRESETS, load_settings

SHOWN = {
    "": ("seed", "objective"),
    "data": ("patient_pattern", "one_image_per_patient", "image_size", "crop"),
    "splits": ("folds", "test"),
    "augmentation": ("source",),
    "resources": ("workers", "gpus"),
    "search": ("trials", "sampler"),
}
INTRODUCTION = """# Settings

Every setting with its default, which is the full-size value; presets change some. [Studies](studies.md) explains the
file. `make docs` writes this page from the code.
"""


def study_file(preset: str, name: str) -> str:
    """A file that extends the preset, with the settings that people change most at the preset's values."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. {did_you_mean(preset, PRESETS)}")
    path = PHANTOM if preset in ("smoke", "demo") else "path/to/your/images"
    settings = load_settings(preset, {"data.path": path})
    content = settings.model_dump(mode="json", exclude_none=False)
    lines = [
        "# ordinal-study's docs/settings.md lists every setting.",
        f"extends: {_yaml(preset)}",
        f"name: {_yaml(name)}",
    ]
    for section, names in SHOWN.items():
        owner, values = (getattr(settings, section), content[section]) if section else (settings, content)
        indent = "  " if section else ""
        lines += ["", f"{section}:"] if section else []
        for field in ("path", *names) if section == "data" else names:
            value = path if field == "path" else values[field]
            lines += [f"{indent}# {type(owner).model_fields[field].description}", f"{indent}{field}: {_yaml(value)}"]
    lines += [f"  # {type(settings.search).model_fields['space'].description}", "  space:"]
    for field, dimension in settings.search.space.items():
        shown = dimension if isinstance(dimension, list) else dimension.model_dump(exclude_defaults=True)
        lines.append(f"    {field}: {_yaml(shown)}")
    return "\n".join(lines) + "\n"


def reference() -> str:
    """docs/settings.md."""
    fields = Settings.model_fields
    sections = {
        n: f.annotation
        for n, f in fields.items()
        if isinstance(f.annotation, type) and issubclass(f.annotation, Section)
    }
    sections |= {"data.columns": Columns, "resources.stages.KIND": Needs, "arms.NAME": Arm}
    parts = [INTRODUCTION, _table({name: field for name, field in fields.items() if name not in sections})]
    parts += [f"## `{name}`\n\n{kind.__doc__}\n\n{_table(kind.model_fields)}" for name, kind in sections.items()]
    return "\n".join(parts)


def _table(fields: dict[str, FieldInfo]) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in fields.items():
        default = (
            ""
            if field.is_required() or field.default == "" or isinstance(field.default, Section)
            else f"`{_yaml(field.get_default(call_default_factory=True))}`"
        )
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(rows) + "\n"


def _yaml(value: Any) -> str:
    """One line of YAML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{value:.12g}"
    is_plain = isinstance(value, str) and value[:1].isalpha() and all(c.isalnum() or c in "-_/." for c in value)
    return (
        value if is_plain and value.lower() not in ("null", "true", "false") else json.dumps(value, ensure_ascii=False)
    )
