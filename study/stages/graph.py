"""The stages that a configuration needs. A setting can affect a result only by entering a key here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from search_spaces.components import GeneratorSpec, MetricSpec
from search_spaces.defaults import keyed_settings, memory_settings
from search_spaces.diffusion import NEW_UNET_ONLY, SYNTHETIC_SOURCE
from search_spaces.errors import InputError
from search_spaces.metrics import FEATURE_FAMILIES, METRICS
from search_spaces.models import Regressor
from search_spaces.ranking import RANKING_SETTINGS
from search_spaces.registry import settings_class
from search_spaces.scale import levels_at
from search_spaces.settings import Settings
from study.data.cohort import Cohort, Row
from study.data.folds import Division
from study.data.packing import what_shapes_the_pixels
from study.data.synthetic_folder import SyntheticFolder
from study.stages.backbones import backbone_weights
from study.stages.weights import Revisions, Weights
from study.workspace.stage import Stage, digest
from trainables.datasets import stream
from trainables.preprocessing import Preprocessing

ENCODING_COST = 10
"""The cost of encoding one image as latents, where a grader's training on one costs 1."""


@dataclass(frozen=True)
class Part:
    """Packed images, and their grades as one digit each. A corrected grade changes no pack."""

    pack: Stage
    grades: str
    levels: Sequence[float] = ()
    """If the images are sequences, one after the other, these are the levels of each."""


