"""Pack a convolution's weights, and choose the parameters of its kernel.

The constants are a block for each vector of outputs:

    carries     the part of the bias that a lane cannot hold
    vectors     what requantising needs, by name
    bias        48 bytes: the accumulator's image, then the input's offset and three shifts
    weights     a vector for each product, in the order that the kernel loads them
"""

from dataclasses import dataclass

import numpy as np

from ..encoding import Array
from ..kernel import LANES, VECTOR_BYTES, Kernel, Layout, round_up
from .conv_arithmetic import IntegerConvolution, multiplier_digits
from .conv_geometry import Sweep
from .conv_scaling import DRAIN_CYCLES, MULTIPLY_CYCLES, PIXEL_CYCLES
from .conv_walk import KEPT_BITS, Walk, fits_a_lane, least_shift, plan_walk

BIAS_BYTES = 48
SPILL_BYTES = 48  # of scratch, for the image of the accumulator; the carries follow


@dataclass(frozen=True)
class Parameters:
    rows: Sweep
    columns: Sweep
    lanes: int
    depthwise: bool
    channels: int  # that each tap reads
    walk: Walk
    bias_carries: int
    carry_repeats: int  # multiplications that add one carry
    vectors: dict[str, int]  # where each is, from the bias
    block_bytes: int

    @property
    def products(self) -> int:
        return self.rows.taps * self.columns.taps * self.channels

    @property
    def carries(self) -> int:
        return self.bias_carries + self.walk.drains

    @property
    def bias_offset(self) -> int:
        return (self.bias_carries + len(self.vectors)) * VECTOR_BYTES


def convolution_kernel(conv: IntegerConvolution, source: Layout, output: Layout) -> Kernel:
    lanes = VECTOR_BYTES // source.item_bytes
    blocks = -(-len(conv.weights) // lanes)
    weights, first_channels = _spread(conv, source, blocks, lanes)
    channels = weights.shape[3]
    weights = weights.reshape(blocks * lanes, -1)
    bias = np.pad(conv.bias, (0, blocks * lanes - len(conv.bias)))

    overflows = source.bits == 8 and not fits_a_lane(weights, bias)
    walk = _walk(conv, source, channels, weights if overflows else None, blocks)
    carries = np.zeros((0, len(bias)), np.int8)
    if overflows:
        assert min(conv.shift, KEPT_BITS) >= least_shift(weights, bias)
        carries, bias = _as_carries(bias >> KEPT_BITS), bias % (1 << KEPT_BITS)
    carry_shift = min(conv.shift, KEPT_BITS) if len(carries) + walk.drains else 0
    carry_unit = 1 << KEPT_BITS - carry_shift
    vectors = _vectors(conv, source, blocks, walk, min(carry_unit, 64) if overflows else 0)

    trailer = np.zeros(blocks, [("offset", "<u4"), ("shifts", "u1", 4)])
    trailer["offset"] = first_channels * source.item_bytes
    trailer["shifts"] = carry_shift, conv.shift - carry_shift, conv.multiplier_shift, 0
    parts = [
        *carries,
        *vectors.values(),
        _accumulator_image(bias.reshape(blocks, lanes)),
        trailer,
        weights.reshape(blocks, lanes, -1).mT[:, _load_order(weights.shape[1])],
    ]
    packed = np.hstack([np.ascontiguousarray(p).reshape(blocks, -1).view(np.uint8) for p in parts])
    parameters = Parameters(
        rows=conv.rows,
        columns=conv.columns,
        lanes=lanes,
        depthwise=conv.depthwise,
        channels=channels,
        walk=walk,
        bias_carries=len(carries),
        carry_repeats=max(carry_unit // 64, 1),
        vectors={name: (i - len(vectors)) * VECTOR_BYTES for i, name in enumerate(vectors)},
        block_bytes=packed.shape[1],
    )
    scratch = SPILL_BYTES + (parameters.carries + 2) * VECTOR_BYTES
    cycles = _pixel_cycles(conv, source, parameters) * blocks * _pixels(conv)
    label = _label(conv, source)
    return Kernel("conv", label, parameters, packed.tobytes(), scratch, blocks, cycles)


def _pixels(conv: IntegerConvolution) -> int:
    return conv.rows.count * conv.rows.pool * conv.columns.count * conv.columns.pool


def _pixel_cycles(conv: IntegerConvolution, source: Layout, k: Parameters) -> int:
    loads = sum(each.times * len(each.pieces) for each in k.walk.stretches)
    multiplies = conv.multipliers is not None or source.bits < conv.bits
    summing = k.products + loads * (4 if source.packed else 1) + DRAIN_CYCLES * k.walk.drains
    return PIXEL_CYCLES + summing + MULTIPLY_CYCLES * multiplies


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


def _walk(
    conv: IntegerConvolution, source: Layout, channels: int, draining: Array | None, blocks: int
) -> Walk:
    rows, columns = conv.rows, conv.columns
    down = np.arange(rows.taps) * rows.dilation * source.row_bytes
    across = np.arange(columns.taps) * columns.dilation * source.pixel_bytes
    offsets = down[:, None, None] + across[:, None] + np.arange(channels) * source.item_bytes
    # A walk ends where the innermost loop round it wants the next one to start.
    across_next = columns.pool > 1 or (rows.pool == 1 and columns.count > 1)
    onward = columns.stride * source.pixel_bytes if across_next else rows.stride * source.row_bytes
    runs = blocks * _pixels(conv)
    return plan_walk(offsets.ravel(), source.item_bytes, not source.packed, onward, draining, runs)


def _as_carries(wanted: Array) -> Array:
    """Bytes that add up to each number: as many rows as the largest needs."""
    count = -(-int(np.abs(wanted).max()) // 127)
    return np.asarray((wanted + np.arange(count)[:, None]) // max(count, 1), np.int8)


def _vectors(
    conv: IntegerConvolution, source: Layout, blocks: int, walk: Walk, carry_unit: int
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
    if carry_unit or widens:
        vectors["units"] = everywhere([carry_unit, 1])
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
