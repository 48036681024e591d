"""The order in which one output pixel's products are summed, and where the sum is drained.

The fast accumulator has 20-bit lanes that saturate. A drain moves each lane's top byte to a list of
carries and leaves the low 12 bits. The weights are known, so drains stand only where the worst
possible input could otherwise overflow a lane.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..encoding import Array
from ..kernel import LANES, VECTOR_BYTES

LANE_BITS = 20
KEPT_BITS = 12
LANE_LIMIT = 1 << LANE_BITS - 1
MOST_START = LANE_LIMIT // 4  # leaves room for any piece
MOST_UNROLLED_PRODUCTS = 2400  # about 12 KB of code, which fits the smaller instruction cache
RUNS_WORTH_UNROLLING = 1000  # fewer do not repay fetching the longer code
ALWAYS_UNROLLED_PRODUCTS = 32  # so that the loop over pixels can be the hardware's


@dataclass(frozen=True)
class Piece:
    """The products that one vector of input serves."""

    lanes: tuple[int, ...]
    drains: frozenset[int]  # before these of them, counted from 0
    next_step: int | None  # bytes to go on after loading the next piece's input; None for the last
    next_follows: bool  # that input is unaligned, and its first half was loaded with this piece's


@dataclass(frozen=True)
class Stretch:
    times: int
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Walk:
    first_step: int  # bytes to go on after loading the first piece's input
    stretches: tuple[Stretch, ...]
    drains: int
    broadcasts: bool  # each product has an input of its own, which needs no vector's alignment

    @property
    def pieces(self) -> list[Piece]:
        return [piece for each in self.stretches for piece in each.pieces * each.times]


def sum_bounds(weights: Array) -> tuple[Array, Array]:
    """The least and the most that each product with an 8-bit input can be."""
    wide = weights.astype(np.int32)
    return np.minimum(wide * 127, wide * -128), np.maximum(wide * 127, wide * -128)


def fits_a_lane(weights: Array, bias: Array) -> bool:
    """Whether every partial sum of (outputs x products) weights does, starting from the bias."""
    least, most = (bound.sum(axis=1) + bias for bound in sum_bounds(weights))
    return bool(least.min() >= -LANE_LIMIT and most.max() < LANE_LIMIT)


def least_shift(weights: Array, bias: Array) -> int:
    """The shift after which a lane holds the sum of its carries, in whatever order they come."""
    if fits_a_lane(weights, bias):
        return 0
    reach = np.abs(weights.astype(np.int64)).sum(axis=1) * 128 + np.abs(bias)
    most_carries = weights.shape[1] // LANES + 4
    return max(int(reach.max() + (most_carries << KEPT_BITS)).bit_length() - LANE_BITS + 1, 0)


def input_vectors(
    offsets: Array, item_bytes: int, aligned: bool
) -> tuple[list[int], list[list[int]]]:
    """Where the vectors that cover these ascending offsets start, and the lanes used in each."""
    starts: list[int] = []
    lanes: list[list[int]] = []
    for offset in offsets.tolist():
        if not starts or offset + item_bytes > starts[-1] + VECTOR_BYTES:
            starts.append(offset - offset % VECTOR_BYTES if aligned else offset)
            lanes.append([])
        lanes[-1].append((offset - starts[-1]) // item_bytes)
    return starts, lanes


def plan_walk(
    offsets: Array,
    item_bytes: int,
    aligned: bool,
    onward: int,
    draining: Array | None,
    runs: int,
    start: Array | int = 0,
) -> Walk:
    """Group products by the vector that holds their input, and loop over those that repeat.

    `offsets` has each product's input in bytes, ascending, and `onward` is where the next pixel
    starts. `draining` is the weights (outputs x products), if their sum may not fit a lane,
    and `start` is what the lanes hold beforehand, at most `MOST_START` either way.
    """
    starts, lanes = input_vectors(offsets, item_bytes, aligned)
    firsts = np.cumsum([0, *map(len, lanes)])

    is_hot = runs >= RUNS_WORTH_UNROLLING
    unrolled = len(offsets) <= (MOST_UNROLLED_PRODUCTS if is_hot else ALWAYS_UNROLLED_PRODUCTS)
    period, drains = 2, set[int]()
    if draining is not None:
        running = (np.cumsum(bound, axis=1).T + start for bound in sum_bounds(draining))
        totals = [np.pad(each, ((1, 0), (0, 0))) for each in running]
        drains = _latest_drains(*totals)
        if drains and not unrolled:
            period = _longest_period(totals[0][firsts], totals[1][firsts])
            if len(lanes) >= 6 * period or len(offsets) > MOST_UNROLLED_PRODUCTS:
                drains = set(firsts[period:-1:period].tolist())
            period *= 1 + period % 2  # the input alternates between two registers
    broadcasts = not aligned and item_bytes < VECTOR_BYTES and len(lanes) == len(offsets)
    # A drain would lose the half that two unaligned loads share.
    shares_halves = not (aligned or broadcasts or drains)
    follows = np.append(np.diff(starts) == VECTOR_BYTES, False) & shares_halves
    first_step, *steps = (np.diff([*starts, onward]) + follows * VECTOR_BYTES).tolist()
    steps.append(None)
    pieces = [
        Piece(
            tuple(used),
            frozenset(i for i in range(len(used)) if first + i in drains),
            steps[index],
            bool(follows[index]),
        )
        for index, (used, first) in enumerate(zip(lanes, firsts[:-1].tolist(), strict=True))
    ]
    stretches = [Stretch(1, tuple(pieces))] if unrolled else _rolled(pieces, period)
    return Walk(first_step, tuple(stretches), len(drains), broadcasts)


def _fit(least: Array, most: Array) -> bool:
    return bool(least.min() >= -LANE_LIMIT and most.max() <= LANE_LIMIT - (1 << KEPT_BITS))


def _latest_drains(least: Array, most: Array) -> set[int]:
    """The arguments are running totals: (products + 1) x outputs."""
    drains, start = set(), 0
    for end in range(1, len(least)):
        if not _fit(least[end] - least[start], most[end] - most[start]):
            drains.add(start := end - 1)
    return drains


def _longest_period(least: Array, most: Array) -> int:
    """The most pieces that can always pass between drains. One always can."""
    for period in range(min(len(least) - 1, 32), 1, -1):
        ends = [*range(0, len(least) - 1, period), len(least) - 1]
        if _fit(np.diff(least[ends], axis=0), np.diff(most[ends], axis=0)):
            return period
    return 1


def _rolled(pieces: list[Piece], period: int) -> list[Stretch]:
    turns = (tuple(pieces[start : start + period]) for start in range(0, len(pieces), period))
    stretches = []
    for turn, equal in groupby(turns):
        times = len(list(equal))
        # The weights alternate between two registers too.
        loops = times > 1 and sum(len(piece.lanes) for piece in turn) % 2 == 0
        stretches.append(Stretch(times, turn) if loops else Stretch(1, turn * times))
    return stretches
