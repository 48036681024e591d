"""LSTM, GRU and RNN are unrolled: one product for all the inputs, then a few layers a step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..encoding import Array
from ..folding import Folder, Rewrite
from ..limits import MOST_RECURRENT_STEPS, require_within
from ..source import Node

NOTE = "constant weights; Sigmoid, Tanh or Relu; whole sequences, which are unrolled"
# Shared weights have 16 bits, which pays if they fit SRAM, or if a copy for each step is too much.
_MOST_SHARED_WEIGHTS, _MOST_COPIED_WEIGHTS = 80_000, 2_000_000
_DEFAULT_ACTIVATIONS = {
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "RNN": ["Tanh"],
}


def _integers(*values: int) -> Array:
    return np.array(values, np.int64)


class _Direction:
    """One direction of a layer. A state of "" is all zeros, and costs no work."""

    def __init__(self, folder: Folder, node: Node, index: int, activations: list[str]) -> None:
        self.folder, self.node, self.index = folder, node, index
        self.name = f"{node.name}/{index}" if index else node.name
        self.functions = activations
        self.size = folder.shapes[node.inputs[2]][-1]
        width = folder.shapes[node.inputs[2]][1]
        self.input_bias, self.state_bias = np.split(self._own(3, 2 * width), 2)
        self.state_weights = self._own(2).T
        self._names: dict[str, str] = {}
        self._made: list[str] = []
        self._role = folder.fresh(self.name)

    def op(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        self._made.append(self.folder.op(op, *inputs, name=f"{self.name}/{op}", **attributes))
        return self._made[-1]

    def step(self, x: str, state: tuple[str, ...], repeats: bool) -> tuple[str, ...]:
        """The next state. Steps that have the same scales can share their weights and tables."""
        self._made.clear()
        cell: Callable[..., tuple[str, ...]] = getattr(self, self.node.op.lower())
        following = cell(x, *state)
        if repeats:
            # A step from a zero state leaves nodes out, so only its results have their like.
            parts = [*enumerate(self._made * all(state)), *enumerate(following, -2)]
            for number, name in parts:
                self.folder.roles[name] = f"{self._role} {number}"
        return following

    def project(self, inputs: str) -> str:
        """Every step's input times its weights, with all the bias that can be added this early."""
        bias = self.input_bias + self.state_bias
        if self.node.attributes.get("linear_before_reset"):
            bias[2 * self.size :] = self.input_bias[2 * self.size :]
        return self.op("Gemm", inputs, self._own(1).T, bias)

    def split(self, value: str, sizes: Sequence[int], axis: int = 1) -> list[str]:
        parts = [self.folder.fresh(f"{self.name}/Split") for _ in sizes]
        self.op("Split", value, _integers(*sizes), outputs=parts, axis=axis)
        return parts

    def rnn(self, x: str, hidden: str) -> tuple[str, ...]:
        return (self._activate(0, self._sum(x, self._recur(hidden, 0, 1))),)

    def gru(self, x: str, hidden: str) -> tuple[str, ...]:
        x_gates, x_new = self.split(x, [2 * self.size, self.size])
        gates = self._activate(0, self._sum(x_gates, self._recur(hidden, 0, 2)))
        update, reset = self.split(gates, [self.size] * 2)
        if self.node.attributes.get("linear_before_reset"):
            recurrent = self._product(reset, self._recur(hidden, 2, 3, biased=True))
        else:
            recurrent = self._recur(self._product(reset, hidden), 2, 3)
        new = self._activate(1, self._sum(x_new, recurrent))
        change = self.op("Sub", hidden, new) if hidden else self.op("Neg", new)
        return (self._sum(new, self._product(update, change)),)

    def lstm(self, x: str, hidden: str, cell: str) -> tuple[str, ...]:
        sums = self._sum(x, self._recur(hidden, 0, 4))
        gates, new = self.split(sums, [3 * self.size, self.size])
        if self.node.input(7):
            peepholes = np.split(self._own(7), 3)
            parts = zip(self.split(gates, [self.size] * 3), peepholes, strict=True)
            sum_in, (sum_out, peephole), sum_forget = parts
            enter, forget = (self._peep(*each, cell) for each in (sum_in, sum_forget))
        else:
            enter, leave, forget = self.split(self._activate(0, gates), [self.size] * 3)
        if self.node.attributes.get("input_forget"):
            forget = self.op("Sub", np.ones((), self.input_bias.dtype), enter)
        cell = self._sum(self._product(enter, self._activate(1, new)), self._product(forget, cell))
        if self.node.input(7):
            leave = self._peep(sum_out, peephole, cell)
        return self._product(leave, self.op(self.functions[2], cell)), cell

    def _own(self, index: int, size: int = 0) -> Array:
        """This direction's part of a constant input."""
        if not self.node.input(index):
            return np.zeros(size, self.folder.dtypes[self.node.inputs[0]])
        return np.asarray(self.folder.constants[self.node.inputs[index]][self.index])

    def _shared(self, key: str, value: Array) -> str:
        if key not in self._names:
            self._names[key] = self.folder.constant(value)
        return self._names[key]

    def _recur(self, hidden: str, first: int, end: int, biased: bool = False) -> str:
        """The state times the weights of some of the gates."""
        gates = slice(first * self.size, end * self.size)
        bias = self._shared("bias", self.state_bias[gates]) if biased else ""
        if not hidden:
            return bias
        weights = self._shared(f"gate {first}", self.state_weights[:, gates])
        return self.op("Gemm", *filter(None, (hidden, weights, bias)))

    def _peep(self, gate: str, peephole: Array, cell: str) -> str:
        return self._activate(0, self._sum(gate, cell and self.op("Mul", cell, peephole)))

    def _activate(self, function: int, value: str) -> str:
        if clip := self.node.attributes.get("clip"):
            bound = np.array(clip, self.input_bias.dtype)
            value = self.op("Clip", value, np.asarray(-bound), bound)
        return self.op(self.functions[function], value)

    def _sum(self, value: str, other: str) -> str:
        return self.op("Add", value, other) if other else value

    def _product(self, value: str, other: str) -> str:
        return other and self.op("Mul", value, other)


