"""Sequences on demand, as files."""

from pathlib import Path
from typing import Any

from PIL import Image

from analysis.pictures import contact_sheet, save_animation, save_synthetic
from search_spaces.errors import InputError
from study.results.entry import Entry
from study.workspace.outputs import make_folder, require_empty

MOST_ON_A_SHEET = 12


def generate(
    entry: Entry,
    folder: Path,
    step: float | str = 0.25,
    count: int | None = None,
    image: Path | None = None,
    level: float | None = None,
    fold: int = 0,
    seed: int = 0,
) -> dict[str, Any]:
    """Write each image, a contact sheet and an animation into a new or empty folder, all marked as synthetic."""
    require_empty(folder)
    generator = entry.generator(fold)
    if image:
        if generator.edits_real_images and level is not None:
            raise InputError(f"--level: the {generator.kind} model needs no level to start from. Leave it out.")
        if not generator.edits_real_images and seed:
            raise InputError(
                f"--seed: {generator.kind} makes the same sequence from an image every time. Leave it out."
            )
        progression = generator.from_image(image, step, 1 if count is None else count, seed, level)
    elif level is not None:
        raise InputError("--level is that of the image in --image. Give one, or leave --level out.")
    else:
        progression = generator.sequences(4 if count is None else count, step, seed)
    make_folder(folder)
    from_real = bool(image) or generator.edits_real_images
    facts = {"Generator": generator.kind}
    levels = progression.levels.tolist()
    files = []
    for number, sequence in enumerate(progression.images):
        for image_level, pixels in zip(levels, sequence, strict=True):
            files.append(folder / f"sequence-{number:04}-level-{image_level:.2f}.png")
            save_synthetic(Image.fromarray(pixels.squeeze()), files[-1], from_real, Level=f"{image_level:g}", **facts)
    shown = progression.images[:MOST_ON_A_SHEET]
    sheet = folder / "sheet.png"
    animation = folder / "animation.gif"
    save_synthetic(contact_sheet(shown, levels, f"Synthetic, by {generator.kind}"), sheet, from_real, **facts)
    save_animation(shown, levels, animation, from_real)
    return {
        "levels": levels,
        "images": list(map(str, files)),
        "sheet": str(sheet),
        "animation": str(animation),
        "derived_from_real_images": from_real,
    }
