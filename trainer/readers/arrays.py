"""NumPy and MATLAB files. A matrix `emg` gives the columns `emg 1`, `emg 2` and so on."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from .sheet import LABEL, REPETITION, Column, Sheet, matching

FACTS = {
    "rate": r"fs|sfreq|srate|frequency|(sampl(e|ing)_?)?rate",
    "label": LABEL,
    "repetition": REPETITION,
    "subject": "subject",
    "session": "session",
}


def read_numpy(path: Path) -> Iterator[Sheet]:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        yield sheet_of({"emg": loaded})
    else:
        with loaded:
            yield sheet_of(loaded)


def read_mat(path: Path) -> Iterator[Sheet]:
    yield sheet_of(load_mat(path))


def load_mat(path: Path) -> dict[str, Any]:
    """The variables of any version of MAT file. A table comes as a data frame."""
    from matio import load_from_mat

    return {name: v for name, v in load_from_mat(str(path)).items() if not name.startswith("__")}


def split_columns(name: str, matrix: Column) -> dict[str, Column]:
    return {f"{name} {position}": column for position, column in enumerate(matrix.T, 1)}


def sheet_of(variables: Mapping[str, Any]) -> Sheet:
    sheet, vectors, seen = Sheet({}), {}, set()
    for name, value in _flattened(variables):
        if name in seen:
            raise InputError(f"two tables or structs hold {name!r}. Save one recording to a file.")
        seen.add(name)
        array = np.squeeze(value)
        if array.ndim == 0:
            sheet.facts |= {
                k: array.item() for k, usual in FACTS.items() if matching(usual, [name])
            }
        elif array.ndim == 1:
            vectors[name] = array
        elif array.ndim == 2:  # time is the longer axis
            sheet.columns |= split_columns(name, max(array, array.T, key=len))
        elif matching(r"x|data|.*emg.*", [name]):
            raise InputError(f"{name!r} has {array.ndim} axes. Save it as samples by channels.")
        else:
            sheet.notes.append(f"not read: {name}, which has {array.ndim} axes")
    sheet.columns |= vectors
    longest = max(map(len, sheet.columns.values()), default=0)
    for name, column in list(sheet.columns.items()):
        if len(column) < longest and not matching(f"{LABEL}|{REPETITION}|.*emg.*", [name]):
            del sheet.columns[name]
            sheet.notes.append(f"not read: {name}, which is shorter than the signal")
    return sheet


def _flattened(variables: Mapping[str, Any]) -> Iterator[tuple[str, Column]]:
    """Lift the columns of tables and the fields of single structs to the top."""
    for name, value in variables.items():
        if isinstance(value, pd.DataFrame):
            yield from ((str(title), value[title].to_numpy()) for title in value)
        elif (array := np.asarray(value)).dtype.names:
            fields = array.flat[0] if array.size == 1 else array
            yield from _flattened({title: fields[title] for title in array.dtype.names})
        else:
            yield name, array
