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
    for fold, stage_id in enumerate(models.finalist.generators):
        if stage_id and kind_of(stage_id) == "diffusion":
            from trainables.diffusion.layout import save_pretrained

            written["diffusers"] = folder / "diffusers"
            save_pretrained(models.store.open(stage_id), written["diffusers"] / f"fold-{fold}")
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
    models: Models,
    name: str,
    stage_ids: Sequence[str | None],
    config: dict[str, Any],
    needs: Sequence[str],
    staging: Path,
) -> tuple[str, Path]:
    """Write one model with a stage for each fold, and return its name and folder."""
    folder = staging / name
    stage_by_artifact = {f"fold_{fold}": stage_id for fold, stage_id in enumerate(stage_ids) if stage_id}
    artifacts = {artifact_name: models.store.open(stage_id) for artifact_name, stage_id in stage_by_artifact.items()}
    needs = sorted({*needs, *_needs_of_plugins(list(artifacts.values()))})
    # MLflow would advise an input example, which here could only be a real image, and show a bar for each copy.
    with warnings.catch_warnings(action="ignore"), patch.dict(os.environ, MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false"):
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).parent / "served" / f"{name}.py"),
            artifacts={artifact_name: stored.as_uri() for artifact_name, stored in artifacts.items()},
            code_paths=[str(PACKAGES / package) for package in BUNDLED],
            model_config=config,
            signature=SIGNATURES[name],
            pip_requirements=[f"{package}=={version(package).partition('+')[0]}" for package in needs],
        )
    card = mlflow.models.Model.load(folder)
    flavor = card.flavors["python_function"]
    # MLflow notes where each artifact lay, which would name this machine's folders.
    for artifact in flavor["artifacts"].values():
        artifact["uri"] = artifact["path"]
    flavor["model_code_path"] = f"{name}.py"
    card.save(folder / "MLmodel")
    for artifact_name, stage_id in stage_by_artifact.items():
        _keep_only_model_files(folder / flavor["artifacts"][artifact_name]["path"], models.store, stage_id)
    for cache in list(folder.rglob("__pycache__")):
        shutil.rmtree(cache)
    return name, folder


def _keep_only_model_files(copy: Path, store: Store, stage_id: str) -> None:
    """Remove from a stage's copy the cohort's grades in stage.json, the model's outputs, and any file of the user's."""
    wanted = store.facts(stage_id)["files"].keys() - {"predictions.npy"}
    remove_named(copy, list(sizes(copy).keys() - wanted))
