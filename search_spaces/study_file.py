"""Reading and writing study files: presets, `extends`, `--set` and relative paths."""

import io
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError

from search_spaces.data import PHANTOM
from search_spaces.defaults import Defaults, defaults_of_0_2_0
from search_spaces.errors import InputError, did_you_mean
from search_spaces.registry import MODEL_SECTIONS, settings_class
from search_spaces.section import explained
from search_spaces.settings import MAX_NAME_BYTES, Settings
from search_spaces.space import Params
from search_spaces.unused import refuse_unused

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
SPACE = "search.space"
WHOLE = (SPACE, "arms", "data.sets")  # a layer that gives one of these replaces the inherited one
PATHS = (
    *("data.path", "data.exclude", "splits.assignment", "splits.lists"),
    *("augmentation.folder", "diffusion.synthetic_folder", "evaluation.inception", "resources.cache"),
)
HUB_NAMES_OR_PATHS = (
    *("diffusion.pretrained", "diffusion.vae", "regressor.weights"),
    *("evaluation.clip", "evaluation.vgg16", "evaluation.dinov2"),
)
TEXT = ("name", "data.patient_pattern", "tracking.experiment", "tracking.uri", *PATHS)

Study = str | Path | Mapping[str, Any]
"""A study file, a preset's name, or what such a file would hold."""
Overrides = Mapping[str, Any] | Iterable[str]


class EarlierRun(Protocol):
    settings: dict[str, Any]
    defaults: Defaults


def load_study(
    study: Study, overrides: Overrides = (), earlier: Callable[[str], EarlierRun | None] = lambda _: None
) -> tuple[Settings, Defaults]:
    """Read the settings of a study file or preset, and the defaults that they rest on.

    `overrides` are values by dotted name, or "dotted.name=YAML" texts. If `earlier` finds a study of this name, the
    defaults are those that it began with.
    """
    default_name, preset, given = _open(study)
    given.append(_layer_of(overrides))
    name = _merged(given).get("name", default_name)
    run = earlier(str(name)) if len(str(name).encode()) <= MAX_NAME_BYTES else None
    today = _todays_defaults(preset)
    defaults = today
    if run and preset in run.defaults.presets:
        defaults = run.defaults.model_copy(update={"presets": {preset: run.defaults.presets[preset]}})

    since_changed = {name: value for name, value in defaults.settings.items() if value != today.settings.get(name)}
    inherited = _merged([since_changed, defaults.presets[preset]])
    merged = {"name": default_name} | _merged([inherited, *given])
    layers = {name: number for number, layer in enumerate(given) for name in layer}
    if merged.get("search.sampler") == "grid" and "search.trials" not in layers and not defaults.trials_limit_a_grid:
        merged["search.trials"] = None
    settings = _validated(merged)
    refuse_unused(settings, _asked_for(settings, layers, today.settings | inherited, run), layers)
    return settings, defaults


def load_settings(study: Study, overrides: Overrides = (), without_data: bool = False) -> Settings:
    """Read the settings of a study file or preset, as a new study would have them.

    `without_data` puts the phantom in place of the user's images, for questions that do not depend on them.
    """
    if not without_data:
        return load_study(study, overrides)[0]
    default_name, preset, given = _open(study)
    phantom: Params = {"data.path": PHANTOM, "data.phantom_patients": 1000, "diffusion.synthetic_folder": None}
    phantom |= {"splits.assignment": None, "splits.test": None, "splits.folds": 1}
    phantom |= {"splits.lists": None, "splits.validation": None}
    return _validated({"name": default_name} | _merged([_preset_layer(preset), *given, _layer_of(overrides)]) | phantom)


def restore_settings(stored: Mapping[str, Any], overrides: Overrides = ()) -> Settings:
    """Rebuild the settings that a study was last run with."""
    return _validated(_merged([_flat(stored), _layer_of(overrides)]))


def _validated(flat: Params) -> Settings:
    with explained():
        return Settings.model_validate(_nested(flat))


