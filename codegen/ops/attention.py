"""Attention as one layer, softmax(scale * Q K' + mask) V, which holds one query's scores at a time.

attention_forms.py finds it in a graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from liteemg.common.errors import InputError

from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout, Reach, Shape, round_up
from ..program import Arithmetic
from . import rowwise
from .matrices import Factor, Panel, Stack
from .rowwise import HIGHEST, LOWEST, Division, Exponential, saturate

FINEST = Exponential(136, 18.153)
USUAL_SCORE = 110  # steps of 1/240 reach this far, and finer ones gain little
UNCALIBRATED_SCORE = 1000
LEAST_TOTAL = 2**14  # the weights sum to less only if every score is below the range
MOST_SCORE = 4096  # which the coarsest steps, of 2/15, still reach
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
    exponential: Exponential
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
        for mask in (self.constant_mask, self.input_mask and self.input_mask.lanes(inputs[3])):
            if mask is not None:
                scores = saturate(scores + mask + mask)
        peak = np.maximum(scores.max(-1, keepdims=True), LOWEST + self.exponential.span)
        weights = self.exponential.apply(scores - peak)
        sums = self.value.product(weights, inputs[2])
        sums = np.broadcast_to(sums, (len(sums), self.query.stack.count, *sums.shape[2:]))
        return self.division.apply(sums, np.maximum(weights.sum(-1, keepdims=True), LEAST_TOTAL))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        keys = self.key.columns
        numbers = self.division.numbers | self.exponential.numbers
        numbers |= {"query_zero": self.query.zero, "score_shift": self.score_shift}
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
            "staging": self.key.staging_bytes,  # first, since a product writes before its sums
            "line": 2 * round_up(max(self.key.depth, self.value.columns)),
            "scores": 2 * round_up(keys),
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
        gains = queries.scales(query) * keys.scales(key) * self.scale / FINEST.step
        key_panel, finest_shift = Panel.of(keys, key, gains, query.bits, transposed=True)
        reach = (self._score_range(inputs) + FINEST.nats) / (HIGHEST * FINEST.step)
        doublings = min(max(math.ceil(math.log2(reach)), -finest_shift, 0), FINEST.bits)
        exponential = replace(FINEST, bits=FINEST.bits - doublings)

        constant_mask, input_mask, mask_step = None, None, 2 * exponential.step
        if self.constant_mask is not None:
            constant_mask = np.rint(self.constant_mask / mask_step).clip(LOWEST).astype(np.int16)
        if len(inputs) > 3:
            ratio = float(rowwise.high_scale(inputs[3].encoding)) / mask_step
            input_mask = InputMask(self.stacks[3], *rowwise.fixed_point(ratio))

        scales = values.scales(value)
        value_panel, exponent = Panel.of(values, value, scales / scales.max(), 16, transposed=False)
        totals = (LEAST_TOTAL, keys.lines << 15)
        arithmetic = IntegerAttention(
            Factor(queries, query.zero),
            key_panel,
            value_panel,
            min(max(finest_shift + doublings, 0), rowwise.LONGEST_SHIFT),
            exponential,
            Division.of(scales.max() / 2.0**exponent, totals, output),
            constant_mask,
            input_mask,
        )
        return arithmetic, output

    def _score_range(self, inputs: Sequence[Operand]) -> float:
        """What 16 bits must reach: any score, unless that would make their steps coarse."""
        query, key = (np.abs(operand.encoding.real_range).max() for operand in inputs[:2])
        bound = float(query * key * self.stacks[0].width * abs(self.scale))
        if bound <= USUAL_SCORE:
            return bound
        if not len(inputs[0].real):
            return min(bound, UNCALIBRATED_SCORE)
        queries, keys = (self.stacks[index].select(inputs[index].real) for index in (0, 1))
        seen = max(np.abs(q @ k.swapaxes(1, 2)).max() for q, k in zip(queries, keys, strict=True))
        largest = float(seen) * abs(self.scale)
        if largest > MOST_SCORE:
            raise InputError(
                f"the scores of attention {self.name!r} reach {largest:,.0f} in calibration, and "
                f"the limit is {MOST_SCORE:,}; scale or normalise its queries and keys"
            )
        return min(bound, max(HEADROOM * largest, USUAL_SCORE))

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        return inputs[2].real_range


class AttentionWithInputMask(Attention):
    """Its fourth input is added to the scores."""

    takes_channel_scales: ClassVar[bool] = False
