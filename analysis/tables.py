"""Tables of findings as text, CSV and LaTeX. Whatever a name contains, it stays text."""

import csv
import io
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd  # otherwise only for CSV, so that the quick commands can print tables without it

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, LaTeX would take it for the option of the line break before
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}
FITTING = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
PAGE_ROWS = 30  # the longtable package would break by itself, but cannot be shrunk
SPREAD = " sd"


@dataclass(frozen=True)
class Table:
    """A column `NAME sd` is shown within the column NAME, as mean ± deviation. The CSV keeps every digit."""

    name: str
    caption: str
    rows: list[dict[str, Any]]
    is_folded: bool = False
    """Whether it is detail, which the page shows only on request."""

    def headings(self) -> list[str]:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        return [name for name in names if not (name.endswith(SPREAD) and name.removesuffix(SPREAD) in names)]

    def cells(self, missing: str = "") -> list[list[str]]:
        def cell(row: dict[str, Any], name: str) -> str:
            text = shown(row.get(name), missing=missing)
            deviation = row.get(name + SPREAD)
            return text if deviation is None else f"{text} ± {shown(deviation)}"

        headings = self.headings()
        return [[cell(row, name) for name in headings] for row in self.rows]

    def csv(self) -> str:
        import pandas as pd

        return to_csv(pd.DataFrame(self.rows, dtype=object))

    def latex(self) -> str:
        """Return LaTeX that needs booktabs and graphicx. A wide table shrinks to fit, and a long one spans pages."""
        # pandas' `to_latex` does neither, and leaves < > | [ * and ± unescaped.
        escapes = str.maketrans(LATEX)

        def line(cells: list[str]) -> str:
            return " & ".join(cell.translate(escapes) for cell in cells) + r" \\"

        head = line(self.headings())
        body = [line(row) for row in self.cells()]
        alignment = "l" + "r" * (len(self.headings()) - 1)
        lines = []
        for start in range(0, max(1, len(body)), PAGE_ROWS):
            caption = "Continued." if start else self.caption.translate(escapes)
            if start:
                lines += [r"\clearpage", r"\addtocounter{table}{-1}"]
            lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", FITTING]
            lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule"]
            lines += [*body[start : start + PAGE_ROWS], r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
        return "\n".join([*lines, ""])


def shown(value: Any, precision: str = ".3f", missing: str = "") -> str:
    """Return a value as people read it. A float has the format `precision`, or no decimals from 1000 up."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return missing
    if isinstance(value, float):
        return format(value, ".0f" if abs(value) >= 1000 else precision)
    return str(value)


def to_csv(table: "pd.DataFrame") -> str:
    """Return CSV in which text that a spreadsheet would run as a formula has the apostrophe that marks it as text."""
    import pandas as pd

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) else value
        return "" if pd.isna(value) is True else value

    # pandas' `to_csv` has no hook for each cell, and `DataFrame.map` would turn whole numbers beside a gap into floats.
    text = io.StringIO()
    csv.writer(text).writerows([list(map(cell, row)) for row in [table.columns, *table.itertuples(index=False)]])
    return text.getvalue().replace("\r\n", "\n")
