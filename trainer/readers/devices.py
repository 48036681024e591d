"""The text exports of EMG systems, each known by its first lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, count, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from .notation import DOUBTFUL, NUMBER, Notation
from .sheet import BOOKKEEPING, Sheet, distinct, matching
from .table import read_table
from .text import Text

VICON_SECTIONS = r'"?(Trajectories|Model Outputs|Joints|Segments)\W*$'
VOLTS = r"[m\xb5\u03bcu]?V|volts?"
SLOWEST_RATE = 20  # Hz; below it, a stated 2,000 or 2.000 may well be thousands


def read(path: Path) -> Iterator[Sheet]:
    text = Text.read(path)
    for signature, reader in (
        (r'"?%OpenBCI', _openbci),
        (r'"?# OpenSignals', _opensignals),
        (r'"?Label: .* Sampling frequency', _delsys),
        (r'"?Application:.*Trigno Discover', _trigno_discover),
        (r'"?Devices"?\W*$', _vicon),
        (r"(?=.*\btime_units\b).*\bbegin_time\b", _noraxon),
    ):
        if (start := text.index(signature)) is not None:
            yield reader(text, start)
            return
    yield read_table(text)


def _number(text: str) -> float:
    found = NUMBER.search(text)
    cell = found[0].rstrip(",") if found else ""
    (value,) = Notation().read(np.array([cell]))
    if np.isnan(value):
        raise InputError(f"the header has no number in {text!r}. Export the file again.")
    if DOUBTFUL.fullmatch(cell) and 0 < value < SLOWEST_RATE:
        raise InputError(f"the header's {cell} could be thousands or decimals. Write it plainly.")
    return float(value)


def _stated(header: dict[str, str], key: str) -> float:
    values = [value for name, value in header.items() if name.strip().casefold() == key]
    if not values:
        raise InputError(f"the header does not state the {key}. Export the file again.")
    return _number(values[0])


def _openbci(text: Text, start: int) -> Sheet:
    first = text.first_numbers(start)
    header = dict(re.findall(r"%(.+?)=(.+)", "\n".join(text.lines[start:first])))
    channels = [f"EXG Channel {n}" for n in range(int(_stated(header, "number of channels")))]
    names = ["Sample Index", *channels]
    if (named := text.index(".*EXG Channel")) is not None:
        names = text.cells(named)
    elif not Notation().read(np.array(text.cells(first)[1:])).any():
        first = text.first_numbers(first + 1)  # version 5 has zeros where the names belong
    sheet = text.rows(first).sheet(names)
    sheet.signals, sheet.facts["rate"] = sheet.find(tuple(channels)), _stated(header, "sample rate")
    return sheet


def _opensignals(text: Text, start: int) -> Sheet:
    line = text.lines[start + 1]
    line = text.cells(start + 1)[0] if line.startswith('"') else line  # as a spreadsheet saves it
    devices = list(json.JSONDecoder().raw_decode(line.lstrip("# "))[0].values())
    names, sensors = [], []
    for device in sorted(devices, key=lambda device: device.get("position", 0)):
        names += device["column"]
        sensors += [""] * (len(device["column"]) - len(device["sensor"])) + device["sensor"]
    rows = text.rows(text.first_numbers(start + 2))
    if rows.width != len(names):
        raise InputError(
            f"the header has {len(names)} names for {rows.width} columns. Export the file again."
        )
    if not devices[0].get("convertedValues"):  # counts have no decimals
        rows.notation.thousands |= {".", ","} - set(rows.notation.decimal)
    sheet, kinds = rows.sheet(names), dict(zip(distinct(names), sensors, strict=True))
    emg = [name for name, kind in kinds.items() if kind.startswith("EMG")]
    sheet.signals = emg or [name for name, kind in kinds.items() if kind == "RAW"]
    if not sheet.signals:
        sheet.columns = {name: sheet.columns[name] for name, kind in kinds.items() if kind}
    sheet.facts["rate"] = devices[0]["sampling rate"]
    return sheet


def _delsys(text: Text, start: int) -> Sheet:
    header = text.index(r"(.*\W)?X ?\[s\]")
    if header is None:
        raise InputError("the line of column names, X[s],..., is missing. Export the file again.")
    preamble = "\n".join(text.lines[start:header])
    stated = re.findall(r"(?i)Label: (.*) Sampling frequency: (\S+)", preamble)
    cells, rows = text.cells(header), text.rows(text.first_numbers(header + 1))
    measured = [not matching(r"X ?\[s\]", [cell]) for cell in cells]
    names = list(compress(cells, measured))
    sheet = replace(rows, columns=list(compress(rows.columns, measured))).sheet(names)
    by_name = {name.casefold(): rate for name, rate in stated}
    rates = [by_name.get(name.casefold(), "") for name in names]
    return _at_own_rates(sheet, names, rates if any(rates) else [rate for _, rate in stated])


def _trigno_discover(text: Text, start: int) -> Sheet:
    """Version 1.4 has the rates in the names. Version 2 adds periods, and markers at the right."""
    row = text.index(r"(.*[\t;|,])?[ \"]*[-\d.,]+ Hz", start)
    header = row - 1 if row else text.index(r".*\([\d.,]+ ?Hz\)", start)
    if header is None:
        raise InputError("the line of sampling rates is missing. Export the file again.")
    cells = text.cells(header)
    rates = ["".join(re.findall(r"(?i)[-\d.,]+(?= ?Hz)", c)) for c in text.cells(row or header)]
    clocks = matching(".*time series.*", cells)
    sensed = [bool(rate) or cell in clocks for cell, rate in _pairs(cells, rates)]
    names = _qualified(text.cells(header - 2), cells, sensed)
    sheet = text.rows(text.first_numbers(header + 1), kept=len(names)).sheet(names)
    for name, (cell, rate) in zip(distinct(names), _pairs(cells, rates), strict=True):
        if cell in clocks:
            del sheet.columns[name]
        elif rate and matching("EMG.*", [cell]):
            sheet.signals.append(name)
    return _at_own_rates(sheet, names, rates)


def _vicon(text: Text, start: int) -> Sheet:
    header = text.index(r"(.*\W)?Sub ?Frame\b", start) or start + 3
    first, cells = text.first_numbers(header + 1), text.cells(header)
    units = text.cells(header + 1) if first > header + 1 else []
    last = len(units) or len(cells)  # a column past the last unit has been added
    sensed = [n < last and not matching(BOOKKEEPING, [cell]) for n, cell in enumerate(cells)]
    in_order = not any(matching("frame", cells[n:]) for n in compress(count(), sensed))
    names = _qualified(text.cells(header - 1), cells, sensed, in_order)
    names = [re.sub("(?i)^Imported ", "", name) for name in names]
    rows = text.rows(first, until=VICON_SECTIONS)
    sheet = rows.sheet(names)
    volts = [name for name, unit in _pairs(distinct(names), units) if matching(VOLTS, [unit])]
    sheet.signals = matching(".*emg.*", volts) or volts
    sheet.facts["rate"] = _number(text.cells(start + 1)[0])
    if not rows.whole:
        sheet.notes.append("only the Devices section is read")
    return sheet


def _noraxon(text: Text, start: int) -> Sheet:
    header = dict(_pairs([cell.casefold() for cell in text.cells(start)], text.cells(start + 1)))
    first = text.first_numbers(start + 2)
    names = text.cells(start + 2) if first > start + 2 else ["time", "value"]
    muscle = header.get("name") or "value"
    sheet = text.rows(first).sheet([muscle if n.casefold() == "value" else n for n in names])
    sheet.facts["rate"] = _stated(header, "frequency")
    return sheet


def _pairs(names: list[str], below: list[str]) -> list[tuple[str, str]]:
    """Each name with its cell in another line of the header, which may end early."""
    return list(zip_longest(names, below[: len(names)], fillvalue=""))


def _qualified(
    sensors: list[str], names: list[str], sensed: list[bool], in_order: bool = True
) -> list[str]:
    """Prefix a sensor's columns with its name, which stands only above the first of them.

    Any other column, such as a frame count or an added label, ends the sensor's run.
    """
    qualified, sensor = [], ""
    for (name, above), is_sensed in zip(_pairs(names, sensors), sensed, strict=True):
        sensor = above or sensor * (is_sensed and in_order)
        if is_sensed and not sensor:
            raise InputError(
                f"the columns have been moved, and the sensor of {name!r} cannot be told. "
                "Keep the export's order, or name the sensor above each column."
            )
        qualified.append(f"{sensor}: {name}" if sensor else name)
    return qualified


def _at_own_rates(sheet: Sheet, names: list[str], rates: list[str]) -> Sheet:
    """Slower channels share rows with faster ones, and end in blanks."""
    sheet.rates = {name: _number(rate) for name, rate in _pairs(distinct(names), rates) if rate}
    for name, column in sheet.columns.items():
        sheet.columns[name] = column[: np.flatnonzero(pd.notna(column)).max(initial=-1) + 1]
    return sheet
