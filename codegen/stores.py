"""Lay out what a stream keeps between calls: its window, and some rows of each carried tensor.

A hop reads a carried tensor only near the window's two ends. Of the rows between, a store holds
just those that will slide to a place where they are read.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .encoding import Array
from .kernel import VECTOR_BYTES, Layout, Reach, round_up
from .program import Program
from .streaming import Carried, runs_of

LEAST_GAP_BYTES = 512  # a shorter one is not worth the steps that go round it


@dataclass(frozen=True)
class Store:
    """Rows are numbered as in the tensor, so those of the halo above it are negative."""

    offsets: Mapping[int, int]  # of each row that is held, in the stream's state
    runs: Sequence[range]  # of such rows
    slides: Sequence[tuple[int, int, int]]  # target, source and bytes, to move on by a hop
    end: int

    def held(self, rows: range) -> list[range]:
        first = bisect_right(self.runs, rows.start, key=lambda run: run.stop)
        runs = self.runs[first : bisect_left(self.runs, rows.stop, key=lambda run: run.start)]
        return [range(max(run.start, rows.start), min(run.stop, rows.stop)) for run in runs]


def lay_out_stores(
    program: Program,
    layouts: Sequence[Layout],
    reaches: Sequence[Sequence[Reach | None]],
    carried: Mapping[int, Carried],
    whole: Collection[int],
    start: int,
) -> dict[int, Store]:
    """`whole` has the tensors of which every row is wanted."""
    used = {tensor: list(each.computed) for tensor, each in carried.items()}
    for tensor in whole:
        used[tensor].append(layouts[tensor].padded_rows)
    for layer, layer_reaches in zip(program.layers, reaches, strict=True):
        for tensor, reach in zip(layer.inputs, layer_reaches, strict=True):
            if tensor in carried and reach and layer.output in carried:
                used[tensor] += map(reach.rows_read, carried[layer.output].computed)
    stores = {}
    for tensor, ranges in used.items():
        stores[tensor] = _store(layouts[tensor], carried[tensor], ranges, start)
        start = stores[tensor].end
    return stores


def _store(layout: Layout, carried: Carried, used: list[range], end: int) -> Store:
    top, row_bytes = layout.halo.top, layout.row_bytes
    slid = ~_marked(layout, carried.computed) & _marked(layout, [range(layout.shape.rows)])
    held = _marked(layout, used)
    for place in np.flatnonzero(slid):
        held[place + carried.shift] |= held[place]
    for gap in runs_of(~held):
        held[gap.start : gap.stop] = len(gap) * row_bytes < LEAST_GAP_BYTES

    offsets, runs = dict[int, int](), []
    for places in runs_of(held):
        # Kernels meet each row at the same place in a vector as in the whole tensor.
        first = end + places.start * row_bytes % VECTOR_BYTES
        runs.append(range(places.start - top, places.stop - top))
        offsets |= {row: first + number * row_bytes for number, row in enumerate(runs[-1])}
        end = round_up(first + len(places) * row_bytes)
    rows = (np.flatnonzero(slid & held) - top).tolist()
    pairs = [(offsets[r], offsets[r + carried.shift]) for r in rows if r + carried.shift in offsets]
    return Store(offsets, runs, list(_joined(pairs, row_bytes)), end + layout.slack_bytes)


def _marked(layout: Layout, ranges: Sequence[range]) -> Array:
    marks, top = np.zeros(len(layout.padded_rows), bool), layout.halo.top
    for rows in ranges:
        marks[top + rows.start : top + rows.stop] = True
    return marks


def _joined(pairs: list[tuple[int, int]], row_bytes: int) -> Iterator[tuple[int, int, int]]:
    """One move for rows that follow one another at both ends."""
    first = 0
    for number, (target, source) in enumerate(pairs, 1):
        if pairs[number : number + 1] != [(target + row_bytes, source + row_bytes)]:
            yield *pairs[first], (number - first) * row_bytes
            first = number
