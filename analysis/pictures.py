"""Pictures of generated images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

SYNTHETIC = "Synthetic image made by ordinal-study. It is not a record of any patient."
SMALLEST_CELL = 96
GAP = 3
LINE = 24


def contact_sheet(sequences: np.ndarray, levels: Sequence[float], title: str) -> Image.Image:
    """A row per sequence and a column per level, from uint8 (sequence, level, height, width, channel)."""
    cell = max(SMALLEST_CELL, sequences.shape[2])
    pitch, font = cell + GAP, ImageFont.load_default(14)
    width = max(len(levels) * pitch, round(font.getlength(title)) + GAP) + GAP
    sheet = Image.new("RGB", (width, 2 * LINE + len(sequences) * pitch), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, LINE / 2), title, "black", font, anchor="lm")
    for column, level in enumerate(levels):
        draw.text((GAP + column * pitch + cell / 2, 1.5 * LINE), f"{level:.3g}", "black", font, anchor="mm")
        for row, sequence in enumerate(sequences):
            image = Image.fromarray(sequence[column].squeeze()).resize((cell, cell), Image.Resampling.BICUBIC)
            sheet.paste(image, (GAP + column * pitch, 2 * LINE + row * pitch))
    return sheet


def save_synthetic(image: Image.Image, file: Path, **facts: str) -> None:
    """Write a PNG whose metadata says that it is synthetic."""
    metadata = PngInfo()
    for name, text in {"Comment": SYNTHETIC, "Synthetic": "true", **facts}.items():
        metadata.add_text(name, text)
    image.save(file, "PNG", pnginfo=metadata)


def save_animation(sequences: np.ndarray, levels: Sequence[float], file: Path) -> None:
    """A looping GIF of the sequences side by side, getting worse and better again."""
    frames = [
        contact_sheet(sequences[None, :, column], [level] * len(sequences), "Synthetic")
        for column, level in enumerate(levels)
    ]
    pause = max(50, 2500 // len(frames))
    frames[0].save(
        file, save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=pause, loop=0, comment=SYNTHETIC
    )


def save_umap(points: np.ndarray, levels: np.ndarray, is_real: np.ndarray, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5.5), layout="constrained")
    axes = figure.subplots()
    for chosen, marker, label in [(~is_real, "x", "generated"), (is_real, "o", "real")]:
        x, y = points[chosen].T
        dots = axes.scatter(x, y, s=12, c=levels[chosen], marker=marker, label=label, vmin=0, vmax=levels.max())
    axes.set(xticks=[], yticks=[], title="UMAP of the judge's features")
    axes.legend()
    figure.colorbar(dots, label="grade, or requested level")
    figure.savefig(file, dpi=150)
