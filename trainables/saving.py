"""Save and load models. `model.json` says how to build one, and `model.safetensors` holds its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from search_spaces.errors import InputError


def write_tensors(tensors: Mapping[str, Tensor], file: Path, metadata: dict[str, str] | None = None) -> None:
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, file, metadata)


def save_model(folder: Path, description: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
    write_tensors(weights, folder / "model.safetensors")


def read_description(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "model.json").read_bytes())


def read_weights(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / "model.safetensors")


def load_pretrained(kind: Any, folder: Path) -> Any:
    """Load a diffusers or transformers model of the class `kind`.

    Raises InputError if the file lacks a weight, which both libraries would fill at random.
    """
    model, loading_info = kind.from_pretrained(
        folder, use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
    )
    if missing := sorted(loading_info["missing_keys"]):
        raise InputError(
            f"{folder} lacks {len(missing)} weights of a {kind.__name__}, such as {missing[0]}. Fetch it again."
        )
    return model.float()
