"""Numbers as text: decimal points or commas, and marks between thousands."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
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

    def learn(self, cells: Iterable[object]) -> None:
        for cell in (cell.strip() for cell in cells if isinstance(cell, str)):
            if not DOUBTFUL.fullmatch(cell) and (
                found := GROUPED.fullmatch(cell) or FRACTION.fullmatch(cell)
            ):
                self.decimal.update(found["decimal"] or "")
                self.thousands.update(found.groupdict().get("mark", ""))

    def read(self, column: NDArray[Any], given: Decimal | None = None) -> NDArray[Any]:
        """The column's values, with NaN for what is no number. What is in doubt is a fraction."""
        if not is_text(column):
            return column
        thousands = {".", ","} - {MARKS[given]} if given else self.thousands - set(self.decimal)
        codes, cells = pd.factorize(column, use_na_sentinel=False)
        plain = [_plain(cell, thousands) if isinstance(cell, str) else cell for cell in cells]
        return pd.to_numeric(pd.Series(plain), errors="coerce").to_numpy(np.float64)[codes]

    def doubt(self, column: NDArray[Any]) -> tuple[str, bool] | None:
        """A cell that could be read two ways, and whether a fraction is the ordinary reading.

        It is if the mark is the usual one and every value has it, as volts around 1.650 do.
        """
        proved = set(self.decimal) ^ self.thousands
        cells = pd.unique(column) if is_text(column) else []
        found = [DOUBTFUL.fullmatch(str(cell).strip()) for cell in cells if isinstance(cell, str)]
        doubtful = [cell for cell in found if cell and cell["mark"] not in proved]
        if not doubtful:
            return None
        everywhere = len(doubtful) == np.count_nonzero(self.read(np.asarray(cells)))
        usual = not proved and all(cell["mark"] == self.usual for cell in doubtful)
        return doubtful[0][0], everywhere and usual


def is_text(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "OU"


def _plain(cell: str, thousands: set[str]) -> str:
    cell = cell.strip()
    if (found := GROUPED.fullmatch(cell)) and (
        found["mark"] in thousands or not DOUBTFUL.fullmatch(cell)
    ):
        cell = cell.replace(found["mark"], "")
    return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