def _todays_defaults(preset: str) -> Defaults:
    settings = flatten(Settings.model_validate({"name": "any", "data": {"path": PHANTOM}}).model_dump(mode="json"))
    del settings["name"], settings["data.path"]
    return Defaults(settings=settings, presets={preset: _preset_layer(preset)})


def _asked_for(
    settings: Settings, layers: Mapping[str, int], inherited: Params, run: EarlierRun | None
) -> dict[str, int]:
    """Pick the user's settings that ask for something new, each with the number of the layer that gave it.

    Turning something off asks for nothing. Nor does a value that the study has already, one that takes a setting out
    of the inherited sweep, or a section that is spelled out whole, as `study best -o` writes it.
    """
    values = flatten(settings.to_store())
    before = flatten(run.settings) if run else {}
    unswept = () if SPACE in layers else inherited.get(SPACE, ())
    incomplete = {name.partition(".")[0] for name in defaults_of_0_2_0().settings if name not in layers}
    for name, (spec, plugin) in settings.components.items():
        if plugin and (section := settings_class(spec)):
            inherited = inherited | flatten({name: section().model_dump(mode="json")})
            incomplete |= {name} if "regressor" in incomplete else set()
    return {
        name: layer
        for name, layer in layers.items()
        if values.get(name) not in (None, 0, inherited.get(name), before.get(name))
        and name not in unswept
        and name.partition(".")[0] in incomplete
    }


def _layer_of(overrides: Overrides) -> Params:
    given = overrides if isinstance(overrides, Mapping) else dict(map(_parse_override, overrides))
    return _anchored(_flat(given), Path.cwd())


def _merged(layers: list[Params]) -> Params:
    """Merge layers of settings, each over those before it. A setting that a layer fixes leaves the inherited space."""
    merged: Params = {}
    for layer in layers:
        if SPACE not in layer and isinstance(merged.get(SPACE), dict):
            merged[SPACE] = {name: dimension for name, dimension in merged[SPACE].items() if name not in layer}
        # A value given for a whole mapping, such as `resources.stages: {}`, replaces what was inherited inside it.
        inside = tuple(f"{name}." for name, value in layer.items() if name.count(".") and value in ({}, None))
        merged = {name: value for name, value in merged.items() if not name.startswith(inside)} | layer
    return merged


