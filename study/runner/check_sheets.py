"""Sheets of real images, for a user to look at before a study. They stay out of MLflow and the report."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from analysis.pictures import CHECK_SHEET, as_png, column_sheet
from study.workspace.files import replacing
from study.workspace.layout import Workspace
from study.workspace.outputs import write_output


def save_check_sheet(
    columns: Mapping[str, np.ndarray], title: str, workspace: Workspace, name: str, chosen: Path | None = None
) -> str | None:
    """Write the sheet to the `chosen` file, or else into the workspace. Returns where it is, if it could be written."""
    content = as_png(column_sheet(columns, title), Comment=CHECK_SHEET)
    if chosen:
        write_output(chosen, content)
        return str(chosen)
    file = workspace.root / ".checks" / name  # hidden, so that it is not taken for data where that lies around it
    try:
        with replacing(file) as partial:
            partial.write_bytes(content)
    except OSError:
        return None  # a workspace may be read-only
    return str(file)
