"""MatMul whose right side is an activation, or a stack of different constant matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout, Reach, Shape, round_up
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from . import rowwise
from .matrices import Factor, Panel, Stack, place, stacked, stored_order
from .rowwise import Division


@matches("MatMul", priority=1, note="two activations, or a constant on either side; any batch")
def match_matmul(source: Source, node: Node) -> Match | None:
    first, second = node.inputs
    if second in source.constants and math.prod(source.shapes[second][:-2]) == 1:
        return None  # weights, which a convolution's kernel multiplies faster
    rowwise.require_short(source.shapes[first][-1])

    def build(builder: Builder) -> None:
        left, right = np.atleast_2d(source.positions(first)), source.positions(second)
        right = right[:, None] if right.ndim == 1 else right
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left, right = stacked(left, batch), stacked(right, batch)
        positions = source.positions(node.output).reshape(*left.shape[:2], -1)
        order = stored_order(builder, first, left)
        transposed = _runs_down_columns(builder, second, right)
        sides = [(first, left[:, order]), (second, right.swapaxes(1, 2) if transposed else right)]
        values, stacks = zip(*(place(builder, *side) for side in sides), strict=True)
        output = builder.result(node.output, positions[:, order])
        builder.add(MatMul(node.name, list(values), output, stacks, transposed))

    return Match([name for name in node.inputs if name not in source.constants], build)


def _runs_down_columns(builder: Builder, name: str, positions: Array) -> bool:
    if name in builder.source.constants or positions.shape[1] == 1:
        return False
    return bool((np.diff(builder.view(name).take(positions[0, :, 0])) == 1).all())


@dataclass(frozen=True)
class IntegerMatMul(Arithmetic):
    left: Factor
    right: Panel
    division: Division  # by 1

    def reference(self, *inputs: Array) -> Array:
        sums = self.right.product(self.left.lanes(inputs[0]), inputs[1])
        shape = (len(sums), self.left.stack.count, *sums.shape[2:])
        return self.division.apply(np.broadcast_to(sums, shape), np.array(1))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        numbers = self.division.numbers | {
            "left_zero": self.left.zero,
            "right_zero": self.right.zero,
            "right_shift": self.right.shift,
        }
        tables = {"right_multipliers": rowwise.padded(self.right.multipliers)}
        scratch = {
            "line": 2 * round_up(self.right.depth),
            "sums": 2 * output.pitch,
            "staging": self.right.staging_bytes,
            "right": self.right.scratch_bytes,
        }
        label = f"matmul_s{inputs[0].bits}_s{inputs[1].bits}"
        return rowwise.row_kernel("matmul", label, self, numbers, tables, scratch)

    def reach(self, index: int) -> Reach | None:
        return (self.left, self.right)[index].stack.reach

    def macs(self, output: Shape) -> int:
        return output.size * self.right.depth


@dataclass(eq=False)
class MatMul(Operator):
    stacks: Sequence[Stack]
    transposed: bool

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        left, right = (operand.encoding for operand in inputs)
        gains = np.ones((1, self.stacks[1].width))
        panel, exponent = Panel.of(self.stacks[1], right, gains, left.bits, self.transposed)
        division = Division.of(float(left.scale * right.scale) / 2.0**exponent, (1, 1), output)
        return IntegerMatMul(Factor(self.stacks[0], left.zero), panel, division), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        sums = np.outer(inputs[0].real_range, inputs[1].real_range) * self.stacks[0].width
        return float(sums.min()), float(sums.max())
