"""Mul and Div."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand
from ..kernel import Kernel, Layout
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from .broadcasting import Broadcasting, activations, arrangement, one_row, operand, require_finite
from .clamped import Clamped
from .linear import affine, lane_kernel
from .rescale import Rescale, Rescaled, Term
from .walk import Loop, Steps, steps_over, walk

_MANY_PIXELS = 8  # enough to repay turning a group of gates into digits


def _peak(bits: int) -> int:
    """The most that an element can differ from its zero."""
    return 255 if bits == 8 else 1 << 15


def _factor_shift(bits: int) -> int:
    """What brings an element times a multiplier back to 16 bits."""
    return 8 if bits == 8 else 15


def _centred(inputs: Sequence[Array], zeros: Sequence[int]) -> list[Array]:
    return [np.subtract(x, zero, dtype=np.int32) for x, zero in zip(inputs, zeros, strict=True)]


@dataclass(frozen=True)
class ScaledProduct(Broadcasting):
    """The multiplier goes into the second factor, so a broadcast one is scaled only once."""

    zeros: tuple[int, ...]
    rescale: Rescale

    def reference(self, *inputs: Array) -> Array:
        first, second = _centred(inputs, self.zeros)
        factor = second * self.rescale.multipliers[0] >> _factor_shift(8 * inputs[1].itemsize)
        return self.rescale.finish(first * factor)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        layouts, rescales = [output, *inputs], (self.rescale,)
        if self.rescale.lane_bits == 16:
            return lane_kernel("product", "multiply", layouts, rescales, *self.zeros)
        # The first input's zero is taken off by multiplying minus it, or half of that twice.
        variant, byte = (
            ("gate_from_lowest", 64) if self.zeros[0] == -128 else ("gate", -self.zeros[0])
        )
        in_both_halves = byte * 256 + byte % 256
        return lane_kernel(
            "product", variant, layouts, rescales, *self.zeros, in_both_halves, by_group=True
        )


@dataclass(eq=False)
class Product(Rescaled):
    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        first, second = (x.encoding for x in inputs)
        unit = first.scale * second.scale * 2 ** _factor_shift(second.bits)
        terms = [Term(unit, 0, _peak(first.bits))]
        varying, gate = (value.shape for value in self.inputs)
        is_gate = gate.rows * gate.columns == 1 and varying.rows * varying.columns >= _MANY_PIXELS
        narrow = is_gate and first.bits == output.bits == 8
        rescale, output = (narrow and self.fit_narrow(terms, output)) or self.fit(terms, output)
        return ScaledProduct(one_row(self), (first.zero, second.zero), rescale), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        corners = np.outer(inputs[0].real_range, inputs[1].real_range)
        return self.rescaled_range(corners.min(), corners.max())


@dataclass(frozen=True)
class QuotientParameters:
    loops: tuple[Loop, ...]
    by_channel: bool


@dataclass(frozen=True)
class ScaledQuotient(Broadcasting):
    """PIE cannot divide, so this is scalar. A divisor that rounded to 0 counts as one step."""

    zeros: tuple[int, ...]
    multipliers: Array
    shift: int
    output_zero: int
    low: int
    high: int
    bits: int

    def reference(self, *inputs: Array) -> Array:
        dividend, divisor = _centred(inputs, self.zeros)
        quotient = np.trunc(dividend * self.multipliers / np.where(divisor == 0, 1, divisor))
        rounded = (quotient.astype(np.int32) + (1 << self.shift >> 1)) >> self.shift
        stored = np.clip(rounded + self.output_zero, self.low, self.high)
        return np.asarray(stored, f"int{self.bits}")

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        pointers = [steps_over(layout, 1) for layout in (output, *inputs)]
        pointers.insert(1, Steps(group=4 if len(self.multipliers) > 1 else 0))
        numbers = [*self.zeros, self.shift, self.output_zero, self.low, self.high]
        constants = np.array([*numbers, *self.multipliers], "<i4").tobytes()
        parameters = QuotientParameters(walk(output.shape, 1, pointers), pointers[1].group > 0)
        return Kernel("quotient", f"divide_s{output.bits}", parameters, constants)


@dataclass(eq=False)
class Quotient(Clamped):
    takes_channel_scales: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        dividend, divisor = (x.encoding for x in inputs)
        most_multiplier = (2**31 - 2**23) // _peak(dividend.bits)  # leaves room to round
        while (ratio := dividend.scale / divisor.scale / output.scale).max() > most_multiplier:
            output = self.coarser(output)
        shift = min(int(np.log2(most_multiplier / ratio.max())), 23)
        multipliers = np.rint(ratio * 2**shift).astype(np.int32).ravel()
        low, high = (int(bound[0]) for bound in self.stored_bounds(output))
        zeros = dividend.zero, divisor.zero
        numbers = multipliers, shift, output.zero, low, high, output.bits
        return ScaledQuotient(one_row(self), zeros, *numbers), output


@matches("Mul", "Div")
def match_product(source: Source, node: Node) -> Match:
    variables = activations(source, node)
    first, second = node.inputs
    if node.op == "Mul" and first in source.constants:
        first, second = second, first

    def as_factor(constant: Array) -> Array:
        with np.errstate(divide="ignore"):
            factor = 1 / constant.astype(float) if node.op == "Div" else constant
        require_finite(factor)
        return np.asarray(factor)

    def build(builder: Builder) -> None:
        constant = source.constants.get(second)
        if constant is not None and affine(builder, node, first, as_factor(constant), np.array(0)):
            return
        positions = arrangement(builder, node.output, variables)
        inputs = [operand(builder, name, node.output, positions) for name in (first, second)]
        output = builder.result(node.output, positions)
        if inputs[1].constant is not None:
            inputs[1].constant = as_factor(inputs[1].constant)
        elif node.op == "Div":
            return builder.add(Quotient(node.name, inputs, output))
        builder.add(Product(node.name, sorted(inputs, key=lambda x: -x.shape.size), output))

    return Match(variables, build)
