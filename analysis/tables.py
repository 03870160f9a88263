"""Tables of findings as text, CSV and LaTeX. Whatever a name contains, it stays text."""

import csv
import io
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEX = {own: f"\\{own}" for own in "&%$#_{}"} | {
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
    """Detail, which the page shows on request."""

    def headings(self) -> list[str]:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        return [name for name in names if not (name.endswith(SPREAD) and name.removesuffix(SPREAD) in names)]

    def cells(self) -> list[list[str]]:
        def cell(row: dict[str, Any], name: str) -> str:
            spread = row.get(name + SPREAD)
            return shown(row.get(name)) + ("" if spread is None else f" ± {shown(spread)}")

        return [[cell(row, name) for name in self.headings()] for row in self.rows]

    def csv(self) -> str:
        return to_csv(pd.DataFrame(self.rows, dtype=object))

    def latex(self) -> str:
        """Needs the packages booktabs and graphicx. A wide table shrinks to fit, and a long one goes on over pages."""
        escapes = str.maketrans(LATEX)
        head, *body = (
            " & ".join(own.translate(escapes) for own in row) + r" \\" for row in [self.headings(), *self.cells()]
        )
        caption, columns = self.caption.translate(escapes), "l" + "r" * (len(self.headings()) - 1)
        lines = []
        for start in range(0, max(1, len(body)), PAGE_ROWS):
            lines += [r"\clearpage", r"\addtocounter{table}{-1}"] if start else []
            lines += [r"\begin{table}", r"\centering", rf"\caption{{{'Continued.' if start else caption}}}", FITTING]
            lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule"]
            lines += [*body[start : start + PAGE_ROWS], r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
        return "\n".join([*lines, ""])


def shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return "" if value is None else str(value)


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) else value
        return "" if pd.isna(value) is True else value

    text = io.StringIO()
    csv.writer(text).writerows([list(map(cell, row)) for row in [table.columns, *table.itertuples(index=False)]])
    return text.getvalue().replace("\r\n", "\n")
