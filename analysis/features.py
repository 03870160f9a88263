"""Extract the features that the quality metrics compare. The networks run in fp32, as for published figures."""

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
BATCH_SIZE = 32


def extract(family: str, folder: Path, images: np.ndarray, device: torch.device) -> np.ndarray:
    """Return the features of uint8 images (n, height, width, channel), by the network whose weights lie in `folder`."""
    extractor = EXTRACTORS[family](folder, device)
    features = []
    with torch.no_grad():
        for start in range(0, len(images), BATCH_SIZE):
            batch = images[start : start + BATCH_SIZE]
            rgb_batch = batch.repeat(3 // batch.shape[-1], axis=-1)
            features.append(extractor(rgb_batch).cpu().numpy())
    return np.concatenate(features)


def _inception(folder: Path, device: torch.device) -> Extractor:
    from cleanfid.inception_torchscript import InceptionV3W
    from cleanfid.resize import build_resizer

    network = InceptionV3W(str(folder), download=False).to(device)
    resize = build_resizer("clean")

    def extractor(batch: np.ndarray) -> Tensor:
        resized = np.stack([resize(image) for image in batch])
        return network(torch.from_numpy(resized).permute(0, 3, 1, 2).to(device))

    return extractor


def _normalised(batch: np.ndarray, side: int, mean: list[float], deviation: list[float]) -> Tensor:
    """Resize and normalise whole images. A centre crop, as classifiers use, would hide faults at the edges."""
    resized = np.array([Image.fromarray(image).resize((side, side), Image.Resampling.BICUBIC) for image in batch])
    return torch.from_numpy((resized / 255 - mean) / deviation).float().permute(0, 3, 1, 2)


def _transformer(class_name: str, output: str) -> Callable[[Path, torch.device], Extractor]:
    def load(folder: Path, device: torch.device) -> Extractor:
        import transformers

        model_class = getattr(transformers, class_name)
        config = transformers.AutoConfig.from_pretrained(folder)
        if hasattr(config, "vision_config"):  # a whole CLIP keeps the projection's size outside its image half
            config.vision_config.projection_dim = config.projection_dim
            config = config.vision_config
        network, loading_info = model_class.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True
        )
        if loading_info["missing_keys"]:  # transformers would fill them at random
            raise InputError(f"The weights in {folder} are not those of a {class_name}. Point to the right model.")
        network.to(device).eval()
        preprocessor = json.loads((folder / "preprocessor_config.json").read_bytes())
        crop_size = preprocessor["crop_size"]
        side = crop_size["height"] if isinstance(crop_size, dict) else crop_size
        mean = preprocessor["image_mean"]
        deviation = preprocessor["image_std"]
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
    config = json.loads((folder / "config.json").read_bytes())["pretrained_cfg"]
    side = config["input_size"][-1]
    return lambda batch: network(_normalised(batch, side, config["mean"], config["std"]).to(device))


EXTRACTORS = {
    "inception": _inception,
    "clip": _transformer("CLIPVisionModelWithProjection", "image_embeds"),
    "dinov2": _transformer("Dinov2Model", "pooler_output"),
    "vgg16": _vgg16,
}
