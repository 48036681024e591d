"""Gather elements into a new arrangement, rescaling those whose encoding differs from its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..encoding import FLOAT_BITS, Array, Encoding
from ..graph import ZERO, Operand, Operator, Value
from ..kernel import Kernel, Layout, Reach, Shape
from ..matching import Unsupported
from ..nest import READ, WRITTEN, Nest, factor
from ..program import Arithmetic
from .copy_walks import WalkPlanner

FILL = -1  # in place of the number of an input: a real 0
MOST_SHIFT = 22  # so that an offset is less than 2**30, which one 16-bit product can reach


@dataclass(frozen=True)
class Rescaling:
    """saturate((stored * multiplier + offset) >> shift), which never leaves 32 bits."""

    multiplier: int
    offset: int
    shift: int

    @classmethod
    def between(cls, old: Encoding, new: Encoding) -> Rescaling | None:
        if old.equals(new):
            return None
        if FLOAT_BITS in (old.bits, new.bits):
            raise Unsupported("it mixes a float signal with quantised values")
        ratio = float(old.scale / new.scale)
        shift = int(np.clip(np.floor(np.log2(32767 / ratio)), 0, MOST_SHIFT))
        multiplier = min(round(ratio * 2**shift), 32767)
        return cls(
            multiplier, (new.zero << shift) + (1 << shift >> 1) - old.zero * multiplier, shift
        )

    def apply(self, stored: Array, dtype: str) -> Array:
        scaled = (stored.astype(np.int32) * self.multiplier + self.offset) >> self.shift
        return np.asarray(scaled.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@dataclass(frozen=True, eq=False)
class Piece:
    """The elements that come from one input."""

    input: int
    nest: Nest
    rescaling: Rescaling | None


@dataclass(frozen=True, eq=False)
class CopyArithmetic(Arithmetic):
    pieces: tuple[Piece, ...]
    input_shapes: tuple[tuple[int, int, int], ...]
    shape: tuple[int, int, int]
    dtype: str
    zero: int

    @cached_property
    def _order(self) -> Array:
        """For each output element, its place among a real 0 and all the inputs' elements."""
        order = np.zeros(self.shape, np.intp)
        firsts = np.cumsum([1, *(Shape(*shape).size for shape in self.input_shapes)])
        for piece in self.pieces:
            if piece.input != FILL:
                moves = piece.nest.moves(self.shape[0]).T
                read = np.ravel_multi_index(tuple(moves[READ]), self.input_shapes[piece.input])
                order[tuple(moves[WRITTEN])] = firsts[piece.input] + read
        return order

    def reference(self, *inputs: Array) -> Array:
        count = len(inputs[0])
        parts = [stored.reshape(count, -1) for stored in inputs]
        for piece in self.pieces:
            if piece.rescaling:
                parts[piece.input] = piece.rescaling.apply(parts[piece.input], self.dtype)
        zeros = np.full((count, 1), self.zero, self.dtype)
        return np.concatenate([zeros, *parts], axis=1).take(self._order, axis=1)

    def sources(self) -> Array:
        return self._order.reshape(self.shape[0], -1) + ZERO

    def reach(self, index: int) -> Reach | None:
        nest = next((piece.nest for piece in self.pieces if piece.input == index), None)
        if nest is None or nest.row_step is None:
            return None
        if nest.row_step[0] < 1 or nest.row_step[READ][1:].any():
            return None
        return Reach(int(nest.row_step[0]), int(nest.moves(1)[:, 0].max()) + 1)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        planner = WalkPlanner(output)
        for piece in self.pieces:
            if piece.input == FILL:
                planner.fill(piece.nest, self.zero)
            else:
                local = self.reach(piece.input) is not None
                planner.copy(piece.nest, piece.input, inputs[piece.input], local, piece.rescaling)
        verb = "rescale" if any(piece.rescaling for piece in self.pieces) else "copy"
        label = f"{verb}_{'f' if output.bits == FLOAT_BITS else 's'}{output.bits}"
        return Kernel("copy", label, planner.parameters(), planner.constants())


@dataclass(eq=False)
class Merge(Operator):
    """A copy whose output has an encoding of its own."""

    nests: dict[int, Nest]

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        encodings = [operand.encoding for operand in inputs]
        shared = encodings[0].bits == output.bits and all(map(encodings[0].equals, encodings))
        if self.keeps_encoding or (shared and self.output.given is None):
            output = encodings[0]
        pieces = tuple(
            Piece(
                index, nest, None if index == FILL else Rescaling.between(encodings[index], output)
            )
            for index, nest in self.nests.items()
        )
        shapes = tuple(value.positions.shape for value in self.inputs)
        shape = self.output.positions.shape
        return CopyArithmetic(pieces, shapes, shape, output.dtype.name, output.zero), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        lows, highs = zip(*(encoding.real_range for encoding in inputs), strict=True)
        return min(lows), max(highs)


class Copy(Merge):
    keeps_encoding = True


def gather(
    name: str, holders: list[Value], which: Array, element: Array, output: Value
) -> Operator:
    """Each output element is `element` of the holder numbered `which`, or a real 0 for FILL.

    If the output is given an encoding, the elements are rescaled to it.
    """
    # A layer needs an input, even if it gives nothing but padding.
    holders = holders or [Value(name, np.full((1, 1, 1), ZERO), constant=np.zeros((1, 1, 1)))]
    kind = Copy if len(holders) == 1 and not output.given else Merge
    given = holders[0].given
    if given and all(holder.given and holder.given.equals(given) for holder in holders):
        output.given = output.given or given
    nests = {}
    written = np.argsort(which, axis=None, kind="stable")
    indices, firsts = np.unique(which.ravel()[written], return_index=True)
    for index, places in zip(indices.tolist(), np.split(written, firsts[1:]), strict=True):
        read = np.unravel_index(element.ravel()[places], holders[index].shape)
        moves = np.stack([*read, *np.unravel_index(places, output.shape)], axis=1, dtype=np.int32)
        nests[index] = factor(moves, output.shape.rows)
    return kind(name, holders, output, nests)
