"""Choose how a convolution's sums are brought to the scale of its output.

A shift is all but free, so where it can the compiler puts each channel's scale into the weights.
Multipliers cost some 20 cycles a vector. They serve weights that come quantised, and channels that
differ too much in size to share a shift.
"""

from dataclasses import dataclass, replace
from math import ceil, floor, log, log2

import numpy as np

from ..encoding import Array
from .conv_arithmetic import multiplier_digits
from .conv_walk import KEPT_BITS, LANE_LIMIT

MULTIPLIER_BITS = 14
# For one step of the shifted sum, whose two digits reach 2 ** 14 either way.
LEAST_GAIN, MOST_GAIN = 132 / 2**MULTIPLIER_BITS, 127 / 128
MOST_ROOM = 6
CHEAP_CARRY_SHIFT = KEPT_BITS - 6  # from here up, one multiplication adds a carry
MOST_SHIFT = 22
MOST_SCALED_SHIFT = 15  # before a multiplier; any more, and the lanes could not carry the bias
WIDE_WEIGHT_LIMIT = 8191
WIDE_WEIGHT_TOTAL = 1 << 22  # times a 16-bit input, it leaves a 40-bit lane room for the bias
DRAIN_CYCLES = 20
MULTIPLY_CYCLES = 20
PIXEL_CYCLES = 12
LEAST_PIXELS_TO_MATTER = 16  # with fewer, fetching the weights sets the time
# A layer may be 1% slower for this many percent less noise in its output.
NOISE_FOR_TIME = 2.5


@dataclass(frozen=True)
class Scaling:
    shift: int
    multipliers: Array | None = None
    multiplier_shift: int = 0
    coarsening: Array | float = 1.0  # of the output's scale, if the weights would not fit otherwise

    @property
    def gains(self) -> Array:
        """Steps of the output for one step of the sum."""
        if self.multipliers is None:
            return np.array([2.0**-self.shift])
        return self.multipliers * 2.0 ** -(self.shift + MULTIPLIER_BITS + self.multiplier_shift)

    @property
    def mean_loss(self) -> Array | float:
        """What the roundings on the way lose on average, in steps of the sum."""
        if self.multipliers is None:
            return 0.0
        left_out = 63.5 * multiplier_digits(self.multipliers)[1] / self.multipliers
        loss: Array = (0.5 + left_out) * 2.0**self.shift - 0.5
        return loss


def by_multipliers(gains: Array, error_gain: float, least_shift: int) -> Scaling:
    """Come as near as 14 bits can to these gains.

    The shifted sum must span the output's range in every channel, and yet resolve it. Where the
    gains differ too much for both, the smallest are raised, and their weights shrink to match.
    """
    top = float(gains.max())
    spanning = ceil(log2(LEAST_GAIN / max(gains.min(), 2.0**-40)))
    balanced = round(log2(LEAST_GAIN * error_gain**0.5 / top) / 2)
    shift = min(spanning, balanced, floor(log2(MOST_GAIN / top)), MOST_SCALED_SHIFT)
    if least_shift:
        shift = max(shift, min(CHEAP_CARRY_SHIFT, floor(log2(1 / 8 / top))))
    shift = max(shift, least_shift)
    room = floor(log2(MOST_GAIN / top)) - shift
    coarsening, room = 2.0 ** max(-room, 0), min(max(room, 0), MOST_ROOM)
    shifted_gains = np.maximum(gains / coarsening * 2.0**shift, LEAST_GAIN)
    multipliers = np.rint(shifted_gains * 2.0 ** (MULTIPLIER_BITS + room)).astype(np.int64)
    return Scaling(shift, multipliers, room, coarsening)


@dataclass(frozen=True)
class Needs:
    """A layer whose weights are real numbers: steps of the output for one step of the input."""

    weights: Array  # outputs x products
    limit: int  # of a stored weight
    importance: Array  # of each output; the sum is 1
    error_gain: float  # the variance in a sum for each unit of variance in every weight
    pixels: int
    input_bits: int
    output_bits: int
    per_channel: bool  # whether each output may have its own scale


def weight_limit(input_bits: int, weight_bits: int, products: int) -> int:
    if input_bits == 8:
        return (1 << weight_bits - 1) - 1
    return min(WIDE_WEIGHT_LIMIT, WIDE_WEIGHT_TOTAL // products)


def choose_scaling(needs: Needs, least_shift: int) -> Scaling:
    """Weigh noise against time: smaller weights round worse, but need fewer drains."""
    sizes, products = np.abs(needs.weights), needs.weights.shape[1]
    totals = sizes.sum(axis=1)
    # The gain at which each output's largest weight just fits.
    fitting = sizes.max(axis=1) / needs.limit

    def drains(scaling: Scaling) -> int:
        worst = float((totals / scaling.gains / scaling.coarsening).max())
        return int(worst * 128 * 1.1 / LANE_LIMIT) if needs.input_bits == 8 else 0

    def cost(scaling: Scaling) -> float:
        noise = scaling.coarsening**2 * (1 + needs.error_gain * scaling.gains**2)
        cycles = PIXEL_CYCLES + products + DRAIN_CYCLES * drains(scaling)
        cycles += MULTIPLY_CYCLES * (scaling.multipliers is not None)
        weight = NOISE_FOR_TIME if needs.pixels >= LEAST_PIXELS_TO_MATTER else 0.1
        return log((noise * needs.importance).sum()) + weight * log(cycles)

    def coarsening(gain: float) -> Array:
        each = np.maximum(fitting / gain, 1.0)
        return each if needs.per_channel else np.array(each.max())

    # The bias can be as large as the output before its shift, and 20-bit lanes must carry it.
    shifts = range(least_shift, MOST_SHIFT + 1 - max(needs.output_bits - needs.input_bits, 0))
    choices = [Scaling(shift, coarsening=coarsening(2.0**-shift)) for shift in shifts]
    choices = [each for each in choices if each.shift >= CHEAP_CARRY_SHIFT or not drains(each)]
    if needs.input_bits == needs.output_bits == 8 and fitting @ needs.importance > 2.0**-MOST_SHIFT:
        coarser = coarsening(4 * fitting @ needs.importance if needs.per_channel else fitting.max())
        multiplied = by_multipliers(fitting / coarser, needs.error_gain, least_shift)
        choices.append(replace(multiplied, coarsening=multiplied.coarsening * coarser))
    return min(choices, key=cost)
