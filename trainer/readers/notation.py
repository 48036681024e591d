"""Numbers as text: decimal points or commas, and marks between thousands."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Decimal = Literal["point", "comma"]

MARKS = {"point": ".", "comma": ","}
SIGN, SPACER = "[-+\N{MINUS SIGN}]?", "[ '\u2019\xa0\u202f]"
NUMBER = re.compile(
    rf"{SIGN}((\d([\d.,]|{SPACER}\d{{3}})*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE
)
DOUBTFUL = re.compile(rf"{SIGN}[1-9]\d{{0,2}}(?P<mark>[.,])\d{{3}}")  # 1,234 may be either
GROUPED = re.compile(
    rf"{SIGN}[1-9]\d{{0,2}}(?P<mark>[.,]|{SPACER})\d{{3}}((?P=mark)\d{{3}})*"
    r"((?!(?P=mark))(?P<decimal>[.,])\d+)?"
)
FRACTION = re.compile(rf"{SIGN}\d*(?P<decimal>[.,])\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Notation:
    """What a file's cells have proved of its marks, as 0,5 and 1,234.5 do."""

    usual: str = "."  # the decimal mark that goes with the file's separator
    decimal: Counter[str] = field(default_factory=Counter)
    thousands: set[str] = field(default_factory=set)

    def learn(self, cells: Iterable[str]) -> None:
        for cell in map(str.strip, cells):
            if not DOUBTFUL.fullmatch(cell) and (
                found := GROUPED.fullmatch(cell) or FRACTION.fullmatch(cell)
            ):
                self.decimal.update(found["decimal"] or "")
                self.thousands.update(found.groupdict().get("mark", ""))

    def read(self, column: NDArray[Any], given: Decimal | None = None) -> NDArray[Any]:
        """The column's values, with NaN for what is no number. What is in doubt is a fraction."""
        if not _holds_text(column):
            return column
        thousands = {".", ","} - {MARKS[given]} if given else self.thousands - set(self.decimal)
        written = _are_text(column)
        codes, cells = pd.factorize(column[written])
        plain = pd.Series([_plain(cell, thousands) for cell in cells], dtype=object)
        values = np.empty(len(column))
        values[written] = pd.to_numeric(plain, errors="coerce").to_numpy(np.float64)[codes]
        values[~written] = column[~written]
        return values

    def doubt(self, column: NDArray[Any]) -> tuple[str, bool] | None:
        """A cell that could be read two ways, and whether a fraction is the ordinary reading.

        It is if the mark is the usual one and every value has it, as volts around 1.650 do.
        """
        proved = set(self.decimal) ^ self.thousands
        cells = texts(column)
        found = map(DOUBTFUL.fullmatch, map(str.strip, cells))
        doubtful = [cell for cell in found if cell and cell["mark"] not in proved]
        if not doubtful:
            return None
        unmarked = np.count_nonzero(self.read(column[~_are_text(column)]))
        everywhere = not unmarked and len(doubtful) == np.count_nonzero(self.read(np.array(cells)))
        usual = not proved and all(cell["mark"] == self.usual for cell in doubtful)
        return doubtful[0][0], everywhere and usual


def _holds_text(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "OU"


def texts(column: NDArray[Any]) -> list[str]:
    """Each different cell that the parser has left as text."""
    return list(pd.unique(column[_are_text(column)])) if _holds_text(column) else []


def _are_text(column: NDArray[Any]) -> NDArray[np.bool_]:
    return np.fromiter(map(isinstance, column, repeat(str)), bool, len(column))


def _plain(cell: str, thousands: set[str]) -> str:
    cell = cell.strip()
    if (found := GROUPED.fullmatch(cell)) and (
        found["mark"] in thousands or not DOUBTFUL.fullmatch(cell)
    ):
        cell = cell.replace(found["mark"], "")
    return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
