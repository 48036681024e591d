"""From raw samples to a model's input, as a device must repeat it. All of it is causal."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import numpy as np
import scipy  # which loads `signal`, in a second, only when it is used
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from .errors import InputError

type Floats = NDArray[np.float32]

METADATA_KEY = "liteemg"
METADATA_FORMAT = 1
HIGH_PASS_ORDER = 5
LARGEST_RATIO_TERM = 256
LARGEST_BLOCK = 2**22  # samples of all channels that are filtered together


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Filter(Frozen):
    """A polyphase resampler, then a high-pass filter, over a continuous signal."""

    source_rate: float
    rate: float
    high_pass: float  # in Hz; 0 for an envelope, whose level is its meaning
    up: int
    down: int
    taps: tuple[float, ...]
    sections: tuple[tuple[float, ...], ...]

    @classmethod
    def design(cls, source_rate: float, rate: float, high_pass: float) -> Filter:
        if 2 * high_pass >= min(source_rate, rate):
            raise InputError(
                f"A high-pass at {high_pass:g} Hz leaves nothing at {min(source_rate, rate):g} Hz. "
                "Check the rate, or set `envelope = true` or a lower `high_pass`."
            )
        slow, fast = sorted((source_rate, rate))
        ratio = Fraction(slow / fast).limit_denominator(max(LARGEST_RATIO_TERM, int(fast / slow)))
        up, down = (ratio if rate < source_rate else 1 / ratio).as_integer_ratio()
        taps, sections = [1.0], []
        if up != down:  # the kernel of scipy's resample_poly
            longer = max(up, down)
            taps = up * scipy.signal.firwin(20 * longer + 1, 1 / longer, window=("kaiser", 5.0))
        if high_pass:
            sections = scipy.signal.butter(
                HIGH_PASS_ORDER, high_pass, "high", fs=rate, output="sos"
            )
        return cls(
            source_rate=source_rate,
            rate=rate,
            high_pass=high_pass,
            up=up,
            down=down,
            taps=tuple(taps),
            sections=tuple(map(tuple, sections)),
        )

    def position(self, source_sample: int) -> int:
        """How many samples have come out once this many have gone in."""
        return -(-source_sample * self.up // self.down)

    def apply(self, raw: NDArray[np.floating[Any]]) -> Floats:
        """Filter [samples, channels] from rest."""
        if raw.size > LARGEST_BLOCK and raw.shape[1] > 1:  # so that few are in float64 at once
            filtered = np.empty((self.position(len(raw)), raw.shape[1]), np.float32)
            for channel in range(raw.shape[1]):
                filtered[:, channel] = self.apply(raw[:, channel, None])[:, 0]
            return filtered
        x = raw.astype(np.float64)
        if self.sections:
            x -= x[0]  # or an electrode's offset would ring through the first window
        if self.up != self.down:
            x = scipy.signal.upfirdn(self.taps, x, self.up, self.down, axis=0)
            x = x[: self.position(len(raw))]
        if self.sections:
            x = scipy.signal.sosfilt(np.array(self.sections), x, axis=0)
        return x.astype(np.float32)


class Conditioning(Frozen):
    source_channels: tuple[str, ...]
    filter: Filter
    channels: tuple[int, ...]  # for each row of a window, its index in source_channels
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    window: tuple[int, int]  # rows and samples; the rows past `channels` are zero

    def find_channels(self, names: Sequence[str], path: Path, notes: list[str]) -> list[int]:
        """Where each source channel is among a file's: by name, or else in order, with a note."""
        wanted = [name.casefold() for name in self.source_channels]
        found = [name.casefold() for name in names]
        if set(wanted) <= set(found):
            return [found.index(name) for name in wanted]
        if len(wanted) != len(found):
            raise InputError(
                f"{path} has {len(found)} channels, and the model was trained on {len(wanted)}: "
                f"{shorten(', '.join(wanted), 120)}. List as many with --channels."
            )
        notes.append("the channels are not named as in training, and are taken in order")
        return list(range(len(found)))

    def normalise(self, chosen: Floats) -> Floats:
        """Z-score and pad filtered windows [batch, len(channels), samples]."""
        windows = np.zeros((len(chosen), self.window[0], chosen.shape[2]), np.float32)
        mean, scale = np.array([self.mean, self.scale], np.float32)[..., None]
        live = np.subtract(chosen, mean, out=windows[:, : len(self.channels)])
        live *= scale
        return windows


class Metadata(Frozen):
    """What travels with a model, as JSON under the key `liteemg` of its ONNX metadata."""

    format: int = METADATA_FORMAT
    task: Literal["gesture", "gate"]
    classes: tuple[str, ...]
    rest: int | None  # the index of the class that means no gesture
    conditioning: Conditioning
