"""Cut conditioned windows from the cache: at random for training, evenly for evaluation."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from liteemg.common.conditioning import Conditioning

from .cache import Signals
from .recording import Floats, Integers

BATCH_SAMPLES = 2**20  # of all channels, in one batch of evaluation


def fit_conditioning(
    signals: Signals, training: pd.DataFrame, window: tuple[int, int], by_variance: bool = False
) -> Conditioning:
    """Choose and scale the channels, from the training trials alone."""
    count = len(signals.channels)
    moments = np.zeros((2, count))
    for start, stop in zip(training.start, training.stop, strict=True):
        for first in range(start, stop, 2**16):
            block = signals.samples[first : min(first + 2**16, stop)].astype(np.float64)
            moments += block.sum(0), np.square(block).sum(0)
    mean, square = moments / (training.stop - training.start).sum()
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    if by_variance:
        chosen = np.sort(np.argsort(-deviation, kind="stable")[: window[0]])
    else:
        chosen = np.linspace(0, count - 1, min(count, window[0])).round().astype(int)
    if not signals.filter.high_pass and signals.dataset.is_envelope():
        mean[:] = 0  # a spectrogram cannot tell a level below the mean from one above it
    # A channel that was dead in training stays silent, rather than be amplified without bound.
    scale = np.divide(1, deviation, np.zeros(count), where=deviation > 1e-6 * deviation.max())
    return Conditioning(
        source_channels=signals.channels,
        filter=signals.filter,
        channels=chosen.tolist(),
        mean=mean[chosen].tolist(),
        scale=scale[chosen].tolist(),
        window=window,
    )


class Windows:
    """The windows of one side of a split. A window is a trial's row and the sample it ends at."""

    def __init__(
        self,
        signals: Signals,
        trials: pd.DataFrame,
        conditioning: Conditioning,
        class_index: Mapping[str, int] | None = None,
    ) -> None:
        self.signals, self.trials, self.conditioning = signals, trials, conditioning
        self.length, self.rate = conditioning.window[1], conditioning.filter.rate
        self.ring = signals.dataset.ring_size(len(signals.channels))
        self.start, self.stop, self.earliest, self.latest = (
            trials[column].to_numpy(np.int64) for column in ("start", "stop", "earliest", "latest")
        )
        self.subjects = trials.subject.to_numpy(str)
        self.subject_numbers = np.unique(self.subjects, return_inverse=True)[1]
        self.targets = np.array([class_index[x] if class_index else 0 for x in trials.label], int)
        # Every class is drawn equally often, and within a class every sample is.
        duration = self.stop - self.start
        weight = duration / np.bincount(self.targets, duration)[self.targets]
        self.cumulative = np.cumsum(weight) / weight.sum()

    def draw(
        self, rng: np.random.Generator, count: int, length: int, transitions: bool = False
    ) -> tuple[Integers, Integers]:
        """Random windows inside trials. With transitions, only their last sample need be."""
        rows = np.searchsorted(self.cumulative[:-1], rng.random(count))
        first, last = self.start[rows] + (1 if transitions else length), self.stop[rows]
        return rows, rng.integers(np.minimum(first, last), np.maximum(first, last), endpoint=True)

    def tile(self, length: int | None = None) -> tuple[Integers, Integers]:
        """Windows side by side in the middle of each trial: one fewer than fit, or else one."""
        length = length or self.length
        counts = np.maximum((self.stop - self.start) // length - 1, 1)
        rows = np.repeat(np.arange(len(counts)), counts)
        position = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        origin = (self.start + self.stop - counts * length) // 2
        return rows, origin[rows] + (position + 1) * length

    def cut(
        self, rows: Integers, ends: Integers, length: int | None = None, turns: Integers | int = 0
    ) -> Floats:
        """Return [windows, channels, samples], with the band turned by `turns` electrodes.

        A window slides to stay within its side of the split, and repeats what is too short.
        """
        length = length or self.length
        channels = np.array(self.conditioning.channels)
        turned = (channels + np.reshape(turns, (-1, 1))) % max(self.ring, 1)
        sources = np.where(channels < self.ring, turned, channels)
        sources = np.broadcast_to(sources, (len(rows), len(channels)))
        starts = np.maximum(np.minimum(ends, self.latest[rows]) - length, self.earliest[rows])
        stops = np.minimum(starts + length, self.latest[rows])
        chosen = np.empty((len(rows), len(channels), length), np.float32)
        for window, start, stop, source in zip(chosen, starts, stops, sources, strict=True):
            block = self.signals.samples[start:stop].T[source]
            short = length - block.shape[1]
            window[:] = np.pad(block, ((0, 0), (short, 0)), "wrap") if short else block
        return self.conditioning.normalise(chosen)

    def batches(
        self, rows: Integers, ends: Integers, length: int | None = None, turns: int = 0
    ) -> Iterator[tuple[Integers, Floats]]:
        """Cut a few windows at a time, and yield them with their rows."""
        size = max(BATCH_SAMPLES // ((length or self.length) * self.conditioning.window[0]), 1)
        for first in range(0, len(rows), size):
            part = slice(first, first + size)
            yield rows[part], self.cut(rows[part], ends[part], length, turns)


def evenly(windows: tuple[Integers, Integers], most: int) -> tuple[Integers, Integers]:
    """Thin rows and ends to at most so many."""
    rows, ends = windows
    kept = np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)
    return rows[kept], ends[kept]


def slide(stream: Floats, length: int, hop: int) -> Iterator[Floats]:
    """Batches of the windows of a conditioned stream [channels, samples], one every `hop`."""
    views = np.lib.stride_tricks.sliding_window_view(stream, length, axis=1)[:, ::hop]
    size = max(BATCH_SAMPLES // (length * len(stream)), 1)
    for first in range(0, views.shape[1], size):
        yield views[:, first : first + size].swapaxes(0, 1).copy()
