"""Refusing a setting that the user gave, and that nothing in the study would act on.

The sizes, rates and weights of a model that the study does not train are not refused: they say how it would be
trained, so that one file serves every source.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from search_spaces.components import GeneratorSpec, LossSpec
from search_spaces.data import PHANTOM, Columns
from search_spaces.diffusion import NEW_UNET_ONLY
from search_spaces.errors import InputError
from search_spaces.search import Arm
from search_spaces.settings import Settings
from search_spaces.space import Space, grid

SOURCE = "augmentation.source"
USE = "augmentation.use"
RATIO = "diffusion.synthetic_ratio"
PRETRAINED = "diffusion.pretrained"
VAE = "diffusion.vae"
PATH = "data.path"
LOSS = "regressor.loss"


@dataclass(frozen=True)
class Need:
    """What some settings need in order to act."""

    settings: tuple[str, ...]
    description: str
    deciders: tuple[str, ...]
    """The settings that decide whether it is met."""
    is_met: Callable[[Settings], bool]


def _has_generator(settings: Settings) -> bool:
    return settings.generator is not None


def _has_diffusion(settings: Settings) -> bool:
    return settings.augmentation.source == "diffusion"


def _ranks(settings: Settings) -> bool:
    augmentation = settings.augmentation
    return augmentation.source != "none" and augmentation.use == "ranking" and "grading" in settings.families


_ABOUT_FILES = ("exclude", "sets", "frames", "patient_pattern", "one_image_per_patient", "dicom_ids", "grades")
NEEDS = (
    Need(
        (USE,),
        "a generator or folder in augmentation.source",
        (SOURCE,),
        lambda settings: settings.augmentation.source not in ("real", "none"),
    ),
    Need(
        ("augmentation.folder",),
        "augmentation.source: folder",
        (SOURCE,),
        lambda settings: settings.augmentation.source == "folder",
    ),
    Need(
        ("sampling.guidance_scale",),
        "augmentation.source: diffusion",
        (SOURCE,),
        lambda settings: settings.generator is not None and settings.generator.uses_sampling,
    ),
    Need(
        ("diffusion.embedder", "diffusion.min_snr_gamma", RATIO),
        "augmentation.source: diffusion",
        (SOURCE,),
        _has_diffusion,
    ),
    Need(
        ("diffusion.synthetic_folder",),
        "augmentation.source: diffusion, and a diffusion.synthetic_ratio above 0",
        (SOURCE, RATIO),
        lambda settings: _has_diffusion(settings) and settings.diffusion.synthetic_ratio > 0,
    ),
    Need(
        tuple(f"diffusion.{name}" for name in sorted(NEW_UNET_ONLY)),
        "a new U-Net, which is diffusion.pretrained: null",
        (PRETRAINED,),
        lambda settings: not (_has_diffusion(settings) and settings.diffusion.pretrained),
    ),
    Need(
        ("diffusion.patch",),
        "diffusion on pixels, which is diffusion.vae: null",
        (VAE,),
        lambda settings: not (_has_diffusion(settings) and settings.diffusion.vae),
    ),
    Need(
        ("regressor.listnet_weight",),
        "sequences to rank: a source, augmentation.use: ranking, and an objective about grading",
        (SOURCE, USE, "objective"),
        _ranks,
    ),
    Need(
        ("augmentation.epsilon",),
        "generated sequences to rank: a generator, augmentation.use: ranking, and an objective about grading",
        (SOURCE, USE, "objective"),
        lambda settings: _ranks(settings) and _has_generator(settings),
    ),
    Need(
        ("evaluation.metrics",),
        "a generator, for memorisation and umap",
        (SOURCE,),
        lambda settings: _has_generator(settings) or not {"memorisation", "umap"} & set(settings.evaluation.metrics),
    ),
    Need(
        tuple(f"data.{name}" for name in (*_ABOUT_FILES, "largest_twin_group", "value_range")),
        "your own images in data.path",
        (PATH,),
        lambda settings: settings.data.path != PHANTOM,
    ),
    Need(("data.phantom_patients",), "data.path: phantom", (PATH,), lambda settings: settings.data.path == PHANTOM),
    Need(
        (*(f"data.columns.{name}" for name in Columns.model_fields), "data.hidden_rows"),
        "a manifest in data.path",
        (PATH,),
        lambda settings: settings.data.path != PHANTOM and not Path(settings.data.path).is_dir(),
    ),
    Need(
        ("data.masks",),
        "a folder in data.path",
        (PATH,),
        lambda settings: settings.data.path != PHANTOM and not Path(settings.data.path).is_file(),
    ),
    Need(
        ("splits.seed",),
        "folds that are drawn, not splits.lists",
        ("splits.lists",),
        lambda settings: not settings.splits.lists,
    ),
    Need(
        ("search.trials_per_generator",),
        "search.sampler: tpe, and a search.space that sweeps augmentation.source or a generator's training",
        ("search.sampler", "search.space"),
        lambda settings: settings.search.sampler == "tpe" and bool(settings.swept_generator_settings),
    ),
)


def refuse_unused(settings: Settings, asked: Mapping[str, int], layers: Mapping[str, int]) -> None:
    """Raise InputError for a setting that no configuration of the study would act on.

    `asked` are the settings that ask for something, and `layers` all that the user gave, each with the number of the
    file or overrides that gave it. A later layer may turn off what an earlier one set up.
    """
    arms = {name: list(_variants(settings, arm.set, settings.arm_space(name))) for name, arm in _valid_arms(settings)}
    all_variants = [*_variants(settings, {}, settings.search.space), *chain.from_iterable(arms.values())]
    for need in (*NEEDS, *_needs_of_plugins(settings)):
        decided_in = max(layers.get(name, -1) for name in need.deciders)
        for name in need.settings:
            if name in asked and asked[name] >= decided_in:
                _require(need, name, all_variants)
            for arm, variants in arms.items():
                if settings.arms[arm].set.get(name) and variants and variants[0].value(name) != settings.value(name):
                    _require(need, f"arms: {arm}: {name}", variants)


def _needs_of_plugins(settings: Settings) -> Iterator[Need]:
    """A plug-in's settings act only where some configuration chooses its component."""
    for name, (spec, plugin) in settings.components.items():
        if plugin and isinstance(spec, GeneratorSpec | LossSpec) and spec.settings:
            chooser = SOURCE if isinstance(spec, GeneratorSpec) else LOSS
            names = tuple(f"{name}.{field}" for field in spec.settings.model_fields)
            yield Need(names, f"{chooser}: {name}", (chooser,), partial(_chooses, name))


def _chooses(component: str, settings: Settings) -> bool:
    losses = [regressor.loss for regressor in (settings.regressor, *settings.judges())]
    return component in (settings.augmentation.source, *losses)


def _require(need: Need, where: str, variants: list[Settings]) -> None:
    if variants and not any(map(need.is_met, variants)):
        raise InputError(f"{where} would have no effect, since it needs {need.description}. Unset it, or change that.")


def _valid_arms(settings: Settings) -> Iterator[tuple[str, Arm]]:
    for name, arm in settings.arms.items():
        with suppress(InputError):  # planning names the fault, with its arm
            settings.configured(arm.set)
            yield name, arm


def _variants(settings: Settings, fixed: Mapping[str, object], space: Space) -> Iterator[Settings]:
    """Yield the settings at each combination of the swept ones that decide a need."""
    deciders = (SOURCE, USE, RATIO, PRETRAINED, VAE, LOSS)
    deciding = {name: dimension for name, dimension in space.items() if name in deciders}
    for point in grid(deciding):
        with suppress(InputError):
            yield settings.configured({**fixed, **point})
