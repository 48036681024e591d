"""Named columns, as any container holds them, and the choice of channels and labels among them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from liteemg.common.errors import InputError

from ..recording import UNLABELLED, Recording, canonical, expand, find_trials

Column = NDArray[Any]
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


class Choices(BaseModel):
    """What a file may not say about itself. Columns go by name, pattern or position from 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    layout: str | None = None
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    channels: Names = ()
    label: str | None = None
    repetition: str | None = None


@dataclass
class Sheet:
    columns: dict[str, Column]
    rates: dict[str, float] = field(default_factory=dict)  # of the columns that state one
    signals: list[str] = field(default_factory=list)  # the EMG, where the format tells
    facts: dict[str, object] = field(default_factory=dict)  # rate, subject, label... of the whole
    spans: list[tuple[float, float, str]] = field(default_factory=list)  # labels, in seconds
    lines: list[int] = field(default_factory=list)  # each row's line in a text file
    notes: list[str] = field(default_factory=list)

    def to_recording(self, choices: Choices) -> Recording:
        label = self._marker(choices.label, LABEL)
        repetition = self._marker(choices.repetition, REPETITION)
        others = [name for name in self.columns if name not in (label, repetition)]
        channels = self.find(choices.channels) or self.signals or self._likely_signals(others)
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
        return Recording(
            signal=np.stack([self._samples(name) for name in channels], axis=1),
            rate=rate,
            channels=tuple(channels),
            trials=find_trials(labels, repetitions),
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

    def _marker(self, wanted: str | None, usual: str) -> str | None:
        names = self.find((wanted,)) if wanted else matching(usual, list(self.columns))
        if len(names) > 1:
            raise InputError(f"{listed(names)} could each mark the trials. Name the one to use.")
        return names[0] if names else None

    def _likely_signals(self, names: list[str]) -> list[str]:
        names = [name for name in names if not matching(BOOKKEEPING, [name])]
        names = matching(r".*emg.*", names) or names
        names = [name for name in names if _is_signal(self.columns[name])]
        fastest = max((self.rates.get(name, 0) for name in names), default=0)
        return [name for name in names if self.rates.get(name, 0) == fastest]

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

    def _samples(self, name: str) -> NDArray[np.float32]:
        column = self.columns[name]
        if column.dtype.kind in "OU" and _looks_grouped(column):
            raise InputError(
                f"the marks in column {name!r} could mark thousands or decimals. "
                "Save it without digit grouping."
            )
        with np.errstate(over="ignore"):
            values = numbers(column).astype(np.float32)
        self._require(np.isfinite(values), name, "a finite number. Correct or remove it")
        return values

    def _markers(self, name: str | None, constant: object, samples: int) -> Column:
        if name is None:
            return np.broadcast_to(np.array(constant), samples)
        self._require(pd.notna(self.columns[name]), name, f"a mark. Write {UNLABELLED} for none")
        return self.columns[name]

    def _require(self, valid: NDArray[np.bool_], name: str, expected: str) -> None:
        if not valid.all():
            row = int(valid.argmin())
            where = f"line {self.lines[row]}" if self.lines else f"sample {row + 1}"
            value = self.columns[name][row]
            shown = "NaN or nothing" if pd.isna(value) else repr(str(value))
            raise InputError(f"{where}, column {name!r}: {shown} is not {expected}.")


def numbers(column: Column) -> NDArray[np.float64]:
    """The column's values, with decimal commas understood and NaN for what is no number."""
    if column.dtype.kind not in "OU":
        return column.astype(np.float64, casting="same_kind")
    text = pd.Series(column).astype(str).str.strip()
    text = text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    return pd.to_numeric(text, errors="coerce").to_numpy(np.float64)


def _looks_grouped(column: Column) -> bool:
    """1,234 or 1.234 beside 987 may be a count. Beside 0,987 or 1,23 it is a fraction."""
    text = pd.Series(column).astype(str).str.strip()
    whole = text.str.fullmatch(r"-?(0|[1-9]\d{0,2}([.,]\d{3})*)")
    return bool(whole.all() and 0 < text.str.contains("[.,]").mean() < 1)


def _is_signal(column: Column) -> bool:
    """Whether a column holds numbers that do more than count samples or time."""
    if column.dtype.kind not in "biufOU":
        return False
    values = numbers(column[:: len(column) // 1000 + 1])
    steps = np.diff(values)
    counts = len(steps) > 16 and (steps > 0).all()
    return bool(np.isfinite(values).any() or column.dtype.kind == "f") and not counts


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
