"""A data set's filtered signal as one file on disk, from which windows are cut on demand."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from platformdirs import user_cache_path

from liteemg.common.conditioning import Filter
from liteemg.common.errors import InputError
from liteemg.common.files import write_whole

from .corpus import Dataset
from .readers import files_behind
from .readers.sheet import RATE_TOLERANCE
from .recording import Floats, Recording

VERSION = 3  # raise it when readers or filters come to give other samples


@dataclass(frozen=True)
class Signals:
    dataset: Dataset
    filter: Filter
    channels: tuple[str, ...]
    samples: Floats  # [time, channels], mapped from disk
    # start, stop, label, subject, session and repetition; `piece` numbers the continuous
    # stretches, and `identity` names the trial's samples whatever file or corpus they are in.
    trials: pd.DataFrame
    notes: list[str]


def load_signals(dataset: Dataset, rate: float) -> Signals:
    """Filter every recording to `rate`, unless the cache already holds the result."""
    with _locked(dataset, rate) as index_file:
        data = index_file.with_suffix(".f32")
        if not data.exists():
            index_file.unlink(missing_ok=True)
        index = _remembered(index_file, dataset, lambda: _write(dataset, rate, data))
        samples = np.asarray(np.memmap(data, np.float32, "r")).reshape(-1, len(index["channels"]))
    return Signals(
        dataset,
        Filter.model_validate(index["filter"]),
        tuple(index["channels"]),
        np.asarray(samples),
        pd.DataFrame(index["trials"]),
        index["notes"],
    )


def source_shape(dataset: Dataset) -> tuple[float, int]:
    """The rate and the number of channels as recorded, without reading a long file again."""

    def read() -> dict[str, Any]:
        first = dataset.first()
        return {"rate": first.rate, "channels": len(first.channels)}

    with _locked(dataset, "shape") as index_file:
        shape = _remembered(index_file, dataset, read)
    return shape["rate"], shape["channels"]


@contextmanager
def _locked(dataset: Dataset, key: object) -> Iterator[Path]:
    folder = user_cache_path("liteemg") / "signals"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    stem = folder / _digest([str(dataset.folder), dataset.name, key])
    with FileLock(stem.with_suffix(".lock")):
        yield stem.with_suffix(".json")


def _remembered(path: Path, dataset: Dataset, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The index is written last, so what a killed `make` leaves is never taken for whole."""
    settings = dataset.model_dump_json(exclude={"split", "positions"})
    stats = ((file, file.stat()) for each in dataset.paths() for file in files_behind(each))
    stamp = _digest([VERSION, settings, [(str(f), s.st_size, s.st_mtime_ns) for f, s in stats]])
    index: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
    if index.get("stamp") != stamp:
        path.unlink(missing_ok=True)
        index = {"stamp": stamp, **make()}
        write_whole(path, json.dumps(index).encode())
    return index


def _write(dataset: Dataset, rate: float, data: Path) -> dict[str, Any]:
    trials: list[dict[str, object]] = []
    notes: Counter[str] = Counter()
    channels: tuple[str, ...] = ()
    written = 0
    data.unlink(missing_ok=True)  # not overwritten, as another process may have it mapped
    with data.open("wb") as file:
        for path, recording in dataset.recordings():
            if not channels:
                high_pass = 0 if dataset.is_envelope() else dataset.high_pass
                channels, design = (
                    recording.channels,
                    Filter.design(recording.rate, rate, high_pass),
                )
            signal = _arranged(recording, channels, design.source_rate, path)
            notes.update(recording.notes)
            for piece in [recording.trials] if dataset.continuous else zip(recording.trials):
                origin = piece[0].start
                trials += [
                    {
                        "start": written + design.position(trial.start - origin),
                        "stop": written + design.position(trial.stop - origin),
                        "label": trial.label,
                        "subject": recording.subject,
                        "session": recording.session,
                        "repetition": trial.repetition,
                        "piece": written,
                        "identity": _identity(signal[trial.start : trial.stop]),
                    }
                    for trial in piece
                ]
                filtered = design.apply(signal[origin : piece[-1].stop])
                file.write(np.ascontiguousarray(filtered).data)
                written += len(filtered)
    return {
        "filter": design.model_dump(),
        "channels": channels,
        "trials": trials,
        "notes": [f"{note} (in {count} of the recordings)" for note, count in notes.items()],
    }


def _arranged(recording: Recording, channels: tuple[str, ...], rate: float, path: Path) -> Floats:
    """The signal with the first file's channels, in its order."""
    expected, found = (
        [name.casefold() for name in each] for each in (channels, recording.channels)
    )
    if sorted(expected) != sorted(found) or abs(recording.rate / rate - 1) > RATE_TOLERANCE:
        raise InputError(
            f"{path} has {', '.join(found)} at {recording.rate:g} Hz, but the first file has "
            f"{', '.join(expected)} at {rate:g} Hz. List `channels`, or make two data sets."
        )
    if found == expected:
        return recording.signal
    return recording.signal[:, [found.index(name) for name in expected]]


def _identity(samples: Floats) -> str:
    """Empty for a trial too short or flat to be told from another by its samples."""
    telling = len(samples) >= 32 and np.ptp(samples, axis=0).any()
    return hashlib.sha256(samples.tobytes()).hexdigest()[:16] if telling else ""


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
