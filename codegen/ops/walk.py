"""The order in which a kernel visits its tensors. kernels/lanes.j2 turns it into loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..kernel import Layout, Shape

_LONG_LOOP = 8  # turns that repay the cost of starting a loop
_CACHED_ELEMENTS = 32768


class Steps(NamedTuple):
    """The bytes by which a pointer moves to the next row, column, and group of channels."""

    row: int = 0
    column: int = 0
    group: int = 0


@dataclass(frozen=True)
class Loop:
    count: int
    steps: tuple[int, ...]  # one for each pointer
    each_row: bool = False  # the count is multiplied by the rows of the call


def steps_over(layout: Layout, lanes: int) -> Steps:
    """An axis of size 1 has no step, which broadcasts it."""
    steps = (layout.row_bytes, layout.pixel_bytes, lanes * layout.item_bytes)
    return Steps(*(step if size > 1 else 0 for step, size in zip(steps, layout.shape, strict=True)))


def walk(
    shape: Shape, lanes: int, pointers: Sequence[Steps], by_group: bool = False
) -> tuple[Loop, ...]:
    """As few loops as will do, outermost first, with a long one innermost.

    With `by_group`, the innermost stays within one group of channels.
    """
    row_steps, column_steps, group_steps = zip(*pointers, strict=True)
    rows = Loop(1, row_steps, each_row=shape.rows > 1)
    columns = Loop(shape.columns, column_steps)
    groups = Loop(-(-shape.channels // lanes), group_steps)
    # Each group is a pass over its pixels, which must stay in the cache if they lie in PSRAM.
    by_row = shape.size > _CACHED_ELEMENTS and shape.columns > 2 * _LONG_LOOP and groups.count > 1
    grouped = _merged([rows, groups, columns] if by_row else [groups, rows, columns])
    in_order = _merged([rows, columns, groups])

    def turns(loops: tuple[Loop, ...]) -> int:
        return loops[-1].count * (shape.rows if loops[-1].each_row else 1)

    return (
        grouped if by_group or turns(in_order) < min(_LONG_LOOP + 1, turns(grouped)) else in_order
    )


def _merged(loops: list[Loop]) -> tuple[Loop, ...]:
    merged: list[Loop] = []
    for inner in (loop for loop in loops if loop.count > 1 or loop.each_row):
        span = tuple(step * inner.count for step in inner.steps)
        if merged and not inner.each_row and merged[-1].steps == span:
            merged[-1] = replace(
                merged[-1], count=merged[-1].count * inner.count, steps=inner.steps
            )
        else:
            merged.append(inner)
    return tuple(merged) or (Loop(1, (0,) * len(loops[0].steps)),)
