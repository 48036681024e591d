"""Any function of one number: a look-up for 8-bit inputs, and straight pieces for 16-bit ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from liteemg.common.errors import InputError

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import VECTOR_BYTES, Kernel, Layout
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from .broadcasting import arrangement
from .regions import FUNCTIONS, WITH_KERNELS, WITH_SCALARS, as_function, find_region, needs_table
from .walk import Loop, Steps, steps_over, walk

_SEGMENT_BITS = (12, 10, 8)  # the widths tried, for the smallest table
# In steps of a 16-bit result, by the output's bits. The first that gives a small table is used.
_TOLERANCES = {8: (32, 128), 16: (2, 8, 32, 128)}
_SMALL_TABLE = 2048
_MOST_ENTRIES = 1 << 15


@dataclass(frozen=True)
class TableParameters:
    loops: tuple[Loop, ...]
    segment_bits: int = 0


def _loops(stored: Layout, output: Layout, lanes: int) -> tuple[Loop, ...]:
    return walk(
        output.shape, lanes, [steps_over(output, lanes), Steps(), steps_over(stored, lanes)]
    )


@dataclass(frozen=True)
class LookUp(Arithmetic):
    table: Array  # indexed by the input's byte, read as unsigned

    in_place = True

    def reference(self, *inputs: Array) -> Array:
        return self.table.take(inputs[0].view(np.uint8))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        parameters = TableParameters(_loops(inputs[0], output, 16))
        constants = self.table.astype(f"<i{output.item_bytes}").tobytes()
        return Kernel("look_up", f"look_up_s{output.bits}", parameters, constants, 256 * 4)


@dataclass(frozen=True)
class Interpolation(Arithmetic):
    """The input's high bits choose a segment, which is cut into as many pieces as its curve needs.

    `entries` holds each segment's (first entry, number of pieces), then each piece's (start, rise).
    """

    entries: Array
    segment_bits: int
    bits: int  # an 8-bit result is the high byte of the 16-bit one

    in_place = True

    @classmethod
    def fit(cls, wanted: Array, segment_bits: int, tolerance: int, bits: int) -> Self:
        """`wanted` is indexed by the input, read as unsigned."""
        by_segment = wanted.reshape(-1, 1 << segment_bits)
        pieces: dict[int, Array] = {}
        left = np.arange(len(by_segment))
        for width in 1 << np.arange(segment_bits, -1, -1):
            points = by_segment[left].reshape(len(left), -1, width)
            start = points[:, :, :1]
            rise = (points[:, :, -1:] - start) * width / max(width - 1, 1)
            rise = np.clip(np.ceil(rise), -0x8000, 0x7FFF).astype(np.int32)
            line = start + rise * np.arange(width, dtype=np.int32) // width
            close = np.abs(line - points).max(axis=(1, 2)) <= tolerance
            pieces.update(zip(left[close], np.dstack([start, rise])[close], strict=True))
            if not len(left := left[~close]):
                break
        in_order = [pieces[segment] for segment in range(len(by_segment))]
        counts = np.array([len(each) for each in in_order])
        segments = np.column_stack([len(counts) + np.cumsum(counts) - counts, counts])
        return cls(np.concatenate([segments, *in_order]).astype(np.int32), segment_bits, bits)

    def reference(self, *inputs: Array) -> Array:
        unsigned = inputs[0].view(np.uint16)
        if unsigned.size > 1 << 16:
            return self._interpolate(np.arange(1 << 16, dtype=np.uint16)).take(unsigned)
        return self._interpolate(unsigned)

    def _interpolate(self, unsigned: Array) -> Array:
        mask = (1 << self.segment_bits) - 1
        segment = self.entries[unsigned >> self.segment_bits]
        place = (unsigned & mask) * segment[..., 1]
        piece = self.entries[segment[..., 0] + (place >> self.segment_bits)]
        line = piece[..., 0] + (piece[..., 1] * (place & mask) >> self.segment_bits)
        return np.asarray(np.clip(line, -0x8000, 0x7FFF) >> 16 - self.bits, f"int{self.bits}")

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        parameters = TableParameters(_loops(inputs[0], output, 8), self.segment_bits)
        header = np.array([1, (1 << self.segment_bits) - 1], "<i2").tobytes()
        constants = header.ljust(VECTOR_BYTES, b"\0") + self.entries.astype("<i2").tobytes()
        return Kernel("interpolate", f"interpolate_s{output.bits}", parameters, constants)


@dataclass(eq=False)
class Function(Operator):
    function: Callable[[Array], Array]

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        encoding = inputs[0].encoding
        real = np.fft.ifftshift(self._on_grid(encoding))  # from 0 up, then the negative inputs
        real = real.clip(*output.real_range)
        if encoding.bits == 8:
            return LookUp(output.quantise(real)), output
        spread = 1 << 16 - output.bits
        lanes = np.floor((real / output.scale + output.zero + 0.5) * spread)
        wanted = np.clip(lanes, -0x8000, 0x7FFF).astype(np.int32)
        for tolerance in _TOLERANCES[output.bits]:
            fits = (
                Interpolation.fit(wanted, bits, tolerance, output.bits) for bits in _SEGMENT_BITS
            )
            best = min(fits, key=lambda fit: len(fit.entries))
            if len(best.entries) <= _SMALL_TABLE:
                break
        if len(best.entries) > _MOST_ENTRIES:
            raise InputError(
                f"{self.name!r} varies too quickly for a table; narrow its input's range"
            )
        return best, output

    def widening_cycles(self) -> int:
        return 3 * self.output.shape.size

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float] | None:
        real = self._on_grid(inputs[0])
        finite = real[np.isfinite(real)]
        return (float(finite.min()), float(finite.max())) if finite.size else None

    def _on_grid(self, encoding: Encoding) -> Array:
        """For each stored input in turn. Where the function is undefined, the nearest result."""
        grid = np.arange(encoding.limits[0], encoding.limits[1] + 1)
        real = self.function((grid - encoding.zero) * encoding.scale)
        defined = np.flatnonzero(~np.isnan(real))
        if not defined.size:
            raise InputError(f"{self.name!r} gives NaN for every input in its range")
        nearest = np.searchsorted((defined[1:] + defined[:-1]) / 2, np.arange(len(real)))
        return np.asarray(real[defined[nearest]])


@matches(*FUNCTIONS, priority=1)
@matches(*WITH_SCALARS, priority=1, note="as a function of one tensor and scalar constants")
@matches(*WITH_KERNELS, "Cast", priority=2)
def match_function(source: Source, node: Node) -> Match | None:
    is_view = node.op == "Cast" and source.dtypes[node.inputs[0]].kind == "f"
    if is_view or source.dtypes[node.output].kind != "f":
        return None
    region = find_region(source, node)
    if region is None or not needs_table(source, region):
        return None

    def build(builder: Builder) -> None:
        positions = arrangement(builder, node.output, [region.root])
        value = builder.operand(region.root, positions)
        output = builder.result(node.output, positions)
        builder.add(Function(node.name, [value], output, as_function(source, region)))

    return Match([region.root], build)
