"""Build the float graph, while tracking where each element of each ONNX value is held.

Every element of every Value has a number of its own, and an ONNX value is an array of those
numbers: its view. A reshape, transpose, slice or concatenation only rearranges a view. Data moves
when an operator asks for an arrangement that no Value has.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .encoding import FLOAT, Array, Encoding
from .graph import ZERO, Operator, Value
from .source import Node, Source

MOST_GATHERED = 8  # Values in one copy, since every layer's call has room for as many


class Builder:
    def __init__(self, source: Source, readers: Counter[str]) -> None:
        self.source = source
        self.operators: list[Operator] = []
        self.floats: dict[Value, Value] = {}  # for an input of the model, its float32 form
        self._readers = readers
        self._views: dict[str, Array] = {}
        self._values: list[Value] = []
        self._starts = [0]
        self._first_numbers: dict[Value, int] = {}
        self._producers: dict[Value, Operator] = {}
        self._shared: set[Value] = set()
        self._parted: set[tuple[Node, Value]] = set()  # an output of the node draws on the Value
        self._copies: dict[tuple[bytes, tuple[int, ...], bool], Value] = {}

    def view(self, name: str) -> Array:
        if name not in self._views:
            flat = self.source.positions(name).reshape(1, 1, -1)
            self._hold(self.operand(name, flat))
        return self._views[name]

    def set_view(self, name: str, view: Array) -> None:
        self._views[name] = view
        if self._readers[name] > 1:
            self._shared.update(self.holders(view))
        if (node := self.source.producers.get(name)) and len(node.outputs) > 1:
            # After a Tile or a Gather, each part of a Split can be all of the same Value.
            for holder in self.holders(view):
                if (node, holder) in self._parted:
                    self._shared.add(holder)
                self._parted.add((node, holder))

    def holders(self, view: Array) -> list[Value]:
        """The Values that a view draws on."""
        numbers = view[view != ZERO]
        if not numbers.size:
            return []
        first, last = (bisect_right(self._starts, n) - 1 for n in (numbers.min(), numbers.max()))
        if first == last:
            return [self._values[first]]
        slots = np.unique(np.searchsorted(self._starts, numbers, side="right") - 1)
        return [self._values[slot] for slot in slots]

    def first_number(self, value: Value) -> int:
        """The number of a Value's first element; the rest follow in the order of its shape."""
        return self._first_numbers[value]

    def result(self, name: str, positions: Array, packed: bool = False) -> Value:
        """A new Value that holds all of an ONNX value in the given arrangement."""
        value = Value(name, positions, packed, role=self.source.roles.get(name, ""))
        self._hold(value)
        return value

    def add(self, operator: Operator) -> None:
        self.operators.append(operator)
        self._producers[operator.output] = operator
        self._shared.update(operator.inputs)

    def float_input(self, value: Value) -> Value | None:
        """If this is a float input of the model, the same as the caller gives it, unquantised."""
        is_input = value.packed and value.name in self.source.inputs
        if not is_input or value.given or self.source.dtypes[value.name] != np.float32:
            return None
        floats = Value(value.name, value.positions, packed=True, given=FLOAT)
        return self.floats.setdefault(value, floats)

    def stored(self, name: str) -> Array | None:
        """The arrangement in which one Value holds this ONNX value and nothing else, if any."""
        if name not in self._views:
            return None
        view = self._views[name].ravel()
        holder = self._sole_holder(view)
        if holder is None or holder.packed:
            return None
        positions = np.full(view.size, ZERO, np.int32)
        positions[view - view.min()] = np.arange(view.size)
        return None if ZERO in positions else positions.reshape(holder.shape)

    def pixels(self, name: str, axes: Sequence[int] = (-1,)) -> Array:
        """An arrangement whose channels run over `axes` in order: the stored one, if it does."""
        positions = self.source.positions(name)
        positions = positions.reshape(positions.shape or (1,))
        moved = np.moveaxis(positions, axes, range(-len(axes), 0))
        fresh = moved.reshape(-1, 1, np.prod(moved.shape[-len(axes) :], dtype=int))
        stored = self.stored(name)
        if stored is not None and stored.shape[2] == fresh.shape[2]:
            listed = stored.reshape(fresh.shape)
            if np.array_equal(listed[listed[:, 0, 0].argsort()], fresh):
                return stored
        return fresh

    def existing(self, name: str, positions: Array) -> Value | None:
        """The Value that has this arrangement of an ONNX value already, if any."""
        if name in self.source.constants:
            return None
        wanted = self._numbers(name, positions)
        holder = self._sole_holder(wanted.ravel())
        if holder is None or holder.shape != wanted.shape or holder.packed:
            return None
        return holder if (np.diff(wanted.ravel()) == 1).all() else None

    def operand(self, name: str, positions: Array, packed: bool = False) -> Value:
        """A Value with this arrangement of an ONNX value. A copy, if one is needed, is `packed`."""
        if name in self.source.constants:
            value = Value(name, positions)
            value.constant = value.arrange(self.source.constants[name][None])[0].astype(np.float64)
            return value
        if found := self.existing(name, positions):
            return found
        key = (self._numbers(name, positions).tobytes(), positions.shape, packed)
        if key not in self._copies:
            self._copies[key] = self.copy(name, positions, packed)
        return self._copies[key]

    def copy(self, name: str, positions: Array, packed: bool = False) -> Value:
        """Gather an arrangement of an ONNX value into a new Value."""
        view, value = self.view(name), Value(name, positions, packed)
        dtype = self.source.dtypes[name]
        if name in self.source.outputs and dtype.kind in "iu" and dtype.itemsize <= 2:
            # The caller gets the file's own integers, even if their producer chose a coarser scale.
            value.given = next((holder.given for holder in self.holders(view)), None)
        return self._gather(self._numbers(name, positions), value)

    def requantise(self, name: str, positions: Array, encoding: Encoding) -> None:
        """From now on, hold an ONNX value in a Value of its own that has this encoding."""
        output = Value(name, positions, given=encoding)
        self._hold(self._gather(self._numbers(name, positions), output))

    def join(self, name: str) -> None:
        """If several whole Values make up an ONNX value, hold it in one, row beside row."""
        view = self._views[name].ravel()
        parts = [
            self._first_numbers[holder] + np.arange(holder.shape.size).reshape(holder.shape)
            for holder in self.holders(view)
        ]
        for axis in (1, 2):
            if len(parts) > 1 and len({tuple(np.delete(part.shape, axis)) for part in parts}) == 1:
                numbers, order = np.concatenate(parts, axis), view.argsort()
                if np.array_equal(np.sort(numbers, axis=None), view[order]):
                    positions = order[np.searchsorted(view[order], numbers)]
                    self._hold(self._gather(numbers, Value(name, positions)))
                return

    def sole_producer(self, name: str) -> Operator | None:
        """The operator whose whole output is this value, if nothing else sees that output."""
        if self.stored(name) is None:
            return None
        (holder,) = self.holders(self._views[name])
        return None if holder in self._shared else self._producers.get(holder)

    def producer(self, value: Value) -> Operator | None:
        return self._producers.get(value)

    def private_holder(self, name: str) -> Value | None:
        """The Value, in any arrangement, of which this ONNX value is all and the only user."""
        view = self.view(name)
        holders = self.holders(view)
        if len(holders) != 1 or holders[0] in self._shared or holders[0].constant is not None:
            return None
        numbers = view[view != ZERO]
        present = np.count_nonzero(np.bincount(numbers - numbers.min()))
        return holders[0] if present == holders[0].positions.size else None

    def seal(self, value: Value) -> None:
        """Let the operator that makes this Value absorb nothing more."""
        self._shared.add(value)

    def extend(self, operator: Operator, name: str, positions: Array) -> None:
        """Note that an operator, having absorbed a node, now gives that node's output."""
        operator.output = self.result(name, positions)
        self._producers[operator.output] = operator

    def _gather(self, numbers: Array, output: Value) -> Value:
        from .ops.copy import gather  # which, like every operator, imports this module

        holders = self.holders(numbers)
        starts = np.array([self._first_numbers[holder] for holder in holders], int)
        which = np.searchsorted(starts, numbers, side="right") - 1
        if len(holders) > MOST_GATHERED:
            return self._gather(self._join_groups(numbers, which, output), output)
        element = np.where(numbers == ZERO, 0, numbers - np.append(starts, 0)[which])
        self.add(gather(output.name, holders, which, element, output))
        return output

    def _join_groups(self, numbers: Array, which: Array, whole: Value) -> Array:
        """Gather from a few holders at a time, and give the elements' numbers in the results."""
        joined, groups = numbers.copy(), which // MOST_GATHERED
        for group in range(groups.max() + 1):
            chosen = groups == group
            whole_pixels = np.array_equal(chosen.all(axis=2), chosen.any(axis=2))
            shape = (-1, 1, whole.shape.channels) if whole_pixels else (1, 1, -1)
            part = Value(whole.name, whole.positions[chosen].reshape(shape))
            joined[chosen] = self._number(self._gather(numbers[chosen].reshape(shape), part))
        return joined

    def _number(self, value: Value) -> Array:
        start = self._first_numbers[value] = self._starts[-1]
        self._values.append(value)
        self._starts.append(start + value.positions.size)
        return np.arange(start, self._starts[-1])

    def _hold(self, value: Value) -> None:
        view = np.empty(value.positions.size, np.int64)
        view[value.positions.ravel()] = self._number(value)
        self.set_view(value.name, view.reshape(self.source.shapes[value.name]))

    def _numbers(self, name: str, positions: Array) -> Array:
        return np.where(positions == ZERO, ZERO, self._views[name].take(positions))

    def _sole_holder(self, numbers: Array) -> Value | None:
        holders = self.holders(numbers)
        whole = len(holders) == 1 and holders[0].positions.size == numbers.size
        return holders[0] if whole and ZERO not in numbers else None
