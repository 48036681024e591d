"""The last step of sums, products and means: (sum of multiplier * lane + bias) >> shift, clamped.

An element fills its lane, so in a 16-bit lane a byte is multiplied by 256, and an 8-bit result is
the lane's high byte. kernels/rescale.j2 reads what `pack` writes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..encoding import Array, Encoding
from ..kernel import LANES, VECTOR_BYTES, round_up
from .clamped import Clamped

ALL_LOWEST = -0x7F80  # an int16 whose bytes are both -128
_MOST_DIGITS = 127 * 256 + 127  # 8-bit lanes multiply by two signed digits in base 256
_LEAST_NARROW_SHIFT = 10  # a multiplier then misplaces a result by at most 1/8 of a step
_MOST_SHIFT = 23
_MOST_MAGNIFICATION = 24  # channels share a shift, so one that is nearly dead must not set it


class Term(NamedTuple):
    """What a multiplier multiplies: a lane whose real value is unit * (lane - zero)."""

    unit: Array
    zero: int = 0
    peak: int = 1 << 15

    @classmethod
    def filling(cls, lane_bits: int, encoding: Encoding, gain: Array | float = 1.0) -> Self:
        spread = 1 << lane_bits - encoding.bits
        return cls(encoding.scale * gain / spread, encoding.zero * spread, 1 << lane_bits - 1)


def fill_lanes(stored: Array, lane_bits: int = 16) -> Array:
    return np.left_shift(stored, lane_bits - 8 * stored.itemsize, dtype=np.int32)


@dataclass(frozen=True)
class Rescale:
    """Each array has an element for each channel. No sum leaves 32 bits."""

    multipliers: Array  # terms x channels
    bias: Array
    shift: int
    low: Array
    high: Array
    bits: int  # of the result
    lane_bits: int

    @property
    def lanes(self) -> int:
        return 8 * VECTOR_BYTES // self.lane_bits

    @property
    def clamps(self) -> dict[str, Array]:
        """The instructions that saturation does not make needless, with their bounds."""
        most = (1 << self.bits - 1) - 1
        bounds = (("vmax", self.low, -most - 1), ("vmin", self.high, most))
        return {name: bound for name, bound, limit in bounds if (bound != limit).any()}

    def __call__(self, *lanes: Array) -> Array:
        total = self.multipliers[0] * lanes[0]
        for multiplier, lane in zip(self.multipliers[1:], lanes[1:], strict=True):
            total = total + multiplier * lane
        return self.finish(total)

    def finish(self, total: Array) -> Array:
        shifted = (total + self.bias) >> self.shift + self.lane_bits - self.bits
        return np.asarray(np.clip(shifted, self.low, self.high), f"int{self.bits}")

    def vectors(self) -> Array:
        """A row for each vector that a group of channels reads, in that order."""
        bounds = [bound << self.lane_bits - self.bits for bound in self.clamps.values()]
        if self.lane_bits == 16:
            return np.array([-(self.bias >> 15), self.bias & 0x7FFF, *self.multipliers, *bounds])
        high, low = np.divmod(np.array([self.bias // -128, *self.multipliers]) + 128, 256)
        return np.array([*low - 128, *high, *bounds])


def pack(rescales: Sequence[Rescale], *numbers: int) -> tuple[bytes, int]:
    """The constants, and the bytes from one group of channels to the next: 0 if all are alike.

    The first vector is eight int16: the weight of a bias's high digit, each shift, and `numbers`.
    """
    lanes, lane_bits = rescales[0].lanes, rescales[0].lane_bits
    header = [-0x8000 if lane_bits == 16 else ALL_LOWEST, *(r.shift for r in rescales), *numbers]
    vectors = np.concatenate([rescale.vectors() for rescale in rescales])
    alike = bool((vectors == vectors[:, :1]).all())
    vectors = vectors[:, :1] if alike else vectors
    spare = round_up(vectors.shape[1], LANES) - vectors.shape[1]
    groups = np.pad(vectors, ((0, 0), (0, spare)), "edge").reshape(len(vectors), -1, lanes)
    constants = np.array(header, "<i2").tobytes().ljust(VECTOR_BYTES, b"\0")
    constants += groups.swapaxes(0, 1).astype(f"<i{lane_bits // 8}").tobytes()
    if lane_bits == 8 and not alike:  # each turn fetches the low digits of the next
        constants += bytes(VECTOR_BYTES * (len(rescales[0].multipliers) + 1))
    return constants, 0 if alike else VECTOR_BYTES * len(vectors)


@dataclass(eq=False, kw_only=True)
class Rescaled(Clamped):
    """An operator that ends with a Rescale, and so takes a gain and an offset for nothing."""

    gain: Array = field(default_factory=lambda: np.ones(1))
    offset: Array = field(default_factory=lambda: np.zeros(1))

    takes_channel_scales: ClassVar[bool] = True
    gives_channel_scales: ClassVar[bool] = True

    def absorb_affine(self, gain: Array, offset: Array) -> bool:
        if self.is_clamped:
            return False
        self.gain, self.offset = self.gain * gain, self.offset * gain + offset
        return True

    def rescaled_range(self, low: Array | float, high: Array | float) -> tuple[float, float]:
        ends = np.array(np.broadcast_arrays(low * self.gain, high * self.gain, self.offset))
        return self.clamped_range(ends[:2] + ends[2], ends[:2] + ends[2])

    def fit(self, terms: Sequence[Term], output: Encoding) -> tuple[Rescale, Encoding]:
        """In 16-bit lanes."""
        output = self._without_dead_channels(terms, output)
        while not (rescale := self._fit(terms, output, 16)):
            output = self.coarser(output)
        return rescale, output

    def fit_narrow(
        self, terms: Sequence[Term], output: Encoding
    ) -> tuple[Rescale, Encoding] | None:
        """In 8-bit lanes, if that is accurate."""
        output = self._without_dead_channels(terms, output)
        rescale = self._fit(terms, output, 8)
        return (rescale, output) if rescale else None

    def _without_dead_channels(self, terms: Sequence[Term], output: Encoding) -> Encoding:
        if output.scale.size == 1 or self.output.given is not None:
            return output
        reach = sum(np.abs(term.unit * self.gain) * term.peak for term in terms)
        least = reach / (_MOST_MAGNIFICATION << output.bits - 1)
        return replace(output, scale=np.maximum(output.scale, least))

    def _fit(self, terms: Sequence[Term], output: Encoding, lane_bits: int) -> Rescale | None:
        result = Term.filling(lane_bits, output)
        per_unit = np.ones(self.output.shape.channels) / result.unit
        ratios = np.array([term.unit * self.gain * per_unit for term in terms])
        zeros = np.array([term.zero for term in terms])
        peaks = np.array([term.peak for term in terms])
        half_step = (1 << lane_bits - output.bits) / 2
        saturating = 2 * (peaks @ np.abs(ratios) + result.peak)  # a larger offset changes nothing
        offset = np.clip(self.offset * per_unit + result.zero + half_step, -saturating, saturating)

        narrow = lane_bits == 8
        most_multiplier, bias_step = (_MOST_DIGITS, 128) if narrow else (0x7FFF, 1)
        most_bias = most_multiplier * (128 if narrow else 0x8000)
        for shift in range(_MOST_SHIFT, _LEAST_NARROW_SHIFT - 1 if narrow else -1, -1):
            multipliers = np.rint(ratios * 2.0**shift)
            bias = (
                (offset * 2.0**shift - zeros @ multipliers + bias_step // 2)
                // bias_step
                * bias_step
            )
            if (
                np.abs(multipliers).max() <= most_multiplier
                and np.abs(bias).max() <= most_bias
                and (peaks @ np.abs(multipliers) + np.abs(bias)).max() < 2**31
            ):
                integers = multipliers.astype(np.int32), bias.astype(np.int32)
                return Rescale(
                    *integers, shift, *self.stored_bounds(output), output.bits, lane_bits
                )
        return None
