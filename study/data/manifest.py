"""Images listed in a table with the columns `path`, `patient` and `grade`, and perhaps `split`."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from search_spaces.data import Data
from search_spaces.errors import InputError, listing
from study.data.patients import NO_ID
from study.data.rows import MAX_IMAGES, Listed, plain
from study.data.sets import Sets, find_split_column
from study.data.tables import WORKBOOKS, Rows, TableRow, readings

HEADER_WITHIN = 50


def list_manifest(file: Path, data: Data, sets: Sets | None = None) -> list[Listed]:
    """Paths are relative to the manifest. Every cell is text, so an id keeps its leading zeros.

    Without `sets`, it is not a study's cohort. It then needs only paths, and may have the usual headings in place of
    the mapped ones.
    """
    is_cohort = sets is not None
    headings = data.columns.model_dump(exclude_none=True)
    roles = {_heading(heading): role for role, heading in headings.items()}
    roles = roles if is_cohort else {role: role for role in roles.values()} | roles
    header, table = _find_table(file, roles, ("path", "grade") if is_cohort else ("path",))
    places = {role: header.index(heading) for heading, role in roles.items() if heading in header}
    for role, heading in headings.items() if is_cohort else ():
        if role not in places and heading != role:
            raise InputError(f"data.columns.{role}: {file} has no column {heading!r}. Correct either.")
    rows = _image_rows(file, table, places, roles, data)

    filled = [role for role in ("path", "patient", "grade") if role in places and (is_cohort or role == "path")]
    finder, images, faults = _Finder(file.parent), [], []
    for row in rows:
        cell = {role: _cell(row, index) for role, index in places.items()}
        if plain(cell.get("patient", "")) in NO_ID:
            cell["patient"] = ""
        if any(row.cells[len(header) :]) and file.suffix.lower() not in WORKBOOKS:
            faults.append(f"{row.origin}: more cells than headings; quote any value that holds the separator")
        elif empty := [role for role in filled if not cell[role]]:
            faults.append(f"{row.origin}: no {' or '.join(empty)}")
        elif re.fullmatch(r"\d[.,]\d+E\+\d+", cell.get("patient", "")):
            faults.append(
                f"{row.origin}: a spreadsheet has rounded the id {cell['patient']}; export that column as text"
            )
        else:
            images.append(
                Listed(finder.find(cell["path"]), cell.get("grade", ""), cell.get("patient"), None, row.origin)
            )
    if faults:
        raise InputError(f"Complete or remove these rows:{listing(faults)}")
    if sets is None or data.columns.split is None:
        return images

    split = places.get("split")
    if split is None:
        others = {heading: index for index, heading in enumerate(header) if index not in places.values()}
        values = {heading: {_cell(row, index) for row in rows} for heading, index in others.items()}
        if (heading := find_split_column(values, file)) is None:
            return sets.by_listed_folders(images, file)
        split = others[heading]
    sides = sets.of_column({_cell(row, split) for row in rows}, f"The column {header[split]!r} of {file}")
    return [replace(image, side=sides[_cell(row, split)]) for image, row in zip(images, rows, strict=True)]


def _image_rows(
    file: Path, table: Rows, places: Mapping[str, int], roles: Mapping[str, str], data: Data
) -> list[TableRow]:
    """Without empty rows, the header where two exports were joined, and hidden rows if they are to be left out."""

    def is_header(row: TableRow) -> bool:
        return len(places) > 1 and all(roles.get(_heading(_cell(row, index))) == role for role, index in places.items())

    rows = list(itertools.islice((row for row in table if any(row.cells) and not is_header(row)), MAX_IMAGES + 1))
    if len(rows) > MAX_IMAGES:
        raise InputError(f"{file} has more than {MAX_IMAGES:,} rows, the most that a study takes.")
    if data.hidden_rows is None and (hidden := [row.origin for row in rows if row.is_hidden]):
        raise InputError(
            f"{len(hidden)} rows are hidden, perhaps by a filter. Show or delete them, or run the study with "
            f"data.hidden_rows: exclude or include:{listing(hidden, 5)}"
        )
    return [row for row in rows if not row.is_hidden or data.hidden_rows == "include"]


def _cell(row: TableRow, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def _heading(text: str) -> str:
    return " ".join(plain(text).replace("_", " ").split())


def _find_table(file: Path, roles: dict[str, str], needed: Sequence[str]) -> tuple[list[str], Rows]:
    """The header, and the rows below it."""
    found, tops = [], []
    for rows in readings(file):
        with suppress(InputError):  # with the wrong separator, a quotation mark can seem left open
            for origin, cells, _ in itertools.islice(rows, HEADER_WITHIN):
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
