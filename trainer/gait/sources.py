"""Where gait cycles come from: the Camargo data set, a user's tables, or a generator."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from liteemg.common.conditioning import Frozen
from liteemg.common.errors import InputError

from ..corpus import Dataset
from ..readers import Choices, blaming, find_layout
from ..readers.arrays import load_mat
from ..readers.sheet import Sheet, matching
from ..recording import UNLABELLED, Recording, canonical, natural
from .cycles import SHORTEST, STEPS, Cycles, Track, Walk, cut_cycles, heel_strikes, unit_range

MUSCLES = (
    *("gastrocmed", "tibialisanterior", "soleus", "vastusmedialis", "vastuslateralis"),
    *("rectusfemoris", "bicepsfemoris", "semitendinosus", "gracilis", "gluteusmedius"),
)
INPUTS = tuple(
    f"{segment}_{sensor}_{axis}"
    for segment in ("foot", "shank", "thigh", "trunk")
    for sensor in ("Accel", "Gyro")
    for axis in "XYZ"
)
MODES = ("levelground", "ramp", "stair", "treadmill")
SLOWEST_EMG = 100.0  # Hz


class Columns(Frozen):
    """How to read a table. Columns go by name, pattern or position from 1."""

    imu: str = "*acc*,*gyr*"
    emg: str = "*emg*"
    strike: str = "*strike*"
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    envelope: bool = False  # whether the EMG is one already


def read_cycles(source: Path, columns: Columns | None = None) -> tuple[Cycles, list[str]]:
    """Read the folder of the Camargo data set, or a table or a pattern of tables."""
    return cut_cycles(
        _camargo(source) if source.is_dir() else _tables(source, columns or Columns())
    )


def _camargo(folder: Path) -> Iterator[Walk]:
    """SUBJECT/DATE/MODE/SENSOR/TRIAL.mat, at any depth."""
    paths = sorted(folder.absolute().glob("**/imu/*.mat"), key=lambda path: natural(str(path)))
    paths = [path for path in paths if path.parts[-3] in MODES and not path.name.startswith(".")]
    if not paths:
        raise InputError(
            f"{folder} has no SUBJECT/DATE/MODE/imu/*.mat. Give the Camargo data set's folder, "
            "or a pattern of tables such as 'walks/{subject}.csv'."
        )
    for path in paths:
        emg, phase = (path.parents[1] / sensor / path.name for sensor in ("emg", "gcRight"))
        yield Walk(
            imu=_matlab_table(path, INPUTS),
            envelopes=_matlab_table(emg, MUSCLES).envelope(),
            strikes=heel_strikes(_matlab_table(phase, ("HeelStrike",))),
            subject=canonical(path.parents[3].name),
            mode=path.parts[-3],
        )


def _matlab_table(path: Path, names: tuple[str, ...]) -> Track:
    with blaming(path):
        (table,) = (v for v in load_mat(path).values() if isinstance(v, pd.DataFrame))
        return Track(table["Header"].to_numpy(float), table[list(names)].to_numpy(float), names)


def _tables(pattern: Path, columns: Columns) -> Iterator[Walk]:
    files = str(pattern.expanduser().absolute())
    for path, fields in Dataset(name="cycles", folder=Path.cwd(), files=files).paths().items():
        layout = find_layout(path)
        with blaming(path):
            for sheet in layout.read(path):
                yield from _walks(sheet, columns, fields)


def _walks(sheet: Sheet, columns: Columns, fields: dict[str, str]) -> Iterator[Walk]:
    """A walk ends where the column `subject` or `mode` changes."""
    mode, subject = (
        next(iter(matching(name, list(sheet.columns))), None) for name in ("mode", "subject")
    )
    imu, emg, strike = (
        sheet.to_recording(
            Choices(channels=(names,), rate=columns.rate, label=mode, repetition=subject)
        )
        for names in (columns.imu, columns.emg, columns.strike)
    )
    if len(strike.channels) > 1:
        raise InputError("several columns could mark heel strikes. Name one with --strike.")
    if both := set(imu.channels) & set(emg.channels):
        raise InputError(f"{min(both)!r} is chosen as both IMU and EMG. Narrow --imu or --emg.")
    if emg.rate < SLOWEST_EMG and not columns.envelope:
        raise InputError(f"{emg.rate:g} Hz is too slow for raw EMG. Is it an --envelope?")
    spans = [(0.0, np.inf, UNLABELLED, "")]
    if mode or subject:
        spans = [
            (
                t.start / strike.rate,
                t.stop / strike.rate,
                t.label if mode else UNLABELLED,
                t.repetition if subject else "",
            )
            for t in strike.trials
        ]
    for start, stop, label, person in spans:
        motion, muscles, marker = (_track(r, start, stop) for r in (imu, emg, strike))
        if np.ptp(muscles.times) >= SHORTEST:
            yield Walk(
                motion,
                muscles if columns.envelope else muscles.envelope(),
                heel_strikes(marker),
                subject=fields.get("subject", person or imu.subject),
                mode=label if mode else fields.get("label", UNLABELLED),
            )


def _track(recording: Recording, start: float, stop: float) -> Track:
    first, last = (round(time * recording.rate) for time in (start, min(stop, recording.seconds)))
    names = tuple(name.casefold() for name in recording.channels)
    return Track(np.arange(first, last) / recording.rate, recording.signal[first:last], names)


def generate_cycles(subjects: int = 4, cycles: int = 200, seed: int = 0) -> Cycles:
    """Walkers for demonstrations and tests. They say nothing about real accuracy.

    The IMUs show each stride's timing and mode, but not the habits of the walker's muscles.
    """
    rng, shape = np.random.default_rng(seed), (subjects * cycles, 1, 1)
    walker, mode = np.repeat(np.arange(subjects), cycles), rng.integers(len(MODES), size=shape[0])

    def trait(columns: int, common: float, by_mode: float, by_walker: float) -> Any:
        parts = (common, 1, 0 * mode), (by_mode, len(MODES), mode), (by_walker, subjects, walker)
        return np.sum([rng.normal(0, size, (n, 1, columns))[index] for size, n, index in parts], 0)

    even = np.linspace(0, 2 * np.pi, STEPS, endpoint=False)[:, None]
    phase = even + rng.normal(0, 0.3, shape) * np.sin(even / 2)
    imu: Any = sum(np.sin(n * phase + trait(len(INPUTS), 3, 0.4, 0.2)) / n for n in (1, 2, 3))
    imu = imu + rng.normal(0, 0.1, imu.shape)
    bursts = (
        height * np.exp(5 * np.cos(phase - trait(len(MUSCLES), 3, 0.3, 0.35)))
        for height in (1, 0.5)
    )
    emg: Any = sum(burst * rng.lognormal(0, 0.3, (shape[0], 1, len(MUSCLES))) for burst in bursts)
    names = np.char.add("generated", (walker + 1).astype(str))
    return Cycles(
        imu.astype(np.float32),
        unit_range(emg),
        names,
        np.array(MODES)[mode],
        np.array(INPUTS),
        np.array(MUSCLES),
    )
