"""What a spectrogram layer computes, and the tables and scratch of its kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..encoding import FLOAT_BITS, Array
from ..graph import ZERO
from ..kernel import LANES, Kernel, Layout, Reach, Shape, round_up
from ..program import Arithmetic
from .spectrogram_fft import Plan, folded_window, fused, plan, power, roots, transform
from .spectrogram_levels import HIGHEST, LOWEST, ROOT_GUESS, LinearLevels, LogLevels, square_root

_BATCH_SAMPLES = 1 << 16  # what the reference transforms at once, to stay in the host's cache
_MOST_UNROLLED_VALUES = 384
_FEWEST_UNROLLED_FRAMES = 32  # fewer would not repay fetching the longer code


@dataclass(frozen=True, eq=False)
class Framing:
    """Sample t of signal s is element starts[s] + times[t] of the input, or 0 at a time of ZERO."""

    starts: Array
    times: Array
    hop: int
    window: Array  # float32, times the scale of an integer input
    zero: int = 0  # of an integer input

    @property
    def frames(self) -> int:
        return (len(self.times) - len(self.window)) // self.hop + 1

    def steady(self) -> tuple[int, int, int]:
        """The begin, end and step of the longest evenly spaced run of times: all but padding."""
        steps, real = np.diff(self.times), self.times != ZERO
        if not (joined := real[1:] & real[:-1]).any():
            return 0, 0, 1
        distinct, counts = np.unique(steps[joined], return_counts=True)
        step = int(distinct[counts.argmax()])
        edges = np.flatnonzero(np.diff(joined & (steps == step), prepend=False, append=False))
        begin, last = edges.reshape(-1, 2)[np.diff(edges)[::2].argmax()]
        return int(begin), int(last) + 1, step


@dataclass(frozen=True)
class _Parameters:
    fft: Plan
    framing: Framing
    begin: int
    end: int
    step: int
    origin: int  # times[t] is origin + t * step, from `begin` to `end`
    in_place: bool  # a frame between those can be read where it lies
    aligned: bool  # on an 8-byte boundary
    parts: bool
    root: bool
    bins: int
    spectrum: int  # how many numbers the transform gives that matter
    bands: int
    values: int  # how many become levels
    logarithm: LogLevels | None
    limits: tuple[int, int] | None
    order: list[int]  # the level that each column of the output takes
    column_bytes: int
    signal_bytes: int
    unrolled: bool
    table: dict[str, int]  # offsets into the constants
    scratch: dict[str, int]


@dataclass(frozen=True, eq=False)
class SpectrogramArithmetic(Arithmetic):
    """levels(mix(root(base + re^2 + im^2)) + added), or the levels of re and im themselves."""

    framing: Framing
    columns: Array  # the bins to output or mix; for `parts`, 2 * bin + (0 or 1)
    parts: bool
    base: float
    root: bool
    matrix: Array | None  # float32: columns x bands
    added: float
    levels: LinearLevels | LogLevels
    limits: tuple[int, int]  # of the levels
    bits: int
    signals_last: bool  # frames x columns x signals, or else frames x 1 x (signals, columns)

    tolerance: ClassVar[int] = 1

    @property
    def fft(self) -> Plan:
        return plan(len(self.framing.window), not self.parts)

    def reach(self, index: int) -> Reach | None:
        return None

    def sources(self) -> Array:
        framing = self.framing
        times = sliding_window_view(framing.times, len(framing.window))[:: framing.hop, None]
        elements = np.where(times == ZERO, ZERO, framing.starts[:, None] + times)
        return elements.reshape(len(times), -1)

    def reference(self, *inputs: Array) -> Array:
        framing, (stored,) = self.framing, inputs
        size, signals = len(framing.window), len(framing.starts)
        group = max(_BATCH_SAMPLES // (size * framing.frames), 1)
        flat, results = stored.reshape(-1), []
        starts = np.add.outer(np.arange(len(stored)) * stored[0].size, framing.starts).reshape(
            -1, 1
        )
        for first in range(0, len(starts), group):
            samples = flat[starts[first : first + group] + framing.times].astype(np.float32)
            samples -= framing.zero
            samples[:, framing.times == ZERO] = 0
            frames = sliding_window_view(samples, size, axis=1)[:, :: framing.hop]
            frames = np.ascontiguousarray(frames.transpose(2, 0, 1)).reshape(size, -1)
            with np.errstate(all="ignore"):
                levels = self.levels(self._spectra(frames))
            results.append(
                (np.clip(levels, *self.limits) >> 16 - self.bits).astype(f"int{self.bits}")
            )
        found = np.concatenate(results, axis=1).reshape(-1, len(stored), signals, framing.frames)
        if self.signals_last:
            return np.ascontiguousarray(found.transpose(1, 3, 0, 2))
        return found.transpose(1, 3, 2, 0).reshape(len(stored), framing.frames, 1, -1)

    def _spectra(self, frames: Array) -> Array:
        bins = self.columns >> self.parts
        found = transform(self.fft, frames, self.framing.window, bins)
        if self.parts:
            return np.asarray(found[self.columns % 2, np.arange(len(bins))])
        values = power(found, self.base)
        if self.root:
            values = square_root(values) + np.float32(self.added if self.matrix is None else 0)
        if self.matrix is None:
            return values
        bands = np.full((self.matrix.shape[1], values.shape[1]), self.added, np.float32)
        for value, weights in zip(values, self.matrix, strict=True):
            used = np.flatnonzero(weights)
            bands[used] = fused(value, weights[used, None], bands[used])
        return bands

    def macs(self, output: Shape) -> int:
        mixing = 0 if self.matrix is None else int(np.count_nonzero(self.matrix))
        return mixing * output.rows * len(self.framing.starts)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        fft, framing = self.fft, self.framing
        bins, places = np.unique(self.columns >> self.parts, return_inverse=True)
        if fft.folded:
            places = fft.places[self.columns]
        elif self.parts:
            places = 2 * places + self.columns % 2
        bands = 0 if self.matrix is None else self.matrix.shape[1]
        order = np.arange(bands) if bands else places
        values = int(order.max()) + 1
        unrolled = max(values, len(order)) <= _MOST_UNROLLED_VALUES
        unrolled &= framing.frames * len(framing.starts) >= _FEWEST_UNROLLED_FRAMES

        begin, end, step = framing.steady()
        origin = int(framing.times[begin]) - begin * step
        in_place = inputs[0].bits == FLOAT_BITS and step == 1
        edges = np.delete(framing.times, np.s_[begin:end])
        tables = {
            **self._number_tables(),
            **self._transform_tables(bins),
            **self._matrix_tables(places),
            "order": order.astype(np.uint16) * 2,
            "starts": framing.starts.astype(np.int32),
            "edges": edges.astype(np.int32),
        }
        computed = fft.points + 1 if fft.folded else len(bins) << self.parts
        scratch = {
            "points": 8 * fft.points,
            "spectrum": 4 * round_up(computed, LANES),
            "bands": 4 * round_up(bands, LANES),
            "levels": 2 * round_up(values, LANES),
            "frame": 0 if in_place and not edges.size else 4 * fft.size,
        }
        blobs = {name: table.tobytes() for name, table in tables.items()}
        parameters = _Parameters(
            fft=fft,
            framing=framing,
            begin=begin,
            end=end,
            step=step,
            origin=origin,
            in_place=in_place,
            aligned=not in_place or not (np.append(framing.starts + origin, framing.hop) % 2).any(),
            parts=self.parts,
            root=self.root,
            bins=len(bins),
            spectrum=int(places.max()) + 1,
            bands=bands,
            values=values,
            logarithm=self.levels if isinstance(self.levels, LogLevels) else None,
            limits=None if self.limits == (LOWEST, HIGHEST) else self.limits,
            order=order.tolist(),
            column_bytes=output.pixel_bytes if self.signals_last else output.item_bytes,
            signal_bytes=output.item_bytes * (1 if self.signals_last else len(order)),
            unrolled=unrolled,
            table=_offsets({name: len(blob) for name, blob in blobs.items()}),
            scratch=_offsets(scratch),
        )
        return Kernel(
            "spectrogram",
            f"spectrogram{fft.size}_s{self.bits}",
            parameters,
            b"".join(blob.ljust(round_up(len(blob)), b"\0") for blob in blobs.values()),
            sum(map(round_up, scratch.values())),
            cycles=self._frame_cycles(len(bins), in_place) * framing.frames * len(framing.starts),
        )

    def _frame_cycles(self, bins: int, in_place: bool) -> int:
        """A rough count of the assembly's instructions."""
        fft = self.fft
        reading = fft.size * ((3 if fft.folded else 7) + (0 if in_place else 15))
        splitting = 9 * fft.points * len(fft.passes)
        summing = 0 if fft.folded else bins * (10 * fft.span + 30)
        mixing = 0 if self.matrix is None else 4 * int(np.count_nonzero(self.matrix))
        return reading + splitting + summing + mixing + bins * (24 if self.root else 7)

    def _number_tables(self) -> dict[str, Array]:
        """Numbers are repeated to fill a vector, or the four float registers of one load."""
        after_root = self.added if self.matrix is None else 0
        tables = {
            "base": np.full(4, self.base, np.float32),
            "root": np.array([0.5, 1.5, after_root, 0], np.float32),
            "added": np.array([self.added], np.float32),
        }
        tables["root"].view(np.uint32)[3] = ROOT_GUESS
        if isinstance(levels := self.levels, LinearLevels):
            return {**tables, "line": np.array([levels.bias] * 4 + [levels.slope], np.float32)}
        numbers = [LOWEST, 0xFF, levels.origin, *levels.coefficients, levels.octave, *self.limits]
        return {**tables, "logarithm": np.repeat(numbers, 8).astype(np.int16)}

    def _transform_tables(self, bins: Array) -> dict[str, Array]:
        fft, window = self.fft, self.framing.window
        if fft.folded:  # for two points at a time
            window = folded_window(window).reshape(3, 2, -1, 2).transpose(2, 0, 3, 1)
        tables = {"window": window}
        for index, step in enumerate(fft.passes):
            tables[f"twiddles{index}"] = np.pad(step.twiddles, [(0, 0), (0, 1), (0, 0)])
        if not fft.folded:
            tables["circle"] = roots(np.arange(fft.size) / fft.size)
            tables["bins"] = 8 * np.stack([fft.places[bins] * fft.span, bins], 1).astype(np.int32)
        return tables

    def _matrix_tables(self, places: Array) -> dict[str, Array]:
        if self.matrix is None:
            return {}
        band, column = np.nonzero(self.matrix.T)
        weights = self.matrix[column, band].view(np.int32)
        return {
            "counts": np.count_nonzero(self.matrix, axis=0).astype(np.int32),
            "terms": np.stack([4 * places[column].astype(np.int32), weights], axis=1),
        }


def _offsets(sizes: dict[str, int]) -> dict[str, int]:
    return dict(zip(sizes, accumulate(map(round_up, sizes.values()), initial=0), strict=False))
