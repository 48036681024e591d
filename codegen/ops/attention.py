"""Attention as one layer, softmax(scale * Q K' + mask) V, which holds one query's scores at a time.

attention_forms.py finds it in a graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout, Reach, Shape, round_up
from ..program import Arithmetic
from . import rowwise
from .matrices import Factor, Panel, Stack
from .rowwise import EXP_RANGE, LOWEST, Division, saturate

COARSEST_EXP_BITS = 7  # scores in steps of 1/8, up to 4,096
USUAL_SCORE = 128  # steps of 1/256 reach this far, and finer ones gain little
UNCALIBRATED_SCORE = 1000
HEADROOM = 4  # over the largest score in calibration


@dataclass(frozen=True)
class InputMask:
    stack: Stack  # of one line, or one for each query
    multiplier: int
    shift: int

    def lanes(self, tensor: Array) -> Array:
        lanes = rowwise.high(self.stack.select(tensor))
        return saturate((lanes - lanes.max(-1, keepdims=True)) * self.multiplier, self.shift)


@dataclass(frozen=True)
class IntegerAttention(Arithmetic):
    """A mask is at half scale and is added twice, so that it can sink the highest score."""

    query: Factor
    key: Panel
    value: Panel
    score_shift: int
    exp_bits: int
    division: Division
    constant_mask: Array | None  # heads or 1 x queries or 1 x keys
    input_mask: InputMask | None

    def reference(self, *inputs: Array) -> Array:
        scores = self.query.stack.count * self.query.stack.lines * self.key.columns
        step = max(2**17 // scores, 1)  # samples whose scores fit the host's cache
        parts = ([x[at : at + step] for x in inputs] for at in range(0, len(inputs[0]), step))
        return np.concatenate([self._attend(part) for part in parts])

    def _attend(self, inputs: Sequence[Array]) -> Array:
        scores = self.key.product(self.query.lanes(inputs[0]), inputs[1])
        scores = saturate(scores, self.score_shift)
        mask = self.input_mask.lanes(inputs[3]) if self.input_mask else self.constant_mask
        if mask is not None:
            scores = saturate(scores + mask + mask)
        weights = rowwise.exponential(scores - scores.max(-1, keepdims=True), self.exp_bits)
        sums = self.value.product(weights, inputs[2])
        sums = np.broadcast_to(sums, (len(sums), self.query.stack.count, *sums.shape[2:]))
        return self.division.apply(sums, weights.sum(-1, keepdims=True))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        keys = self.key.columns
        numbers = self.division.numbers | {
            "query_zero": self.query.zero,
            "score_shift": self.score_shift,
            "exp_bits": self.exp_bits,
            "exp_floor": -(1 << self.exp_bits),
            "exp_base": rowwise.EXP_BASE,
        }
        tables = {
            "ceiling": rowwise.ceiling(keys, 16),
            "spare": rowwise.last_vector(keys, 16, 0, 1),
        }
        if mask := self.input_mask:
            numbers |= {"mask_multiplier": mask.multiplier, "mask_shift": mask.shift}
            tables["mask_ceiling"] = rowwise.ceiling(keys, inputs[3].bits)
        for name, panel in (("key", self.key), ("value", self.value)):
            numbers |= {f"{name}_zero": panel.zero, f"{name}_shift": panel.shift}
            tables[f"{name}_multipliers"] = rowwise.padded(panel.multipliers)
        if self.constant_mask is not None:
            tables["mask"] = rowwise.padded(self.constant_mask)
        scratch = {
            "line": 2 * round_up(max(self.key.depth, self.value.columns)),
            "scores": 2 * round_up(keys),
            "staging": self.key.staging_bytes,
            "key": self.key.scratch_bytes,
            "value": self.value.scratch_bytes,
        }
        label = f"attention_s{inputs[0].bits}"
        return rowwise.row_kernel("attention", label, self, numbers, tables, scratch)

    def reach(self, index: int) -> Reach | None:
        operands = (self.query, self.key, self.value, self.input_mask)
        return [operand.stack.reach for operand in operands if operand][index]

    def macs(self, output: Shape) -> int:
        return output.rows * output.columns * self.key.columns * (self.key.depth + output.channels)


@dataclass(eq=False)
class Attention(Operator):
    """Its inputs are Q, K and V. Its output is heads x queries x channels."""

    stacks: Sequence[Stack]
    scale: float
    constant_mask: Array | None  # the largest element of each line is 0

    takes_channel_scales: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        query, key, value = (operand.encoding for operand in inputs[:3])
        queries, keys, values = self.stacks[:3]
        spare_bits = math.floor(math.log2(2 * EXP_RANGE / self._score_range(inputs)))
        exp_bits = max(rowwise.FINEST_EXP_BITS + min(spare_bits, 0), COARSEST_EXP_BITS)
        step = EXP_RANGE / 2**exp_bits

        gains = queries.scales(query) * keys.scales(key) * self.scale / step
        key_panel, score_shift = Panel.of(keys, key, gains, query.bits, transposed=True)
        scales = values.scales(value)
        value_panel, exponent = Panel.of(values, value, scales / scales.max(), 16, transposed=False)
        totals = (2**14, keys.lines << 15)
        arithmetic = IntegerAttention(
            Factor(queries, query.zero),
            key_panel,
            value_panel,
            min(max(score_shift, 0), rowwise.LONGEST_SHIFT),
            exp_bits,
            Division.of(scales.max() / 2.0**exponent, totals, output),
            *self._masks(inputs, 2 * step),
        )
        return arithmetic, output

    def _masks(
        self, inputs: Sequence[Operand], step: float
    ) -> tuple[Array | None, InputMask | None]:
        if self.constant_mask is None:
            return None, None
        return np.rint(self.constant_mask / step).clip(LOWEST).astype(np.int16), None

    def _score_range(self, inputs: Sequence[Operand]) -> float:
        """What 16 bits must reach: any score, unless that would make their steps coarse."""
        query, key = (np.abs(operand.encoding.real_range).max() for operand in inputs[:2])
        bound = float(query * key * self.stacks[0].width * abs(self.scale)) + EXP_RANGE
        if bound <= USUAL_SCORE:
            return bound
        if not len(inputs[0].real):
            return min(bound, UNCALIBRATED_SCORE)
        queries, keys = (self.stacks[index].select(inputs[index].real) for index in (0, 1))
        seen = max(np.abs(q @ k.swapaxes(1, 2)).max() for q, k in zip(queries, keys, strict=True))
        return min(bound, max(HEADROOM * float(seen) * abs(self.scale), USUAL_SCORE))

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        return inputs[2].real_range


class AttentionWithInputMask(Attention):
    """Its fourth input is added to the scores."""

    takes_channel_scales: ClassVar[bool] = False

    def _masks(self, inputs: Sequence[Operand], step: float) -> tuple[None, InputMask]:
        ratio = float(rowwise.high_scale(inputs[3].encoding)) / step
        return None, InputMask(self.stacks[3], *rowwise.fixed_point(ratio))
