"""Time-normalised gait cycles: how they are cut from signals, and the file that holds them."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from scipy import signal
from scipy.interpolate import make_interp_spline

from liteemg.common.documents import require_format
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from ..recording import Floats

FORMAT = 1
STEPS = 100
SHORTEST, LONGEST = 0.4, 2.5  # seconds; a longer stride holds a pause
EMG_BAND, ENVELOPE_HZ = (10.0, 450.0), 6.0  # as Camargo et al. filter theirs

type Names = NDArray[np.str_]


@dataclass(frozen=True)
class Cycles:
    imu: Floats  # [cycles, steps, inputs], in the sensors' units
    emg: Floats  # [cycles, steps, muscles], each from 0 to 1 within its cycle
    subjects: Names
    modes: Names
    inputs: Names
    muscles: Names

    def __len__(self) -> int:
        return len(self.imu)

    def __getitem__(self, chosen: Any) -> Cycles:
        each = {name: getattr(self, name)[chosen] for name in ("imu", "emg", "subjects", "modes")}
        return replace(self, **each)

    def identities(self) -> list[str]:
        """A name for each cycle's samples, whatever file they are in."""
        return [hashlib.sha256(cycle.tobytes()).hexdigest()[:16] for cycle in self.imu]

    def save(self, path: Path) -> None:
        if path.suffix != ".npz" or (path.exists() and not _holds_cycles(path)):
            raise InputError(f"{path} cannot hold the cycles. Name a new file ending in .npz.")
        with replacing(path) as scratch:
            np.savez(scratch, format=FORMAT, **vars(self))


def _holds_cycles(path: Path) -> bool:
    try:
        return bool(load_cycles(path))
    except InputError:
        return False


def load_cycles(path: Path) -> Cycles:
    try:
        with np.load(path) as file:
            arrays = dict(file)
        require_format({"format": arrays.pop("format").item()}, FORMAT, path)
        return Cycles(**arrays)
    except BadZipFile, EOFError, KeyError, TypeError, ValueError:
        raise InputError(
            f"{path} holds no gait cycles. Make it with `liteemg imu cycles`."
        ) from None


@dataclass(frozen=True)
class Track:
    """Signals [samples, columns] with their times in seconds. NaN marks a gap."""

    times: NDArray[np.float64]
    values: NDArray[Any]
    names: tuple[str, ...]

    def at(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        line = make_interp_spline(self.times, self.values, k=1, check_finite=False)
        values: NDArray[np.float64] = line(times, extrapolate=False)
        return values

    def envelope(self) -> Track:
        """Band-pass, rectify and smooth. It is only ever a target, so it may be zero-phase."""
        rate = (len(self.times) - 1) / (self.times[-1] - self.times[0])
        band = signal.butter(
            4, [EMG_BAND[0], min(EMG_BAND[1], 0.45 * rate)], "band", fs=rate, output="sos"
        )
        smooth = signal.butter(4, ENVELOPE_HZ, fs=rate, output="sos")
        varying = self.values - self.values[0]  # so that a dead channel stays exactly flat
        rectified = np.abs(signal.sosfiltfilt(band, varying, axis=0))
        return replace(self, values=signal.sosfiltfilt(smooth, rectified, axis=0))


@dataclass(frozen=True)
class Walk:
    """One unbroken recording of one person in one mode."""

    imu: Track
    envelopes: Track
    strikes: NDArray[np.float64]  # the times of the heel strikes
    subject: str
    mode: str


def heel_strikes(marker: Track) -> NDArray[np.float64]:
    """Where a contact switch rises, a count of cycles steps, or a gait phase wraps."""
    values = marker.values[:, 0]
    steps = np.diff(values)
    rises = len(np.unique(values)) <= 2 or (steps >= 0).all()
    return np.extract(steps > 0 if rises else steps < -np.nanmax(values) / 2, marker.times[1:])


def unit_range(envelopes: NDArray[Any]) -> Floats:
    """Scale [..., steps, muscles] within each cycle, so that no statistic crosses a split."""
    lowest = envelopes.min(-2, keepdims=True)
    scaled: Floats = ((envelopes - lowest) / np.ptp(envelopes, -2, keepdims=True)).astype(
        np.float32
    )
    return scaled


def cut_cycles(walks: Iterable[Walk], steps: int = STEPS) -> tuple[Cycles, list[str]]:
    """Resample from each heel strike to the next. The notes count the cycles left out."""
    kept, names = [], None
    dropped: Counter[str] = Counter()
    for walk in walks:
        names = names or (walk.imu.names, walk.envelopes.names)
        if names != (walk.imu.names, walk.envelopes.names):
            raise InputError(
                "The recordings differ in their columns. List them by name, in one order."
            )
        spans = np.array(list(pairwise(walk.strikes))).reshape(-1, 2)
        times = np.linspace(spans[:, 0], spans[:, 1], steps, endpoint=False, axis=1)
        for (start, stop), imu, emg in zip(
            spans, walk.imu.at(times), walk.envelopes.at(times), strict=True
        ):
            if not SHORTEST <= stop - start <= LONGEST:
                dropped[f"are not {SHORTEST} to {LONGEST} s long"] += 1
            elif np.isnan(imu).any() or np.isnan(emg).any():
                dropped["have a gap"] += 1
            elif not (ranges := np.ptp(emg, 0)).all():
                dropped[f"have a flat {names[1][ranges.argmin()]}"] += 1
            else:
                kept.append((imu.astype(np.float32), unit_range(emg), walk.subject, walk.mode))
    notes = [f"{count} cycles {why}, and are left out" for why, count in dropped.items()]
    if not kept or not names:
        cause = "; ".join(notes) or "there are no two heel strikes"
        raise InputError(f"No gait cycle was found: {cause}. Check the rate and the columns.")
    return Cycles(*map(np.array, (*zip(*kept, strict=True), *names))), notes
