"""List the images of a table with the columns `path`, `patient` and `grade`, and perhaps `split`."""

import itertools
import os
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
from study.data.tables import OPEN_QUOTE, WORKBOOKS, Rows, TableRow, readings

HEADER_WITHIN = 50
"""The header must be among this many first rows."""
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")


def list_manifest(file: Path, data: Data, sets: Sets | None = None) -> list[Listed]:
    """List a manifest's images. Paths are relative to it, and every cell is text, so an id keeps its leading zeros.

    Without `sets`, it is not a study's cohort. It then needs only paths, and may have the usual headings in place of
    the mapped ones.
    """
    is_cohort = sets is not None
    # A column's role is what it holds: the path, the patient, the grade or the split.
    heading_by_role = data.columns.model_dump(exclude_none=True)
    role_by_heading = {_heading(heading): role for role, heading in heading_by_role.items()}
    if not is_cohort:
        usual_headings = {role: role for role in role_by_heading.values()}
        role_by_heading = usual_headings | role_by_heading
    needed_roles = ("path", "grade") if is_cohort else ("path",)
    header, table = _find_table(file, role_by_heading, needed_roles)
    columns = {role: header.index(heading) for heading, role in role_by_heading.items() if heading in header}
    if is_cohort:
        for role, heading in heading_by_role.items():
            if role not in columns and heading != role:
                raise InputError(f"data.columns.{role}: {file} has no column {heading!r}. Correct either.")
    rows = _image_rows(file, table, columns, role_by_heading, data)

    roles_to_fill = ("path", "patient", "grade") if is_cohort else ("path",)
    images = _read_rows(file, rows, len(header), columns, roles_to_fill)
    if sets is None or data.columns.split is None:
        return images

    split_column = columns.get("split")
    if split_column is None:
        split_column = _unmapped_split_column(file, header, rows, columns)
    if split_column is None:
        return sets.by_listed_folders(images, file)
    set_names = [_cell(row, split_column) for row in rows]
    sides = sets.of_column(set(set_names), f"The column {header[split_column]!r} of {file}")
    return [replace(image, side=sides[name]) for image, name in zip(images, set_names, strict=True)]


def _read_rows(
    file: Path, rows: Sequence[TableRow], header_width: int, columns: Mapping[str, int], roles_to_fill: Sequence[str]
) -> list[Listed]:
    """Return an image for each row. Raises one InputError that lists every faulty row."""
    finder = _FileFinder(file.parent)
    images = []
    faults = []
    for row in rows:
        cells = {role: _cell(row, index) for role, index in columns.items()}
        if plain(cells.get("patient", "")) in NO_ID:
            cells["patient"] = ""
        patient = cells.get("patient")
        if _swallows_an_image(row, columns["path"], finder):
            faults.append(f"{row.origin}: {OPEN_QUOTE}")
        elif any(row.cells[header_width:]) and file.suffix.lower() not in WORKBOOKS:
            faults.append(f"{row.origin}: more cells than headings; quote any value that holds the separator")
        elif empty_roles := [role for role in roles_to_fill if role in columns and not cells[role]]:
            faults.append(f"{row.origin}: no {' or '.join(empty_roles)}")
        elif patient and ROUNDED_ID.fullmatch(patient):
            faults.append(f"{row.origin}: a spreadsheet has rounded the id {patient}; export that column as text")
        else:
            image_file = finder.find(cells["path"])
            images.append(Listed(image_file, cells.get("grade", ""), patient, side=None, origin=row.origin))
    if faults:
        raise InputError(f"Complete or remove these rows:{listing(faults)}")
    return images


def _swallows_an_image(row: TableRow, path_column: int, finder: "_FileFinder") -> bool:
    """Tell whether two stray quotation marks, such as ditto marks, have made one cell of other images' rows."""
    paths = {cells[path_column] for cells in row.spanned_lines if path_column < len(cells)}
    other_files = map(finder.find, paths - {_cell(row, path_column)})
    return any(map(os.path.isfile, other_files))  # Path.is_file would raise for a note that is too long for a name.


def _unmapped_split_column(
    file: Path, header: Sequence[str], rows: Sequence[TableRow], columns: Mapping[str, int]
) -> int | None:
    """Return the index of a column that has no role, but plainly gives the sets."""
    other_columns = {heading: index for index, heading in enumerate(header) if index not in columns.values()}
    values_by_heading = {}
    for heading, index in other_columns.items():
        values_by_heading[heading] = {_cell(row, index) for row in rows}
    split_heading = find_split_column(values_by_heading, file)
    return None if split_heading is None else other_columns[split_heading]


