"""The two ways in which a study stops on purpose, and wording that their messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """The user's file, data or request is at fault. The message gives the value, the cause and the remedy."""


class StudyFailed(RuntimeError):
    """The input was sound, but the study reached no answer."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the nearest known word, or all of them when none is near."""
    known = list(known)
    nearest = get_close_matches(word, known, n=1) or get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def listing(items: Sequence[object], most: int = 20) -> str:
    """Put the first `most` items on indented lines, to end a message with."""
    lines = [f"\n  {item}" for item in items[:most]]
    return "".join(lines) + (f"\n  and {len(items) - most} more" if len(items) > most else "")
