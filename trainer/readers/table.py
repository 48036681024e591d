"""CSV and TSV as people save them: any separator, with or without a title and a header."""

import csv
import gzip
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from liteemg.common.errors import InputError

from .sheet import Column, Sheet, distinct

NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
UNIT = re.compile(r"[(\[]?(m?s|sec|[m\xb5\u03bcu]?v|g|counts?|a\.?u\.?|-|)[)\]]?", re.IGNORECASE)
COMMENT = re.compile(r"%|#(?![A-Z]+[/!?])")  # but not a spreadsheet's #DIV/0!
UNDECODED = re.compile(r"\\x[89a-f][0-9a-f]")
LONGEST_PREAMBLE = 500


@dataclass(frozen=True)
class Text:
    """The lines of a file that are not blank, with their numbers."""

    lines: list[str]
    numbers: list[int]
    separator: str

    @classmethod
    def read(cls, path: Path) -> "Text":
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
            kept = {
                n: line.rstrip("\n") for n, line in enumerate(file, 1) if line.strip(' \t\n,;|"')
            }
        lines = list(kept.values())
        if not lines:
            raise InputError("the file is empty. Export it again.")
        if "\0" in lines[0]:
            raise InputError("this is not UTF-8 text. Save it as CSV UTF-8.")
        late = [re.sub(r'"[^"]*"', "", line) for line in lines[len(lines) // 2 :][:25]]
        for separator in "\t;|,":
            decimal = separator == "," and any(re.search(r"\d,\d+ +-?\d+,\d", s) for s in late)
            if sum(separator in line for line in late) > len(late) / 2 and not decimal:
                return cls(lines, list(kept), separator)
        return cls([re.sub(r"\s+", " ", line.strip()) for line in lines], list(kept), " ")

    def cells(self, index: int) -> list[str]:
        """A line's cells, without the empty ones at its end."""
        row = csv.reader([self.lines[index]], delimiter=self.separator, skipinitialspace=True)
        cells = [cell.strip() for cell in next(row)]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def index(self, pattern: str) -> int | None:
        """The first line of the preamble that starts with the pattern."""
        lines = enumerate(self.lines[:LONGEST_PREAMBLE])
        return next((n for n, line in lines if re.match(pattern, line, re.IGNORECASE)), None)

    def columns(self, first: int, last: int | None = None) -> list[Column]:
        """Parse the rows from `first` on, each of which must have the same number of cells."""
        rows = self.lines[first:last]
        if not rows:
            raise InputError("there are no rows of numbers. Export the file again.")
        reader = csv.reader(rows, delimiter=self.separator, skipinitialspace=True)
        widths = {}
        for cells in reader:
            widths[reader.line_num - 1] = len(cells)
        width = Counter(widths.values()).most_common(1)[0][0]
        for row in range(len(rows)):
            if widths.get(row) != width:
                fault = f"{widths[row]} cells, not {width}" if row in widths else "an open quote"
                raise InputError(
                    f"line {self.numbers[first + row]} has {fault}. Correct or remove it."
                )
        body = "\n".join(rows)
        if escaped := UNDECODED.search(body):  # in a label, it would make another class
            line = self.numbers[first + body.count("\n", 0, escaped.start())]
            raise InputError(f"line {line} is not UTF-8 text. Save it as CSV UTF-8.")
        frame = pd.read_csv(
            io.StringIO(body),
            sep=self.separator,
            header=None,
            dtype=object if self.separator == ";" else None,  # where 1.234 may be a count
            skipinitialspace=True,
            keep_default_na=False,
            na_values=["", "nan", "NaN", "NA", "N/A", "#N/A"],
            low_memory=False,
        )
        return [frame[name].to_numpy() for name in frame]

    def sheet(self, names: list[str], first: int, last: int | None = None) -> Sheet:
        return Sheet(_named(names, self.columns(first, last)), lines=self.numbers[first:last])


def _named(names: list[str], columns: list[Column]) -> dict[str, Column]:
    """Columns with no name go by their position, unless they are empty."""
    given = [*names, *[""] * len(columns)][: len(columns)]
    titles = distinct(given) if names else map(str, range(1, len(given) + 1))
    each = zip(titles, given, columns, strict=True)
    return {title: column for title, name, column in each if name or pd.notna(column).any()}


def read_table(text: Text) -> Sheet:
    first = _first_row(text)
    above = [text.cells(index) for index in range(first)]
    if len(above) > 1 and all(UNIT.fullmatch(cell) for cell in above[-1]):
        above.pop()
    names = above[-1] if above else []
    columns = text.columns(first)
    width = max(n for n, column in enumerate(columns, 1) if pd.notna(column).any())
    if len(names) == 1 and width == 2 and text.separator == ",":
        raise InputError("one name heads two columns. If the commas are decimal, save with points.")
    if len(names) == 1 < width or (len(names) != width and names and COMMENT.match(names[0])):
        names = []  # a title or a comment
    if names and not width <= len(names) <= len(columns):
        raise InputError(
            f"line {text.numbers[len(above) - 1]} has {len(names)} names for {width} columns. "
            "Name every column, or remove the line."
        )
    names = [name.lstrip("#% ") for name in names]
    if names and not names[0]:
        names[0] = "index"  # the row numbers of pandas or R
    return Sheet(_named(names, columns), lines=text.numbers[first:])


def _first_row(text: Text) -> int:
    """The first line that looks like the middle of the file, even a damaged one."""

    def numeric(cells: list[str]) -> list[str]:
        return [cell for cell in cells if NUMBER.fullmatch(cell)]

    middle = map(text.cells, range(len(text.lines) // 2, len(text.lines))[:25])
    usual, width = max((len(numeric(cells)), len(cells)) for cells in middle)
    for index in range(len(text.lines))[:LONGEST_PREAMBLE]:
        cells = text.cells(index)
        found, count = numeric(cells), len(numeric(cells))
        counting = any(found == [str(n + first) for n in range(count)] for first in (0, 1))
        if COMMENT.match(text.lines[index]) or (counting and (count > 3 or 1 < count < usual)):
            continue  # channels may be named 0,1,2,3
        if count > usual / 2 or 1 < count == len(cells) or (count and len(cells) == width):
            return index
    raise InputError("there are no rows of numbers. Save it as CSV, a row for each sample.")