class Graph:
    """What all of a study's configurations share: its data, folds and weights."""

    def __init__(
        self,
        settings: Settings,
        cohort: Cohort,
        division: Division,
        revisions: Revisions,
        former_keys: Mapping[str, str] = {},
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.division = division
        self.revisions = revisions
        self.former_keys = former_keys
        self.packed: dict[str, tuple[Stage, Sequence[Row], Preprocessing]] = {}
        """What each pack holds, by its key."""
        self.parts = {name: self._part(rows, cohort.preprocessing) for name, rows in division.parts.items()}
        self._synthetic: dict[tuple[str, int, str], Part] = {}

    def folds(self, settings: Settings) -> list["FoldGraph"]:
        return [FoldGraph(self, settings, index) for index in range(len(self.division.folds))]

    def targets(self, settings: Settings) -> list[list[Stage]]:
        """Return, for each fold, the stages that hold the objectives' validation scores."""
        return [fold.objective() for fold in self.folds(settings)]

    def identity(self, settings: Settings) -> str:
        """Return a digest that is equal for configurations that would compute the same scores."""
        keys: list[Any] = [[stage.key for stage in stages] for stages in self.targets(settings)]
        # A plug-in's metric is in no key, since it is computed from stored predictions.
        components = settings.components.values()
        keys += sorted({plugin.digest for spec, plugin in components if plugin and isinstance(spec, MetricSpec)})
        return digest(keys)

    def synthetic(self, setting: str, template: str, fold: int, use: str = "labelled") -> Part:
        """Return the images that the user generated for a fold. For `ranking`, sequences stay whole."""
        request = template, fold, use
        if request not in self._synthetic:
            folder = SyntheticFolder(setting, template, fold, self.settings.data, self.cohort, self.division)
            rows, levels = folder.read(as_sequences=use == "ranking")
            # They were made from cropped images, so they are only resized.
            part = self._part(rows, replace(self.cohort.preprocessing, crop=None))
            self._synthetic[request] = replace(part, levels=levels)
        return self._synthetic[request]

    def _part(self, rows: Sequence[Row], preprocessing: Preprocessing) -> Part:
        images = digest([row.digest for row in rows])
        pack = Stage("pack", {"images": images, **what_shapes_the_pixels(rows, preprocessing)})
        self.packed[pack.key] = pack, rows, preprocessing
        return Part(pack, "".join(str(row.grade) for row in rows))


class FoldGraph:
    """One configuration on one fold. Every model here reads `self.train` and no other part's images."""

    def __init__(self, graph: Graph, settings: Settings, index: int) -> None:
        self.graph = graph
        self.settings = settings
        self.index = index
        self.components = settings.components
        fold = graph.division.folds[index]
        self.train = [graph.parts[name] for name in fold.train]
        self.held_out = {"validation": graph.parts[fold.validation], "test": graph.parts[fold.test]}
        self.packs = [part.pack for part in self.train]
        self.grades = "".join(part.grades for part in self.train)
        self.grade_count = len(graph.cohort.grades)
        self.seed = int(stream(settings.seed, "fold", index).integers(2**32))

    def objective(self) -> list[Stage]:
        return self.scoring(self.settings.families, "validation")

    def scoring(self, families: Collection[str], role: str) -> list[Stage]:
        """Return the stages that hold these families' scores against the `validation` or the `test` patients.

        Without a generator, the metrics of generators are those of real images, for comparison.
        """
        part = self.held_out[role]
        stages = []
        for family in families:
            # The images that chose a winner were lucky ones, so its test score is of new ones.
            sharing_images = FEATURE_FAMILIES if family in FEATURE_FAMILIES else [family]
            anew = role == "test" and any(searched in sharing_images for searched in self.settings.families)
            if family == "grading":
                stages.append(self.regressor() if role == "validation" else self._predictions(self.regressor(), part))
            elif family == "consistency":
                stages.append(self._consistency(part, anew))
            elif family in FEATURE_FAMILIES:
                stages.append(self._quality(family, part, anew))
            elif self.generator():
                stages.append(self._memorisation() if family == "memorisation" else self._umap(part))
        return stages

    def generator(self) -> Stage | None:
        spec = self.settings.generator
        return self._generator(spec.name) if spec else None

    def regressor(self) -> Stage:
        augmentation = self.settings.augmentation
        settings = self.settings.regressor
        if not self.settings.reads_generated:
            ranks_real_images = augmentation.source == "real" and settings.listnet_weight > 0
            return self._regressor(settings, self.settings, "ranking" if ranks_real_images else None)
        if generator := self.generator():
            step = 1 if augmentation.use == "labelled" else augmentation.epsilon
            sequences = self._sequences(generator, augmentation.sequences, step)
            return self._regressor(settings, self.settings, augmentation.use, sequences)
        if not augmentation.folder:
            raise InputError("augmentation.source: folder needs the path of your images in augmentation.folder.")
        folder = self.graph.synthetic("augmentation.folder", augmentation.folder, self.index, augmentation.use)
        return self._regressor(settings, self.settings, augmentation.use, folder=folder)

    def judges(self) -> list[Stage]:
        """Return the graders that judge sequences. They follow the study's fixed settings, whatever is swept."""
        return [self._regressor(judge, self.graph.settings) for judge in self.settings.judges()]

    def evaluated(self, step: float | None = None, anew: bool = False) -> list[Stage]:
        """Return the sequences for metrics and pictures.

        `anew` takes another seed, so that a test score does not reuse the images that chose the winner.
        """
        generator = self.generator()
        evaluation = self.settings.evaluation
        return self._sequences(generator, evaluation.sequences, step or evaluation.step, anew=anew) if generator else []

    def _stage(self, kind: str, reads: dict[str, Any], work: float = 0, **inputs: Sequence[Stage]) -> Stage:
        """Make a stage that runs a model. Any `Weights` among `reads` enter its key by their revision."""
        weights = {name: value for name, value in reads.items() if isinstance(value, Weights)}
        hints = weights | {"memory": reads.get("memory", {}), "plugins": self.settings.loaded_plugins}
        hashed = {name: value for name, value in reads.items() if name not in hints and value is not None}
        hashed |= {name: self.graph.revisions.of(value) for name, value in weights.items()}
        hashed["precision"] = self.settings.resources.precision
        version = self._generator_spec(kind).version if kind in self.components else None
        return self._as_stored(Stage(kind, hashed, inputs, hints, work, version=version))

    def _as_stored(self, stage: Stage) -> Stage:
        former_key = self.graph.former_keys.get(stage.content_key) if self.graph.former_keys else None
        return replace(stage, former_key=former_key) if former_key else stage

    def _training(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"settings": settings, "seed": self.seed, "grades": self.grades, "mirror": self.settings.data.mirror}

    def _source_digest(self, component: str) -> str | None:
        """Return the hash of a plug-in's source, which enters the key so that an edit never returns old scores."""
        plugin = self.components[component].plugin
        return plugin.digest if plugin else None

    def _generator_spec(self, name: str) -> GeneratorSpec:
        spec = self.components[name].spec
        assert isinstance(spec, GeneratorSpec)
        return spec

    def _generator(self, name: str) -> Stage:
        settings = self.settings.section(name)
        work = self._generator_spec(name).training_cost * settings.steps * settings.batch_size
        if name == "diffusion":
            return self._diffusion(work)
        reads = self._training(keyed_settings(settings))
        reads |= {"memory": memory_settings(settings), "source": self._source_digest(name)}
        return self._stage(name, reads, work, train=self.packs)

    def _diffusion(self, work: float) -> Stage:
        settings = self.settings.diffusion
        unread = {"pretrained", "vae", "synthetic_folder", "synthetic_per_grade"}
        unread |= NEW_UNET_ONLY if settings.pretrained else {"patch"} if settings.vae else set()
        reads = self._training(keyed_settings(settings, unread))
        reads["memory"] = memory_settings(settings)
        reads["shape"] = [self.graph.cohort.preprocessing.size, self.graph.cohort.preprocessing.channels]
        if settings.pretrained:
            reads["unet"] = unet = Weights("diffusion.pretrained", "unet", settings.pretrained)
            reads["vae"] = replace(unet, use="checkpoint's vae")
            reads["text"] = replace(unet, use="text encoder") if settings.embedder == "clip" else None
        if settings.vae:
            reads["vae"] = Weights("diffusion.vae", "vae", settings.vae)

        train = self.packs
        synthetic = []
        if settings.synthetic_ratio and settings.synthetic_folder:
            part = self.graph.synthetic("diffusion.synthetic_folder", settings.synthetic_folder, self.index)
            synthetic = [part.pack]
            reads["synthetic_grades"] = part.grades
        elif settings.synthetic_ratio:
            synthetic = self._sequences(self._generator(SYNTHETIC_SOURCE), settings.synthetic_per_grade, 1)
        if "vae" in reads:
            train = [self._latents(images, reads["vae"]) for images in train]
            synthetic = [self._latents(images, reads["vae"]) for images in synthetic]
        return self._stage("diffusion", reads, work, train=train, synthetic=synthetic)

    def _latents(self, images: Stage, vae: Weights) -> Stage:
        work = ENCODING_COST * len(self.grades) / len(self.packs)
        return self._stage("latents", {"vae": vae, "mirror": self.settings.data.mirror}, work, images=[images])

    def _sequences(
        self, generator: Stage, count: int, step: float, sources: Part | None = None, anew: bool = False
    ) -> list[Stage]:
        """Make sequences at this step, as one stage per denominator: whole grades, then halves, then quarters.

        A finer step adds stages to those of a coarser one, and generates no level twice.
        """
        spec = self._generator_spec(generator.kind)
        sampling = self.settings.sampling
        seed = int(stream(self.seed, "anew").integers(2**32)) if anew else self.seed
        reads: dict[str, Any] = {"count": count, "seed": seed, "settings": {}, "memory": memory_settings(sampling)}
        inputs = {"generator": [generator]}
        passes = 1
        if spec.edits_real_images:
            inputs["train"] = [sources.pack] if sources else self.packs
            reads["grades"] = sources.grades if sources else self.grades
        if spec.uses_sampling:
            reads["settings"] = keyed_settings(sampling)
            passes = sampling.steps * (1 if sampling.guidance_scale == 1 else 2)
        if sampling.solver == "dpm" and "unet" in generator.reads:
            reads["version"] = 2  # of this solver on a checkpoint's schedule, which spaces its steps as it would

        levels = levels_at(step, self.grade_count)
        stages = []
        for denominator in sorted({level.denominator for level in levels}):
            tier = [float(level) for level in levels if level.denominator == denominator]
            stages.append(self._stage("sequences", reads | {"levels": tier}, count * len(tier) * passes, **inputs))
        return stages

    def _regressor(
        self,
        settings: Regressor,
        study: Settings,
        use: str | None = None,
        sequences: Sequence[Stage] = (),
        folder: Part | None = None,
    ) -> Stage:
        """Make a grader's training. `study` holds the section of its loss."""
        unread = {"weights"} | (set() if use == "ranking" else RANKING_SETTINGS)
        validation = self.held_out["validation"]
        metric = self.settings.checkpoint_metric(settings)
        reads = self._training(keyed_settings(settings, unread) | {"checkpoint_metric": metric})
        reads |= {"use": use, "weights": backbone_weights(settings), "validation_grades": validation.grades}
        reads |= {"loss": self._loss(settings.loss, study), "metric_source": self._source_digest(metric)}
        if folder:
            reads |= {"folder_levels": list(folder.levels)} if folder.levels else {"folder_grades": folder.grades}

        level_count = sum(len(stage.reads["levels"]) for stage in sequences) or self.grade_count
        extra_images = {None: 0, "ranking": settings.lists * level_count, "labelled": settings.batch_size}[use]
        work = settings.steps * (settings.batch_size + extra_images)
        inputs = {"train": self.packs, "validation": [validation.pack], "sequences": sequences}
        return self._stage("regressor", reads, work, **inputs | ({"folder": [folder.pack]} if folder else {}))

    def _loss(self, name: str, study: Settings) -> dict[str, Any] | None:
        """Return what a key holds of a loss besides its name. For the first version of `mse`, that is nothing."""
        spec = self.components[name].spec
        assert not isinstance(spec, MetricSpec)
        described = {
            "settings": keyed_settings(study.section(name)) if settings_class(spec) else None,
            "source": self._source_digest(name),
            "version": spec.version if spec.version > 1 else None,
        }
        return {part: value for part, value in described.items() if value} or None

    def _predictions(self, regressor: Stage, part: Part) -> Stage:
        return self._stage("predictions", {"grades": part.grades}, regressor=[regressor], images=[part.pack])

    def _consistency(self, part: Part, anew: bool) -> Stage:
        if sequences := self.evaluated(anew=anew):
            return self._stage("consistency", {"grades": self.grades}, judges=self.judges(), sequences=sequences)
        return self._stage("consistency", {"grades": part.grades}, judges=self.judges(), images=[part.pack])

    def _quality(self, family: str, part: Part, anew: bool) -> Stage:
        weights = Weights(f"evaluation.{family}", family, getattr(self.settings.evaluation, family))

        def features(stages: Sequence[Stage]) -> list[Stage]:
            network = {"family": family, "weights": weights}
            return [self._stage("features", network, images=[stage]) for stage in stages]

        generated = self.evaluated(step=1, anew=anew)
        reads = {"family": family, "most": self.settings.evaluation.sequences, "grades": part.grades}
        reads |= {} if generated else {"candidate_grades": self.grades}
        inputs = {"real": features([part.pack]), "candidates": features(generated or self.packs)}
        return self._as_stored(Stage("quality", reads, inputs))

    def _memorisation(self) -> Stage:
        generator = self.generator()
        unseen = self.held_out["validation"]
        assert generator
        # Edited images resemble their sources by design, so the generator is given sources that it never trained on.
        generated = self._sequences(generator, self.settings.evaluation.sequences, 1, sources=unseen)
        inputs = {"generated": generated, "unseen": [unseen.pack], "train": self.packs}
        return self._as_stored(Stage("memorisation", {}, inputs))

    def _umap(self, part: Part) -> Stage:
        reads = {"grades": part.grades, "seed": self.seed}
        return self._stage("umap", reads, judges=self.judges()[:1], images=[part.pack], sequences=self.evaluated())


def require_generator(settings: Settings) -> None:
    of_generators = [name for name in settings.objectives if METRICS[name].family != "grading"]
    if of_generators and not settings.generator:
        generators = " or ".join(settings.specs(GeneratorSpec))
        raise InputError(
            f"objective: {of_generators[0]} measures a generator, but augmentation.source is "
            f"{settings.augmentation.source}. Use {generators}, or an objective such as qwk."
        )
