"""The one type that every reader returns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int64]

REST = "rest"
UNLABELLED = "-"


def canonical(value: object) -> str:
    """Spell a label or an id one way: 3, 3.0 and "03" are all "3", and "Fist " is "fist"."""
    text = unicodedata.normalize("NFKC", value.decode() if isinstance(value, bytes) else str(value))
    text = "".join(filter(str.isprintable, text)).strip().casefold()
    try:
        return (
            f"{float(text.replace(',', '.')):.15g}" if set(text) <= set("-0123456789.,") else text
        )
    except ValueError:
        return text


def natural(name: str) -> str:
    """A sorting key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def expand(items: Iterable[object]) -> list[str]:
    """Turn ["1-3, 7", "fist"] into ["1", "2", "3", "7", "fist"]."""
    expanded: list[str] = []
    for part in (part.strip() for item in items for part in str(item).split(",")):
        span = re.fullmatch(r"(\d{1,5})-(\d{1,5})", part)
        numbers = range(int(span[1]), int(span[2]) + 1) if span else ()
        expanded += map(str, numbers or [part])
    return expanded


@dataclass(frozen=True)
class Trial:
    """A run of samples with one label. An empty repetition is not known yet."""

    start: int
    stop: int
    label: str
    repetition: str = ""


@dataclass(frozen=True)
class Recording:
    """Samples at one rate, covered from end to end by trials."""

    signal: Floats  # [samples, channels], in the file's own unit
    rate: float
    channels: tuple[str, ...]
    trials: tuple[Trial, ...]
    subject: str = ""
    session: str = ""
    notes: tuple[str, ...] = ()  # what the reader left out, and why

    @property
    def seconds(self) -> float:
        return len(self.signal) / self.rate


def find_trials(labels: NDArray[Any], repetitions: NDArray[Any]) -> tuple[Trial, ...]:
    """Cut a trial wherever the label or the repetition of a sample changes."""
    changes = (labels[1:] != labels[:-1]) | (repetitions[1:] != repetitions[:-1])
    trials: list[Trial] = []
    for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(labels)]):
        label, repetition = canonical(labels[start]), canonical(repetitions[start])
        if trials and (trials[-1].label, trials[-1].repetition) == (label, repetition):
            start = trials.pop().start  # only the spelling changed
        trials.append(Trial(start, stop, label, repetition))
    return tuple(trials)


def number_repetitions(trials: list[Trial], rest: str) -> tuple[Trial, ...]:
    """Count each gesture's occurrences where the file does not. A pause joins the next gesture."""
    labels = [trial.label for trial in trials]
    pauses = {rest, UNLABELLED}
    if pauses.isdisjoint(labels):
        # Every second trial is a pause by whatever name. Counted as a gesture, it would have the
        # last repetitions to itself, and they are the ones that test.
        pauses = next((set(labels[n::2]) for n in (0, 1) if len(set(labels[n::2])) == 1), pauses)
    seen: Counter[str] = Counter()
    numbered: list[Trial] = []
    repetition = "1"
    for index, trial in enumerate(trials):
        if trial.repetition or trial.label not in pauses:
            seen[trial.label] += 1
            repetition = trial.repetition or str(seen[trial.label])
            numbered += [
                replace(t, repetition=repetition) for t in trials[len(numbered) : index + 1]
            ]
    return (*numbered, *(replace(t, repetition=repetition) for t in trials[len(numbered) :]))
