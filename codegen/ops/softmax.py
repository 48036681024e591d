"""Softmax and LogSoftmax, over any axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import VECTOR_BYTES, Kernel, Layout
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from . import rowwise
from .rowwise import Division, Exponential, fixed_point, high, high_scale, saturate

EXPONENTIAL = Exponential(132, 17.05)  # fitted for results that are squared once more
LOG_BITS = 14  # after the point


@matches("Softmax", "LogSoftmax", note="any axis")
def match_softmax(source: Source, node: Node) -> Match:
    name, axis = node.inputs[0], node.attributes.get("axis", -1)
    rowwise.require_short(source.shapes[name][axis])

    def build(builder: Builder) -> None:
        positions = builder.pixels(name, [axis])
        kind = Softmax if node.op == "Softmax" else LogSoftmax
        inputs = [builder.operand(name, positions)]
        builder.add(kind(node.name, inputs, builder.result(node.output, positions)))

    return Match([name], build)


@dataclass(frozen=True)
class Roots:
    """exp((x - max) / 2). Its squares are summed exactly, so a long tail of small ones counts."""

    multiplier: int
    shift: int

    @classmethod
    def of(cls, encoding: Encoding) -> Roots:
        return cls(*fixed_point(float(high_scale(encoding)) / 2 / EXPONENTIAL.step))

    def squares(self, below_largest: Array) -> tuple[Array, Array]:
        """2**30 * exp(x - max), and each row's sum over 2**15."""
        exponents = saturate(below_largest * self.multiplier, self.shift)
        squares = EXPONENTIAL.apply(exponents) ** 2
        return squares, squares.sum(-1, keepdims=True) >> 15

    def kernel(self, kind: str, layout: Layout, numbers: dict[str, int]) -> Kernel:
        length = layout.shape.channels
        own = {"root_multiplier": self.multiplier, "root_shift": self.shift} | EXPONENTIAL.numbers
        tables = {
            "ceiling": rowwise.ceiling(length, layout.bits),
            "used": rowwise.last_vector(length, 16, -1, 0),
        }
        scratch = {"roots": 2 * layout.pitch, "read_ahead": VECTOR_BYTES}
        label = f"{kind}_s{layout.bits}"
        return rowwise.row_kernel("softmax", label, kind, own | numbers, tables, scratch)


def _below_largest(stored: Array) -> Array:
    lanes = high(stored)
    return np.asarray(lanes - lanes.max(-1, keepdims=True))


@dataclass(frozen=True)
class IntegerSoftmax(Arithmetic):
    roots: Roots
    division: Division

    def reference(self, *inputs: Array) -> Array:
        return self.division.apply(*self.roots.squares(_below_largest(inputs[0])))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        return self.roots.kernel("softmax", inputs[0], self.division.numbers)


@dataclass(frozen=True)
class IntegerLogSoftmax(Arithmetic):
    """An 8-bit output is worked out at half scale, where its whole range fits below zero."""

    roots: Roots
    multiplier: int
    shift: int
    log_multiplier: int  # from the logarithm to the output, times 2**19
    bias: int
    bits: int

    def reference(self, *inputs: Array) -> Array:
        below = _below_largest(inputs[0])
        _, total = self.roots.squares(below)
        offset = self.bias - (np.maximum(_log2(total), 0) * self.log_multiplier >> 19)
        lanes = saturate(saturate(below * self.multiplier, self.shift) + saturate(offset))
        return rowwise.narrow(saturate(lanes * (16 // self.bits)), self.bits)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        numbers = rowwise.fields_of(self, "multiplier", "shift", "log_multiplier", "bias")
        return self.roots.kernel("log_softmax", inputs[0], numbers)


def _log2(total: Array) -> Array:
    """log2(total / 2**15), a bit for each squaring."""
    log, mantissa = rowwise.bit_length(total) - 16, rowwise.leading_bits(total)
    for _ in range(LOG_BITS):
        mantissa = mantissa * mantissa >> 15
        log, mantissa = 2 * log + (mantissa >> 16), mantissa >> (mantissa >> 16)
    return log


class Softmax(Operator):
    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        totals = (2**14, self.output.shape.channels << 15)
        division = Division.of(2.0**-15, totals, output)
        return IntegerSoftmax(Roots.of(inputs[0].encoding), division), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        return 0.0, 1.0


class LogSoftmax(Operator):
    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        encoding, halving = inputs[0].encoding, 16 // output.bits
        step = float(high_scale(output)) * halving
        arithmetic = IntegerLogSoftmax(
            Roots.of(encoding),
            *fixed_point(float(high_scale(encoding)) / step),
            min(round(math.log(2) / step * 2 ** (19 - LOG_BITS)), 2**31 - 1),
            rowwise.high_zero(output) // halving,
            output.bits,
        )
        return arithmetic, output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        low, top = inputs[0].real_range
        return low - top - math.log(self.output.shape.channels), 0.0