def _unroll(folder: Folder, node: Node) -> bool:
    if any(name and name not in folder.constants for name in map(node.input, (1, 2, 3, 4, 7))):
        return False
    layout = node.attributes.get("layout", 0)
    directions, _, features = folder.shapes[node.inputs[1]]
    steps, batch = folder.shapes[node.inputs[0]][:2][:: -1 if layout else 1]
    activations = node.attributes.get("activations", _DEFAULT_ACTIVATIONS[node.op] * directions)
    each = len(_DEFAULT_ACTIVATIONS[node.op])
    if (
        not {"Relu", "Sigmoid", "Tanh"}.issuperset(activations)
        or len(activations) < each * directions
    ):
        return False
    if node.input(4) and (folder.constants[node.inputs[4]] != steps).any():
        return False

    require_within(steps * directions, MOST_RECURRENT_STEPS, f"{node.op} {node.name!r}", "steps")

    time_first = folder.op("Transpose", node.inputs[0], perm=[layout, 1 - layout, 2])
    inputs = folder.op("Reshape", time_first, _integers(-1, features))
    sequences, finals = [], []
    for index in range(directions):
        layer = _Direction(folder, node, index, activations[each * index :])
        size = layer.state_weights.size
        repeats = steps > 2 and (
            size <= _MOST_SHARED_WEIGHTS or size * steps > _MOST_COPIED_WEIGHTS
        )
        state = tuple(
            _initial(folder, node.input(i), index, layout)
            for i in (5, 6)[: 1 + (node.op == "LSTM")]
        )
        order = -1 if index or node.attributes.get("direction") == "reverse" else 1
        hiddens = []
        for x in layer.split(layer.project(inputs), [batch] * steps, axis=0)[::order]:
            state = layer.step(x, state, repeats)
            hiddens.append(state[0])
        sequences.append(hiddens[::order])
        finals.append(state)

    by_step = [hidden for hiddens in zip(*sequences, strict=True) for hidden in hiddens]
    results = [(by_step, [steps, directions], [2, 0, 1, 3] if layout else [0, 1, 2, 3])]
    results += [
        (list(states), [directions], [layout, 1 - layout, 2])
        for states in zip(*finals, strict=True)
    ]
    for name, (parts, leading, axes) in zip(node.outputs, results, strict=False):
        if name:
            joined = folder.op("Concat", *parts, axis=0, name=node.name)
            shaped = folder.op("Reshape", joined, _integers(*leading, batch, -1))
            folder.op("Transpose", shaped, perm=axes, outputs=[name])
    return True


def _initial(folder: Folder, name: str, direction: int, layout: int) -> str:
    if not name or (name in folder.constants and not folder.constants[name].any()):
        return ""
    return folder.op("Gather", name, np.array(direction, np.int64), axis=layout)


REWRITES: dict[str, Rewrite] = dict.fromkeys(_DEFAULT_ACTIVATIONS, _unroll)