def to_yaml(content: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.dump(content, text)
    return text.getvalue()


def flatten(content: Mapping[Any, Any], prefix: str = "", whole: Iterable[str] = WHOLE) -> Params:
    """Return nested settings by dotted name. The mappings that `whole` names stay as they are."""
    flat: Params = {}
    for key, value in content.items():
        name = f"{prefix}{key}"
        nests = isinstance(value, dict) and name not in whole and (value or not prefix)
        for inner, inner_value in (flatten(value, f"{name}.", whole) if nests else {name: value}).items():
            if inner in flat:
                raise InputError(f"{inner} is set twice. Keep one.")
            flat[inner] = inner_value
    return flat


def _locate(study: str, folder: Path) -> Path:
    file = folder / Path(study).expanduser()
    if file.is_file():
        return file.resolve()
    if study not in PRESETS:
        raise InputError(f"{study!r} is neither a study file nor a preset. {did_you_mean(study, PRESETS)}")
    return PRESETS[study]


def _open(study: Study) -> tuple[str, str, list[Params]]:
    """Return the study's default name, the preset that it rests on, and the user's layers of settings."""
    if not isinstance(study, Mapping):
        file = _locate(str(study), Path.cwd())
        return file.stem, *_given_layers(file, ())
    content = dict(study)
    parent = content.pop("extends", None)
    file = _locate(str(parent), Path.cwd()) if parent else Path("study")
    preset, inherited = _given_layers(file, (Path(),)) if parent else ("", [])
    return file.stem, preset, [*inherited, _layer_of(content)]


def _given_layers(file: Path, extended_by: tuple[Path, ...]) -> tuple[str, list[Params]]:
    """Return the preset that the file rests on, if any, and the settings of each of the user's files up to this one."""
    if file in PRESETS.values():
        return file.stem, []
    if file in extended_by:
        raise InputError(f"{file} extends itself. Remove one `extends`.")
    parent, content = _read(file)
    preset, inherited = _given_layers(_locate(str(parent), file.parent), (*extended_by, file)) if parent else ("", [])
    if extended_by:
        content.pop("name", None)
    return preset, [*inherited, content]


def _preset_layer(preset: str) -> Params:
    """Return all that a preset changes, with the presets that it extends."""
    if not preset:
        return {}
    parent, content = _read(PRESETS[preset])
    return _merged([_preset_layer(parent), content])


def _read(file: Path) -> tuple[Any, Params]:
    """Return what the file extends, and the settings that it gives itself."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES:,} bytes, so it is no study file. Data goes in data.path.")
    content = _parse(file.read_bytes(), str(file))
    if not isinstance(content, dict):
        raise InputError(f"{file} holds no settings. `study init` writes a file to start from.")
    return content.pop("extends", None), _anchored(_flat(content), file.parent)


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        if not _has_too_many_values(text):
            return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"{origin}{line} is not valid YAML: {problem}. Check its quotes, and that its spaces are ordinary ones: "
            "tabs and the non-breaking spaces of pasted text look the same."
        ) from None
    raise InputError(f"{origin} holds more than {MAX_VALUES:,} values. Check its YAML aliases and merge keys.")


def _has_too_many_values(text: bytes | str) -> bool:
    """Aliases can make a small file endless. They are counted in the node graph, since loading expands merge keys."""
    waiting = [YAML(typ="safe", pure=True).compose(text)]
    count = 0
    while waiting and count <= MAX_VALUES:
        node = waiting.pop()
        if isinstance(node, MappingNode | SequenceNode):
            count += len(node.value)
            waiting += chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
    return count > MAX_VALUES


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
        layer[SPACE] = _dotted_space(layer[SPACE])
    return layer


def _dotted_space(space: Params) -> Params:
    """Give dotted names to the dimensions that were typed under their sections."""
    sections = {name: named for name, named in space.items() if name in MODEL_SECTIONS and isinstance(named, dict)}
    dotted = {name: dimension for name, dimension in space.items() if name not in sections}
    for section, named in sections.items():
        dotted |= {f"{section}.{name}": dimension for name, dimension in named.items()}
    return dotted


def _anchored(value: Any, folder: Path, name: str = "") -> Any:
    """Make every path absolute, also among an arm's settings, a judge's and a space's choices."""
    if isinstance(value, dict):
        return {key: _anchored(item, folder, f"{name}.{key}".removesuffix(".choices")) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, name) for item in value]
    if not isinstance(value, str) or value in ("", PHANTOM, "auto"):
        return value
    if name == ".plugins":
        return _anchored_plugin(value, folder)
    if name.endswith(PATHS) or name.endswith((*HUB_NAMES_OR_PATHS, "judges.weights")):
        path = folder / Path(value).expanduser()
        if name.endswith(PATHS) or value.startswith((".", "~")) or path.exists():
            return str(path.resolve())
    return value


def _anchored_plugin(entry: str, folder: Path) -> str:
    """Give a file, or a module that lies beside a study file in another folder, by its absolute path."""
    if entry.endswith(".py"):
        return str((folder / Path(entry).expanduser()).resolve())
    beside = folder / f"{entry}.py"
    return str(beside.resolve()) if beside.is_file() and folder != Path.cwd() else entry


def _nested(flat: Params) -> Params:
    nested: Params = {}
    for name, value in flat.items():
        *sections, field = name.split(".")
        if value is None and not sections and any(other.startswith(f"{name}.") for other in flat):
            continue  # a bare heading of a component's section changes nothing
        parent = nested
        for depth, section in enumerate(sections):
            if depth and parent.get(section) in (None, {}):
                parent[section] = {}
            parent = parent.setdefault(section, {})
            if not isinstance(parent, dict):
                raise InputError(f"{name}: {'.'.join(sections[: depth + 1])} is set to {parent!r}, which has no parts.")
        parent[field] = value
    return nested
