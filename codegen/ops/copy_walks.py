"""Plan a copy kernel: turn nests of moves into walks through memory, by vectors where they can."""

import struct
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..encoding import Array
from ..kernel import VECTOR_BYTES, Layout, round_up
from ..nest import READ, WRITTEN, WRITTEN_ROW, Nest, multiples, outer_sum

if TYPE_CHECKING:
    from .copy import Rescaling

MOST_LOOPS = 3  # what the registers hold; further ones are listed among the starts
FEWEST_VECTOR_ELEMENTS = 3  # fewer are quicker one by one
FEWEST_REALIGNED_VECTORS = 4


class Loop(NamedTuple):
    turns: int
    read: int  # bytes from one turn to the next
    written: int


@dataclass(frozen=True)
class Walk:
    """For each row, each start and each turn of the loops, move a run of elements."""

    input: int | None  # None fills with a real 0
    layout: Layout  # of that input
    local: bool  # the input's pointer moves with the first row
    row_step: int  # bytes read from one row to the next
    first_read: int
    first_written: int
    starts: int | None  # in each row; None if a table says which are each row's
    starts_at: int  # in the constants: pairs of offsets, unless there is one start
    rows_at: int  # in the constants: where each row's starts begin, and where the last end
    loops: tuple[Loop, ...]  # outermost first
    run: Loop
    shift: int | None  # if it rescales
    numbers_at: int  # in the constants: what rescaling or filling needs
    lanes: int = 0  # elements at a time, or 0 for one by one
    read_aligned: bool = False
    realign: bool = False  # begins at the output's next vector boundary, wherever that is

    @property
    def vectors(self) -> int:
        return -(-self.run.turns // self.lanes)

    @property
    def unroll(self) -> int:
        return 8 if self.shift is None else 1

    @property
    def unrolled_turns(self) -> int:
        """Of `unroll` single elements each. The rest of the run follows them, with no loop."""
        return self.run.turns // self.unroll if self.run.turns >= 2 * self.unroll else 0

    @property
    def read_near(self) -> bool:
        return self._is_near(self.run.read)

    @property
    def written_near(self) -> bool:
        return self._is_near(self.run.written)

    def _is_near(self, step: int) -> bool:
        """Whether offsets in the instructions reach all the elements between two turns."""
        elements = self.unroll if self.unrolled_turns else self.run.turns
        return 0 <= step * (elements - 1) < 256

    def moved(self, depth: int) -> tuple[int, int]:
        """How far the assembly's two pointers move during the loops from this one inwards."""
        turns, read, written = (*self.loops, self.run)[depth]
        if depth < len(self.loops):
            return turns * read, turns * written
        if self.lanes:
            return self.vectors * self.lanes * read, self.vectors * self.lanes * written
        looped = self.unrolled_turns * self.unroll
        return (
            read * (looped if self.read_near else turns),
            written * (looped if self.written_near else turns),
        )

    def part(self, first: int, count: int) -> Walk:
        return replace(
            self,
            first_read=self.first_read + first * self.run.read,
            first_written=self.first_written + first * self.run.written,
            run=self.run._replace(turns=count),
        )


@dataclass(frozen=True)
class Parameters:
    walks: tuple[Walk, ...]


def _strides(layout: Layout) -> Array:
    return np.array([layout.row_bytes, layout.pixel_bytes, layout.item_bytes])


def _rows_aligned(layout: Layout) -> bool:
    return not (layout.row_bytes % VECTOR_BYTES and layout.shape.rows > 1) and not (
        (layout.halo.left * layout.pixel_bytes | layout.halo.top * layout.row_bytes) % VECTOR_BYTES
    )


def _merged(loops: list[Loop]) -> list[Loop]:
    """Join each loop that only carries on from the one inside it. Innermost first."""
    merged: list[Loop] = []
    for loop in loops:
        inner = merged[-1] if merged else None
        if inner and loop[1:] == (inner.turns * inner.read, inner.turns * inner.written):
            merged[-1] = inner._replace(turns=inner.turns * loop.turns)
        else:
            merged.append(loop)
    return merged


class WalkPlanner:
    def __init__(self, output: Layout) -> None:
        self._output = output
        self._walks: list[Walk] = []
        self._constants = bytearray()

    def parameters(self) -> Parameters:
        return Parameters(tuple(self._walks))

    def constants(self) -> bytes:
        return bytes(self._constants).ljust(round_up(len(self._constants)), b"\0")

    def fill(self, nest: Nest, zero: int) -> None:
        word = np.full(4 // self._output.item_bytes, zero, f"<i{self._output.item_bytes}")
        self._plan(nest, None, self._output, True, None, self._store(word.tobytes()))

    def copy(
        self, nest: Nest, index: int, layout: Layout, local: bool, rescaling: Rescaling | None
    ) -> None:
        if rescaling is None:
            self._plan(nest, index, layout, local, None, 0)
            return
        # Vectors have no 32-bit addend, so they build the offset as high * -32768 + low.
        high, low = divmod(rescaling.offset, -32768)
        numbers = (rescaling.offset, rescaling.multiplier, high, -32768, low, -128, 127)
        place = self._store(struct.pack("<i6h", *numbers))
        self._plan(nest, index, layout, local, rescaling.shift, place)

    def _store(self, data: bytes) -> int:
        self._constants += data
        return len(self._constants) - len(data)

    def _plan(
        self,
        nest: Nest,
        index: int | None,
        layout: Layout,
        local: bool,
        shift: int | None,
        numbers_at: int,
    ) -> None:
        output = self._output
        strides = np.zeros((6, 2), np.int64)
        strides[READ, 0], strides[WRITTEN, 1] = _strides(layout), _strides(output)
        strides[WRITTEN_ROW] = 0
        steps = (nest.steps @ strides).tolist()
        loops = _merged([Loop(n, *step) for n, step in zip(nest.counts, steps, strict=True)])

        # The run is the loop over neighbours if that suits vectors, and else the longest.
        neighbours = (0 if index is None else layout.item_bytes, output.item_bytes)
        loops = loops or [Loop(1, *neighbours)]
        loops.sort(key=lambda loop: (loop[1:] == neighbours and loop.turns >= 8, loop.turns))
        starts, rows = nest.starts @ strides, nest.starts[:, WRITTEN_ROW]
        for loop in loops[:-MOST_LOOPS]:
            starts = outer_sum(starts, multiples(np.array(loop[1:]), loop.turns))
            rows = rows.repeat(loop.turns)
        *outer, run = loops[-MOST_LOOPS:]

        first, starts_at, rows_at = starts[0].tolist(), 0, 0
        if nest.row_step is None or len(starts) > 1:
            starts_at = self._store((starts - first).astype("<i4").tobytes())
        if nest.row_step is None:
            bounds = np.searchsorted(rows, np.arange(output.shape.rows + 1))
            rows_at = self._store(bounds.astype("<i4").tobytes())
        walk = Walk(
            input=index,
            layout=layout,
            local=local,
            row_step=0 if nest.row_step is None else int(nest.row_step @ strides[:, 0]),
            first_read=first[0],
            first_written=first[1],
            starts=None if nest.row_step is None else len(starts),
            starts_at=starts_at,
            rows_at=rows_at,
            loops=tuple(outer),
            run=run,
            shift=shift,
            numbers_at=numbers_at,
        )
        vectors = run[1:] == neighbours
        parts = self._vectorised(walk, starts - first) if vectors else [walk]
        self._walks += [part for part in parts if part.run.turns]

    def _vectorised(self, walk: Walk, starts: Array) -> list[Walk]:
        """Split a run of neighbours into a head, whole vectors and a tail."""
        output, count = self._output, walk.run.turns
        lanes = VECTOR_BYTES // min(walk.layout.item_bytes, output.item_bytes)
        jumps = np.array([*starts, *(loop[1:] for loop in walk.loops), (walk.row_step, 0)])
        read_drifts, written_drifts = (jumps % VECTOR_BYTES).any(axis=0)

        if written_drifts or not _rows_aligned(output):
            body = (count - lanes) // lanes * lanes
            if body < FEWEST_REALIGNED_VECTORS * lanes or walk.shift is not None:
                return [walk]
            vectors = replace(walk.part(0, body), lanes=lanes, realign=True)
            return [walk.part(0, lanes), vectors, walk.part(body, count - body)]

        head = min(count, -walk.first_written % VECTOR_BYTES // output.item_bytes)
        body = count - head
        # A run that ends with its pixel may spill into the spare lanes.
        end = walk.first_written + count * output.item_bytes
        last_channel = output.shape.channels * output.item_bytes
        spills = (
            not output.packed
            and not (jumps[:, 1] % output.pixel_bytes).any()
            and end % output.pixel_bytes == last_channel
            and round_up(body, lanes) - body <= output.pitch - output.shape.channels
        )
        if not spills or body % lanes < FEWEST_VECTOR_ELEMENTS:
            body -= body % lanes
        vectors = walk.part(head, body)
        aligned = _rows_aligned(walk.layout) and not vectors.first_read % VECTOR_BYTES
        vectors = replace(vectors, lanes=lanes, read_aligned=aligned and not read_drifts)
        return [walk.part(0, head), vectors, walk.part(head + body, count - head - body)]
