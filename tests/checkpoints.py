"""Small random checkpoints in the formats of Stable Diffusion, CLIP, DINOv2, VGG-16, Inception and timm."""

import json
import warnings

import timm
import torch
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel
from transformers import CLIPConfig, CLIPModel, CLIPTextConfig, CLIPTextModel, Dinov2Config, Dinov2Model

TRANSFORMER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
LETTERS = [*"0123456789.", *(f"{letter}</w>" for letter in "0123456789."), "<|startoftext|>", "<|endoftext|>"]
TEXT = TRANSFORMER | {"vocab_size": len(LETTERS), "max_position_embeddings": 8, "bos_token_id": 22, "eos_token_id": 23}


def save_all(root):
    torch.manual_seed(0)
    save_stable_diffusion(root / "sd")
    vision = TRANSFORMER | {"image_size": 28, "patch_size": 14}
    CLIPModel(CLIPConfig(text_config=TEXT, vision_config=vision, projection_dim=12)).save_pretrained(root / "clip")
    Dinov2Model(Dinov2Config(**vision)).save_pretrained(root / "dinov2")
    for name, crop in [("clip", 28), ("dinov2", {"height": 28, "width": 28})]:
        inputs = {"crop_size": crop, "image_mean": [0.5, 0.4, 0.4], "image_std": [0.3, 0.3, 0.3]}
        (root / name / "preprocessor_config.json").write_text(json.dumps(inputs))
    vgg = timm.create_model("vgg16", mlp_ratio=0.01, num_classes=2)
    vgg.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models.save_for_hf(vgg, root / "vgg16", model_args={"mlp_ratio": 0.01}, safe_serialization=True)
    timm.models.save_for_hf(timm.create_model("test_resnet"), root / "test_resnet", safe_serialization=True)
    save_inception(root / "inception")
    return root


def save_stable_diffusion(folder):
    UNet2DConditionModel(
        block_out_channels=[8, 16],
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=16,
    ).save_pretrained(folder / "unet")
    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8] * 4,
        norm_num_groups=4,
    ).save_pretrained(folder / "vae")
    schedule = PNDMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1)
    schedule.save_pretrained(folder / "scheduler")
    CLIPTextModel(CLIPTextConfig(**TEXT)).save_pretrained(folder / "text_encoder")
    (folder / "tokenizer").mkdir()
    (folder / "tokenizer/vocab.json").write_text(json.dumps({word: index for index, word in enumerate(LETTERS)}))
    (folder / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer/tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')


class Inception(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Conv2d(3, 2048, 4))

    def forward(self, x):
        return self.layers(x)


def save_inception(folder):
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, but it is the real file's format
        torch.jit.trace(Inception(), torch.zeros(1, 3, 299, 299)).save(folder / "inception-2015-12-05.pt")
