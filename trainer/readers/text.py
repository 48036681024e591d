"""A file of separated values: its first lines, and its rows parsed a block at a time."""

import csv
import gzip
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from ..recording import Integers
from .notation import NUMBER, Notation, texts
from .sheet import Column, Sheet, distinct

LONGEST_PREAMBLE = 500  # lines
BLOCK_CHARACTERS = 2**21
BLANK = ' \t\n,;|"'
UNDECODED = re.compile(r"\\x[89a-f][0-9a-f]")
MISSING = ["", "nan", "NaN", "NA", "N/A", "#N/A"]
OPEN_QUOTE = re.compile(r'([^"]*"[^"]*")*([^"]*[\t;|,])? *"[^"]*')
NO_ROWS = "there are no rows of numbers. Save it as CSV, a row for each sample."
NO_MARK = "\1"  # as pandas' decimal mark, it leaves every cell with a point or a comma as text


@dataclass(frozen=True)
class Rows:
    """The body of a table, whose columns have no names yet."""

    columns: list[Column]
    lines: Integers
    notation: Notation
    whole: bool  # whether they end with the file

    @cached_property
    def width(self) -> int:
        """Without the empty columns at the right."""
        filled = (n for n in range(len(self.columns), 0, -1) if pd.notna(self.columns[n - 1]).any())
        return next(filled, 0)

    def sheet(self, names: list[str]) -> Sheet:
        """Columns with no name go by their position, unless they are empty."""
        given = [*names, *[""] * len(self.columns)][: len(self.columns)]
        titles = distinct(given) if names else map(str, range(1, len(given) + 1))
        each = zip(titles, given, self.columns, strict=True)
        named = {title: column for title, name, column in each if name or pd.notna(column).any()}
        return Sheet(named, lines=self.lines, notation=self.notation)


