"""Small JSON files that are replaced whole, so that a reader or a crash never meets half of one."""

import json
import os
import uuid
from pathlib import Path
from typing import Any


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def write_json(file: Path, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}")
    partial.write_text(json.dumps(content, indent=1), encoding="utf-8")
    flush(partial)
    partial.replace(file)


def flush(file: Path) -> None:
    """Wait until the file is on disk. Otherwise a power cut can keep its new name and lose its content."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
