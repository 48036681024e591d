"""A data set's filtered signal as one file on disk, from which windows are cut on demand."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from filelock import FileLock
from platformdirs import user_cache_path

from liteemg.common.conditioning import Filter
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .corpus import Dataset
from .recording import Floats, Recording

VERSION = 2  # raise it when readers or filters come to give other samples
# Files that a reader opens beside the one that it is given.
COMPANIONS = ((".hea", ".dat"), (".dat", ".hea"), ("_emg.npy", "_ann.npy"), ("_Data.", "_Label."))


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
    folder = user_cache_path("liteemg") / "signals"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    stem = folder / _digest([str(dataset.folder), dataset.name, rate])
    data, index_file = stem.with_suffix(".f32"), stem.with_suffix(".json")
    settings = dataset.model_dump_json(exclude={"split", "positions"})
    stamp = _digest([VERSION, settings, [_stamps(path) for path in dataset.paths()]])
    with FileLock(stem.with_suffix(".lock")):
        index = json.loads(index_file.read_text()) if index_file.exists() and data.exists() else {}
        if index.get("stamp") != stamp:
            index_file.unlink(missing_ok=True)
            with replacing(data) as scratch, scratch.open("wb") as file:
                index = {"stamp": stamp, **_write(dataset, rate, file)}
            with replacing(index_file) as scratch:
                scratch.write_text(json.dumps(index))
        samples = np.memmap(data, np.float32, "r").reshape(-1, len(index["channels"]))
    return Signals(
        dataset,
        Filter.model_validate(index["filter"]),
        tuple(index["channels"]),
        np.asarray(samples),
        pd.DataFrame(index["trials"]),
        index["notes"],
    )


def _write(dataset: Dataset, rate: float, file: BinaryIO) -> dict[str, Any]:
    first = dataset.first()
    design = Filter.design(first.rate, rate, 0 if dataset.is_envelope() else dataset.high_pass)
    trials: list[dict[str, object]] = []
    notes: Counter[str] = Counter()
    written = 0
    for path, recording in dataset.recordings():
        signal = _arranged_like(first, recording, path)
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
            file.write(filtered.tobytes())
            written += len(filtered)
    return {
        "filter": design.model_dump(),
        "channels": first.channels,
        "trials": trials,
        "notes": [f"{note} (in {count} of the recordings)" for note, count in notes.items()],
    }


def _arranged_like(first: Recording, recording: Recording, path: Path) -> Floats:
    expected, found = ([name.casefold() for name in r.channels] for r in (first, recording))
    if sorted(expected) != sorted(found) or abs(recording.rate / first.rate - 1) > 1e-3:
        raise InputError(
            f"{path} has {', '.join(found)} at {recording.rate:g} Hz, but the first file has "
            f"{', '.join(expected)} at {first.rate:g} Hz. List `channels`, or make two data sets."
        )
    return recording.signal[:, [found.index(name) for name in expected]]


def _identity(samples: Floats) -> str:
    """Empty for a trial too short or flat to be told from another by its samples."""
    telling = len(samples) >= 32 and np.ptp(samples, axis=0).any()
    return hashlib.sha256(samples.tobytes()).hexdigest()[:16] if telling else ""


def _stamps(path: Path) -> list[object]:
    names = {path.name.replace(*pair) for pair in COMPANIONS} | {path.name}
    paths = sorted(f / name for f in (path.parent, path.parent.parent / "Labels") for name in names)
    return [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.exists()]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