def _image_rows(
    file: Path, table: Rows, columns: Mapping[str, int], role_by_heading: Mapping[str, str], data: Data
) -> list[TableRow]:
    """Drop empty rows, the header where two exports were joined, and hidden rows if they are to be left out."""

    def is_header(row: TableRow) -> bool:
        roles_named = (role_by_heading.get(_heading(_cell(row, index))) == role for role, index in columns.items())
        return len(columns) > 1 and all(roles_named)

    filled_rows = (row for row in table if any(row.cells) and not is_header(row))
    rows = list(itertools.islice(filled_rows, MAX_IMAGES + 1))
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


def _find_table(file: Path, role_by_heading: dict[str, str], needed_roles: Sequence[str]) -> tuple[list[str], Rows]:
    """Return the header, and the rows below it, from the sheet or the separator that gives the needed columns."""
    tables = []
    top_rows = []
    faults = []
    is_workbook = file.suffix.lower() in WORKBOOKS
    for rows in readings(file):
        try:
            for row in itertools.islice(rows, HEADER_WITHIN):
                header = list(map(_heading, row.cells))
                top_rows.append(list(filter(None, row.cells)))
                if set(needed_roles) <= {role_by_heading.get(heading) for heading in header}:
                    tables.append((row.origin, header, rows))
                    break
        except InputError as fault:
            if is_workbook:
                raise
            faults.append(fault)  # With the wrong separator, a quotation mark can seem left open.
    if not tables:
        names = [heading for heading, role in role_by_heading.items() if role in (*needed_roles, "patient")]
        most_cells = max(map(len, top_rows), default=0)
        full_rows = (cells for cells in top_rows if 2 * len(cells) > most_cells)
        first_full_row = ", ".join(next(full_rows, [])[:12])[:200]
        raise InputError(
            f"{file} has no header row with the columns {', '.join(names)}. Name them so, or map yours, as in "
            f"data.columns: {{path: File, patient: ID, grade: Score}}. Its first full row is: {first_full_row}"
            + listing(faults[:1])
        )
    if len(tables) > 1 and is_workbook:
        origins = [origin for origin, _, _ in tables]
        raise InputError(f"Several sheets list images. Join them, or keep one:{listing(origins)}")
    origin, header, rows = tables[0]
    if twice := [heading for heading in role_by_heading if header.count(heading) > 1]:
        raise InputError(f"{origin}: two columns are called {twice[0]!r}. Rename one.")
    return header, rows


class _FileFinder:
    """This finds the file that a path meant where it was typed, on a system that ignores letter case or has drives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.listings: dict[Path, dict[str, Path | None]] = {}
        self.foreign_prefix: tuple[str, ...] | None = None
        """The other machine's paths begin with this, in place of the manifest's folder."""

    def find(self, text: str) -> Path:
        """Return the file that is meant or, if there is none, the path as it is written."""
        as_written = self.folder / text.replace("\\", "/")
        windows_path = PureWindowsPath(text)
        with suppress(OSError, ValueError):
            if as_written.exists():
                return as_written
            if windows_path.drive:
                return self._find_foreign(windows_path.parts) or as_written
            if not Path(text).is_absolute():
                return self._find_below_folder(windows_path.parts) or as_written
        return as_written

    def _find_foreign(self, parts: tuple[str, ...]) -> Path | None:
        # All rows share one prefix, so that no row falls back on a namesake.
        if self.foreign_prefix is None:
            for length in range(1, len(parts)):
                if self._find_below_folder(parts[length:]):
                    self.foreign_prefix = parts[:length]
                    break
        if self.foreign_prefix is None:
            return None
        length = len(self.foreign_prefix)
        if list(map(plain, parts[:length])) != list(map(plain, self.foreign_prefix)):
            return None
        return self._find_below_folder(parts[length:])

    def _find_below_folder(self, parts: Sequence[str]) -> Path | None:
        path: Path | None = self.folder
        for part in parts:
            if path is None or not path.is_dir():
                return None
            entries = self._entries(path)
            exact = path / part
            path = exact if exact.exists() else entries.get(plain(part))
        return path

    def _entries(self, folder: Path) -> dict[str, Path | None]:
        """List a folder by `plain` names. A name that several entries share leads to none of them."""
        if folder not in self.listings:
            entries = self.listings.setdefault(folder, {})
            for entry in folder.iterdir():
                name = plain(entry.name)
                entries[name] = None if name in entries else entry
        return self.listings[folder]
