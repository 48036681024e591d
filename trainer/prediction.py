"""Label a new recording with a trained run."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from liteemg.common.conditioning import Conditioning, Filter
from liteemg.common.errors import InputError

from .evaluation import outputs
from .inspection import find_faults
from .readers import read_recordings
from .readers.sheet import RATE_TOLERANCE, Choices
from .recording import Floats, Recording
from .run import JOB, METRICS, load_classifier, write_json
from .storage import FORMAT
from .windows import slide

LARGEST_GAIN = 30  # between a recording and the training data, before the unit is in doubt


@dataclass(frozen=True)
class Prediction:
    classes: tuple[str, ...]
    seconds: NDArray[np.float64]  # at which each window ends
    probabilities: Floats  # [decisions, classes]
    notes: list[str]

    def segments(self) -> Iterator[tuple[str, float, float, float]]:
        """Each run of one decision: its class, first and last time, and mean probability."""
        decisions = self.probabilities.argmax(1)
        for a, b in pairwise([0, *np.flatnonzero(np.diff(decisions)) + 1, len(decisions)]):
            probability = float(self.probabilities[a:b, decisions[a]].mean())
            yield self.classes[decisions[a]], self.seconds[a], self.seconds[b - 1], probability


def predict(
    run: Path | str,
    path: Path | str,
    choices: Choices | None = None,
    hop: float = 0.25,
    json: Path | str | None = None,
) -> list[Prediction]:
    """Decide every `hop` seconds, for each recording in the file."""
    path, json = Path(path), Path(json) if json else None
    if not 0 < hop < np.inf:
        raise InputError(f"A hop of {hop:g} s is impossible. Give the seconds between decisions.")
    taken = [each.resolve() for each in (path, Path(run, JOB), Path(run, METRICS))]
    if json and (json.resolve() in taken or json.suffix.lower() != ".json"):
        raise InputError(f"{json} cannot hold the decisions. Name a new file ending in .json.")
    model, metadata = load_classifier(run)
    conditioning, predictions = metadata.conditioning, []
    for recording in read_recordings(path, choices):
        signal, notes = _conditioned(recording, conditioning, path)
        rate, length = conditioning.filter.rate, conditioning.window[1]
        if signal.shape[1] < length:
            raise InputError(f"{path} is shorter than the model's window of {length / rate:g} s.")
        stride = max(round(hop * rate), 1)
        ends = np.arange(length, signal.shape[1] + 1, stride)
        logits = np.concatenate([outputs(model, x) for x in slide(signal, length, stride)])
        probabilities = softmax(logits, axis=1)
        predictions.append(Prediction(metadata.classes, ends / rate, probabilities, notes))
    if json:
        recordings = [
            {
                "seconds": p.seconds.tolist(),
                "decisions": [p.classes[n] for n in p.probabilities.argmax(1)],
                "probabilities": p.probabilities.astype(float).round(5).tolist(),
            }
            for p in predictions
        ]
        write_json(json, {"format": FORMAT, "classes": metadata.classes, "recordings": recordings})
    return predictions


def _conditioned(
    recording: Recording, conditioning: Conditioning, path: Path
) -> tuple[Floats, list[str]]:
    """Return the whole recording as the model's rows, and what the user should know of it."""
    notes = list(recording.notes)
    found = [name.casefold() for name in recording.channels]
    order = conditioning.find_channels(recording.channels, path, notes)
    columns = np.take(order, conditioning.channels)
    faults = find_faults(recording.signal[:, columns])
    notes += [f"channel {found[c]} is {f}" for c, f in zip(columns, faults, strict=True) if f]

    design = conditioning.filter
    if abs(recording.rate / design.source_rate - 1) > RATE_TOLERANCE:
        notes.append(f"the model was trained on recordings at {design.source_rate:g} Hz")
        design = Filter.design(recording.rate, design.rate, design.high_pass)
    signal = conditioning.normalise(design.apply(recording.signal[:, columns]).T[None])[0]
    gain = float(signal[: len(columns)].std())
    if not 1 / LARGEST_GAIN < gain < LARGEST_GAIN:
        notes.append(f"the amplitude is {gain:.2g} times that of training: is the unit the same?")
    return signal, notes
