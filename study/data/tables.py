"""Read the rows of a text table or a workbook, with every cell as the text that its author saw."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from search_spaces.errors import InputError

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 1000
WORKBOOKS = (".xlsx", ".xlsm")
ROW_ELEMENT = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}row"
DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError, SyntaxError, TypeError, ValueError)
"""Reading a damaged workbook raises these. Broken XML gives a SyntaxError."""
OPEN_QUOTE = "a quotation mark is left open, and takes in the lines below it; close or remove it"


class TableRow(NamedTuple):
    origin: str
    """The origin names the row's place, for messages."""
    cells: list[str]
    is_hidden: bool = False
    spanned_lines: Sequence[list[str]] = ()
    """If a quoted cell runs over several lines, these are their cells as they would be without any quoting."""


Rows = Iterator[TableRow]


def read_text(file: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Raises InputError if that fails."""
    try:
        _require_small(file, file.stat().st_size)
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as such; a spreadsheet calls that 'CSV UTF-8'.") from None
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def readings(file: Path) -> Iterator[Rows]:
    """Return the tables that the file may hold: one for each sheet, or for each separator."""
    if file.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a kind of workbook that is not read. Save it as .xlsx, or as 'CSV UTF-8'.")
    if file.suffix.lower() in WORKBOOKS:
        return _sheets(file)
    text = read_text(file)
    return (_text_rows(file, text, separator) for separator in ",;\t|")


def _text_rows(file: Path, text: str, separator: str) -> Rows:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            filled_lines = [line for line in lines[start : reader.line_num] if line.strip()]
            spanned_lines = []
            if len(filled_lines) > 1:
                _require_closed_quotes(filled_lines, separator)
                spanned_lines = [[cell.strip('" \t\n') for cell in line.split(separator)] for line in filled_lines]
            yield TableRow(f"{file}, line {start + 1}", [cell.strip() for cell in cells], spanned_lines=spanned_lines)
            start = reader.line_num
    except csv.Error:
        raise InputError(f"{file}, line {start + 1}: {OPEN_QUOTE}.") from None


def _require_closed_quotes(lines: Sequence[str], separator: str) -> None:
    """Raise csv.Error unless each quoted cell in these lines ends with its quotation mark, or with spaces after it."""
    spaces_after_quote = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    trimmed_lines = [spaces_after_quote.sub("", line) for line in lines]
    list(csv.reader(trimmed_lines, delimiter=separator, skipinitialspace=True, strict=True))


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGED as error:
        raise InputError(
            f"{file} is no Excel workbook, is damaged, or has a password ({error}). Save it again as .xlsx."
        ) from None


def _sheets(file: Path) -> Iterator[Rows]:
    import openpyxl

    with _refusing_damage(file):
        with zipfile.ZipFile(file) as archive:
            _require_small(file, sum(part.file_size for part in archive.infolist()))
        workbook = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
    return (_sheet_rows(file, sheet) for sheet in workbook.worksheets)


def _sheet_rows(file: Path, sheet: Any) -> Rows:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be dropped
    with _refusing_damage(file):
        hidden = _hidden_rows(sheet)
        for number, cells in enumerate(sheet.iter_rows(), 1):
            origin = f"{file}, sheet {sheet.title!r}, row {number}"
            yield TableRow(origin, list(map(_cell_text, cells[:MAX_COLUMNS])), number in hidden)


def _hidden_rows(sheet: Any) -> set[int]:
    """Read the hidden rows' numbers from the XML. openpyxl tells them only if it holds every cell in memory."""
    hidden = set()
    number = 0
    with sheet._get_source() as xml:
        for _, element in ElementTree.iterparse(xml):
            if element.tag == ROW_ELEMENT:
                number = int(element.get("r", number + 1))
                if element.get("hidden") in ("1", "true"):
                    hidden.add(number)
                element.clear()
    return hidden


def _cell_text(cell: Any) -> str:
    if type(cell.value) in (int, float) and float(cell.value).is_integer():
        # The format 000 shows 7 as 007.
        number_format = cell.number_format or ""
        width = len(number_format) if set(number_format) == {"0"} else 1
        return f"{int(cell.value):0{width}}"
    is_error = cell.data_type == "e"
    if cell.value is None or is_error:
        return ""
    return str(cell.value).strip()


def _require_small(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file} holds over {MAX_BYTES:,} bytes, which is more than any list of a cohort needs.")
