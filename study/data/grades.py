"""Turn grades as people write them into ranks 0, 1, 2, ..."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from search_spaces.data import MAX_GRADES
from search_spaces.errors import InputError
from study.data.rows import Listed, plain

ONE_NUMBER = re.compile(r"(?:[^\W\d_][^\d]*)?(\d+)(?:[.,]0+)?(?:[\s_-]*[^\W\d_][^\d]*|\s*\([^\d]*\))?")
"""This matches a label with one whole number, such as `2`, `2.0`, `Mayo 2` or `2 (moderate)`, and captures it."""

GRADE_WORDS = "grade|mayo|mes|kl|class|score|severity|stage|level"
GRADE_WORD = re.compile(rf"\W*({GRADE_WORDS})[\W_]*\d.*", re.IGNORECASE)
SIGNED = re.compile(r"[\s_=:(][-\u2013]\d|[\u2212<>\u2264\u2265][\s=]*\d")
"""This finds a minus or a comparison, as in `grade -1` and `grade >2`. The dash of `grade-1` is neither."""
SUBGRADE = re.compile(r"[^\W\d_]|[\W_]+[^\W\d_]\b")
"""This matches what follows the number in `2b` and `2 (b)`, but not in `2 (moderate)`."""


def require_one_graded_level(root: Path, images: Sequence[Listed]) -> None:
    """Raise InputError if either folder could be the grade, as in `2/visit 1/a.png`.

    An inner folder that calls itself a grade, such as `Mayo 1`, settles it.
    """
    if all(GRADE_WORD.fullmatch(image.label) for image in images):
        return
    numbers_by_depth = defaultdict(set)
    example = {}
    for folder in {image.file.parent for image in images}:
        for depth, name in enumerate(folder.relative_to(root).parts[:-1]):
            if match := ONE_NUMBER.fullmatch(name):
                numbers_by_depth[depth].add(int(match[1]))
                example[depth] = folder, name
    for depth, numbers in numbers_by_depth.items():
        if len(numbers) > 1 and max(numbers) <= MAX_GRADES:
            folder, name = example[depth]
            raise InputError(
                f"{folder}: either {folder.name!r} or {name!r} could be the grade. If it is {folder.name!r}, list the "
                "innermost folders' names in data.grades. If not, use a manifest."
            )


def rank_among(label: str, names: Sequence[str]) -> int | None:
    """Find the label among known grades, by its words or else, where the grades are plain numbers, by its number."""
    known = [plain(name.strip()) for name in names]
    spellings = [plain(label.strip())]
    if match := _one_number(label):
        # Neither "visit 2" nor "2b" is surely grade 2.
        begins_like_a_grade = GRADE_WORD.fullmatch(label) or match.start(1) == 0
        if begins_like_a_grade and not _is_subgrade(match):
            spellings.append(str(int(match[1])))
    for spelling in spellings:
        if spelling in known:
            return known.index(spelling)
    return None


def _one_number(label: str) -> re.Match[str] | None:
    """Match a label that holds one whole number. A spreadsheet's `2.00E+00` counts as 2."""
    if SIGNED.search(label):
        return None
    without_exponent = re.sub(r"^(\d(?:[.,]0+)?)E[+-]0+$", r"\1", label.strip()[:200], flags=re.IGNORECASE)
    return ONE_NUMBER.fullmatch(without_exponent)


def _after_number(match: re.Match[str]) -> str:
    return match.string[match.end(1) :]


def _is_subgrade(match: re.Match[str]) -> bool:
    return bool(SUBGRADE.match(_after_number(match)))


def _may_differ(first: re.Match[str], second: re.Match[str]) -> bool:
    """Tell whether two labels with one number may be two grades, as `2` and `2b`, or `A1` and `B1`, may be.

    Words that only one of them has make no difference, so `2`, `Mayo 2` and `2 (moderate)` are one grade.
    """
    if _is_subgrade(first) != _is_subgrade(second):
        return True
    pairs = zip(_letters_around_number(first), _letters_around_number(second), strict=True)
    return any(letters and other_letters and letters != other_letters for letters, other_letters in pairs)


def _letters_around_number(match: re.Match[str]) -> tuple[str, str]:
    """Return the letters before the number, without words such as `grade`, and the letters after it."""
    before = re.sub(rf"{GRADE_WORDS}|[\W_]", "", plain(match.string[: match.start(1)]))
    after = re.sub(r"[\W\d_]", "", plain(_after_number(match)))
    return before, after


def rank_grades(images: Sequence[Listed], order: Sequence[str] | None) -> tuple[dict[str, int], list[str]]:
    """Return each label's rank, and the grades' names from mild to severe. `order` is `data.grades`."""
    first_origins = {image.label: image.origin for image in reversed(images)}
    if order:
        return _rank_as_listed(first_origins, order), list(order)
    return _rank_by_number(first_origins)


def _rank_as_listed(origins: Mapping[str, str], order: Sequence[str]) -> dict[str, int]:
    names = [name.strip().casefold() for name in order]
    if len(set(names)) < len(names):
        raise InputError(f"data.grades: {list(order)} names a grade twice.")
    ranks = {}
    for label, origin in origins.items():
        if (rank := rank_among(label, order)) is None:
            raise InputError(f"{origin}: the grade {label!r} is not in data.grades {list(order)}. Correct either.")
        ranks[label] = rank
    return ranks


def _rank_by_number(origins: Mapping[str, str]) -> tuple[dict[str, int], list[str]]:
    numbers: dict[str, int] = {}
    spellings_by_number: dict[int, dict[str, re.Match[str]]] = defaultdict(dict)
    for label, origin in sorted(origins.items()):
        if not (match := _one_number(label)):
            raise InputError(
                f"{origin}: {label!r} is not one whole-numbered grade. Give each image a grade, or a folder, such as "
                "'2' or 'Mayo 2', or list the grades from mild to severe in data.grades."
            )
        numbers[label] = int(match[1])
        spellings = spellings_by_number[numbers[label]]
        for other_label, other_match in spellings.items():
            if _may_differ(match, other_match):
                raise InputError(
                    f"{origin}: {label!r} shares its number with {other_label!r}. Spell them alike if they are one "
                    "grade, and otherwise list all the grades in data.grades."
                )
        spellings[label] = match
    scale = sorted(set(numbers.values()))
    if not 2 <= len(scale) <= MAX_GRADES:
        raise InputError(
            f"The data has {len(scale)} different grades ({', '.join(map(str, scale[:12]))}), and a study takes 2 to "
            f"{MAX_GRADES}. An image's grade is the name of the folder that holds it, or the manifest's grade column."
        )
    if gaps := [number + 1 for number in scale[:-1] if number + 1 not in scale]:
        raise InputError(
            f"No image has grade {gaps[0]}, though the grades are {scale}. Add them, or list the grades in data.grades "
            "to treat them as evenly spaced."
        )
    ranks = {label: number - scale[0] for label, number in numbers.items()}
    return ranks, [str(number) for number in scale]
