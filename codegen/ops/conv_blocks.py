"""Pack a convolution's weights, and choose the parameters of the code that reads them.

The constants are a block for each vector of outputs:

    carries     the part of the bias that a lane cannot hold
    vectors     what requantising needs, by name
    bias        48 bytes: the accumulator's image, then the input's offset and three shifts
    weights     a vector for each product, in the order that the kernel loads them

A dot product's block is for one output. Its 48 bytes have the clamp and the multiplier after the
bias, and its weights are a vector for each vector of input.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..encoding import Array
from ..kernel import LANES, VECTOR_BYTES, Layout, round_up
from .conv_arithmetic import IntegerConvolution, multiplier_digits
from .conv_geometry import Sweep
from .conv_scaling import DRAIN_CYCLES, MULTIPLY_CYCLES, PIXEL_CYCLES
from .conv_walk import (
    KEPT_BITS,
    MOST_START,
    Walk,
    fits_a_lane,
    input_vectors,
    least_shift,
    plan_walk,
)

SPILL_BYTES = 48  # of scratch, for the image of the accumulator; the carries follow
UNALIGNED_LOAD_CYCLES = 4
FULL_UNIT = 127  # the most that one multiplication can weigh a carry by


@dataclass(frozen=True)
class Blocks:
    constants: bytes
    count: int
    rows: Sweep
    columns: Sweep
    lanes: int  # 1 for dot products
    depthwise: bool
    scaled: bool
    channels: int  # that each tap reads
    products: int  # multiplying instructions for one sum
    walk: Walk
    onward: int  # bytes by which one sum moves the input pointer
    vectors: dict[str, int]  # where each is, from the bias
    bias_carries: int = 0
    carry_repeats: int = 1  # multiplications that add one carry
    carries_shift_all: bool = False  # adding them leaves nothing of the shift to do
    stack: int = 1  # rows of output that share the lanes

    @property
    def block_bytes(self) -> int:
        return len(self.constants) // self.count

    @property
    def carries(self) -> int:
        return self.bias_carries + self.walk.drains

    @property
    def bias_offset(self) -> int:
        return (self.bias_carries + len(self.vectors)) * VECTOR_BYTES

    @property
    def scratch_bytes(self) -> int:
        return SPILL_BYTES + (self.carries + 2) * VECTOR_BYTES

    def sum_cycles(self, source: Layout) -> int:
        """An estimate for one block at one place."""
        unaligned = source.packed and not self.walk.broadcasts
        load = UNALIGNED_LOAD_CYCLES if unaligned else self.stack if self.depthwise else 1
        loading = sum(load - 2 * piece.next_follows for piece in self.walk.pieces)
        summing = self.products + loading + DRAIN_CYCLES * self.walk.drains
        finishing = MULTIPLY_CYCLES * ("minus128" in self.vectors or self.scaled)
        finishing += self.carries * (self.carry_repeats - 1)
        return PIXEL_CYCLES + summing + finishing + 3 * (self.stack - 1)


def pixels(conv: IntegerConvolution) -> int:
    return conv.rows.count * conv.rows.pool * conv.columns.count * conv.columns.pool


def vector_blocks(
    conv: IntegerConvolution, source: Layout, stack: int = 1, first_channel: int = 0
) -> Blocks:
    """An output in each lane."""
    lanes = VECTOR_BYTES // source.item_bytes
    blocks = -(-len(conv.weights) // lanes)
    weights, first_channels = _spread(conv, source, blocks, lanes)
    channels = weights.shape[3]
    weights = weights.reshape(blocks * lanes, -1)
    bias = np.pad(conv.bias, (0, blocks * lanes - len(conv.bias)))

    overflows = source.bits == 8 and not fits_a_lane(weights, bias)
    onward = _onward(conv, source, stack)
    offsets, runs = _offsets(conv, source, channels), blocks * pixels(conv)
    plan = partial(plan_walk, offsets, source.item_bytes, not source.packed, onward)
    walk = plan(weights if overflows else None, runs)
    carries = np.zeros((0, len(bias)), np.int8)
    if overflows:
        assert min(conv.shift, KEPT_BITS) >= least_shift(weights, bias)
        # The bias needs no carry, if the lanes can start from it without one more drain.
        biased = plan(weights, runs, bias) if np.abs(bias).max() <= MOST_START else None
        if biased and biased.drains <= walk.drains:
            walk = biased
        else:
            carries, bias = _as_carries(bias >> KEPT_BITS), bias % (1 << KEPT_BITS)
    carry_shift = min(conv.shift, KEPT_BITS) if len(carries) + walk.drains else 0
    full_units, last_unit = divmod(1 << KEPT_BITS - carry_shift, FULL_UNIT)
    vectors = _vectors(conv, source, blocks, walk, last_unit if overflows else 0)

    parts = [
        *carries,
        *vectors.values(),
        _accumulator_image(bias.reshape(blocks, lanes)),
        _trailers(conv, (first_channel + first_channels) * source.item_bytes, carry_shift),
        weights.reshape(blocks, lanes, -1).mT[:, _load_order(weights.shape[1])],
    ]
    return Blocks(
        constants=_joined(parts, blocks),
        count=blocks,
        rows=conv.rows,
        columns=conv.columns,
        lanes=lanes,
        depthwise=conv.depthwise,
        scaled=conv.multipliers is not None,
        channels=channels,
        products=weights.shape[1],
        walk=walk,
        onward=onward,
        vectors={name: (i - len(vectors)) * VECTOR_BYTES for i, name in enumerate(vectors)},
        bias_carries=len(carries),
        carry_repeats=full_units + 1,
        carries_shift_all=overflows and carry_shift == conv.shift,
        stack=stack,
    )


def dot_blocks(conv: IntegerConvolution, source: Layout) -> Blocks:
    """One output at a time in the 40-bit accumulator, which needs no drains."""
    outputs, _, _, channels = conv.weights.shape
    aligned, onward = not source.packed, _onward(conv, source, stack=1)
    starts, used = input_vectors(_offsets(conv, source, channels), source.item_bytes, aligned)
    weights = np.zeros(
        (outputs, len(starts), VECTOR_BYTES // source.item_bytes), conv.weights.dtype
    )
    vector_of = np.repeat(np.arange(len(starts)), list(map(len, used)))
    weights[:, vector_of, np.concatenate(used)] = conv.weights.reshape(outputs, -1)

    headers = np.zeros((outputs, 10), "<i4")
    headers.view("<i8")[:, 0] = conv.bias
    headers[:, 2:4] = conv.low, conv.high
    if conv.multipliers is not None:
        headers[:, 4], headers[:, 5] = multiplier_digits(conv.multipliers)
    parts = [headers, _trailers(conv, np.zeros(outputs), 0), weights[:, _load_order(len(starts))]]
    return Blocks(
        constants=_joined(parts, outputs),
        count=outputs,
        rows=conv.rows,
        columns=conv.columns,
        lanes=1,
        depthwise=False,
        scaled=conv.multipliers is not None,
        channels=channels,
        products=len(starts),
        walk=plan_walk(np.array(starts), VECTOR_BYTES, aligned, onward, None, pixels(conv)),
        onward=onward,
        vectors={},
    )


def _joined(parts: list[Array], blocks: int) -> bytes:
    rows = [np.ascontiguousarray(part).reshape(blocks, -1).view(np.uint8) for part in parts]
    return np.hstack(rows).tobytes()


def _trailers(conv: IntegerConvolution, input_offsets: Array, carry_shift: int) -> Array:
    trailers = np.zeros(len(input_offsets), [("offset", "<u4"), ("shifts", "u1", 4)])
    trailers["offset"] = input_offsets
    trailers["shifts"] = carry_shift, conv.shift - carry_shift, conv.multiplier_shift, 0
    return trailers


def _spread(
    conv: IntegerConvolution, source: Layout, blocks: int, lanes: int
) -> tuple[Array, Array]:
    """Weights for whole blocks over the channels that each block reads, and the first of those."""
    outputs, down, across, per_group = conv.weights.shape
    if conv.depthwise or conv.groups == 1:
        padded = np.pad(conv.weights, ((0, blocks * lanes - outputs), (0, 0), (0, 0), (0, 0)))
        return padded, np.arange(blocks) * lanes * conv.depthwise
    begins = np.arange(outputs) // (outputs // conv.groups) * per_group
    block_of = np.arange(outputs) // lanes
    firsts = begins[::lanes] // LANES * LANES
    width = int((begins + per_group - firsts[block_of]).max())
    firsts = np.minimum(firsts, source.pitch - round_up(width, LANES))
    width = int((begins + per_group - firsts[block_of]).max())
    spread = np.zeros((blocks * lanes, down, across, width), conv.weights.dtype)
    for index, begin in enumerate(begins - firsts[block_of]):
        spread[index, ..., begin : begin + per_group] = conv.weights[index]
    return spread, firsts


def _offsets(conv: IntegerConvolution, source: Layout, channels: int) -> Array:
    """Where each product's input is, in bytes from the first."""
    down = np.arange(conv.rows.taps) * conv.rows.dilation * source.row_bytes
    across = np.arange(conv.columns.taps) * conv.columns.dilation * source.pixel_bytes
    offsets = down[:, None, None] + across[:, None] + np.arange(channels) * source.item_bytes
    return np.asarray(offsets).ravel()


