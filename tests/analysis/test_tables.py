import re

import pytest

from analysis.tables import PAGE_ROWS, Table


@pytest.mark.parametrize(("count", "pages"), [(1, 1), (PAGE_ROWS, 1), (PAGE_ROWS + 1, 2), (3 * PAGE_ROWS, 3)])
def test_a_long_latex_table_spans_pages_with_every_row_once(count, pages):
    latex = Table("long", "Scores", [{"number": number, "qwk": 0.5} for number in range(count)]).latex()
    assert re.findall(r"^(\d+) & 0.500", latex, re.MULTILINE) == [str(number) for number in range(count)]
    assert re.findall(r"\\caption\{(.*)\}", latex) == ["Scores"] + ["Continued."] * (pages - 1)
    assert latex.count("number & qwk") == latex.count(r"\end{table}") == pages
