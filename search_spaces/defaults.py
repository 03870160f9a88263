"""What keeps stored work valid when settings are added and defaults change.

Two rules do it. A study records the defaults that it began with, and keeps them. A model's setting that was added
after release 0.2.0 has the default that leaves the model as it was, for good, and at that default enters no key; to
recommend another value, put it in a preset.
"""

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from search_spaces.registry import BUILT_IN, MODEL_SECTIONS
from search_spaces.section import Section
from search_spaces.space import Params

DATA_AS_0_2_0_READ_IT = {"aspect": "squeeze", "value_range": "stretch", "shape_may_predict": True}


class Defaults(BaseModel):
    """Settings by dotted name that a study takes wherever its own files and overrides are silent."""

    settings: Params
    """The default of every setting."""
    presets: dict[str, Params]
    """What each preset changes. The name of no preset is the empty one."""
    trials_limit_a_grid: bool = False
    """Whether a grid stops at the inherited `search.trials`, and not only at one that the user gave."""


@cache
def defaults_of_0_2_0() -> Defaults:
    """Return the defaults of every study that does not record its own."""
    released = json.loads(Path(__file__).with_name("defaults-0.2.0.json").read_bytes())
    settings = released["settings"] | {f"data.{name}": value for name, value in DATA_AS_0_2_0_READ_IT.items()}
    return Defaults(settings=settings, presets=released["presets"] | {"": {}}, trials_limit_a_grid=True)


def keyed_settings(section: Section, unread: Collection[str] = ()) -> dict[str, Any]:
    """Return a model's settings as a stage's key holds them. Its class fills in those that are left out."""
    fields = type(section).model_fields
    at_first_default = {
        name for name in later_settings(type(section)) if getattr(section, name) == fields[name].default
    }
    return section.model_dump(mode="json", exclude={*unread, *section.memory_only, *at_first_default})


def memory_settings(section: Section) -> dict[str, Any]:
    return section.model_dump(include=section.memory_only)


@cache
def later_settings(kind: type[Section]) -> list[str]:
    """List the settings of a model's section that release 0.2.0 did not have.

    A plug-in has none: the hash of its source is in the key, so all its settings may be too.
    """
    built_in = ("sampling", "regressor", *(spec.name for spec in BUILT_IN))
    sections = [name for name in built_in if name in MODEL_SECTIONS and issubclass(kind, MODEL_SECTIONS[name])]
    released = defaults_of_0_2_0().settings
    return [name for section in sections for name in kind.model_fields if f"{section}.{name}" not in released]
