"""Find the strided loops in a list of element moves.

A move is six numbers: the row, column and channel that it reads, and those that it writes.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from .encoding import Array

READ, WRITTEN = slice(0, 3), slice(3, 6)
WRITTEN_ROW = 3


@dataclass(frozen=True, eq=False)
class Nest:
    """Each start, plus each combination of steps, is one move. No loop leaves its output row."""

    starts: Array  # moves, in the order of their output rows
    counts: tuple[int, ...]
    steps: Array  # one for each count
    row_step: Array | None  # if every output row is like the first, whose starts alone are listed

    def moves(self, rows: int) -> Array:
        moves = self.starts
        if self.row_step is not None:
            moves = outer_sum(multiples(self.row_step, rows), moves)
        for count, step in zip(self.counts, self.steps, strict=True):
            moves = outer_sum(moves, multiples(step, count))
        return moves


def unravel(indices: Array, shape: tuple[int, ...]) -> Array:
    """As np.unravel_index, which in NumPy 2.4 is wrong for a column of over 8,192 indices."""
    return np.reshape(np.unravel_index(indices.ravel(), shape), (len(shape), *indices.shape))


def multiples(step: Array, count: int) -> Array:
    return np.outer(np.arange(count, dtype=step.dtype), step)


def outer_sum(slow: Array, fast: Array) -> Array:
    return np.reshape(slow[:, None] + fast, (-1, slow.shape[1]))


def factor(moves: Array, rows: int) -> Nest:
    """The loops in these moves, which are in the order of the `rows` output rows."""
    counts, steps = [], []
    irregular = np.zeros_like(moves[:1])
    while len(moves) > 1:
        if (count := _strided_run(moves)) > 1:
            counts.append(count)
            steps.append(moves[1] - moves[0])
        elif count := _period(moves):
            irregular = outer_sum(moves[:count] - moves[0], irregular)
        else:
            break
        moves = moves[::count]

    row_step = None
    if rows == 1:
        row_step = np.zeros_like(moves[0])
    elif np.array_equal(moves[:, WRITTEN_ROW], np.arange(rows)):
        differences = np.diff(moves, axis=0)
        if (differences == differences[0]).all():
            moves, row_step = moves[:1], differences[0].copy()
    listed_steps = np.array(steps, moves.dtype).reshape(-1, moves.shape[1])
    return Nest(outer_sum(moves, irregular), tuple(counts), listed_steps, row_step)


def _strided_run(moves: Array) -> int:
    """The longest blocks into which the moves divide, each with the first step throughout."""
    differences = np.diff(moves, axis=0)
    if differences[0, WRITTEN_ROW]:
        return 1
    ends = np.flatnonzero((differences != differences[0]).any(axis=1)) + 1
    return int(np.gcd.reduce(ends, initial=len(moves)))


def _period(moves: Array) -> int:
    """The shortest blocks that are all alike and stay within a row, or 0."""
    total = len(moves)
    small = [size for size in range(2, isqrt(total) + 1) if total % size == 0]
    for size in sorted({*small, *(total // size for size in small)}):
        blocks = moves.reshape(-1, size, moves.shape[1])
        pattern = blocks[0] - moves[0]
        if pattern[-1, WRITTEN_ROW]:
            break
        if all((some - some[:, :1] == pattern).all() for some in (blocks[:2], blocks)):
            return size
    return 0
