"""Sqrt(a * a + b * b + floor), as after a Fourier transform that is written as a convolution.

Held in 16 bits, the squares would leave small magnitudes only half as many. So none is formed: the
length of (a, b) is the longest of its projections on eight directions, to within 0.1%.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from .broadcasting import arrangement
from .walk import Loop, steps_over, walk

_LANES = 8
_DIRECTION_BITS = 14
_BYTE_FRACTION_BITS = 7  # below the last bit of an 8-bit output
_ANGLES = np.linspace(0, np.pi / 4, _LANES)
_MIDWAY = 2 / (1 + np.cos(_ANGLES[1] / 2))  # a gain that centres the error
_COSINES, _SINES = (
    np.rint(f(_ANGLES) * _MIDWAY * 2**_DIRECTION_BITS).astype(np.int32) for f in (np.cos, np.sin)
)


def _length(first: Array, second: Array | int) -> Array:
    long, short = np.maximum(first, second), np.minimum(first, second)
    best = np.zeros_like(long)
    for cosine, sine in zip(_COSINES, _SINES, strict=True):
        np.maximum(best, long * cosine + short * sine, out=best)
    return np.asarray(np.minimum((best + (1 << _DIRECTION_BITS - 1)) >> _DIRECTION_BITS, 32767))


@dataclass(frozen=True)
class MagnitudeParameters:
    loops: tuple[Loop, ...]
    has_floor: bool
    direction_bits: int = _DIRECTION_BITS


@dataclass(frozen=True)
class ProjectedLength(Arithmetic):
    zeros: tuple[int, ...]
    multipliers: tuple[int, ...]  # with the shifts, they bring each input to the output's scale
    shifts: tuple[int, ...]
    floor: int
    output_zero: int
    bits: int

    @property
    def _byte_offset(self) -> int:
        return (2 * self.output_zero + 1) << _BYTE_FRACTION_BITS - 1

    def reference(self, *inputs: Array) -> Array:
        sides = []
        for x, zero, multiplier, shift in zip(
            inputs, self.zeros, self.multipliers, self.shifts, strict=True
        ):
            size = np.minimum(np.abs(np.subtract(x, zero, dtype=np.int32)), 32767)
            sides.append(np.minimum(size * multiplier >> shift, 32767))
        length = _length(*sides)
        if self.floor:
            length = _length(length, self.floor)
        if self.bits == 8:
            length = np.minimum((length + self._byte_offset) >> _BYTE_FRACTION_BITS, 127)
        return length.astype(f"int{self.bits}")

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        numbers = [*self.multipliers, *self.shifts, *self.zeros, self.floor, self._byte_offset]
        half = [1 << _DIRECTION_BITS - 1] * _LANES
        constants = np.array([numbers, _COSINES, _SINES, half], "<i2").tobytes()
        loops = walk(output.shape, _LANES, [steps_over(each, _LANES) for each in (output, *inputs)])
        parameters = MagnitudeParameters(loops, self.floor > 0)
        return Kernel("magnitude", f"magnitude_s{output.bits}", parameters, constants)


@dataclass(eq=False)
class Magnitude(Operator):
    floor: float  # the least result

    needs_wide_input: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        step = float(output.scale) / (2**_BYTE_FRACTION_BITS if output.bits == 8 else 1)
        ratios = np.array([float(x.encoding.scale) / step for x in inputs])
        shifts = np.clip(np.floor(np.log2(32767 / ratios)), 0, 31).astype(int)
        multipliers = np.minimum(np.rint(ratios * 2.0**shifts), 32767).astype(int)
        zeros, floor = tuple(x.encoding.zero for x in inputs), min(round(self.floor / step), 32767)
        numbers = tuple(multipliers.tolist()), tuple(shifts.tolist()), floor
        return ProjectedLength(zeros, *numbers, output.zero, output.bits), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        peaks = [np.abs(encoding.real_range).max() for encoding in inputs]
        return 0, float(np.linalg.norm([*peaks, self.floor]))


def magnitude_terms(source: Source, node: Node) -> tuple[list[str], float] | None:
    """If the node is such a root: the two values that are squared, and the constant."""
    if node.op != "Sqrt" and not (node.op == "Pow" and source.scalar(node.inputs[1]) == 0.5):
        return None
    squared, constant, pending = [], 0.0, [node.inputs[0]]
    for _ in range(5):  # two sums and three terms
        if not pending:
            break
        name = pending.pop()
        term = source.producers.get(name)
        if (number := source.scalar(name)) is not None:
            constant += number
        elif term and term.op == "Add":
            pending += term.inputs
        elif term and _is_square(source, term):
            squared.append(term.inputs[0])
        else:
            return None
    whole = all(source.shapes.get(name) == source.shapes.get(node.output) for name in squared)
    fits = not pending and len(squared) == 2 and whole and constant >= 0
    return (squared, constant) if fits else None


def _is_square(source: Source, node: Node) -> bool:
    if node.op == "Pow":
        return source.scalar(node.inputs[1]) == 2
    return node.op == "Mul" and node.inputs[0] == node.inputs[1]


@matches("Sqrt", "Pow", priority=5)
def match_magnitude(source: Source, node: Node) -> Match | None:
    if (found := magnitude_terms(source, node)) is None:
        return None
    names, constant = found

    def build(builder: Builder) -> None:
        positions = arrangement(builder, node.output, names)
        inputs = [builder.operand(name, positions) for name in names]
        output = builder.result(node.output, positions)
        builder.add(Magnitude(node.name, inputs, output, constant**0.5))

    return Match(names, build)
