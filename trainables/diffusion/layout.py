"""Save a trained diffusion model in the folders that diffusers loads."""

import json
import shutil
from pathlib import Path

import diffusers
import torch

from search_spaces.models import Sampling
from trainables.devices import Device
from trainables.diffusion.embedders import OrdinalEmbedder
from trainables.diffusion.sampling import DiffusionSampler
from trainables.saving import read_description, write_tensors

FROZEN = {
    "vae": ["diffusers", "AutoencoderKL"],
    "text_encoder": ["transformers", "CLIPTextModel"],
    "tokenizer": ["transformers", "CLIPTokenizer"],
}


def save_pretrained(source: Path, folder: Path) -> None:
    """Write `unet/`, `scheduler/`, the model's frozen parts, and its tokens in `embeddings.safetensors`.

    A fine-tuned Stable Diffusion also gets `model_index.json`, which makes the folder a StableDiffusionPipeline.
    """
    sampler = DiffusionSampler(source, Sampling(), Device.choose("fp32", gpu=False))
    unet = sampler.denoiser.unet.to(memory_format=torch.contiguous_format)
    embedder = sampler.denoiser.embedder
    unet.save_pretrained(folder / "unet")
    diffusers.DDPMScheduler.from_config(sampler.schedule).save_pretrained(folder / "scheduler")
    frozen = {name: kind for name, kind in FROZEN.items() if (source / name).exists()}
    for name in frozen:
        shutil.copytree(source / name, folder / name)
    if isinstance(embedder, OrdinalEmbedder):
        grades = torch.arange(read_description(source)["grade_count"]).float()
        none_dropped = torch.zeros(len(grades), dtype=torch.bool)
        tokens = embedder(grades, none_dropped)[:, 0]
        write_tensors({"grades": tokens, "null": embedder.null}, folder / "embeddings.safetensors")
    if "vae" in frozen and unet.class_embedding is None:
        index = {"_class_name": "StableDiffusionPipeline", "_diffusers_version": diffusers.__version__}
        absent = dict.fromkeys([*FROZEN, "safety_checker", "feature_extractor"], (None, None))
        trained = {"unet": ["diffusers", "UNet2DConditionModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
        content = {**index, **absent, **frozen, **trained, "requires_safety_checker": False}
        (folder / "model_index.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
