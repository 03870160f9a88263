"""The stages that a configuration needs. A setting can affect a result only by entering a key here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from search_spaces.defaults import keyed_settings, memory_settings
from search_spaces.errors import InputError
from search_spaces.metrics import FEATURE_FAMILIES, METRICS
from search_spaces.models import NEW_UNET_ONLY, Regressor
from search_spaces.resources import GENERATORS
from search_spaces.settings import Settings
from study.data.cohort import Cohort, Row
from study.data.folds import Division
from study.data.packing import what_shapes_the_pixels
from study.data.synthetic_folder import read_synthetic
from study.stages.backbones import backbone_weights
from study.stages.weights import Revisions, Weights
from study.workspace.stage import Stage, digest
from trainables.datasets import stream
from trainables.preprocessing import Preprocessing


@dataclass(frozen=True)
class Part:
    """Packed images, and their grades as one digit each. A corrected grade changes no pack."""

    pack: Stage
    grades: str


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
        self.settings, self.cohort, self.division, self.revisions = settings, cohort, division, revisions
        self.former_keys = former_keys
        self.packed: dict[str, tuple[Stage, Sequence[Row], Preprocessing]] = {}
        """What each pack holds, by its key."""
        self.parts = {name: self._part(rows, cohort.preprocessing) for name, rows in division.parts.items()}
        self._synthetic: dict[tuple[str, int], Part] = {}

    def folds(self, settings: Settings) -> list["FoldGraph"]:
        return [FoldGraph(self, settings, index) for index in range(len(self.division.folds))]

    def targets(self, settings: Settings) -> list[list[Stage]]:
        """For each fold, the stages that hold the objectives' validation scores."""
        return [fold.objective() for fold in self.folds(settings)]

    def identity(self, settings: Settings) -> str:
        """Equal for configurations that would compute the same scores."""
        return digest([[stage.key for stage in stages] for stages in self.targets(settings)])

    def synthetic(self, folder: str, fold: int) -> Part:
        if (folder, fold) not in self._synthetic:
            rows = read_synthetic(folder, fold, self.settings.data, self.cohort, self.division)
            # They were made from cropped images, so they are only resized.
            self._synthetic[folder, fold] = self._part(rows, replace(self.cohort.preprocessing, crop=None))
        return self._synthetic[folder, fold]

    def _part(self, rows: Sequence[Row], preprocessing: Preprocessing) -> Part:
        images = digest([row.digest for row in rows])
        pack = Stage("pack", {"images": images, **what_shapes_the_pixels(rows, preprocessing)})
        self.packed[pack.key] = pack, rows, preprocessing
        return Part(pack, "".join(str(row.grade) for row in rows))


