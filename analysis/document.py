"""A report as one page that needs nothing else, with its tables and figures as files beside it."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from analysis.figures import style
from analysis.tables import Table


@dataclass(frozen=True)
class Picture:
    """A picture is drawn only when it is encoded, so that it gets the report's style."""

    name: str
    caption: str
    draw: Callable[[], Figure | Image.Image]

    def encoded(self, *formats: str, dpi: int = 110) -> list[bytes]:
        """Draw the picture once, and return it in each of the formats."""
        files = [io.BytesIO() for _ in formats]
        with style():
            drawn = self.draw()
            for file, kind in zip(files, formats, strict=True):
                if isinstance(drawn, Figure):
                    drawn.savefig(file, format=kind, dpi=dpi)
                else:
                    drawn.save(file, kind, quality=95)
        return [file.getvalue() for file in files]


@dataclass(frozen=True)
class Code:
    text: str


Block = str | Table | Picture | Code


@dataclass(frozen=True)
class Document:
    title: str
    answer: str
    sections: Sequence[tuple[str, Sequence[Block]]]

    def html(self) -> str:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("analysis", "."), autoescape=True)
        templates.filters["kind"] = lambda block: type(block).__name__
        templates.filters["base64"] = lambda picture: base64.b64encode(*picture.encoded("png")).decode()
        sections = [(heading, blocks) for heading, blocks in self.sections if blocks]
        return templates.get_template("report.html").render(title=self.title, answer=self.answer, sections=sections)

    def files(self) -> dict[Path, bytes]:
        """Return the page, and each table and figure as files, by relative path."""
        files = {Path("index.html"): self.html().encode()}
        for block in (block for _, blocks in self.sections for block in blocks):
            if isinstance(block, Table):
                files[Path("tables", f"{block.name}.csv")] = block.csv().encode()
                files[Path("tables", f"{block.name}.tex")] = block.latex().encode()
            elif isinstance(block, Picture):
                for kind, content in zip(("png", "pdf"), block.encoded("png", "pdf", dpi=300), strict=True):
                    files[Path("figures", f"{block.name}.{kind}")] = content
        return files
