"""EDF, BDF and WFDB, in physical units."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import edfio

from liteemg.common.errors import InputError

from .sheet import Sheet, distinct


def read_edf(path: Path) -> Iterator[Sheet]:
    """Annotations that have a duration are the labels."""
    with warnings.catch_warnings(action="error"):  # a cut file only draws a warning
        file: Any = (edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf)(path)
        signals = dict(zip(distinct(list(file.labels)), file.signals, strict=True))
        sheet = Sheet(
            {name: signal.data for name, signal in signals.items()},
            rates={name: signal.sampling_frequency for name, signal in signals.items()},
        )
    if not file.is_continuous:
        raise InputError("the recording has gaps (EDF+D). Export each part as a file of its own.")
    sheet.spans = [(a.onset, a.onset + a.duration, a.text) for a in file.annotations if a.duration]
    if moments := len(file.annotations) - len(sheet.spans):
        sheet.notes.append(f"{moments} annotations have no duration, and label nothing")
    yield sheet


def read_wfdb(path: Path) -> Iterator[Sheet]:
    import wfdb

    record = wfdb.read_record(path.absolute().with_suffix(".hea"), layout="expanded")
    names = distinct([signal.name or "" for signal in record.metadata.signals])
    rates = (record.metadata.fs * count for count in record.signals.samples_per_frame)
    yield Sheet(
        dict(zip(names, record.signals.values, strict=True)), dict(zip(names, rates, strict=True))
    )
