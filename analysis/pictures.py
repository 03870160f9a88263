"""Pictures of generated images."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

SYNTHETIC = "Synthetic image made by ordinal-study. It is not a record of any patient."
DERIVED = "Synthetic image made by ordinal-study from a real patient's image. Guard it as you guard that image."
CHECK_SHEET = "Real images, drawn by `study check`."
SMALLEST_CELL = 96
GAP = 3
LINE = 24


def contact_sheet(sequences: np.ndarray, levels: Sequence[float], title: str) -> Image.Image:
    """Draw a row per sequence and a column per level, from uint8 (sequence, level, height, width, channel)."""
    return _sheet(sequences, [f"{level:.3g}" for level in levels], title)


def column_sheet(images: Mapping[str, np.ndarray], title: str) -> Image.Image:
    """Draw a column of uint8 images under each heading."""
    first = next(iter(images.values()))
    table = np.full((max(map(len, images.values())), len(images), *first.shape[1:]), 255, np.uint8)
    for index, column in enumerate(images.values()):
        table[: len(column), index] = column
    return _sheet(table, [heading[:20] for heading in images], title, smallest=160)


def _sheet(rows: np.ndarray, headings: Sequence[str], title: str, smallest: int = SMALLEST_CELL) -> Image.Image:
    cell = max(smallest, rows.shape[2])
    pitch = cell + GAP
    font = ImageFont.load_default(14)
    width = max(len(headings) * pitch, round(font.getlength(title)) + GAP) + GAP
    sheet = Image.new("RGB", (width, 2 * LINE + len(rows) * pitch), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, LINE / 2), title, "black", font, anchor="lm")
    for column, heading in enumerate(headings):
        draw.text((GAP + column * pitch + cell / 2, 1.5 * LINE), heading, "black", font, anchor="mm")
        for row, images in enumerate(rows):
            image = Image.fromarray(images[column].squeeze()).resize((cell, cell), Image.Resampling.BICUBIC)
            sheet.paste(image, (GAP + column * pitch, 2 * LINE + row * pitch))
    return sheet


def as_png(image: Image.Image, **texts: str) -> bytes:
    """Encode an image as PNG, with the texts in its metadata."""
    metadata = PngInfo()
    for name, text in texts.items():
        metadata.add_text(name, text)
    content = io.BytesIO()
    image.save(content, "PNG", pnginfo=metadata)
    return content.getvalue()


def is_check_sheet(file: Path) -> bool:
    with Image.open(file) as image:
        return image.info.get("Comment") == CHECK_SHEET


def save_synthetic(image: Image.Image, file: Path, is_derived: bool, **facts: str) -> None:
    """Write a PNG whose metadata says that it is synthetic, and whether it `is_derived` from a real image."""
    marks = {"Synthetic": "true", "DerivedFromRealImage": str(is_derived).lower()}
    file.write_bytes(as_png(image, Comment=DERIVED if is_derived else SYNTHETIC, **marks, **facts))


def save_animation(sequences: np.ndarray, levels: Sequence[float], file: Path, is_derived: bool) -> None:
    """Write a looping GIF of the sequences side by side, getting worse and better again."""
    frames = [
        contact_sheet(sequences[None, :, column], [level] * len(sequences), "Synthetic")
        for column, level in enumerate(levels)
    ]
    pause = max(50, 2500 // len(frames))
    comment = DERIVED if is_derived else SYNTHETIC
    frames[0].save(
        file, save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=pause, loop=0, comment=comment
    )