class FoldGraph:
    """One configuration on one fold. Every model here reads `self.train` and no other part's images."""

    def __init__(self, graph: Graph, settings: Settings, index: int) -> None:
        self.graph, self.settings, self.index = graph, settings, index
        fold = graph.division.folds[index]
        self.train = [graph.parts[name] for name in fold.train]
        self.held_out = {"validation": graph.parts[fold.validation], "test": graph.parts[fold.test]}
        self.packs, self.grades = [part.pack for part in self.train], "".join(part.grades for part in self.train)
        self.grade_count = len(graph.cohort.grades)
        self.seed = int(stream(settings.seed, "fold", index).integers(2**32))

    def objective(self) -> list[Stage]:
        return self.scoring(self.settings.families, "validation")

    def scoring(self, families: Collection[str], role: str) -> list[Stage]:
        """The stages that hold these families' scores against the `validation` or the `test` patients.

        Without a generator, the metrics of generators are those of real images, for comparison.
        """
        part, stages = self.held_out[role], []
        for family in families:
            # The images that chose a winner were lucky ones, so its test score is of new ones.
            alike = FEATURE_FAMILIES if family in FEATURE_FAMILIES else [family]
            anew = role == "test" and any(own in alike for own in self.settings.families)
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
        source = self.settings.augmentation.source
        return None if source not in GENERATORS else self._csgan() if source == "csgan" else self._diffusion()

    def regressor(self) -> Stage:
        augmentation, settings = self.settings.augmentation, self.settings.regressor
        generator = self.generator() if self.settings.reads_generated else None
        if generator and augmentation.use == "labelled":
            return self._regressor(settings, "labelled", self._levels(generator, augmentation.sequences, 1))
        if generator:
            return self._regressor(
                settings, "ranking", self._levels(generator, augmentation.sequences, augmentation.epsilon)
            )
        return self._regressor(
            settings, "ranking" if augmentation.source == "real" and settings.listnet_weight else None
        )

    def judges(self) -> list[Stage]:
        return [self._regressor(judge) for judge in self.settings.judges()]

    def evaluated(self, step: float | None = None, anew: bool = False) -> list[Stage]:
        """The generator's sequences that are measured and shown or, `anew`, as many others."""
        generator, evaluation = self.generator(), self.settings.evaluation
        return self._levels(generator, evaluation.sequences, step or evaluation.step, anew=anew) if generator else []

    def _stage(self, kind: str, reads: dict[str, Any], work: float = 0, **inputs: Sequence[Stage]) -> Stage:
        """A stage that runs a model. Any `Weights` among `reads` enter its key by their revision."""
        hints = {name: own for name, own in reads.items() if isinstance(own, Weights) or name == "memory"}
        revisions = {name: self.graph.revisions.of(own) for name, own in hints.items() if isinstance(own, Weights)}
        hashed = {name: own for name, own in reads.items() if name not in hints and own is not None}
        precision = {"precision": self.settings.resources.precision}
        return self._as_stored(Stage(kind, hashed | revisions | precision, inputs, hints, work))

    def _as_stored(self, stage: Stage) -> Stage:
        former_key = self.graph.former_keys.get(stage.content_key) if self.graph.former_keys else None
        return replace(stage, former_key=former_key) if former_key else stage

    def _training(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"settings": settings, "seed": self.seed, "grades": self.grades, "mirror": self.settings.data.mirror}

    def _csgan(self) -> Stage:
        settings = self.settings.csgan
        work = 15 * settings.steps * settings.batch_size
        return self._stage("csgan", self._training(keyed_settings(settings)), work, train=self.packs)

    def _diffusion(self) -> Stage:
        settings = self.settings.diffusion
        unread = {"pretrained", "vae", "synthetic_folder", "synthetic_per_grade"}
        unread |= NEW_UNET_ONLY if settings.pretrained else {"patch"} if settings.vae else set()
        reads = self._training(keyed_settings(settings, unread)) | {"memory": memory_settings(settings)}
        reads["shape"] = [self.graph.cohort.preprocessing.size, self.graph.cohort.preprocessing.channels]
        if settings.pretrained:
            reads["unet"] = unet = Weights("diffusion.pretrained", "unet", settings.pretrained)
            reads["vae"] = replace(unet, use="checkpoint's vae")
            reads["text"] = replace(unet, use="text encoder") if settings.embedder == "clip" else None
        if settings.vae:
            reads["vae"] = Weights("diffusion.vae", "vae", settings.vae)
        train, synthetic = self.packs, []
        if settings.synthetic_ratio and settings.synthetic_folder:
            part = self.graph.synthetic(settings.synthetic_folder, self.index)
            synthetic, reads["synthetic_grades"] = [part.pack], part.grades
        elif settings.synthetic_ratio:
            synthetic = self._levels(self._csgan(), settings.synthetic_per_grade, 1)
        if "vae" in reads:
            encoding = {"vae": reads["vae"], "mirror": self.settings.data.mirror}
            train, synthetic = (
                [
                    self._stage("latents", encoding, 10 * len(self.grades) / len(self.packs), images=[images])
                    for images in own
                ]
                for own in (train, synthetic)
            )
        return self._stage(
            "diffusion", reads, 5 * settings.steps * settings.batch_size, train=train, synthetic=synthetic
        )

    def _levels(
        self, generator: Stage, count: int, step: float, sources: Part | None = None, anew: bool = False
    ) -> list[Stage]:
        """Sequences at this step, as one stage per denominator: whole grades, then halves, then quarters.

        A finer step adds stages to those of a coarser one, and generates no level twice.
        """
        parts, sampling = round(1 / step), self.settings.sampling
        levels = [Fraction(index, parts) for index in range(parts * (self.grade_count - 1) + 1)]
        seed = int(stream(self.seed, "anew").integers(2**32)) if anew else self.seed
        inputs, reads = {"generator": [generator]}, dict[str, Any](count=count, seed=seed)
        reads["memory"] = memory_settings(sampling)
        if generator.kind == "csgan":
            inputs["train"] = [sources.pack] if sources else self.packs
            reads |= {"grades": sources.grades if sources else self.grades, "settings": {}}
            passes = 1
        else:
            reads["settings"] = keyed_settings(sampling)
            if sampling.solver == "dpm" and "unet" in generator.reads:
                reads["version"] = 2  # of this solver on a checkpoint's schedule, which spaces its steps as it would
            passes = sampling.steps * (1 if sampling.guidance_scale == 1 else 2)
        tiers = [[float(own) for own in levels if own.denominator == tier] for tier in range(1, parts + 1)]
        return [self._stage("sequences", reads | {"levels": t}, count * len(t) * passes, **inputs) for t in tiers if t]

    def _regressor(self, settings: Regressor, use: str | None = None, sequences: Sequence[Stage] = ()) -> Stage:
        unread = {"weights"} | (set() if use == "ranking" else {"listnet_weight", "lists"})
        validation = self.held_out["validation"]
        chosen_by = {"checkpoint_metric": self.settings.checkpoint_metric(settings)}
        reads = self._training(keyed_settings(settings, unread) | chosen_by)
        reads |= {"use": use, "weights": backbone_weights(settings), "validation_grades": validation.grades}
        levels = sum(len(stage.reads["levels"]) for stage in sequences) or self.grade_count
        extra = {None: 0, "ranking": settings.lists * levels, "labelled": settings.batch_size}[use]
        work = settings.steps * (settings.batch_size + extra)
        return self._stage(
            "regressor", reads, work, train=self.packs, validation=[validation.pack], sequences=sequences
        )

    def _predictions(self, regressor: Stage, part: Part) -> Stage:
        return self._stage("predictions", {"grades": part.grades}, regressor=[regressor], images=[part.pack])

    def _consistency(self, part: Part, anew: bool) -> Stage:
        if sequences := self.evaluated(anew=anew):
            return self._stage("consistency", {"grades": self.grades}, judges=self.judges(), sequences=sequences)
        return self._stage("consistency", {"grades": part.grades}, judges=self.judges(), images=[part.pack])

    def _quality(self, family: str, part: Part, anew: bool) -> Stage:
        weights = Weights(f"evaluation.{family}", family, getattr(self.settings.evaluation, family))

        def features(stages: Sequence[Stage]) -> list[Stage]:
            return [self._stage("features", {"family": family, "weights": weights}, images=[own]) for own in stages]

        generated = self.evaluated(step=1, anew=anew)
        reads = {"family": family, "most": self.settings.evaluation.sequences, "grades": part.grades}
        reads |= {} if generated else {"candidate_grades": self.grades}
        inputs = {"real": features([part.pack]), "candidates": features(generated or self.packs)}
        return self._as_stored(Stage("quality", reads, inputs))

    def _memorisation(self) -> Stage:
        generator, unseen = self.generator(), self.held_out["validation"]
        assert generator
        # A csGAN's images resemble their sources by design, so it is given sources that it never trained on.
        generated = self._levels(generator, self.settings.evaluation.sequences, 1, sources=unseen)
        inputs = {"generated": generated, "unseen": [unseen.pack], "train": self.packs}
        return self._as_stored(Stage("memorisation", {}, inputs))

    def _umap(self, part: Part) -> Stage:
        reads = {"grades": part.grades, "seed": self.seed}
        return self._stage("umap", reads, judges=self.judges()[:1], images=[part.pack], sequences=self.evaluated())


def require_generator(settings: Settings) -> None:
    of_generators = [name for name in settings.objectives if METRICS[name].family != "grading"]
    if of_generators and settings.augmentation.source not in GENERATORS:
        raise InputError(
            f"objective: {of_generators[0]} measures a generator, but augmentation.source is "
            f"{settings.augmentation.source}. Use diffusion or csgan, or an objective such as qwk."
        )
