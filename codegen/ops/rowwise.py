"""The 16-bit arithmetic that normalisation, softmax, attention and MatMul share.

Here an 8-bit value is the high byte of a 16-bit one, so that one instruction widens or narrows it.
templates/kernels/rowwise.j2 and rowwise_c.j2 have the same steps under the same names.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..encoding import Array, Encoding
from ..kernel import LANES, Kernel, round_up
from ..matching import Unsupported

LOWEST, HIGHEST = -32768, 32767
LONGEST_ROW = 32767  # so that a row's sum fits 32 bits, and an index 16
LONGEST_SHIFT = 39  # the accumulators have 40 bits
FINEST_EXP_BITS = 7


def require_short(length: int) -> None:
    if length > LONGEST_ROW:
        raise Unsupported(f"it runs over {length:,} elements, and the limit is {LONGEST_ROW:,}")


def fields_of(record: object, *names: str) -> dict[str, int]:
    return {name: getattr(record, name) for name in names}


def high(stored: Array) -> Array:
    return stored.astype(np.int64) << (16 - 8 * stored.itemsize)


def high_scale(encoding: Encoding) -> Array:
    return np.asarray(encoding.scale / 2 ** (16 - encoding.bits))


def high_zero(encoding: Encoding) -> int:
    """A real 0, with the half step that makes `narrow` round."""
    return encoding.zero * 256 + 128 if encoding.bits == 8 else 0


def narrow(lanes: Array, bits: int) -> Array:
    return (lanes >> (16 - bits)).astype(f"i{bits // 8}")


def saturate(sums: Array, shift: Array | int = 0) -> Array:
    return np.asarray(np.clip(sums >> shift, LOWEST, HIGHEST))


def bit_length(counts: Array) -> Array:
    """Exact below 2**53."""
    return np.asarray(np.frexp(counts)[1], np.int64)


def leading_bits(counts: Array) -> Array:
    """The 16 bits from the highest 1 down."""
    return np.asarray((counts << 16) >> bit_length(counts))


def fixed_point(ratio: float) -> tuple[int, int]:
    """A 16-bit multiplier, and the right shift that follows it."""
    shift = min(max(15 - math.frexp(ratio)[1], 0), LONGEST_SHIFT)
    return min(round(ratio * 2**shift), HIGHEST), shift


@dataclass(frozen=True)
class Exponential:
    """32768 * exp(x) for x <= 0, as a parabola that is squared four times.

    The parabola rises by rise**2 from its lowest point, at x = -nats, to 32767. Those two numbers
    are fitted to the error of a whole softmax; Taylor's 128 and 16 lose 20 dB on long rows.
    """

    rise: int
    nats: float
    bits: int = FINEST_EXP_BITS  # each one fewer doubles the step of x

    @property
    def span(self) -> int:
        return self.rise << self.bits

    @property
    def step(self) -> float:
        return self.nats / self.span

    def apply(self, lanes: Array) -> Array:
        above = np.maximum(lanes, -self.span).astype(np.int32) + self.span
        power = (above * above >> 2 * self.bits) + HIGHEST - self.rise**2
        for _ in range(4):
            power *= power
            power >>= 15
        return np.asarray(power, np.int64)

    @property
    def numbers(self) -> dict[str, int]:
        base = HIGHEST - self.rise**2
        return {"exp_floor": -self.span, "exp_shift": 2 * self.bits, "exp_base": base}


@dataclass(frozen=True)
class Division:
    """Turns sums that share a divisor into output, with one scalar division for all of them."""

    lift: int  # the sums are shifted right by this plus the divisor's bit length
    numerator: int  # over the divisor's leading bits, it gives their multiplier
    shift: int
    bias: int
    unit: int  # the bias's multiplier
    bits: int

    @classmethod
    def of(cls, scale: float, divisors: tuple[int, int], output: Encoding) -> Self:
        """For real = scale * sum / divisor, given the least and the greatest divisor."""
        ratio = scale / float(high_scale(output))
        # With this shift, a sum that saturates on its way to 16 bits is past the output's range.
        shift = 12 if output.bits == 8 else 13
        lift = 14 - shift - math.frexp(ratio)[1]
        least, most = (divisor.bit_length() for divisor in divisors)
        shift = max(shift - max(-least - lift, 0), 0)
        lift = min(max(lift, -least), LONGEST_SHIFT - most)
        numerator = min(round(ratio * 2.0 ** (16 + lift + shift)), 2**30 - 1)
        if output.bits == 16:  # just under a step makes up for two roundings down, and keeps 0
            return cls(lift, numerator, shift, 1, (1 << shift) - 1, 16)
        return cls(lift, numerator, shift, high_zero(output), 1 << shift, 8)

    def apply(self, sums: Array, divisor: Array) -> Array:
        lanes = saturate(sums, bit_length(divisor) + self.lift)
        scaled = lanes * (self.numerator // leading_bits(divisor)) + self.bias * self.unit
        return narrow(saturate(scaled, self.shift), self.bits)

    @property
    def numbers(self) -> dict[str, int]:
        return fields_of(self, "lift", "numerator", "shift", "bias", "unit")


def last_vector(length: int, bits: int, used: int, spare: int) -> Array:
    """One value in the lanes that a row's last vector uses, and another in the rest."""
    lanes = np.arange(128 // bits)
    return np.where(lanes <= (length - 1) % lanes.size, used, spare).astype(f"<i{bits // 8}")


def ceiling(length: int, bits: int) -> Array:
    """The minimum with this sinks the spare lanes of a row's last vector."""
    return last_vector(length, bits, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)))


def padded(table: Array) -> Array:
    """16-bit rows of whole steps of 16 lanes."""
    spare = -table.shape[-1] % LANES
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, spare)]).astype("<i2")


@dataclass(frozen=True)
class Parameters:
    layer: object  # the arithmetic; only its sizes and choices belong in a kernel's text
    numbers: tuple[str, ...]  # the 32-bit fields that open the constants
    tables: Mapping[str, int]  # the bytes of each table that follows
    at: Mapping[str, int]  # the offset of each number and table
    scratch: Mapping[str, int]  # the offset of each area


def row_kernel(
    template: str,
    label: str,
    layer: object,
    numbers: Mapping[str, int],
    tables: Mapping[str, Array],
    scratch: Mapping[str, int],
) -> Kernel:
    """A kernel with named numbers and tables as its constants, and named areas of scratch bytes."""
    constants = np.array(list(numbers.values()), np.int64).astype("<u4").tobytes()
    at = {name: 4 * index for index, name in enumerate(numbers)}
    for name, table in tables.items():
        at[name] = round_up(len(constants))
        constants = constants.ljust(at[name], b"\0") + table.tobytes()
    areas, scratch_bytes = {}, 0
    for name, size in scratch.items():
        # One instruction adds a small offset, or a multiple of 256.
        areas[name] = round_up(scratch_bytes, 256 if scratch_bytes > 127 and size > 16 else 16)
        scratch_bytes = areas[name] + size
    sizes = {name: table.nbytes for name, table in tables.items()}
    parameters = Parameters(layer, tuple(numbers), sizes, at, areas)
    return Kernel(template, label, parameters, constants, scratch_bytes)
