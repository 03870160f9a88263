"""The pretrained networks whose features the quality metrics compare. They run in fp32, as published figures did."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from search_spaces.errors import InputError

Extractor = Callable[[np.ndarray], Tensor]


def extract(family: str, folder: Path, images: np.ndarray, device: torch.device) -> np.ndarray:
    """Features of uint8 images (n, height, width, channel), by the network whose weights lie in `folder`."""
    extractor = EXTRACTORS[family](folder, device)
    batches = (images[start : start + 32] for start in range(0, len(images), 32))
    with torch.no_grad():
        return np.concatenate([extractor(b.repeat(3 // b.shape[-1], axis=-1)).cpu().numpy() for b in batches])


def _inception(folder: Path, device: torch.device) -> Extractor:
    from cleanfid.inception_torchscript import InceptionV3W
    from cleanfid.resize import build_resizer

    network, resize = InceptionV3W(str(folder), download=False).to(device), build_resizer("clean")
    return lambda batch: network(torch.from_numpy(np.stack(list(map(resize, batch)))).permute(0, 3, 1, 2).to(device))


def _normalised(batch: np.ndarray, side: int, mean: list[float], deviation: list[float]) -> Tensor:
    """Whole images at the network's size. A centre crop, as classifiers use, would hide faults at the edges."""
    resized = np.array([Image.fromarray(image).resize((side, side), Image.Resampling.BICUBIC) for image in batch])
    return torch.from_numpy((resized / 255 - mean) / deviation).float().permute(0, 3, 1, 2)


def _transformer(class_name: str, output: str) -> Callable[[Path, torch.device], Extractor]:
    def load(folder: Path, device: torch.device) -> Extractor:
        import transformers

        kind = getattr(transformers, class_name)
        config = transformers.AutoConfig.from_pretrained(folder)
        if hasattr(config, "vision_config"):  # a whole CLIP keeps the projection's size outside its image half
            config.vision_config.projection_dim = config.projection_dim
            config = config.vision_config
        network, loading = kind.from_pretrained(folder, config=config, dtype=torch.float32, output_loading_info=True)
        if loading["missing_keys"]:  # transformers would fill them at random
            raise InputError(f"The weights in {folder} are not those of a {class_name}. Point to the right model.")
        network.to(device).eval()
        inputs = json.loads((folder / "preprocessor_config.json").read_bytes())
        side = inputs["crop_size"]["height"] if isinstance(inputs["crop_size"], dict) else inputs["crop_size"]
        mean, deviation = inputs["image_mean"], inputs["image_std"]
        return lambda batch: network(pixel_values=_normalised(batch, side, mean, deviation).to(device))[output]

    return load


def _vgg16(folder: Path, device: torch.device) -> Extractor:
    import timm

    try:  # with its own classes, since timm checks no weight of a model whose head it replaces
        network: Any = timm.create_model(f"local-dir:{folder}", pretrained=True)
    except RuntimeError:
        raise InputError(f"The weights in {folder} are not those of a VGG-16. Point to the right model.") from None
    network.reset_classifier(0)
    network.to(device).eval()
    inputs = json.loads((folder / "config.json").read_bytes())["pretrained_cfg"]
    return lambda batch: network(_normalised(batch, inputs["input_size"][-1], inputs["mean"], inputs["std"]).to(device))


EXTRACTORS = {
    "inception": _inception,
    "clip": _transformer("CLIPVisionModelWithProjection", "image_embeds"),
    "dinov2": _transformer("Dinov2Model", "pooler_output"),
    "vgg16": _vgg16,
}
