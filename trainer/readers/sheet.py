"""Named columns, as any container holds them, and the choice of channels and labels among them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from liteemg.common.errors import InputError

from ..recording import (
    UNLABELLED,
    Floats,
    Integers,
    Recording,
    Trial,
    canonical,
    expand,
    find_trials,
)
from .notation import Decimal, Notation, texts

type Column = NDArray[Any]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
]

LABEL = r"(labels?|class|gesture|(re)?stimulus)"
REPETITION = r"((re)?repetitions?|rep|trial)"
BOOKKEEPING = (
    rf"{LABEL}|{REPETITION}|t|(sample ?_?)?(time|timestamps?|index)([^a-z].*)?|seconds|samples?"
    r"|(sub ?)?frame|subject|session|marker|trigger|status"
)
RATE_TOLERANCE = 1e-3
STRAY_SECONDS = 0.02  # no gesture is so brief


class Choices(BaseModel):
    """What a file may not say about itself. Columns go by name, pattern or position from 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    layout: str | None = None
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    channels: Names = ()
    label: str | None = None
    repetition: str | None = None
    decimal: Decimal | None = None  # for a file in which 1,234 could be either


@dataclass
class Sheet:
    columns: dict[str, Column]
    rates: dict[str, float] = field(default_factory=dict)  # of the columns that state one
    signals: list[str] = field(default_factory=list)  # the EMG, where the format tells
    facts: dict[str, object] = field(default_factory=dict)  # rate, subject, label... of the whole
    spans: list[tuple[float, float, str]] = field(default_factory=list)  # labels, in seconds
    lines: Integers | None = None  # each row's line in a text file
    notation: Notation = field(default_factory=Notation)
    notes: list[str] = field(default_factory=list)

    def to_recording(self, choices: Choices) -> Recording:
        label = self._marker(choices.label, LABEL)
        repetition = self._marker(choices.repetition, REPETITION)
        others = [name for name in self.columns if name not in (label, repetition)]
        channels = self.find(choices.channels) or self._likely_signals(others, choices.decimal)
        if not channels or not len(self.columns[channels[0]]):
            raise InputError("no samples were found. Name the channels, or export the file again.")
        if twice := [n for n, count in Counter(channels).items() if count > 1 or n not in others]:
            raise InputError(f"column {twice[0]!r} is chosen twice. List each channel once.")
        rate = self._rate(channels, choices.rate)

        samples = len(self.columns[channels[0]])
        for name in filter(None, [*channels, label, repetition]):
            if (shape := self.columns[name].shape) != (samples,):
                raise InputError(
                    f"{name!r} has {shape[0]} values and {channels[0]!r} has {samples}. "
                    "Give one value for each sample."
                )
        if not choices.channels and (unused := [n for n in others if n not in channels]):
            self.notes.append(f"not read as EMG: {listed(unused)}")
        labels = self._markers(label, self.facts.get("label", UNLABELLED), samples)
        if self.spans and not label:
            labels = labels.astype(object)
            for start, stop, text in sorted(self.spans, key=lambda span: span[0] - span[1]):
                labels[max(round(start * rate), 0) : max(round(stop * rate), 0)] = text
        repetitions = self._markers(repetition, self.facts.get("repetition", ""), samples)
        signal, trials = self._signal(channels, choices.decimal), find_trials(labels, repetitions)
        if self.lines is not None:  # where marks are typed
            self._look_for_strays(trials, rate)
        return Recording(
            signal=signal,
            rate=rate,
            channels=tuple(channels),
            trials=trials,
            subject=canonical(self.facts.get("subject", "")),
            session=canonical(self.facts.get("session", "")),
            notes=tuple(self.notes),
        )

    def find(self, wanted: tuple[str, ...]) -> list[str]:
        """Resolve names, patterns and ranges. Numbers are positions unless they are names."""
        by_name = {name.casefold(): name for name in self.columns}
        if not any(name.isdigit() for name in by_name):
            by_name |= {str(position): name for position, name in enumerate(self.columns, 1)}
        found = []
        for item in map(str.casefold, wanted):
            for part in [item] if item in by_name else expand([item]):
                matches = [name for name in self.columns if fnmatchcase(name.casefold(), part)]
                if part not in by_name and not matches:
                    raise InputError(
                        f"there is no column {part!r}. Choose among {listed(list(self.columns))}."
                    )
                found += [by_name[part]] if part in by_name else matches
        return found

    def place(self, row: int) -> str:
        return f"sample {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def require(self, valid: NDArray[np.bool_], name: str, expected: str) -> None:
        if not valid.all():
            row = int(valid.argmin())
            value = self.columns[name][row]
            shown = "NaN or nothing" if pd.isna(value) else repr(str(value))
            raise InputError(f"{self.place(row)}, column {name!r}: {shown} is not {expected}.")

    def cut_to_shortest(self) -> None:
        """For the corpora whose labels are known to end a little before or after the signal."""
        lengths = set(map(len, self.columns.values()))
        if len(lengths) > 1:
            self.columns = {name: column[: min(lengths)] for name, column in self.columns.items()}
            self.notes.append(
                "the signal and its labels differ in length, and are cut to the shorter"
            )

    def _marker(self, wanted: str | None, usual: str) -> str | None:
        names = self.find((wanted,)) if wanted else matching(usual, list(self.columns))
        if len(names) > 1:
            raise InputError(f"{listed(names)} could each mark the trials. Name the one to use.")
        return names[0] if names else None

    def _likely_signals(self, names: list[str], decimal: Decimal | None) -> list[str]:
        if self.signals:
            names = [name for name in self.signals if name in names]
        else:
            names = [name for name in names if not matching(BOOKKEEPING, [name])]
            names = matching(r".*emg.*", names) or names
            names = [name for name in names if self._is_signal(self.columns[name], decimal)]
        fastest = max((self.rates.get(name, 0) for name in names), default=0)
        return [name for name in names if self.rates.get(name, 0) == fastest]

    def _is_signal(self, column: Column, decimal: Decimal | None) -> bool:
        """Whether a column holds numbers that do more than count samples or time."""
        if column.dtype.kind not in "biufOU":
            return False
        values = self.notation.read(column[:: len(column) // 1000 + 1], decimal).astype(float)
        steps = np.diff(values)
        counts = len(steps) > 16 and (steps > 0).all()
        return bool(np.isfinite(values).any() or column.dtype.kind == "f") and not counts

    def _rate(self, channels: list[str], given: float | None) -> float:
        rates = {self.rates.get(name, self.facts.get("rate")) for name in channels}
        if len(rates) > 1:
            raise InputError(f"the channels have {len(rates)} rates. List channels of one rate.")
        if (stated := rates.pop()) is None:
            if given is None:
                raise InputError(
                    "the sampling rate is not stated. Give it: --rate HZ, or `rate` in the corpus."
                )
            return given
        rate = float(str(stated))
        if not 0 < rate < np.inf:
            raise InputError(f"the stated rate, {rate:g} Hz, is impossible. Correct the file.")
        if given and abs(given / rate - 1) > RATE_TOLERANCE:
            raise InputError(f"the file says {rate:g} Hz, not {given:g}. Leave the rate out.")
        return rate

    def _signal(self, channels: list[str], decimal: Decimal | None) -> Floats:
        for name in channels:
            self.notation.learn(texts(self.columns[name]))
        # A channel's samples lie together, which is how they are checked and filtered.
        signal = np.empty((len(channels), len(self.columns[channels[0]])), np.float32)
        for samples, name in zip(signal, channels, strict=True):
            with np.errstate(over="ignore"):
                np.copyto(samples, self.notation.read(self.columns[name], decimal))
            self.require(np.isfinite(samples), name, "a finite number. Correct or remove it")
        if not decimal:
            self._report_doubts(channels)
        return signal.T

    def _report_doubts(self, names: list[str]) -> None:
        doubts = {name: d for name in names if (d := self.notation.doubt(self.columns[name]))}
        for name, (cell, ordinary) in doubts.items():
            if not ordinary:
                row = next(n for n, c in enumerate(self.columns[name]) if str(c).strip() == cell)
                raise InputError(
                    f"{self.place(row)}, column {name!r}: the mark in {cell} could be of thousands "
                    "or decimals. Name the decimal mark: --decimal point or comma (in a corpus, "
                    "`decimal`)."
                )
        if doubts:
            other = "point" if self.notation.usual == "," else "comma"
            self.notes.append(
                f"every value of {listed(list(doubts))} is read with three decimals. If the mark "
                f"is of thousands, give --decimal {other} (in a corpus, `decimal`)"
            )

    def _look_for_strays(self, trials: tuple[Trial, ...], rate: float) -> None:
        """A slip in one cell would cut a trial in two, and shift the count of repetitions."""
        strays = []
        for index, trial in enumerate(trials):
            if (samples := trial.stop - trial.start) <= max(STRAY_SECONDS * rate, 1):
                beside = trials[max(index - 1, 0) : index + 2]
                if hosts := [t.label for t in beside if t.stop - t.start > 10 * samples]:
                    strays.append((trial, hosts))
        for trial, hosts in strays:
            if trial.label not in hosts and not trial.label.isdigit():
                for meant in get_close_matches(trial.label, hosts, 1, 0.7):
                    raise InputError(
                        f"{self.place(trial.start)}: {trial.label!r} looks like a mistyped "
                        f"{meant!r}. Correct it."
                    )
        if strays:
            self.notes.append(
                f"{len(strays)} trials last only an instant, the first at "
                f"{self.place(strays[0][0].start)}: is a label or a repetition mistyped?"
            )

    def _markers(self, name: str | None, constant: object, samples: int) -> Column:
        if name is None:
            return np.broadcast_to(np.array(constant), samples)
        self.require(pd.notna(self.columns[name]), name, f"a mark. Write {UNLABELLED} for none")
        return self.columns[name]


def matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def distinct(names: list[str]) -> list[str]:
    """Give blank and repeated names their position, so that no column hides another."""
    counts = Counter(name.casefold() for name in names)
    return [
        name if name and counts[name.casefold()] == 1 else f"{name or 'column'} ({position})"
        for position, name in enumerate(names, 1)
    ]


def fields_of(path: Path, pattern: str) -> dict[str, str]:
    """The named groups of a corpus's file name."""
    if not (found := re.fullmatch(pattern, path.name, re.IGNORECASE)):
        raise InputError("the name does not fit this layout. Keep the corpus's own file names.")
    return found.groupdict()
