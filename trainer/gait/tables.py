"""Walks from a user's own tables."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from liteemg.common.conditioning import Frozen
from liteemg.common.errors import InputError

from ..corpus import Dataset
from ..readers import Choices, blaming, find_layout
from ..readers.notation import Decimal
from ..readers.sheet import STRAY_SECONDS, Sheet, matching
from ..recording import UNLABELLED, Recording, Trial
from .cycles import LONGEST, SHORTEST, Track, Walk, heel_strikes

SLOWEST_EMG = 100.0  # Hz


class Columns(Frozen):
    """How to read a table. Columns go by name, pattern or position from 1."""

    imu: str = "*acc*,*gyr*"
    emg: str = "*emg*"
    strike: str = "*strike*"
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    decimal: Decimal | None = None
    envelope: bool = False  # whether the EMG is one already


def read_walks(pattern: Path, columns: Columns, notes: list[str]) -> Iterator[Walk]:
    """Read each file of the pattern, and add to `notes` what is left out of it."""
    files = str(pattern.expanduser().absolute())
    for path, fields in Dataset(name="cycles", folder=Path.cwd(), files=files).paths().items():
        layout = find_layout(path)
        with blaming(path):
            for sheet in layout.read(path):
                yield from _walks(sheet, columns, fields)
                notes += sheet.notes


def _walks(sheet: Sheet, columns: Columns, fields: dict[str, str]) -> Iterator[Walk]:
    """A walk ends where the column `subject` or `mode` changes."""
    mode, subject = (
        next(iter(matching(name, list(sheet.columns))), None) for name in ("mode", "subject")
    )
    # Read so, a trial's label is the mode, and its repetition is the subject.
    marks = Choices(rate=columns.rate, decimal=columns.decimal, label=mode, repetition=subject)
    imu, emg, strike = (
        sheet.to_recording(marks.model_copy(update={"channels": (names,)}))
        for names in (columns.imu, columns.emg, columns.strike)
    )
    if len(strike.channels) > 1:
        raise InputError("several columns could mark heel strikes. Name one with --strike.")
    if both := set(imu.channels) & set(emg.channels):
        raise InputError(f"{min(both)!r} is chosen as both IMU and EMG. Narrow --imu or --emg.")
    if emg.rate < SLOWEST_EMG and not columns.envelope:
        raise InputError(f"{emg.rate:g} Hz is too slow for raw EMG. Is it an --envelope?")
    if subject:
        _refuse_slips(
            sheet, subject, _runs(strike.trials, label=""), strike.rate, SHORTEST, LONGEST
        )
    if mode:
        _refuse_slips(
            sheet, mode, _runs(strike.trials, repetition=""), strike.rate, 0, STRAY_SECONDS
        )
    runs = strike.trials if mode else _runs(strike.trials, label=fields.get("label", UNLABELLED))
    if not (mode or subject):
        runs = _runs(runs, repetition="")
    if len(runs) > 1:
        sheet.notes.append("a stride during which the subject or the mode changes is left out")
    for run in runs:
        end = np.inf if run is runs[-1] else run.stop / strike.rate
        motion, muscles, marker = (
            _track(r, run.start / strike.rate, end) for r in (imu, emg, strike)
        )
        if len(muscles.times) > SHORTEST * emg.rate:
            yield Walk(
                motion,
                muscles if columns.envelope else muscles.envelope(),
                heel_strikes(marker),
                subject=fields.get("subject", run.repetition if subject else imu.subject),
                mode=run.label,
            )


def _runs(trials: tuple[Trial, ...], **fixed: Any) -> tuple[Trial, ...]:
    """Join the trials that are alike once one of their two marks is fixed."""
    alike = (replace(trial, **fixed) for trial in trials)
    groups = (list(group) for _, group in groupby(alike, lambda t: (t.label, t.repetition)))
    return tuple(replace(group[0], stop=group[-1].stop) for group in groups)


def _refuse_slips(
    sheet: Sheet, column: str, runs: tuple[Trial, ...], rate: float, anywhere: float, within: float
) -> None:
    """A name that lasts so few seconds `anywhere`, or `within` another's rows, is mistyped."""
    names = [run.label + run.repetition for run in runs]
    for n, run in enumerate(runs if len(runs) > 1 else ()):
        interrupts = 0 < n < len(runs) - 1 and names[n - 1] == names[n + 1]
        if (samples := run.stop - run.start) <= max(rate * (within if interrupts else anywhere), 1):
            raise InputError(
                f"{sheet.place(run.start)}, column {column!r}: {names[n]!r} lasts only "
                f"{samples / rate:.3g} s beside {names[n - 1 if n else 1]!r}, and seems mistyped. "
                "Correct or remove it."
            )


def _track(recording: Recording, start: float, stop: float) -> Track:
    first, last = (round(time * recording.rate) for time in (start, min(stop, recording.seconds)))
    names = tuple(name.casefold() for name in recording.channels)
    return Track(np.arange(first, last) / recording.rate, recording.signal[first:last], names)
