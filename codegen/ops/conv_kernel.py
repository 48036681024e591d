"""Choose the code for a convolution.

Outputs lie in the lanes, so a last block with few of them wastes most of its work. A tail does
those outputs another way, if it saves more cycles than fetching it takes:

    stacked     the lanes hold two or four rows of output, and the filter is taller to match
    dots        each output is a dot product, with the inputs in the lanes

A tail's constants follow the ordinary blocks, which the portable C reads in any case.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from ..encoding import Array
from ..kernel import Kernel, Layout
from .conv_arithmetic import IntegerConvolution
from .conv_blocks import Blocks, dot_blocks, pixels, vector_blocks
from .conv_scaling import DRAIN_CYCLES
from .conv_walk import KEPT_BITS, least_shift

STACKS = (2, 4)  # the rows of a strip seldom fill a taller one
MOST_DOTS = 8
# A layer with a tail runs in one call, so all its constants must be fetched at once.
MOST_BYTES_WITH_A_TAIL = 48 * 1024
FETCH_CYCLES_PER_BYTE = 2.7
FETCH_CYCLES_PER_INSTRUCTION = 30
SETUP_INSTRUCTIONS = 50


@dataclass(frozen=True)
class Parameters:
    blocks: Blocks
    tail: Blocks | None


def convolution_kernel(conv: IntegerConvolution, source: Layout) -> Kernel:
    blocks, label = vector_blocks(conv, source), _label(conv, source)
    block_cycles = blocks.sum_cycles(source) * pixels(conv)

    def tail_cycles(tail: Blocks) -> int:
        stacks, left_over = divmod(conv.rows.count, tail.stack)
        column = stacks * tail.count * tail.sum_cycles(source)
        return (column * pixels(conv) + left_over * block_cycles) // conv.rows.count

    def cold_cycles(tail: Blocks) -> float:
        return tail_cycles(tail) + _fetch_cycles(tail)

    room = MOST_BYTES_WITH_A_TAIL - len(blocks.constants)
    possible = _tails(conv, source, blocks) if room > 0 else ()
    tails = [each for each in possible if len(each.constants) <= room]
    tail = min(tails, key=cold_cycles, default=None)
    if tail is None or cold_cycles(tail) >= block_cycles:
        parameters, cycles = Parameters(blocks, None), block_cycles * blocks.count
        return Kernel(
            "conv", label, parameters, blocks.constants, blocks.scratch_bytes, blocks.count, cycles
        )
    return Kernel(
        "conv",
        label + (f"_stack{tail.stack}" if tail.stack > 1 else "_dots"),
        Parameters(blocks, tail),
        blocks.constants + tail.constants,
        max(blocks.scratch_bytes, tail.scratch_bytes),
        cycles=block_cycles * (blocks.count - 1) + tail_cycles(tail),
    )


def _tails(conv: IntegerConvolution, source: Layout, blocks: Blocks) -> Iterator[Blocks]:
    first = (blocks.count - 1) * blocks.lanes
    outputs = np.arange(first, len(conv.weights))
    if conv.groups > 1 and not conv.depthwise:
        return
    is_pooled = conv.rows.pool * conv.columns.pool > 1
    if len(outputs) <= MOST_DOTS and not conv.depthwise and not is_pooled:
        yield dot_blocks(_with_outputs(conv, outputs), source)
    for stack in STACKS:
        share = blocks.lanes // stack
        if len(outputs) > share or stack > conv.rows.count:
            return
        # Spare lanes repeat an output, so that they can need no more drains than it does.
        stacked = _with_outputs(conv, np.tile(np.resize(outputs, share), stack))
        stacked = replace(stacked, rows=replace(conv.rows, count=conv.rows.count // stack))
        if conv.depthwise:
            # The input is loaded in halves, through the register that a drain would need.
            if stack == 2 and not blocks.walk.drains:
                yield vector_blocks(stacked, source, stack, first)
        elif taller := _staggered(stacked, stack):
            yield vector_blocks(taller, source, stack)


def _with_outputs(conv: IntegerConvolution, outputs: Array) -> IntegerConvolution:
    return replace(
        conv,
        weights=conv.weights[outputs],
        bias=conv.bias[outputs],
        groups=len(outputs) if conv.depthwise else 1,
        multipliers=None if conv.multipliers is None else conv.multipliers[outputs],
    )


def _staggered(conv: IntegerConvolution, stack: int) -> IntegerConvolution | None:
    """Move each of `stack` equal shares of the filters one row of output further down."""
    rows = conv.rows
    apart = rows.stride * rows.pool
    dilation = gcd(rows.dilation, apart) if rows.taps > 1 else apart
    taps = (rows.extent - 1 + (stack - 1) * apart) // dilation + 1
    if taps > stack * rows.taps:
        return None
    shares = conv.weights.reshape(stack, -1, *conv.weights.shape[1:])
    weights = np.zeros((*shares.shape[:2], taps, *shares.shape[3:]), shares.dtype)
    for row, share in enumerate(shares):
        weights[row][:, (row * apart + np.arange(rows.taps) * rows.dilation) // dilation] = share
    weights = weights.reshape(-1, *weights.shape[2:])
    matrix = weights.reshape(len(weights), -1)
    if weights.itemsize == 1 and min(conv.shift, KEPT_BITS) < least_shift(matrix, conv.bias):
        return None
    return replace(conv, weights=weights, rows=replace(rows, taps=taps, dilation=dilation))


def _fetch_cycles(tail: Blocks) -> float:
    written = (piece for stretch in tail.walk.stretches for piece in stretch.pieces)
    instructions = sum(1 + len(each.lanes) + DRAIN_CYCLES * len(each.drains) for each in written)
    code = (SETUP_INSTRUCTIONS + instructions) * FETCH_CYCLES_PER_INSTRUCTION
    return code + len(tail.constants) * FETCH_CYCLES_PER_BYTE


def _label(conv: IntegerConvolution, source: Layout) -> str:
    rows, columns = conv.rows, conv.columns
    kind = "depthwise" if conv.depthwise else "conv"
    words = [
        f"{kind}{rows.taps}x{columns.taps}"
        if conv.weights[0, ..., 0].size > 1 or conv.depthwise
        else "matmul",
        f"s{source.bits}" if source.bits == conv.bits else f"s{source.bits}_to_s{conv.bits}",
        "scaled" * (conv.multipliers is not None),
        f"pool{rows.pool}x{columns.pool}" * (rows.pool * columns.pool > 1),
    ]
    return "_".join(filter(None, words))