def _onward(conv: IntegerConvolution, source: Layout, stack: int) -> int:
    """A walk ends where the innermost loop round it wants the next one to start."""
    rows, columns = conv.rows, conv.columns
    if columns.pool > 1 or (rows.pool == 1 and columns.count > 1):
        return columns.stride * source.pixel_bytes
    return rows.stride * source.row_bytes * (stack if rows.pool == 1 else 1)


def _as_carries(wanted: Array) -> Array:
    """Bytes that add up to each number: as many rows as the largest needs."""
    count = -(-int(np.abs(wanted).max()) // 127)
    return np.asarray((wanted + np.arange(count)[:, None]) // max(count, 1), np.int8)


def _vectors(
    conv: IntegerConvolution, source: Layout, blocks: int, walk: Walk, last_unit: int
) -> dict[str, Array]:
    def everywhere(values: Array | list[int] | int, dtype: type = np.int8) -> Array:
        vector: Array = np.resize(
            np.asarray(values).astype(dtype), VECTOR_BYTES // np.dtype(dtype).itemsize
        )
        return np.tile(vector, (blocks, 1))

    vectors: dict[str, Array] = {}
    widens = source.bits < conv.bits
    if walk.drains:
        image = _accumulator_image(np.full((1, LANES), (1 << KEPT_BITS) - 1))[0]
        vectors.update(mask=everywhere(image[:16]), end_mask=everywhere(image[32:]))
    if last_unit or widens:
        vectors["units"] = everywhere([last_unit, 1, FULL_UNIT])
    if widens or conv.multipliers is not None:
        vectors["minus128"] = everywhere(-128)
    if conv.multipliers is not None:
        whole = np.pad(conv.multipliers, (0, blocks * LANES - len(conv.multipliers)))
        upper, lower = multiplier_digits(whole)
        vectors.update(upper=upper.astype(np.int8), lower=lower.astype(np.int8))
    # Results are clamped in the wider of the two types, which saturates at its own limits.
    clamped = np.int8 if source.bits == conv.bits == 8 else np.int16
    if conv.low > np.iinfo(clamped).min or conv.rows.pool * conv.columns.pool > 1:
        vectors["low"] = everywhere(conv.low, clamped)
    if conv.high < np.iinfo(clamped).max:
        vectors["high"] = everywhere(conv.high, clamped)
    return vectors


def _accumulator_image(values: Array) -> Array:
    """Lanes as 40 bytes: the low 128 bits of each half, and then the high 32 bits of each."""
    lane_bits = 320 // values.shape[1]
    bits = (values.astype(np.int64)[..., None] >> np.arange(lane_bits)) & 1
    halves = np.packbits(bits.reshape(len(values), 2, 160), axis=2, bitorder="little")
    return np.hstack([halves[:, 0, :16], halves[:, 1, :16], halves[:, 0, 16:], halves[:, 1, 16:]])


def _load_order(products: int) -> list[int]:
    """Each product loads the weights of the next but one; the last two load the first two."""
    return [index + 2 if index + 2 < products else index % 2 for index in range(products)]
