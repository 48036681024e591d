"""Arrangements for operators that work element by element, chosen so that nothing is copied."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ..builder import Builder
from ..encoding import Array
from ..graph import Operator, Value
from ..kernel import Reach
from ..matching import Unsupported
from ..program import Arithmetic
from ..source import Node, Source


@dataclass(frozen=True)
class Broadcasting(Arithmetic):
    """An input may have one row, column or channel, which then stands for all."""

    one_row: tuple[bool, ...]  # for each input: it has one row, and the output has more

    def reach(self, index: int) -> Reach | None:
        return None if self.one_row[index] else Reach()


def one_row(operator: Operator) -> tuple[bool, ...]:
    return tuple(value.shape.rows < operator.output.shape.rows for value in operator.inputs)


def activations(source: Source, node: Node) -> list[str]:
    """The distinct inputs that are not constant, of a node that must compute in floats."""
    if source.dtypes[node.output].kind != "f":
        raise Unsupported("it computes in integers")
    names = list(dict.fromkeys(filter(None, node.inputs)))
    return [name for name in names if name not in source.constants]


def arrangement(builder: Builder, result: str, names: Sequence[str]) -> Array:
    """How to hold a result: as a whole operand is stored, or else as near to that as may be."""
    source = builder.source
    shape = source.shapes[result]
    whole = [
        name
        for name in names
        if name not in source.constants and prod(source.shapes[name]) == prod(shape)
    ]
    for name in whole:
        if (stored := builder.stored(name)) is not None:
            return stored
    view = builder.view(whole[0]).reshape(shape) if whole else source.positions(result)
    return with_axes(source.positions(result), memory_order(view))


def memory_order(view: Array) -> list[int]:
    """The axes longer than 1, from the one whose elements lie furthest apart."""
    long_axes = [axis for axis, size in enumerate(view.shape) if size > 1]
    return sorted(long_axes, key=lambda axis: -np.median(np.abs(np.diff(view, axis=axis))))


def with_axes(positions: Array, order: Sequence[int]) -> Array:
    """The last axis of `order` as channels. Axes that it leaves out must have size 1."""
    sizes = [positions.shape[axis] for axis in order]
    moved = np.moveaxis(positions, order, range(len(order)))
    return moved.reshape(-1, sizes[-2] if len(sizes) > 2 else 1, sizes[-1] if sizes else 1)


def spread(array: Array, shape: tuple[int, ...], positions: Array) -> Array:
    """Broadcast and arrange an array, keeping one slice of each axis along which it is constant."""
    arranged: Array = np.broadcast_to(array, shape).take(positions)
    for axis in range(arranged.ndim):
        first = arranged.take([0], axis)
        if (arranged == first).all():
            arranged = first
    return arranged


def operand(builder: Builder, name: str, result: str, positions: Array) -> Value:
    """An input of an operator whose result has these positions."""
    source = builder.source
    wanted = spread(source.positions(name), source.shapes[result], positions)
    value = builder.operand(name, wanted)
    if value.constant is not None:
        require_finite(value.constant)
    return value


def require_finite(*constants: Array) -> None:
    if not all(np.isfinite(constant).all() for constant in constants):
        raise Unsupported("a constant makes its result infinite or not a number")
