"""Find segmentation masks that lie among the images. A file is a mask only if its image is there too."""

import re
from collections.abc import Sequence
from pathlib import Path

from study.data.rows import plain

_WORD = "(masks?|seg|segs|segmentations?|labels?|gt|ground[ _-]?truths?|annotations?)"
IN_FILE_NAME = re.compile(rf"[ ._-]{_WORD}([ ._-]?\d+)?$|^{_WORD}[ ._-]")
AS_FOLDER = re.compile(rf"(\w+[ _-])?{_WORD}(tr|ts)?")


def find_masks(files: Sequence[Path], root: Path) -> set[Path]:
    """Return the masks, such as `a_mask.png` beside `a.jpg`, or `masks/2/a.png` beside `images/2/a.jpg`."""
    folders = {file.parent for file in files}
    folder_names = {folder: tuple(map(plain, folder.relative_to(root).parts)) for folder in folders}
    mask_depths = {folder: _depth_of_mask_folder(names) for folder, names in folder_names.items()}
    stems = {file: plain(file.stem) for file in files}
    suspects = {file for file in files if mask_depths[file.parent] is not None or IN_FILE_NAME.search(stems[file])}
    if not suspects:
        return set()

    def location(folder: Path, stem: str, skipped_depth: int | None) -> tuple[str, ...]:
        """Spell a path without the folder at one depth, which is where `masks/` and `images/` differ."""
        names = [name for depth, name in enumerate(folder_names[folder]) if depth != skipped_depth]
        return (*names, stem)

    images = set(files) - suspects
    image_locations: set[tuple[str, ...]] = set()
    for depth in {None, *mask_depths.values()}:
        image_locations.update(location(file.parent, stems[file], depth) for file in images)
    masks = set()
    for file in suspects:
        image_stem = IN_FILE_NAME.sub("", stems[file])
        if location(file.parent, image_stem, mask_depths[file.parent]) in image_locations:
            masks.add(file)
    return masks


def _depth_of_mask_folder(folder_names: Sequence[str]) -> int | None:
    for depth, name in enumerate(folder_names):
        if AS_FOLDER.fullmatch(name):
            return depth
    return None
