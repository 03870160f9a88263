"""From grades as people write them to ranks 0, 1, 2, ..."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from search_spaces.data import MAX_GRADES
from search_spaces.errors import InputError
from study.data.rows import Listed, plain

ONE_NUMBER = re.compile(r"(?:[^\W\d_][^\d]*)?(\d+)(?:[.,]0+)?(?:[\s_-]*[^\W\d_][^\d]*|\s*\([^\d]*\))?")

GRADE_WORD = re.compile(r"\W*(grade|mayo|mes|kl|class|score|severity|stage|level)[\W_]*\d.*", re.IGNORECASE)


def require_one_graded_level(root: Path, images: Sequence[Listed]) -> None:
    """In `2/visit 1/a.png`, either folder could be the grade. Raises InputError unless the inner one says so."""
    if all(GRADE_WORD.fullmatch(image.label) for image in images):
        return
    numbers, example = defaultdict(set), {}
    for folder in {image.file.parent for image in images}:
        for depth, name in enumerate(folder.relative_to(root).parts[:-1]):
            if found := ONE_NUMBER.fullmatch(name):
                numbers[depth].add(int(found[1]))
                example[depth] = folder, name
    for depth, own in numbers.items():
        if len(own) > 1 and max(own) <= MAX_GRADES:
            folder, name = example[depth]
            raise InputError(
                f"{folder}: either {folder.name!r} or {name!r} could be the grade. If it is {folder.name!r}, list the "
                "innermost folders' names in data.grades. If not, use a manifest."
            )


def rank_among(label: str, names: Sequence[str]) -> int | None:
    """The label's place among known grades: by its words or else, where the grades are plain numbers, its number."""
    known, found = [plain(name.strip()) for name in names], _one_number(label)
    # Neither "visit 2" nor "2b" is surely grade 2.
    is_number = (
        found
        and (GRADE_WORD.fullmatch(label) or found.start(1) == 0)
        and not found.string[found.end(1) :][:1].isalpha()
    )
    spellings = [plain(label.strip()), *([str(int(found[1]))] if found and is_number else [])]
    return next((known.index(own) for own in spellings if own in known), None)


def _one_number(label: str) -> re.Match[str] | None:
    return ONE_NUMBER.fullmatch(re.sub(r"^(\d(?:[.,]0+)?)E[+-]0+$", r"\1", label.strip()[:200], flags=re.I))


def rank_grades(images: Sequence[Listed], order: Sequence[str] | None) -> tuple[dict[str, int], list[str]]:
    """Each label's rank, and the grades' names from mild to severe."""
    origins = {image.label: image.origin for image in reversed(images)}
    if order:
        names = [name.strip().casefold() for name in order]
        if len(set(names)) < len(names):
            raise InputError(f"data.grades: {list(order)} names a grade twice.")
        ranks = {}
        for label, origin in origins.items():
            if (rank := rank_among(label, order)) is None:
                raise InputError(f"{origin}: the grade {label!r} is not in data.grades {list(order)}. Correct either.")
            ranks[label] = rank
        return ranks, list(order)

    numbers: dict[str, int] = {}
    worded: dict[int, str] = {}
    for label, origin in sorted(origins.items()):
        if not (found := _one_number(label)):
            raise InputError(
                f"{origin}: {label!r} is not one whole-numbered grade. Give each image a grade, or a folder, such as "
                "'2' or 'Mayo 2', or list the grades from mild to severe in data.grades."
            )
        numbers[label] = int(found[1])
        # "2a" and "2b" may well be two grades, where "2", "Mayo 2" and "2.0" are one.
        ending = re.sub(r"[\W\d_]", "", found.string[found.end(1) :]).casefold()
        if ending and worded.setdefault(numbers[label], ending) != ending:
            raise InputError(f"{origin}: {label!r} shares its number with another grade. List them all in data.grades.")
    scale = sorted(set(numbers.values()))
    if not 2 <= len(scale) <= MAX_GRADES:
        raise InputError(
            f"The data has {len(scale)} different grades ({', '.join(map(str, scale[:12]))}), and a study takes 2 to "
            f"{MAX_GRADES}. An image's grade is the name of the folder that holds it, or the manifest's grade column."
        )
    if absent := next((low + 1 for low in scale[:-1] if low + 1 not in scale), None):
        raise InputError(
            f"No image has grade {absent}, though the grades are {scale}. Add them, or list the grades in data.grades "
            "to treat them as evenly spaced."
        )
    return {label: number - scale[0] for label, number in numbers.items()}, [str(number) for number in scale]
