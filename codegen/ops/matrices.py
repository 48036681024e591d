"""Stacks of matrices that are only known at run time, and their products in 16-bit lanes.

A matrix has a line for each token. templates/kernels/matrices.j2 and matrices_c.j2 are the twins.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import ZERO, Value
from ..kernel import LANES, Reach, round_up
from .rowwise import HIGHEST, LONGEST_SHIFT


@dataclass(frozen=True)
class Stack:
    """Where a tensor holds the matrix that each row of the output reads."""

    count: int
    lines: int
    width: int
    # None if each matrix is a row of the tensor. Otherwise each pixel is a line of all of them,
    # and a matrix starts this many channels after the one before.
    step: int | None
    first: int = 0

    @property
    def reach(self) -> Reach | None:
        return Reach() if self.step is None else None

    @property
    def channels(self) -> Array:
        """Those of each matrix, or of all if they have the same."""
        starts = np.arange(self.count) * self.step if self.step else np.zeros(1, int)
        return np.asarray(self.first + starts[:, None] + np.arange(self.width))

    def select(self, tensor: Array) -> Array:
        """Samples x matrices x lines x width."""
        if self.step is None:
            return tensor
        return tensor.reshape(len(tensor), self.lines, -1)[:, :, self.channels].swapaxes(1, 2)

    def scales(self, encoding: Encoding) -> Array:
        scale = encoding.scale
        return np.asarray(
            scale[self.channels] if scale.size > 1 else np.full((1, self.width), scale)
        )


def stacked(positions: Array, batch: tuple[int, ...]) -> Array:
    """Broadcast matrices over the batch axes, and make those one axis."""
    matrix = positions.shape[-2:]
    return np.broadcast_to(positions, (*batch, *matrix)).reshape(-1, *matrix)


def stored_order(builder: Builder, name: str, positions: Array) -> Array:
    """The order in which the lines of a stack lie in memory."""
    if name in builder.source.constants:
        return np.arange(positions.shape[1])
    return np.asarray(builder.view(name).take(positions[0, :, 0]).argsort(kind="stable"))


def place(builder: Builder, name: str, positions: Array) -> tuple[Value, Stack]:
    """A Value that holds a stack of matrices, without a copy if one has them side by side."""
    count, lines, width = positions.shape
    if name not in builder.source.constants and (found := _in_place(builder, name, positions)):
        return found
    if (positions == positions[0]).all():
        return builder.operand(name, positions[:1]), Stack(count, lines, width, 0)
    return builder.operand(name, positions), Stack(count, lines, width, None)


def _in_place(builder: Builder, name: str, positions: Array) -> tuple[Value, Stack] | None:
    numbers = builder.view(name).take(positions)
    holders = builder.holders(numbers)
    if len(holders) != 1 or holders[0].packed or ZERO in numbers:
        return None
    holder, (count, lines, width) = holders[0], positions.shape
    elements = numbers - builder.first_number(holder)
    first, step = int(elements[0, 0, 0]), int(elements[1 % count, 0, 0] - elements[0, 0, 0])
    stack = Stack(count, lines, width, step, first)
    rows, columns, channels = holder.shape
    if rows * columns != lines or first % LANES or step % LANES or stack.channels.max() >= channels:
        return None
    expected = stack.channels[:, None] + channels * np.arange(lines)[:, None]
    return (holder, stack) if (elements == expected).all() else None


@dataclass(frozen=True)
class Factor:
    """The left side of a product: 16-bit lanes with a zero of 0."""

    stack: Stack
    zero: int

    def lanes(self, tensor: Array) -> Array:
        return self.stack.select(tensor).astype(np.int32) - self.zero


@dataclass(frozen=True)
class Panel(Factor):
    """The right side, which is also scaled, and is packed into scratch eight columns at a time."""

    multipliers: Array  # for each channel of each matrix, or of all
    shift: int
    transposed: bool  # each line is a column

    @classmethod
    def of(
        cls, stack: Stack, encoding: Encoding, gains: Array, left_bits: int, transposed: bool
    ) -> tuple[Self, int]:
        """A panel whose lanes are 2**n * gains * (stored - zero), and n. No sum can saturate."""
        depth = stack.width if transposed else stack.lines
        exponent = 15 - math.frexp(np.abs(gains).max())[1]
        multipliers = np.rint(np.ldexp(gains, exponent)).clip(-HIGHEST, HIGHEST).astype(np.int16)
        sum_bits = depth.bit_length() + magnitude_bits(left_bits) + 15
        shift = magnitude_bits(encoding.bits) + max(sum_bits - LONGEST_SHIFT, 0)
        if multipliers.min() >= 0 and multipliers.max() <= 2**14:
            shift -= 1  # so that a gain of 1 loses nothing
        return cls(stack, encoding.zero, multipliers, shift, transposed), exponent - shift

    @property
    def depth(self) -> int:
        return self.stack.width if self.transposed else self.stack.lines

    @property
    def columns(self) -> int:
        return self.stack.lines if self.transposed else self.stack.width

    @property
    def scratch_bytes(self) -> int:
        """With room for the last tile's spare lines, and for the kernel to read ahead."""
        return 2 * round_up(self.columns, LANES) * round_up(self.depth, 2) + 128

    @property
    def staging_bytes(self) -> int:
        return 16 * round_up(self.depth, LANES) if self.transposed else 0

    def product(self, left: Array, tensor: Array) -> Array:
        right = self.lanes(tensor) * self.multipliers[:, None] >> self.shift
        right = right.swapaxes(-1, -2) if self.transposed else right
        return np.asarray(left.astype(np.float64) @ right.astype(np.float64), np.int64)  # exact


def magnitude_bits(bits: int) -> int:
    """|stored - zero| is at most 2 to this power."""
    return 8 if bits == 8 else 15
