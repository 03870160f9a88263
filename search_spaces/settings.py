"""A whole study's settings."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Self, TypeVar, cast

from pydantic import ConfigDict, Field, field_validator, model_validator

from search_spaces.components import GeneratorSpec, LossSpec, MetricSpec
from search_spaces.data import Data, Splits
from search_spaces.diffusion import Diffusion
from search_spaces.errors import InputError, did_you_mean
from search_spaces.evaluation import Evaluation
from search_spaces.metrics import GENERATOR_METRICS, METRICS, Metric
from search_spaces.models import OTHER_SOURCES, Augmentation, Regressor, Sampling
from search_spaces.plugin_source import Plugin
from search_spaces.ranking import RANKING_SETTINGS
from search_spaces.registry import MODEL_SECTIONS, Component, load_components, read_plugins, settings_class
from search_spaces.resources import Resources
from search_spaces.search import MAX_TRIALS, Arm, Search
from search_spaces.section import Section, Seed, explained
from search_spaces.space import (
    Params,
    Range,
    Space,
    condition,
    is_finite,
    is_whole,
    landmarks,
    values,
)
from search_spaces.tracking import Tracking

MAX_NAME_BYTES = 80
NAMING_COMPONENTS = {"augmentation.source", "regressor.loss", "regressor.checkpoint_metric"}
AnySpec = TypeVar("AnySpec", GeneratorSpec, LossSpec, MetricSpec)


def _require_among(setting: str, what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(
            f"{setting}: unknown {what} {name!r}. {did_you_mean(name, known)} One of your own needs its module under "
            "plugins."
        )


class Settings(Section):
    """A study. Besides these fields, each component that has settings has a section under its own name."""

    model_config = ConfigDict(extra="allow")
    _plugins: tuple[Plugin, ...] = ()

    name: str
    """Names the study in the workspace and in MLflow. Unset: the file's or preset's name."""
    seed: Seed = 0
    """Seeds training, sampling and the search, but not the split."""
    objective: str = "qwk"
    """The metric, on validation patients, that picks the winner. A list fills `other_objectives` too."""
    other_objectives: tuple[str, ...] = ()
    """More metrics that the search pursues. The answer then includes the Pareto set."""
    plugins: tuple[str, ...] = ()
    """Modules, or Python files, that register your own generators, losses and metrics."""
    data: Data = Field(default_factory=lambda: cast(Data, {}))  # validated, so that it asks for a path
    splits: Splits = Splits()
    augmentation: Augmentation = Augmentation()
    diffusion: Diffusion = Diffusion()
    sampling: Sampling = Sampling()
    regressor: Regressor = Regressor()
    evaluation: Evaluation = Evaluation()
    resources: Resources = Resources()
    tracking: Tracking = Tracking()
    search: Search = Search()
    arms: dict[str, Arm] = Field(default_factory=dict)
    """Named comparisons beside the search."""

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not name.strip(". ") or len(name.encode()) > MAX_NAME_BYTES or not name.isprintable():
            raise ValueError(f"{name!r} cannot name a study. Use up to {MAX_NAME_BYTES} ordinary characters.")
        return name

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Load the plug-ins, since they decide which keys there are, and check each component's section."""
        entries = given.get("plugins") or []
        entries = [entries] if isinstance(entries, str) else entries
        if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
            raise ValueError(f"plugins: {entries!r} is no list of modules, such as [my_loss].")
        sections = {}
        for name, (spec, plugin) in load_components(read_plugins(entries)).items():
            if plugin and name in (*cls.model_fields, "extends", *dir(cls)):
                raise ValueError(f"plugins: {plugin.module}: the name {name!r} is taken by a setting. Choose another.")
            if section := settings_class(spec):
                with explained(name):
                    sections[name] = section.model_validate(given.get(name))
        known = [*cls.model_fields, *sections]
        for key in given:
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), known)}")
        return given | sections | {"plugins": entries}

    def model_post_init(self, context: Any) -> None:
        self._plugins = read_plugins(self.plugins)

    @model_validator(mode="before")
    @classmethod
    def _objectives_may_be_listed(cls, given: Any) -> Any:
        match given:
            case {"objective": [first, *others]}:
                return given | {"objective": first, "other_objectives": others}
        return given

    @field_validator("objective", "other_objectives")
    @classmethod
    def _in_small_letters(cls, given: str | tuple[str, ...]) -> str | tuple[str, ...]:
        return given.lower() if isinstance(given, str) else tuple(name.lower() for name in given)

    @model_validator(mode="after")
    def _names_its_own_components(self) -> Self:
        metrics = [*self.specs(MetricSpec), *GENERATOR_METRICS]
        for name in self.objectives:
            _require_among("objective" if name == self.objective else "other_objectives", "metric", name, metrics)
        self._require_known_choices()
        return self

    def _require_known_choices(self) -> None:
        sources = [*self.specs(GeneratorSpec), *OTHER_SOURCES]
        _require_among("augmentation.source", "source", self.augmentation.source, sources)
        for regressor in (self.regressor, *self.judges()):
            _require_among("regressor.loss", "loss", regressor.loss, self.specs(LossSpec))
            if metric := regressor.checkpoint_metric:
                _require_among("regressor.checkpoint_metric", "grading metric", metric, self.specs(MetricSpec))

    @model_validator(mode="after")
    def _search_is_sound(self) -> Self:
        spaces = {"search.space": self.search.space}
        spaces |= {f"arms.{name}.space": arm.space or {} for name, arm in self.arms.items()}
        for where, space in spaces.items():
            for name, dimension in space.items():
                if name == "augmentation.epsilon" and not values(name, dimension):
                    raise ValueError(f"{where}: {name} takes only values 1/n. List them, such as [1, 0.5, 0.25].")
                if isinstance(dimension, Range) and is_whole(name) and (dimension.step or 1) % 1:
                    raise ValueError(f"{where}: {name} takes whole numbers, so its step must be one too.")
        if self.search.sampler == "grid" and not is_finite(self.search.space):
            raise ValueError("search.sampler: a grid needs choices or a step for every setting in search.space.")
        if self.search.sampler == "grid" and not (self.search.trials or self.search.hours):
            points = math.prod(len(landmarks(name, dimension)) for name, dimension in self.search.space.items())
            if points > MAX_TRIALS:
                raise ValueError(
                    f"search.space: a grid of {points:,} points is over {MAX_TRIALS:,}. Set search.trials."
                )
        if self.splits.test == "rotate" and self.search.adapts and self.search.space:
            raise ValueError(
                "splits.test: under rotate, one fold's test patients validate another, and the sampler would learn "
                "from their scores. Set search.sampler to grid or random."
            )
        return self

    @property
    def loaded_plugins(self) -> tuple[Plugin, ...]:
        """The plug-ins as they were when these settings were read. A later edit changes nothing in a running study."""
        return self._plugins

    @property
    def components(self) -> dict[str, Component]:
        return load_components(self._plugins)

    def specs(self, kind: type[AnySpec]) -> dict[str, AnySpec]:
        """Return this study's generators, losses or metrics by name."""
        return {name: spec for name, (spec, _) in self.components.items() if isinstance(spec, kind)}

    @property
    def generator(self) -> GeneratorSpec | None:
        """The generator that `augmentation.source` names, if it names one."""
        return self.specs(GeneratorSpec).get(self.augmentation.source)

    @property
    def swept_generator_settings(self) -> list[str]:
        """The settings of the search's space whose every value needs a generator of its own."""
        prefixes = ("augmentation.source", *(f"{name}." for name in self.specs(GeneratorSpec)))
        return [name for name in self.search.space if name.startswith(prefixes)]

    def section(self, name: str) -> Any:
        """Return a section whose settings may be swept. Raises InputError if it is of another study's plug-in."""
        if name not in MODEL_SECTIONS or not hasattr(self, name):
            raise InputError(f"unknown section {name!r}. List the plug-in that registers it under plugins.")
        return getattr(self, name)

    def is_about_the_grader(self, name: str) -> bool:
        """Whether this dotted setting belongs to the grader or to one of its losses."""
        return name.partition(".")[0] in ("regressor", *self.specs(LossSpec))

    @property
    def metric(self) -> Metric:
        return METRICS[self.objective]

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys([self.objective, *self.other_objectives]))

    @property
    def families(self) -> list[str]:
        """The metric families of the objectives, each once."""
        return list(dict.fromkeys(METRICS[name].family for name in self.objectives))

    @property
    def reads_generated(self) -> bool:
        """Whether the regressor learns from generated images, whether made here or elsewhere."""
        is_used = self.augmentation.use == "labelled" or self.regressor.listnet_weight > 0
        return is_used and self.augmentation.source not in ("real", "none")

    @property
    def is_raced(self) -> bool:
        """Under `rotate`, one fold's validation patients are another's test patients, and must not decide for it."""
        return self.search.race and self.splits.test != "rotate"

    def checkpoint_metric(self, regressor: Regressor) -> str:
        """Name the metric by which this regressor's best checkpoint is chosen."""
        return regressor.checkpoint_metric or (self.objective if self.metric.family == "grading" else "qwk")

    def merits(self, scores: Mapping[str, float]) -> list[float]:
        """Return each objective's score, on a scale where more is better."""
        return [METRICS[name].merit(scores[name]) for name in self.objectives]

    def value(self, name: str) -> Any:
        """Return a model setting by its dotted name, as JSON would hold it."""
        section, _, field = name.partition(".")
        value = getattr(self.section(section), field)
        return list(value) if isinstance(value, tuple) else value

    def to_store(self) -> dict[str, Any]:
        """Return the settings as JSON, without the addresses of servers, which can hold passwords."""
        return self.model_dump(mode="json", exclude={"tracking": {"uri"}, "resources": {"address"}})

    def judges(self) -> list[Regressor]:
        with explained("evaluation.judges"):
            return [Regressor(**self.regressor.model_dump() | changes) for changes in self.evaluation.judges]

    def configured(self, params: Mapping[str, Any]) -> Self:
        """Return these settings with some changed by dotted name. The judges stay as they were."""
        changes: dict[str, Params] = {}
        for name, value in params.items():
            section, _, field = name.partition(".")
            changes.setdefault(section, {})[field] = value
        sections: Params = {}
        for section, fields in changes.items():
            current = self.section(section)
            with explained(section):
                sections[section] = type(current)(**current.model_dump() | fields)
        if "regressor" in sections:
            before = self.regressor.model_dump(include=set(changes["regressor"]) - RANKING_SETTINGS)
            judges = tuple(before | judge for judge in self.evaluation.judges)
            sections["evaluation"] = self.evaluation.model_copy(update={"judges": judges})
        configured = self.model_copy(update=sections)
        if params.keys() & NAMING_COMPONENTS:
            configured._require_known_choices()
        return configured

    def canonical(self, params: Mapping[str, Any]) -> Params:
        """Return the values as the settings hold them, so that 1 and 1.0, or 0.33 and 1/3, are one configuration."""
        configured = self.configured(params)
        return {name: configured.value(name) for name in params}

    def applicable(self, params: Mapping[str, Any], space: Space) -> Params:
        """Return the canonical values, without those whose `when` does not hold."""
        kept = dict(params)

        def holds(name: str, allowed: list[Any]) -> bool:
            if name in space and name not in kept:  # it stands above, and its own condition failed
                return False
            held = [self.canonical({name: value}) for value in (kept.get(name, self.value(name)), *allowed)]
            return held[0] in held[1:]

        for name, dimension in space.items():
            if not all(holds(*pair) for pair in condition(dimension).items()):
                kept.pop(name, None)
        return self.canonical(kept)

    def arm_space(self, name: str) -> Space:
        arm, weight = self.arms[name], "regressor.listnet_weight"
        if arm.space is not None:
            return arm.space
        augmentation = self.configured(arm.set).augmentation
        ranks = augmentation.source != "none" and augmentation.use == "ranking"
        swept = weight in self.search.space and weight not in arm.set
        return {weight: landmarks(weight, self.search.space[weight])} if ranks and swept else {}
