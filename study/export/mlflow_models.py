"""A configuration's models in MLflow's format: source code, safetensors, and nothing pickled."""

import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType

from search_spaces.settings import Settings
from study.model_code import BUNDLED
from study.workspace.files import remove_named, sizes
from study.workspace.outputs import make_folder, require_empty
from study.workspace.records import Finalist, StudyRecord
from study.workspace.stage import kind_of
from study.workspace.store import Store
from trainables.saved_components import plugin_label

PACKAGES = Path(__file__).resolve().parents[2]
DECODERS = ("imagecodecs", "pillow", "pydicom", "python-gdcm")
NEEDS = (*DECODERS, "mlflow", "numpy", "pandas", "pydantic", "safetensors", "timm", "torch", "torchvision")
SIGNATURES = {
    "regressor": ModelSignature(
        Schema([ColSpec("binary", "image")]),
        Schema([ColSpec("double", "severity"), ColSpec("string", "grade"), ColSpec("double", "spread")]),
        ParamSchema([ParamSpec("fold", "long", -1)]),
    ),
    "generator": ModelSignature(
        Schema([ColSpec("long", "seed"), ColSpec("binary", "image", False), ColSpec("double", "level", False)]),
        Schema(
            [
                ColSpec("long", "sequence"),
                ColSpec("double", "level"),
                ColSpec(Array(Array(Array(DataType.long))), "pixels"),
            ]
        ),
        ParamSchema([ParamSpec("fold", "long", 0), ParamSpec("step", "double", 0.25)]),
    ),
}


@dataclass(frozen=True)
class Models:
    """One configuration's stored models, with the settings of each fold."""

    store: Store
    record: StudyRecord
    finalist: Finalist
    settings: Sequence[Settings]


def export(models: Models, folder: Path) -> dict[str, Path]:
    require_empty(folder)
    make_folder(folder)
    written = dict(export_models(models, folder))
    for fold, place in enumerate(models.finalist.generators):
        if place and kind_of(place) == "diffusion":
            from trainables.diffusion.layout import save_pretrained

            written["diffusers"] = folder / "diffusers"
            save_pretrained(models.store.open(place), written["diffusers"] / f"fold-{fold}")
    return written


def export_models(models: Models, staging: Path) -> Iterator[tuple[str, Path]]:
    """Write the regressor and the generator, whichever the entry has, each with all its folds."""
    record = models.record
    finalist = models.finalist
    config = {"preprocessing": record.preprocessing, "precision": models.settings[0].resources.precision}
    if finalist.regressors:
        yield _save(models, "regressor", finalist.regressors, config | {"grades": record.grades}, NEEDS, staging)
    if any(finalist.generators):
        sampling = [settings.sampling.model_dump() for settings in models.settings]
        needs = (*NEEDS, "diffusers", "transformers")
        yield _save(models, "generator", finalist.generators, config | {"sampling": sampling}, needs, staging)


def _needs_of_plugins(folders: Sequence[Path]) -> set[str]:
    """Name the installed distributions that these models' plug-ins import."""
    labels = filter(None, map(plugin_label, folders))
    libraries = {library for label in labels for library in label["libraries"]}
    installed = packages_distributions() if libraries else {}
    return {distribution for library in libraries for distribution in installed.get(library, ())}


def _save(
    models: Models, name: str, places: Sequence[str | None], config: dict[str, Any], needs: Sequence[str], staging: Path
) -> tuple[str, Path]:
    needs = sorted({*needs, *_needs_of_plugins([models.store.open(place) for place in places if place])})
    # MLflow would advise an input example, which here could only be a real image, and show a bar for each copy.
    with warnings.catch_warnings(action="ignore"), patch.dict(os.environ, MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false"):
        mlflow.pyfunc.save_model(
            staging / name,
            python_model=str(Path(__file__).parent / "served" / f"{name}.py"),
            artifacts={f"fold_{fold}": models.store.open(place).as_uri() for fold, place in enumerate(places) if place},
            code_paths=[str(PACKAGES / package) for package in BUNDLED],
            model_config=config,
            signature=SIGNATURES[name],
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in needs],
        )
    # MLflow notes where each artifact lay, which would name this machine's folders.
    card = mlflow.models.Model.load(staging / name)
    for artifact in card.flavors["python_function"]["artifacts"].values():
        artifact["uri"] = artifact["path"]
    card.flavors["python_function"]["model_code_path"] = f"{name}.py"
    card.save(staging / name / "MLmodel")
    for fold, place in enumerate(places):
        if place:
            copy = staging / name / card.flavors["python_function"]["artifacts"][f"fold_{fold}"]["path"]
            # Left out are the cohort's grades in stage.json, the model's outputs for it, and any file of the user's.
            wanted = models.store.facts(place)["files"].keys() - {"predictions.npy"}
            remove_named(copy, list(sizes(copy).keys() - wanted))
    for cache in list((staging / name).rglob("__pycache__")):
        shutil.rmtree(cache)
    return name, staging / name
