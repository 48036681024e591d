"""The largest, the least, or the scaled sum of a window: all that pools and reductions become."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log2
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import VECTOR_BYTES, Kernel, Layout, Reach
from ..program import Arithmetic
from .rescale import ALL_LOWEST, Rescale, Rescaled, Term, pack
from .span import Span, reach
from .walk import Loop, Steps, steps_over, walk

SHARE_BITS = 14
_NARROW_TAPS = range(9, 2049)  # enough to repay unpacking 20-bit lanes, and too few to fill them
_FEW_TAPS = 32  # NumPy is quicker to combine this many slices than to reduce a view of windows


@dataclass(frozen=True)
class Window:
    rows: Span = field(default_factory=Span)
    columns: Span = field(default_factory=Span)
    channels: int = 1  # or all of them

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps * self.channels

    def reduce(self, operation: np.ufunc, stored: Array, zero: int, dtype: DTypeLike) -> Array:
        if self.channels > 1:
            stored = operation.reduce(stored, 3, dtype, keepdims=True)
        for axis, span in ((1, self.rows), (2, self.columns)):
            if span.before or span.after:
                padding = [(span.before, span.after) if a == axis else (0, 0) for a in range(4)]
                stored = np.pad(stored, padding, constant_values=zero)
            windows = sliding_window_view(stored, span.extent, axis)[..., :: span.dilation]
            taps = np.moveaxis(windows[(slice(None),) * axis + (np.s_[:: span.stride],)], -1, 0)
            if span.taps > _FEW_TAPS:
                stored = operation.reduce(taps, 0, dtype)
            else:
                stored = taps[0].astype(dtype)
                for tap in taps[1:]:
                    operation(stored, tap, out=stored)
            if operation is np.add:
                zero *= span.taps
        return stored


@dataclass(frozen=True)
class Tap:
    """One of the nested loops over a window."""

    count: int
    step: int


@dataclass(frozen=True)
class PoolParameters:
    operation: str  # "max", "min" or "sum"
    window: Window
    loops: tuple[Loop, ...]
    taps: tuple[Tap, ...]  # outermost first; the vectors of a pixel are not among them
    lanes: int
    rescale: Rescale | None = None
    group_bytes: int = 0
    shares_at: int = 0  # where the constants hold a share for each output pixel, if they do


def _kernel(
    operation: str,
    window: Window,
    stored: Layout,
    output: Layout,
    lanes: int,
    constants: bytes,
    group_bytes: int = 0,
    rescale: Rescale | None = None,
    shares: Array | None = None,
) -> Kernel:
    rows, columns = window.rows, window.columns
    through_input = Steps(
        rows.stride * stored.row_bytes,
        columns.stride * stored.pixel_bytes,
        lanes * stored.item_bytes,
    )
    pointers = [steps_over(output, lanes), Steps(group=group_bytes * lanes // 8), through_input]
    shares_at = 0
    if shares is not None:
        pointers.append(Steps(2 * output.shape.columns, 2))
        shares_at, constants = len(constants), constants + shares.astype("<i2").tobytes()
    down = Tap(rows.taps, rows.dilation * stored.row_bytes)
    across = Tap(columns.taps, columns.dilation * stored.pixel_bytes)
    taps = tuple(tap for tap in (down, across) if tap.count > 1) or (across,)
    if len(taps) == 2 and down.step == across.count * across.step:
        taps = (Tap(down.count * across.count, across.step),)
    loops = walk(output.shape, lanes, pointers)
    parameters = PoolParameters(
        operation, window, loops, taps, lanes, rescale, group_bytes, shares_at
    )
    size = "_channels" if window.channels > 1 else f"{rows.taps}x{columns.taps}"
    return Kernel("pool", f"{operation}{size}_s{stored.bits}", parameters, constants)


def _last_vector(stored: Layout, used: int, spare: int) -> bytes:
    """A mask for the last vector of a pixel that holds any of its channels."""
    lanes = VECTOR_BYTES // stored.item_bytes
    is_used = np.arange(lanes) <= (stored.shape.channels - 1) % lanes
    return np.where(is_used, used, spare).astype(f"<i{stored.item_bytes}").tobytes()


@dataclass(frozen=True)
class WindowChoice(Arithmetic):
    choice: str  # "max" or "min"
    window: Window
    zero: int

    def reference(self, *inputs: Array) -> Array:
        operation = np.maximum if self.choice == "max" else np.minimum
        return self.window.reduce(operation, inputs[0], self.zero, inputs[0].dtype)

    def reach(self, index: int) -> Reach:
        return reach(self.window.rows, self.window.columns)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        most = (1 << output.bits - 1) - 1
        winner = most if self.choice == "max" else ~most
        mask = _last_vector(inputs[0], winner, ~winner) if self.window.channels > 1 else b""
        lanes = VECTOR_BYTES // output.item_bytes
        return _kernel(self.choice, self.window, inputs[0], output, lanes, mask)


@dataclass(frozen=True)
class WindowSum(Arithmetic):
    """The exact sum less its zeros is rounded to 16 bits by `shift`, then rescaled."""

    window: Window
    zero: int
    shift: int
    rescale: Rescale
    shares: Array | None  # rows x columns: a factor of the multiplier, where divisors differ

    @property
    def start(self) -> int:
        return (1 << self.shift >> 1) - self.window.taps * self.zero

    def reference(self, *inputs: Array) -> Array:
        dtype = np.int32 if self.window.taps < 1 << 15 else np.int64
        total = self.window.reduce(np.add, inputs[0], self.zero, dtype) + self.start
        lanes = np.clip(total >> self.shift, -0x8000, 0x7FFF).astype(np.int32)
        if self.shares is None:
            return self.rescale(lanes)
        multipliers = self.rescale.multipliers[0] * self.shares[..., None] >> SHARE_BITS
        return self.rescale.finish(lanes * multipliers)

    def reach(self, index: int) -> Reach:
        return reach(self.window.rows, self.window.columns)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        (stored,) = inputs
        taps, across_channels = self.window.taps, self.window.channels > 1
        narrow = stored.bits == 8 and self.shares is None and taps in _NARROW_TAPS
        narrow &= not across_channels and stored.shape.channels > 8
        spare_bits = 0 if narrow or across_channels else 16 - stored.bits  # bytes fill their lanes
        start = self.start << spare_bits
        if across_channels:
            vectors = _last_vector(stored, 1, 0)
        else:  # half of QACC
            two_lanes = (start % 2**20) * (1 + 2**20) if narrow else start % 2**40
            vectors = two_lanes.to_bytes(5, "little") * 4
        ones = 0x0101 if stored.bits == 8 and not spare_bits else 1
        rescaling, group_bytes = pack([self.rescale], self.shift + spare_bits, ones, ALL_LOWEST)
        constants = start.to_bytes(16, "little", signed=True) + vectors.ljust(32, b"\0") + rescaling
        more = group_bytes, self.rescale, self.shares
        return _kernel("sum", self.window, stored, output, 16 if narrow else 8, constants, *more)


@dataclass(eq=False)
class Extreme(Operator):
    choice: str
    window: Window

    keeps_encoding: ClassVar[bool] = True
    takes_channel_scales: ClassVar[bool] = True
    gives_channel_scales: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        return WindowChoice(self.choice, self.window, output.zero), output


@dataclass(eq=False)
class Total(Rescaled):
    window: Window
    divisors: Array  # one, or one for each output pixel

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        encoding = inputs[0].encoding
        least = int(self.divisors.min())
        # The sum need keep no more than can reach the output unsaturated.
        largest = self.window.taps * max(abs(limit - encoding.zero) for limit in encoding.limits)
        with np.errstate(divide="ignore"):
            reachable = np.abs(self.offset) + output.scale * 2**output.bits
            useful = reachable * self.divisors.max() / np.abs(encoding.scale * self.gain)
        shift = max(ceil(log2(min(largest, useful.max()))) - 15, 0)
        term = Term(encoding.scale * 2**shift / least, 0, min(-(-largest >> shift) + 1, 1 << 15))
        rescale, fitted = self.fit([term], output)
        if (fitted.scale > output.scale).any():
            return self.quantise(inputs, fitted)
        shares = np.rint(least / self.divisors * 2**SHARE_BITS).astype(np.int32)
        uneven = (self.divisors != least).any()
        return WindowSum(
            self.window, encoding.zero, shift, rescale, shares if uneven else None
        ), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        low, high = np.array(inputs[0].real_range) * self.window.taps / self.divisors.max()
        return self.rescaled_range(low, high)


class ExtremeOfChannels(Extreme):
    takes_channel_scales: ClassVar[bool] = False
    gives_channel_scales: ClassVar[bool] = False


class TotalOfChannels(Total):
    takes_channel_scales: ClassVar[bool] = False
