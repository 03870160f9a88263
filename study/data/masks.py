"""Segmentation masks that lie among the images. A file is a mask only if its image is there too."""

import re
from collections.abc import Sequence
from pathlib import Path

from study.data.rows import plain

_WORD = "(masks?|seg|segs|segmentations?|labels?|gt|ground[ _-]?truths?|annotations?)"
IN_FILE_NAME = re.compile(rf"[ ._-]{_WORD}([ ._-]?\d+)?$|^{_WORD}[ ._-]")
AS_FOLDER = re.compile(rf"(\w+[ _-])?{_WORD}(tr|ts)?")


def find_masks(files: Sequence[Path], root: Path) -> set[Path]:
    """Such as `a_mask.png` beside `a.jpg`, or `masks/2/a.png` beside `images/2/a.jpg`."""
    folders = {folder: tuple(map(plain, folder.relative_to(root).parts)) for folder in {file.parent for file in files}}
    mask_depth = {
        folder: next((depth for depth, name in enumerate(names) if AS_FOLDER.fullmatch(name)), None)
        for folder, names in folders.items()
    }

    def place(folder: Path, stem: str, without_depth: int | None) -> tuple[str, ...]:
        names = folders[folder]
        return (*(name for depth, name in enumerate(names) if depth != without_depth), stem)

    stems = {file: plain(file.stem) for file in files}
    suspects = [file for file in files if mask_depth[file.parent] is not None or IN_FILE_NAME.search(stems[file])]
    if not suspects:
        return set()
    depths = {None, *mask_depth.values()}
    images = {place(file.parent, stems[file], depth) for file in set(files) - set(suspects) for depth in depths}
    return {
        file
        for file in suspects
        if place(file.parent, IN_FILE_NAME.sub("", stems[file]), mask_depth[file.parent]) in images
    }
