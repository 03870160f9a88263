"""Condition a diffusers U-Net on a severity level."""

from pathlib import Path
from typing import Any

from diffusers import UNet2DConditionModel
from diffusers.models.attention import BasicTransformerBlock
from torch import Tensor, nn

from search_spaces.diffusion import Diffusion
from trainables.diffusion.embedders import OrdinalEmbedder, TextEmbedder

NEW_TOKEN_WIDTH = 64


def new_unet(settings: Diffusion, channels: int) -> Any:
    """Make a U-Net with attention at its lowest resolution alone. The token joins the time embedding as well."""
    return UNet2DConditionModel(
        in_channels=channels,
        out_channels=channels,
        block_out_channels=settings.widths,
        down_block_types=["DownBlock2D"] * len(settings.widths),
        up_block_types=["UpBlock2D"] * len(settings.widths),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=2,  # despite its name, the number of heads
        cross_attention_dim=NEW_TOKEN_WIDTH,
        class_embed_type="simple_projection",
        projection_class_embeddings_input_dim=NEW_TOKEN_WIDTH,
    )


class OneTokenAttention:
    """Over one token the softmax is 1, so cross-attention is to_out(to_v(token)) at every position."""

    def __call__(self, attn: Any, hidden_states: Tensor, encoder_hidden_states: Tensor, attention_mask: Any) -> Tensor:
        return attn.to_out[0](attn.to_v(encoder_hidden_states))


def new_unet_for_pixels(settings: Diffusion, channels: int, grade_count: int) -> Any:
    """Build the U-Net that a model without a checkpoint saves. The embedder beside it is too small to matter."""
    return new_unet(settings, channels * settings.patch**2)


class Denoiser(nn.Module):
    """The denoiser joins a U-Net to the embedder that turns a severity level into its condition.

    `checkpoint` is the folder with `text_encoder` and `tokenizer`, which only the CLIP embedder reads.
    """

    def __init__(self, unet: Any, embedder: str, grade_count: int, checkpoint: Path | None) -> None:
        super().__init__()
        self.unet = unet
        self.embedder: nn.Module
        if embedder == "clip":
            assert checkpoint
            self.embedder = TextEmbedder(checkpoint)
            return
        self.embedder = OrdinalEmbedder(grade_count, unet.config.cross_attention_dim, additive=embedder == "aoe")
        for block in unet.modules():
            if isinstance(block, BasicTransformerBlock):
                block.attn2.set_processor(OneTokenAttention())
                for unused in (block.norm2, block.attn2.to_q, block.attn2.to_k):
                    unused.requires_grad_(False)

    def forward(self, noisy: Tensor, timesteps: Tensor, levels: Tensor, dropped: Tensor) -> Tensor:
        """Run the U-Net at these severity `levels`, or with the null token where the condition is `dropped`."""
        tokens = self.embedder(levels, dropped)
        label = None if self.unet.class_embedding is None else tokens[:, 0]
        return self.unet(noisy, timesteps, tokens, class_labels=label).sample.float()
