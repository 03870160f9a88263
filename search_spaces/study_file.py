"""Reading and writing study files: presets, `extends`, `--set` and relative paths."""

import io
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError

from search_spaces.data import PHANTOM
from search_spaces.errors import InputError, did_you_mean
from search_spaces.section import explained
from search_spaces.settings import Settings
from search_spaces.space import MODEL_SECTIONS, Params

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
SPACE = "search.space"
WHOLE = (SPACE, "arms")  # a layer that gives one of these replaces the inherited one
PATHS = (
    *("data.path", "data.exclude", "splits.assignment", "splits.lists"),
    *("diffusion.synthetic_folder", "evaluation.inception", "resources.cache"),
)
HUB_NAMES_OR_PATHS = (
    *("diffusion.pretrained", "diffusion.vae", "regressor.weights"),
    *("evaluation.clip", "evaluation.vgg16", "evaluation.dinov2"),
)
TEXT = ("name", "data.patient_pattern", "tracking.experiment", "tracking.uri", *PATHS)

Overrides = Mapping[str, Any] | Iterable[str]


def load_settings(study: str | Path, overrides: Overrides = (), without_data: bool = False) -> Settings:
    """The settings of a study file or preset. `overrides` are values by dotted name, or "dotted.name=YAML" texts.

    `without_data` puts the phantom in place of the user's images, for questions that do not depend on them.
    """
    file = _locate(str(study), Path.cwd())
    merged = _merged(_layers(file, ()), overrides)
    if without_data:
        merged |= {"data.path": PHANTOM, "data.phantom_patients": 1000, "diffusion.synthetic_folder": None}
        merged |= {"splits.assignment": None, "splits.test": None, "splits.folds": 1}
        merged |= {"splits.lists": None, "splits.validation": None}
    with explained():
        return Settings.model_validate(_nested({"name": file.stem} | merged))


def restore_settings(stored: Mapping[str, Any], overrides: Overrides = ()) -> Settings:
    """The settings that a study was last run with."""
    with explained():
        return Settings.model_validate(_nested(_merged([_flat(stored)], overrides)))


def _merged(layers: list[Params], overrides: Overrides) -> Params:
    given = overrides if isinstance(overrides, Mapping) else dict(map(_parse_override, overrides))
    merged: Params = {}
    for layer in [*layers, _anchored(_flat(given), Path.cwd())]:
        if SPACE not in layer and isinstance(merged.get(SPACE), dict):
            merged[SPACE] = {name: own for name, own in merged[SPACE].items() if name not in layer}
        # A value given for a whole mapping, such as `resources.stages: {}`, replaces what was inherited inside it.
        inside = tuple(f"{name}." for name, own in layer.items() if name.count(".") and own in ({}, None))
        merged = {name: own for name, own in merged.items() if not name.startswith(inside)} | layer
    return merged


def to_yaml(content: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.dump(content, text)
    return text.getvalue()


def flatten(content: Mapping[Any, Any], prefix: str = "", whole: Iterable[str] = WHOLE) -> Params:
    """Nested settings by dotted name."""
    flat: Params = {}
    for key, value in content.items():
        name = f"{prefix}{key}"
        nests = isinstance(value, dict) and name not in whole and (value or not prefix)
        for inner, own in (flatten(value, f"{name}.", whole) if nests else {name: value}).items():
            if inner in flat:
                raise InputError(f"{inner} is set twice. Keep one.")
            flat[inner] = own
    return flat


def _locate(study: str, folder: Path) -> Path:
    file = folder / Path(study).expanduser()
    if file.is_file():
        return file.resolve()
    if study not in PRESETS:
        raise InputError(f"{study!r} is neither a study file nor a preset. {did_you_mean(study, PRESETS)}")
    return PRESETS[study]


def _layers(file: Path, extended_by: tuple[Path, ...]) -> list[Params]:
    """The file's settings, after those of everything that it extends."""
    if file in extended_by:
        raise InputError(f"{file} extends itself. Remove one `extends`.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES:,} bytes, so it is no study file. Data goes in data.path.")
    content = _parse(file.read_bytes(), str(file))
    if not isinstance(content, dict):
        raise InputError(f"{file} holds no settings. `study init` writes a file to start from.")
    parent = content.pop("extends", None)
    inherited = _layers(_locate(str(parent), file.parent), (*extended_by, file)) if parent else []
    if extended_by:
        content.pop("name", None)
    return [*inherited, _anchored(_flat(content), file.parent)]


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        # Aliases can make a small file endless. They are counted in the node graph, since loading expands merge keys.
        waiting = [YAML(typ="safe", pure=True).compose(text)]
        count = 0
        while waiting and count <= MAX_VALUES:
            node = waiting.pop()
            if isinstance(node, MappingNode | SequenceNode):
                count += len(node.value)
                waiting += chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        if count <= MAX_VALUES:
            return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"{origin}{line} is not valid YAML: {problem}. Check its quotes, and that its spaces are ordinary ones: "
            "tabs and the non-breaking spaces of pasted text look the same."
        ) from None
    raise InputError(f"{origin} holds more than {MAX_VALUES:,} values. Check its YAML aliases and merge keys.")


def _parse_override(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text}: expected dotted.name=VALUE, such as search.trials=10.")
    # A regular expression or a path is rarely valid YAML, and the name 007 is not the number 7.
    is_text = name in TEXT and value != "null" and not value.startswith(("'", '"'))
    return name, value if is_text else _parse(value, f"--set {name}")


def _flat(content: Mapping[Any, Any]) -> Params:
    layer: Params = {}
    for name, value in flatten(content).items():
        if name.startswith(f"{SPACE}."):
            layer[SPACE] = {**(layer.get(SPACE) or {}), name.removeprefix(f"{SPACE}."): value}
        elif name in WHOLE:
            layer[name] = {} if value is None else value
        elif value is not None or name not in Settings.model_fields:  # a bare heading changes nothing
            layer[name] = str(value) if isinstance(value, Path) else value
    if isinstance(layer.get(SPACE), dict):
        sections = {name: own for name, own in layer[SPACE].items() if name in MODEL_SECTIONS and isinstance(own, dict)}
        inner = {f"{section}.{name}": own for section, named in sections.items() for name, own in named.items()}
        layer[SPACE] = {name: own for name, own in layer[SPACE].items() if name not in sections} | inner
    return layer


def _anchored(value: Any, folder: Path, name: str = "") -> Any:
    """With every path made absolute, also among an arm's settings, a judge's and a space's choices."""
    if isinstance(value, dict):
        return {key: _anchored(own, folder, f"{name}.{key}".removesuffix(".choices")) for key, own in value.items()}
    if isinstance(value, list):
        return [_anchored(own, folder, name) for own in value]
    if not isinstance(value, str) or value in ("", PHANTOM, "auto"):
        return value
    if name.endswith(PATHS) or name.endswith((*HUB_NAMES_OR_PATHS, "judges.weights")):
        path = folder / Path(value).expanduser()
        if name.endswith(PATHS) or value.startswith((".", "~")) or path.exists():
            return str(path.resolve())
    return value


def _nested(flat: Params) -> Params:
    nested: Params = {}
    for name, value in flat.items():
        *sections, field = name.split(".")
        place = nested
        for depth, section in enumerate(sections):
            if depth and place.get(section) in (None, {}):
                place[section] = {}
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise InputError(f"{name}: {'.'.join(sections[: depth + 1])} is set to {place!r}, which has no parts.")
        place[field] = value
    return nested
