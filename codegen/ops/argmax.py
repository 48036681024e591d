"""ArgMax and ArgMin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from .rowwise import require_short

INDEX = Encoding(16, np.array(1.0))


@matches("ArgMax", "ArgMin", note="the index is a 16-bit integer")
def match_argmax(source: Source, node: Node) -> Match:
    name, axis = node.inputs[0], node.attributes.get("axis", 0)
    require_short(source.shapes[name][axis])
    choice = Choice(node.op == "ArgMax", bool(node.attributes.get("select_last_index", 0)))

    def build(builder: Builder) -> None:
        positions = builder.pixels(name, [axis])
        firsts = source.positions(name).take(0, axis).ravel()
        output = builder.result(node.output, np.searchsorted(firsts, positions[..., :1]))
        output.given = INDEX
        builder.add(ArgMax(node.name, [builder.operand(name, positions)], output, choice))

    return Match([name], build)


@dataclass(frozen=True)
class Choice(Arithmetic):
    largest: bool
    last: bool  # which of several equal elements wins

    def reference(self, *inputs: Array) -> Array:
        stored = inputs[0][..., ::-1] if self.last else inputs[0]
        index = (np.argmax if self.largest else np.argmin)(stored, axis=-1, keepdims=True)
        return np.asarray(stored.shape[-1] - 1 - index if self.last else index, np.int16)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        return Kernel("argmax", f"arg{'max' if self.largest else 'min'}_s{inputs[0].bits}", self)


@dataclass(eq=False)
class ArgMax(Operator):
    choice: Choice

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        return self.choice, INDEX

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        return 0.0, self.inputs[0].shape.channels - 1.0
