"""Images listed in a table with the columns `path`, `patient` and `grade`, and perhaps `split`."""

import csv
import io
from pathlib import Path

from search_spaces.errors import InputError, listing
from study.data.folders import TEST_FOLDER
from study.data.rows import MAX_IMAGES, Listed

COLUMNS = ("path", "patient", "grade", "split")
HEADER_WITHIN = 50
MAX_BYTES = 1_000_000_000


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES:,} bytes, which is more than any list of a cohort needs.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as such; a spreadsheet calls that 'CSV UTF-8'.") from None
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def list_manifest(file: Path) -> list[Listed]:
    """Paths are relative to the manifest. Every cell is text, so an id keeps its leading zeros."""
    text = read_text(file)
    separator, header_line, header = _find_header(file, text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    images, faults = [], []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num <= header_line or not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            origin, row = f"{file}, line {reader.line_num}", dict(zip(header, cells, strict=False))
            if any(cells[len(header) :]):
                faults.append(f"{origin}: more cells than headings; quote any value that holds a {separator!r}")
            elif empty := [name for name in COLUMNS[:3] if name in header and not row.get(name)]:
                faults.append(f"{origin}: no {' or '.join(empty)}")
            else:
                image = file.parent / row["path"].replace("\\", "/")
                test = bool(TEST_FOLDER.fullmatch(row.get("split", "")))
                images.append(Listed(image, row["grade"], row.get("patient"), test, origin))
            if reader.line_num > MAX_IMAGES:
                raise InputError(f"{file} has more than {MAX_IMAGES:,} rows, the most that a study takes.")
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Look for a quotation mark left open.") from None
    if faults:
        raise InputError(f"Complete or remove these rows:{listing(faults)}")
    return images


def _find_header(file: Path, text: str) -> tuple[str, int, list[str]]:
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if "path" in header and "grade" in header:
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InputError(f"{file}, line {number}: two columns are called {twice[0]!r}. Rename one.")
                return separator, number, header
    raise InputError(f"{file} has no header row with the columns path, patient and grade. Name them so.")
