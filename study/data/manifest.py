"""Images listed in a table with the columns `path`, `patient` and `grade`, and perhaps `split`."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from search_spaces.data import Columns
from search_spaces.errors import InputError, listing
from study.data.rows import MAX_IMAGES, SIDES, Listed, plain, side_named
from study.data.tables import WORKBOOKS, Rows, readings

HEADER_WITHIN = 50
UNKNOWN = ("n/a", "#n/a", "na", "nan", "null", "none", "unknown", "-", "?")  # as one patient, these could leak


def list_manifest(file: Path, columns: Columns, is_cohort: bool = True) -> list[Listed]:
    """Paths are relative to the manifest. Every cell is text, so an id keeps its leading zeros.

    One that is not a study's cohort needs only paths, and may have the usual headings in place of the mapped ones.
    """
    needed = ("path", "grade") if is_cohort else ("path",)
    roles = {_heading(heading): role for role, heading in columns.model_dump().items()}
    roles = roles if is_cohort else {role: role for role in roles.values()} | roles
    header, rows = _find_table(file, roles, needed)
    places = {role: header.index(heading) for heading, role in roles.items() if heading in header}
    filled = [role for role in ("path", "patient", "grade") if role in places and (is_cohort or role == "path")]
    for role in columns.model_fields_set - set(places) if is_cohort else ():
        if getattr(columns, role) != role:
            raise InputError(f"data.columns.{role}: {file} has no column {getattr(columns, role)!r}. Correct either.")
    finder, images, faults = _Finder(file.parent), [], []
    for origin, cells in rows:
        row = {role: cells[index] for role, index in places.items() if index < len(cells)}
        if not any(cells) or (all(roles.get(_heading(own)) == role for role, own in row.items()) and len(row) > 1):
            continue  # empty, or the header again where two exports were joined
        if any(cells[len(header) :]) and file.suffix.lower() not in WORKBOOKS:
            faults.append(f"{origin}: more cells than headings; quote any value that holds the separator")
        elif empty := [
            role for role in filled if not row.get(role) or (role == "patient" and plain(row[role]) in UNKNOWN)
        ]:
            faults.append(f"{origin}: no {' or '.join(empty)}")
        elif re.fullmatch(r"\d[.,]\d+E\+\d+", row.get("patient", "")):
            faults.append(f"{origin}: a spreadsheet has rounded the id {row['patient']}; export that column as text")
        elif is_cohort and _may_mean_held_out(row.get("split", "")):
            faults.append(f"{origin}: the split {row['split']!r} is unclear; write train, validation or test")
        else:
            side = side_named(row.get("split", ""))
            images.append(Listed(finder.find(row["path"]), row.get("grade", ""), row.get("patient"), side, origin))
        if len(images) + len(faults) > MAX_IMAGES:
            raise InputError(f"{file} has more than {MAX_IMAGES:,} rows, the most that a study takes.")
    if faults:
        raise InputError(f"Complete or remove these rows:{listing(faults)}")
    return images


@lru_cache(maxsize=64)
def _may_mean_held_out(split: str) -> bool:
    """Such as `holdout`, `test 2` or `tset`, which must not be trained on without a word."""
    word = unicodedata.normalize("NFKC", split).casefold()
    is_like = re.search("test|valid|hold|held|extern", word) or get_close_matches(
        word, list(map(str, SIDES)), cutoff=0.75
    )
    return bool(is_like) and not side_named(split) and "train" not in word


def _heading(text: str) -> str:
    return " ".join(plain(text).replace("_", " ").split())


def _find_table(file: Path, roles: dict[str, str], needed: Sequence[str]) -> tuple[list[str], Rows]:
    """The header, and the rows below it."""
    found, tops = [], []
    for rows in readings(file):
        with suppress(InputError):  # with the wrong separator, a quotation mark can seem left open
            for origin, cells in itertools.islice(rows, HEADER_WITHIN):
                header = list(map(_heading, cells))
                tops.append(list(filter(None, cells)))
                if set(needed) <= {roles.get(heading) for heading in header}:
                    found.append((origin, header, rows))
                    break
    if not found:
        names = [heading for heading, role in roles.items() if role in (*needed, "patient")]
        most = max(map(len, tops), default=0)
        widest = ", ".join(next((own for own in tops if 2 * len(own) > most), [])[:12])[:200]
        raise InputError(
            f"{file} has no header row with the columns {', '.join(names)}. Name them so, or map yours, as in "
            f"data.columns: {{path: File, patient: ID, grade: Score}}. Its first full row is: {widest}"
        )
    if len(found) > 1 and file.suffix.lower() in WORKBOOKS:
        raise InputError(f"Several sheets list images. Join them, or keep one:{listing([own[0] for own in found])}")
    origin, header, rows = found[0]
    if twice := [heading for heading in roles if header.count(heading) > 1]:
        raise InputError(f"{origin}: two columns are called {twice[0]!r}. Rename one.")
    return header, rows


class _Finder:
    """Finds the file that a path means where it was typed, on a system that ignores letter case or has drives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.listings: dict[Path, dict[str, Path | None]] = {}
        self.foreign: tuple[str, ...] | None = None
        """What the other machine's paths begin with, in place of the manifest's folder."""

    def find(self, text: str) -> Path:
        written, parts = self.folder / text.replace("\\", "/"), PureWindowsPath(text).parts
        with suppress(OSError, ValueError):
            if written.exists():
                return written
            if not PureWindowsPath(text).drive:
                return (not Path(text).is_absolute() and self._within(parts)) or written
            if self.foreign is None:  # one beginning for all rows, so that no row falls back on a namesake
                self.foreign = next((parts[:cut] for cut in range(1, len(parts)) if self._within(parts[cut:])), None)
            if self.foreign and list(map(plain, parts[: len(self.foreign)])) == list(map(plain, self.foreign)):
                return self._within(parts[len(self.foreign) :]) or written
        return written

    def _within(self, parts: Sequence[str]) -> Path | None:
        place: Path | None = self.folder
        for part in parts:
            if place is None or not place.is_dir():
                return None
            if place not in self.listings:
                named = self.listings.setdefault(place, {})
                for own in place.iterdir():
                    named[plain(own.name)] = None if plain(own.name) in named else own
            place = place / part if (place / part).exists() else self.listings[place].get(plain(part))
        return place
