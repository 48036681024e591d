"""The text exports of EMG systems, each known by its first lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from liteemg.common.errors import InputError

from .sheet import Column, Sheet, distinct
from .table import NUMBER, Text, read_table


def read(path: Path) -> Iterator[Sheet]:
    text = Text.read(path)
    for signature, reader in (
        (r"%OpenBCI", _openbci),
        (r"# OpenSignals", _opensignals),
        (r'"?Label: .* Sampling frequency', _delsys),
        (r'"?Application:.*Trigno Discover', _trigno_discover),
        (r'"?Devices"?\W*$', _vicon),
        (r'"type"\W+name\W+time_units', _noraxon),
    ):
        if (start := text.index(signature)) is not None:
            yield reader(text, start)
            return
    yield read_table(text)


def _number(text: str) -> float:
    if not (found := NUMBER.search(text)):
        raise InputError(f"the header has no number in {text!r}. Export the file again.")
    return float(found[0].rstrip(",").replace(",", "."))


def _openbci(text: Text, start: int) -> Sheet:
    first = next(n for n in range(start, len(text.lines)) if not text.lines[n].startswith("%"))
    header = dict(re.findall(r"%(.+?) = (.+)", "\n".join(text.lines[start:first])))
    channels = [f"EXG Channel {n}" for n in range(int(_number(header["Number of channels"])))]
    names, cells = ["Sample Index", *channels], text.cells(first)
    if not NUMBER.fullmatch(cells[0]):
        names, first = cells, first + 1
    elif set(cells) == {"0.0"}:  # version 5 has a row of zeros where the names belong
        first += 1
    sheet = text.sheet(names, first)
    sheet.signals, sheet.facts["rate"] = channels, _number(header["Sample Rate"])
    return sheet


def _opensignals(text: Text, start: int) -> Sheet:
    devices = list(json.loads(text.lines[start + 1].removeprefix("#")).values())
    names, sensors = [], []
    for device in sorted(devices, key=lambda device: device.get("position", 0)):
        names += device["column"]
        sensors += [""] * (len(device["column"]) - len(device["sensor"])) + device["sensor"]
    sheet = text.sheet(names, start + 3)
    kinds = dict(zip(distinct(names), sensors, strict=True))
    emg = [name for name, kind in kinds.items() if kind.startswith("EMG")]
    sheet.signals = emg or [name for name, kind in kinds.items() if kind == "RAW"]
    if not sheet.signals:
        sheet.columns = {name: sheet.columns[name] for name, kind in kinds.items() if kind}
    sheet.facts["rate"] = devices[0]["sampling rate"]
    return sheet


def _own_length(column: Column) -> Column:
    """Slower channels share rows with faster ones, and end in blanks."""
    return column[: np.flatnonzero(pd.notna(column)).max(initial=-1) + 1]


def _delsys(text: Text, start: int) -> Sheet:
    header = text.index(r'"?X ?\[s\]')
    if header is None:
        raise InputError("the line of column names, X[s],..., is missing. Export the file again.")
    stated = re.findall(r"Sampling frequency: (\S+)", "\n".join(text.lines[start:header]))
    names = distinct(text.cells(header)[1::2])
    columns = map(_own_length, text.columns(header + 1)[1::2])
    return Sheet(
        dict(zip(names, columns, strict=True)),
        rates=dict(zip(names, map(_number, stated), strict=True)),
        lines=text.numbers[header + 1 :],
    )


def _trigno_discover(text: Text, start: int) -> Sheet:
    rates = text.index(r"\W*[\d.,]+ Hz")
    if rates is None:
        raise InputError("the line of sampling rates is missing. Export the file again.")
    names = _qualified(text.cells(start + 3), text.cells(rates - 1))
    sheet = text.sheet(names, rates + 1)
    stated = zip(distinct(names), text.cells(rates), strict=False)
    sheet.rates = {name: _number(rate) for name, rate in stated if rate}
    sheet.columns = {name: _own_length(sheet.columns[name]) for name in sheet.rates}
    return sheet


def _vicon(text: Text, start: int) -> Sheet:
    names = _qualified(text.cells(start + 2), text.cells(start + 3))
    sections = r'"?(Trajectories|Model Outputs|Joints|Segments)\W*$'
    last = next(
        (n for n in range(start, len(text.lines)) if re.match(sections, text.lines[n])), None
    )
    sheet = text.sheet([name.removeprefix("Imported ") for name in names], start + 5, last)
    sheet.facts["rate"] = _number(text.lines[start + 1].split(text.separator)[0])
    if last:
        sheet.notes.append("only the Devices section is read")
    return sheet


def _noraxon(text: Text, start: int) -> Sheet:
    header = dict(zip(text.cells(start), text.cells(start + 1), strict=True))
    sheet = text.sheet(["time", header["name"]], start + 3)
    sheet.facts["rate"] = _number(header["frequency"])
    return sheet


def _qualified(sensors: list[str], names: list[str]) -> list[str]:
    """Prefix each name with its sensor, which stands only above that sensor's first column."""
    qualified, sensor = [], ""
    for position, name in enumerate(names):
        sensor = "".join(sensors[position : position + 1]) or sensor
        qualified.append(f"{sensor}: {name}" if sensor else name)
    return qualified
