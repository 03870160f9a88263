"""A whole study's settings."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, field_validator, model_validator

from search_spaces.errors import did_you_mean
from search_spaces.metrics import EVALUATIONS, METRICS, Metric
from search_spaces.models import Augmentation, Csgan, Diffusion, LevelStep, Regressor, Sampling
from search_spaces.section import Count, Positive, Section, Seed, Weight, explained
from search_spaces.space import Fixed, Params, Range, Space, is_finite, is_whole, landmarks, values

PHANTOM = "phantom"
MAX_GRADES = 10


class Data(Section):
    """The graded images."""

    path: str = ""
    """Required: a folder of grade folders, a CSV manifest, or `phantom`."""
    patient_pattern: str | None = None
    """A regular expression on the file name, whose first group is the patient."""
    one_image_per_patient: bool = False
    """States that no two images come from one patient, where the data has no ids."""
    grades: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_GRADES)] | None = None
    """The grades' names from mild to severe. Needed only if they hold no numbers."""
    image_size: Annotated[int, Field(ge=16, le=1024)] = 256
    """Side of the square that every image is resized to."""
    crop: Any = None
    """Before resizing: the side of a centred square, or `[left, top, right, bottom]`, in pixels."""
    mirror: bool = True
    """Whether a mirror image has the same grade, so that training may flip left and right."""
    phantom_patients: Annotated[int, Field(ge=1, le=20_000)] = 240
    """The phantom's patients, with six images each on average."""

    @field_validator("path")
    @classmethod
    def _is_given(cls, path: str) -> str:
        if not path:
            raise ValueError("the study has no data. Set it in the file, or add --set data.path=YOUR_FOLDER.")
        return path

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"'{pattern}' is not a regular expression: {error}.") from None
        return pattern

    @field_validator("crop")
    @classmethod
    def _is_a_box(cls, crop: Any) -> Any:
        match crop:
            case None:
                return None
            case int() if crop > 0:
                return crop
            case [int(left), int(top), int(right), int(bottom)] if 0 <= left < right and 0 <= top < bottom:
                return tuple(crop)
        raise ValueError(f"{crop!r} is neither a side, such as 224, nor [left, top, right, bottom].")


class Splits(Section):
    """How patients are divided."""

    folds: Annotated[int, Field(ge=1, le=20)] = 5
    """Cross-validation folds. 1 is a single split that validates on 15% of the patients."""
    test: Any = None
    """A share of patients, `given` (the data's own) or `rotate`. Unset: `given` if there is one, else 0.15."""
    seed: Seed = 0
    """Seeds the division, and nothing else."""
    assignment: str | None = None
    """A file of patients' parts to start from, as `study best -o` writes when a fresh split would differ."""

    @model_validator(mode="after")
    def _test_is_known(self) -> Self:
        if self.test not in (None, "given", "rotate") and not (isinstance(self.test, float) and 0 < self.test <= 0.5):
            raise ValueError(f"test: {self.test!r} is not a share above 0 and up to 0.5, 'given' or 'rotate'.")
        if self.test == "rotate" and self.folds < 3:
            raise ValueError(f"test: rotate needs at least 3 folds, not {self.folds}.")
        return self


