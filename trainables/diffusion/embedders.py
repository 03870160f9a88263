"""Turn a severity level into the tokens that condition the U-Net, (batch, token, width)."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from trainables.levels import interpolate
from trainables.saving import load_pretrained


class OrdinalEmbedder(nn.Module):
    """This learns one token per grade, linear in between, and a null token for guidance.

    BOE learns each grade's token. AOE learns the first and a step to each next: E_i = E_0 + the sum of steps up to i.
    """

    def __init__(self, grade_count: int, width: int, additive: bool) -> None:
        super().__init__()
        self.additive = additive
        rows = torch.randn(grade_count, width) * 0.02
        if additive:
            rows[1:] += 0.05
        self.rows = nn.Parameter(rows)
        self.null = nn.Parameter(torch.randn(width) * 0.02)

    def forward(self, levels: Tensor, dropped: Tensor) -> Tensor:
        table = self.rows.cumsum(0) if self.additive else self.rows
        return torch.where(dropped[:, None], self.null, interpolate(table, levels))[:, None]


class TextEmbedder(nn.Module):
    """This baseline runs a frozen CLIP text encoder on the level as a string, such as "1.5". The null is ""."""

    def __init__(self, checkpoint: Path) -> None:
        from transformers import CLIPTextModel, CLIPTokenizer

        super().__init__()
        tokenizer = CLIPTokenizer.from_pretrained(checkpoint / "tokenizer")
        encoder = load_pretrained(CLIPTextModel, checkpoint / "text_encoder").eval()
        length = encoder.config.max_position_embeddings

        # There are few distinct levels, so the encoder stays on the CPU and out of the trained state.
        @cache
        def encode(text: str, device: torch.device) -> Tensor:
            tokenized = tokenizer(text, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                return encoder(tokenized.input_ids).last_hidden_state[0].to(device)

        self.encode = encode

    def forward(self, levels: Tensor, dropped: Tensor) -> Tensor:
        tokens = []
        for level, is_dropped in zip(levels.tolist(), dropped.tolist(), strict=True):
            text = "" if is_dropped else str(round(level, 3))
            tokens.append(self.encode(text, levels.device))
        return torch.stack(tokens)