@dataclass(frozen=True)
class Text:
    """The first lines of a file that are not blank, with their numbers."""

    path: Path
    lines: list[str]
    numbers: list[int]
    separator: str

    @classmethod
    def read(cls, path: Path) -> Text:
        with _open(path) as file:
            filled = ((n, line.rstrip("\n")) for n, line in enumerate(file, 1) if line.strip(BLANK))
            head = _unwrapped(dict(islice(filled, 2 * LONGEST_PREAMBLE + 50)))
        lines = list(head.values())
        if not lines:
            raise InputError("the file is empty. Export it again.")
        if "\0" in lines[0]:
            raise InputError("this is not UTF-8 text. Save it as CSV UTF-8.")
        separator = _separator(lines[len(lines) // 2 :][:25])
        return cls(path, _tidied(lines, separator), list(head), separator)

    def cells(self, index: int) -> list[str]:
        """A line's cells, without the empty ones at its end."""
        if index >= len(self.lines):
            raise InputError(NO_ROWS)
        line = unicodedata.normalize("NFC", self.lines[index]).replace("\xa0", " ")
        cells = [cell.strip() for cell in next(self._split([line]))]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def index(self, pattern: str, start: int = 0) -> int | None:
        """The first line of the preamble that starts with the pattern."""
        found = _first(pattern, self.lines[start:LONGEST_PREAMBLE])
        return None if found is None else start + found

    def first_numbers(self, index: int) -> int:
        """The first line from `index` on that holds a number."""
        while not any(map(NUMBER.fullmatch, self.cells(index))):
            index += 1
        return index

    def rows(self, first: int, until: str | None = None, kept: int | None = None) -> Rows:
        """Parse from the line `first` to one that starts with `until`.

        Every row must have the same number of cells, or else at least the `kept` that are read.
        """
        notation = Notation("," if self.separator == ";" else ".")
        notation.learn(chain.from_iterable(self._split(self.lines[first:][:8])))
        return self._rows(first, until, kept, notation)

    def _rows(self, first: int, until: str | None, kept: int | None, notation: Notation) -> Rows:
        width, parts, lines, end = kept, [], [], None
        for rows, numbers in self._blocks(first):
            if until:
                end = _first(until, rows)
                rows, numbers = rows[:end], numbers[:end]
            if rows:
                body = "".join(rows)
                widths = self._widths(rows, quoted='"' in body)
                width = width or int(np.bincount(widths, widths > 0).argmax()) or 1
                _require_width(np.minimum(widths, kept) if kept else widths, width, numbers)
                _require_text(body, numbers)
                parts.append(self._parse(body, width, notation))
                lines.append(numbers)
                if not notation.decimal:
                    notation.learn(chain.from_iterable(map(texts, parts[-1])))
                    if notation.decimal:  # so pandas can now read what it has left as text
                        parts.clear()
                        return self._rows(first, until, kept, notation)
            if end is not None:
                break
        if not parts:
            raise InputError(NO_ROWS)
        # Each column's parts are let go as they are joined.
        columns = [np.concatenate([part.pop(0) for part in parts]) for _ in range(len(parts[0]))]
        return Rows(columns, np.concatenate(lines), notation, whole=end is None)

    def _blocks(self, first: int) -> Iterator[tuple[list[str], Integers]]:
        number = self.numbers[first]
        with _open(self.path) as file:
            for _ in range(number - 1):
                next(file)
            while lines := file.readlines(BLOCK_CHARACTERS):
                filled = [bool(line.lstrip(BLANK)) for line in lines]
                rows = _tidied(list(compress(lines, filled)), self.separator)
                yield rows, number + np.flatnonzero(filled)
                number += len(lines)

    def _split(self, rows: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(rows, delimiter=self.separator, skipinitialspace=True)

    def _widths(self, rows: list[str], quoted: bool) -> Integers:
        """The cells in each row, or 0 where a quote is left open."""
        if not quoted:
            return np.array([row.count(self.separator) + 1 for row in rows])
        # Each row is split alone, so that an open quote keeps the line's end in its last cell.
        each = (next(self._split([row.rstrip("\n") + "\n"])) for row in rows)
        return np.array([0 if cells[-1].endswith("\n") else len(cells) for cells in each])

    def _parse(self, body: str, width: int, notation: Notation) -> list[Column]:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=self.separator,
            decimal=max(notation.decimal, key=notation.decimal.__getitem__, default=NO_MARK),
            header=None,
            usecols=range(width),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=MISSING,
            low_memory=False,
        )
        return [column.to_numpy() for _, column in frame.items()]


def _open(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace")


def _unwrapped(lines: dict[int, str]) -> dict[int, str]:
    """Join the lines of a heading that a spreadsheet has wrapped."""
    joined: dict[int, str] = {}
    start = 0
    for number, line in lines.items():
        if start and OPEN_QUOTE.fullmatch(joined[start]):
            joined[start] += " " + line
        else:
            joined[number], start = line, number if line.count('"') % 2 else 0
    return lines if start and OPEN_QUOTE.fullmatch(joined[start]) else joined


def _first(pattern: str, lines: list[str]) -> int | None:
    starts = map(re.compile(pattern, re.IGNORECASE).match, lines)
    return next(compress(range(len(lines)), starts), None)


def _require_width(widths: Integers, width: int, numbers: Integers) -> None:
    for row in np.flatnonzero(widths != width):
        fault = f"{widths[row]} cells, not {width}" if widths[row] else "an open quote"
        raise InputError(f"line {numbers[row]} has {fault}. Correct or remove it.")


def _require_text(body: str, numbers: Integers) -> None:
    """In a label, an undecoded byte would make another class. At a NUL, pandas ends the cell."""
    undecoded = "\\" in body and UNDECODED.search(body)
    if (place := undecoded.start() if undecoded else body.find("\0")) >= 0:
        line = numbers[body.count("\n", 0, place)]
        raise InputError(f"line {line} is not UTF-8 text. Save it as CSV UTF-8.")


def _separator(rows: list[str]) -> str:
    rows = [re.sub(r'"[^"]*"', "", row) for row in rows]
    spaced = any(re.search(r"\d,\d+ +-?\d+,\d", row) for row in rows)  # with decimal commas
    for separator in "\t;|" if spaced else "\t;|,":
        if sum(separator in row for row in rows) > len(rows) / 2:
            return separator
    return " "


def _tidied(lines: list[str], separator: str) -> list[str]:
    return [" ".join(line.split()) + "\n" for line in lines] if separator == " " else lines