class Evaluation(Section):
    """What is measured on the generators of the winner and the arms, and for an objective about generators."""

    metrics: tuple[str, ...] = ("consistency", "memorisation")
    """Any of consistency, memorisation, umap, fid, kid, cmmd, fd_dinov2, precision_vgg16 and recall_vgg16."""
    sequences: Annotated[int, Field(ge=4)] = 250
    """Sequences per fold to measure on. They are free where this equals `augmentation.sequences`."""
    step: LevelStep = 0.25
    """The interval between their levels."""
    judges: Annotated[tuple[dict[str, Any], ...], Field(min_length=1, max_length=10)] = ({},)
    """The regressors that judge consistency, each as its differences from the fixed `regressor` settings."""
    inception: str | None = None
    """A folder with `inception-2015-12-05.pt`, for FID and KID. Unset: it is downloaded."""
    clip: str = "openai/clip-vit-large-patch14-336"
    """Hub name or folder of the CLIP model for CMMD."""
    vgg16: str = "timm/vgg16.tv_in1k"
    """Hub name or folder of the VGG-16 for precision and recall."""
    dinov2: str = "facebook/dinov2-small"
    """Hub name or folder of the DINOv2 model."""

    @field_validator("metrics")
    @classmethod
    def _are_known(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        for name in metrics:
            if name not in EVALUATIONS:
                raise ValueError(f"unknown metric {name!r}. {did_you_mean(name, EVALUATIONS)}")
        return metrics


class Resources(Section):
    """What a stage runs on."""

    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    """Ray Train workers for each generator. They share its batch."""
    cpus: Annotated[int, Field(ge=1)] = 1
    """Cores, and threads, for each stage or worker."""
    gpus: Annotated[Weight, Field(le=1)] | None = None
    """The share of a GPU for each stage or worker that runs a model. Unset: 1 if the cluster has any, else 0."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the hardware has it; otherwise fp16 on a GPU and fp32 on a CPU."""
    checkpoint_seconds: Positive = 300
    """Time between a training's checkpoints."""
    address: str | None = None
    """A Ray cluster to join. Unset: `RAY_ADDRESS`, or else a private Ray on this machine."""


class Tracking(Section):
    """Where MLflow keeps its record."""

    uri: str | None = None
    """Unset: `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the workspace."""
    experiment: str | None = None
    """Unset: the study's name."""


class Search(Section):
    """The sweep."""

    trials: Annotated[int, Field(ge=1, le=10_000)] = 40
    """Configurations to score. Raise it and run again to go on."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How configurations are proposed."""
    trials_per_generator: Count = 4
    """Configurations tried on each trained generator, on average, before another is paid for."""
    space: Space = Field(default_factory=dict)
    """Dotted setting names, each with choices or a range `{low, high}` with `step` or `log`."""


class Arm(Section):
    """A named comparison that is always scored on every fold, and on the test patients."""

    set: Fixed = Field(default_factory=dict)
    """How it differs from the study's fixed settings, by dotted name."""
    space: Space | None = None
    """A grid of its own, tuned on validation. Unset: the ListNet weights that the search sweeps."""


class Settings(Section):
    """A study."""

    name: str
    """Names the study in the workspace and in MLflow. Unset: the file's or preset's name."""
    seed: Seed = 0
    """Seeds training, sampling and the search, but not the split."""
    objective: str = "qwk"
    """The metric, on validation patients, that picks the winner."""
    data: Data = Field(default_factory=lambda: cast(Data, {}))  # validated, so that it asks for a path
    splits: Splits = Splits()
    augmentation: Augmentation = Augmentation()
    csgan: Csgan = Csgan()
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
        if not name.strip(". ") or len(name.encode()) > 80 or not name.isprintable():
            raise ValueError(f"{name!r} cannot name a study. Use up to 80 ordinary characters.")
        return name

    @field_validator("objective")
    @classmethod
    def _is_a_metric(cls, objective: str) -> str:
        if objective.lower() not in METRICS:
            raise ValueError(f"unknown metric {objective!r}. {did_you_mean(objective, METRICS)}")
        return objective.lower()

    @model_validator(mode="after")
    def _search_is_sound(self) -> Self:
        spaces = {"search.space": self.search.space} | {f"arms.{n}.space": a.space or {} for n, a in self.arms.items()}
        for where, space in spaces.items():
            for name, dimension in space.items():
                if name == "augmentation.epsilon" and not values(name, dimension):
                    raise ValueError(f"{where}: {name} takes only values 1/n. List them, such as [1, 0.5, 0.25].")
                if isinstance(dimension, Range) and is_whole(name) and (dimension.step or 1) % 1:
                    raise ValueError(f"{where}: {name} takes whole numbers, so its step must be one too.")
        if self.search.sampler == "grid" and not is_finite(self.search.space):
            raise ValueError("search.sampler: a grid needs choices or a step for every setting in search.space.")
        if self.splits.test == "rotate" and self.search.sampler == "tpe" and self.search.space:
            raise ValueError(
                "splits.test: under rotate, one fold's test patients validate another, and TPE would learn from "
                "their scores. Set search.sampler to grid or random."
            )
        self.judges()
        return self

    @property
    def metric(self) -> Metric:
        return METRICS[self.objective]

    def value(self, name: str) -> Any:
        """A model setting by its dotted name, as JSON would hold it."""
        section, _, field = name.partition(".")
        value = getattr(getattr(self, section), field)
        return list(value) if isinstance(value, tuple) else value

    def to_store(self) -> dict[str, Any]:
        """As JSON, without the addresses of servers, which can hold passwords."""
        return self.model_dump(mode="json", exclude={"tracking": {"uri"}, "resources": {"address"}})

    def judges(self) -> list[Regressor]:
        with explained("evaluation.judges"):
            return [Regressor(**self.regressor.model_dump() | changes) for changes in self.evaluation.judges]

    def configured(self, params: Mapping[str, Any]) -> Self:
        """These settings with some changed by dotted name. The judges stay as they were."""
        changes: dict[str, Params] = {}
        for name, value in params.items():
            section, _, field = name.partition(".")
            changes.setdefault(section, {})[field] = value
        sections: Params = {}
        for section, fields in changes.items():
            with explained(section):
                sections[section] = type(getattr(self, section))(**getattr(self, section).model_dump() | fields)
        if "regressor" in sections:
            before = self.regressor.model_dump(include=set(changes["regressor"]) - {"listnet_weight", "lists"})
            judges = tuple(before | judge for judge in self.evaluation.judges)
            sections["evaluation"] = self.evaluation.model_copy(update={"judges": judges})
        return self.model_copy(update=sections)

    def canonical(self, params: Mapping[str, Any]) -> Params:
        """The values as the settings hold them, so that 1 and 1.0, or 0.33 and 1/3, are one configuration."""
        configured = self.configured(params)
        return {name: configured.value(name) for name in params}

    def arm_space(self, name: str) -> Space:
        arm, weight = self.arms[name], "regressor.listnet_weight"
        if arm.space is not None:
            return arm.space
        augmentation = self.configured(arm.set).augmentation
        ranks = augmentation.source != "none" and augmentation.use == "ranking"
        swept = weight in self.search.space and weight not in arm.set
        return {weight: landmarks(weight, self.search.space[weight])} if ranks and swept else {}
