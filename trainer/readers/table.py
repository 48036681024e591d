"""CSV and TSV as people save them: with or without a title, a header and a row of units."""

import re

import numpy as np

from liteemg.common.errors import InputError

from .notation import NUMBER
from .sheet import Sheet
from .text import LONGEST_PREAMBLE, NO_ROWS, Text

UNIT = re.compile(r"[(\[]?(m?s|sec|[m\xb5\u03bcu]?v|g|counts?|a\.?u\.?|-|)[)\]]?", re.IGNORECASE)
FAILED = re.compile(r"#?N/?A|#[A-Z]+(/0)?[!?]", re.IGNORECASE)  # where a number belongs
COMMENT = re.compile(r"%|#(?![A-Z]+[/!?])")  # but not a spreadsheet's #DIV/0!


def read_table(text: Text) -> Sheet:
    first = _first_row(text)
    above = [text.cells(index) for index in range(first)]
    if len(above) > 1 and all(UNIT.fullmatch(cell) for cell in above[-1]):
        above.pop()
    names = above[-1] if above else []
    rows = text.rows(first)
    width = rows.width
    if len(names) == 1 and width == 2 and text.separator == ",":
        raise InputError("one name heads two columns. If the commas are decimal, save with points.")
    if len(names) == 1 < width or (len(names) != width and names and COMMENT.match(names[0])):
        names = []  # a title or a comment
    if names and not width <= len(names) <= len(rows.columns):
        raise InputError(
            f"line {text.numbers[len(above) - 1]} has {len(names)} names for {width} columns. "
            "Name every column, or remove the line."
        )
    *before, last = rows.notation.read(rows.columns[0][-8:]).astype(float)
    if before and np.isfinite(before).all() and np.isnan(last):
        raise InputError(
            f"line {rows.lines[-1]} starts with no number (totals?). Correct or remove it."
        )
    names = [name.lstrip("#% ") for name in names]
    if names and not names[0]:
        names[0] = "index"  # the row numbers of pandas or R
    return rows.sheet(names)


def _first_row(text: Text) -> int:
    """The first line that looks like those further down, even a damaged one."""

    def numeric(cells: list[str]) -> list[str]:
        return [cell for cell in cells if NUMBER.fullmatch(cell) or FAILED.fullmatch(cell)]

    middle = range(len(text.lines) // 2, len(text.lines))[:25]
    usual, width = max((len(numeric(cells)), len(cells)) for cells in map(text.cells, middle))
    separators = text.lines[middle[0]].count(text.separator)
    sparse = None  # where rows of little more than a time begin; above names, they are a title
    for index, line in enumerate(text.lines[:LONGEST_PREAMBLE]):
        cells = text.cells(index)
        found = numeric(cells)
        count = len(found)
        counting = any(found == [str(n + first) for n in range(count)] for first in (0, 1))
        if COMMENT.match(line) or (counting and (count > 3 or 1 < count < usual)):
            sparse = None  # channels may be named 0,1,2,3
        elif count > usual / 2 or 1 < count == len(cells) or (count and len(cells) == width):
            return index if sparse is None else sparse
        elif count != len(cells) or line.count(text.separator) != separators:
            sparse = None
        elif sparse is None:
            sparse = index
    if sparse is None:
        raise InputError(NO_ROWS)
    return sparse
