"""The Fourier transform of one frame: its plan, and its float32 operations in the kernels' order.

A spectrum's weakest bins are as small as the rounding errors of its strongest, so two correct FFTs
can disagree there by many steps. This one therefore rounds wherever the kernels do.

A frame is a polynomial, and bin k is its value at exp(-2 pi i k / size). Each pass splits every
block of points, in place, into 2 or 4 remainders that serve a half or a quarter of its bins. All
the butterflies of a block share their twiddles, and the bins come out in a scrambled order.

A power of two is `folded`: a remainder serves bins k and -k alike, so half as many points will do.
Block 0 stays real, with its two halves as the two parts of each point. Any other size is split as
far as 2 divides it, and each wanted bin is then summed from its block.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..encoding import Array

_SMALLEST_FOLDED = 32


@dataclass(frozen=True)
class Pass:
    radix: int
    blocks: int
    span: int  # the points in each block that it leaves
    twiddles: Array  # blocks x the powers 1, 2 and 3 x (real, imaginary)


@dataclass(frozen=True)
class Plan:
    size: int
    folded: bool
    passes: tuple[Pass, ...]
    # For each bin, where its power is put if the plan is folded, or else which block serves it.
    places: Array

    @property
    def points(self) -> int:
        return self.size // 2 if self.folded else self.size

    @property
    def span(self) -> int:
        return self.passes[-1].span if self.passes else self.size


def roots(turns: Array) -> Array:
    """exp(-2 pi i turns), with its two parts on a last axis. Quarter turns are exact."""
    parts = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], axis=-1)
    return np.asarray(parts.round(14) + 0.0, np.float32)


@cache
def plan(size: int, power_only: bool) -> Plan:
    folded = power_only and size >= _SMALLEST_FOLDED and size.bit_count() == 1
    # A block of `span` points serves the bins first, first + size / span, and so on.
    firsts, span = ([0, -1], size // 4) if folded else ([0], size)
    twos = (span & -span).bit_length() - 1
    passes = []
    for radix in [2] * (twos % 2) + [4] * (twos // 2):
        gap, span = size // span, span // radix
        turns = np.outer(firsts, [1, 2, 3]) * span % size / size
        firsts = [first + part * gap for first in firsts for part in range(radix)]
        if folded:
            turns[0] = -1 / 8
            firsts[:radix] = [0, -gap // 2] if radix == 2 else [0, -gap, -gap // 2, 3 * gap // 2]
        passes.append(Pass(radix, len(turns), span, roots(turns)))
    places = np.zeros(size, int)
    for place, first in enumerate(firsts):
        places[first % (size // span) :: size // span] = place
        if folded:
            places[-first] = place
    if folded:  # the last real point gives two bins
        places[[size // 2, 0]] = 0, size // 2
    return Plan(size, folded, tuple(passes), places)


def folded_window(window: Array) -> Array:
    """3 x 2 x points: each half's weights, and those that turn the sum into the difference."""
    early, late = window.reshape(2, 2, -1)
    return np.stack([early, late, -2 * late])


def fused(left: Array, right: Array, addend: Array) -> Array:
    """left * right + addend with the product unrounded, as in madd.s."""
    total = left.astype(np.float64, copy=False) * right.astype(np.float64, copy=False)
    total += addend
    return np.asarray(total, np.float32)


def power(parts: Array, base: float) -> Array:
    real, imaginary = parts
    return fused(imaginary, imaginary, fused(real, real, np.array(base, np.float32)))


def transform(fft: Plan, samples: Array, window: Array, bins: Array) -> Array:
    """From samples x frames to (real, imaginary) x bins x frames. Folding loses the signs."""
    frames = samples.shape[1]
    # Points are (real, imaginary) x blocks x points x frames.
    if fft.folded:
        (early, late), weights = samples.reshape(2, 2, -1, frames), folded_window(window)[..., None]
        total = fused(late, weights[1], early * weights[0])
        points = np.stack([total, fused(late, weights[2], total)], axis=1)
    else:
        points = np.stack([samples * window[:, None], np.zeros_like(samples)])[:, None]
    for step in fft.passes:
        points = points.reshape(2, step.blocks, step.radix, step.span, frames)
        twiddles = step.twiddles.transpose(2, 0, 1)[..., None, None]
        split = np.empty_like(points)
        first = int(fft.folded)
        butterfly = _split_in_two if step.radix == 2 else _split_in_four
        butterfly(points[:, first:], twiddles[:, first:], split[:, first:])
        if fft.folded:
            halves = _split_real(points[:, 0].reshape(2, 2, -1, frames))
            if step.radix == 2:
                split[:, 0] = halves
            else:
                halves = halves.reshape(2, 2, 2, step.span, frames)
                split[:, 0, :2] = _split_real(halves[:, 0])
                _split_in_two(halves[:, 1:], twiddles[:, :1], split[:, :1, 2:])
        points = split
    points = points.reshape(2, -1, fft.span, frames)
    if not fft.folded:
        return _sum_blocks(points, fft, bins)
    low, high = points[:, 0, 0].copy()
    found = points[:, fft.places[bins] % fft.points, 0]
    for index, real in ((0, low + high), (fft.size // 2, low - high)):
        found[0, bins == index], found[1, bins == index] = real, 0
    return found


def _split_real(halves: Array) -> Array:
    low, high = halves
    return np.stack([low + high, low - high], axis=1)


def _rotate(points: Array, twiddles: Array) -> Array:
    return fused(points[1], np.stack([-twiddles[1], twiddles[0]]), points[0] * twiddles)


def _split_in_two(points: Array, twiddles: Array, out: Array) -> None:
    a, b = points[:, :, 0], _rotate(points[:, :, 1], twiddles[:, :, 0])
    np.add(a, b, out=out[:, :, 0])
    np.subtract(a, b, out=out[:, :, 1])


def _split_in_four(points: Array, twiddles: Array, out: Array) -> None:
    a = points[:, :, 0]
    b, c, d = (_rotate(points[:, :, part], twiddles[:, :, part - 1]) for part in (1, 2, 3))
    even_sum, odd_sum, even, odd = a + c, b + d, a - c, b - d
    np.add(even_sum, odd_sum, out=out[:, :, 0])
    np.subtract(even_sum, odd_sum, out=out[:, :, 2])
    np.add(even[0], odd[1], out=out[0, :, 1])
    np.subtract(even[1], odd[0], out=out[1, :, 1])
    np.subtract(even[0], odd[1], out=out[0, :, 3])
    np.add(even[1], odd[0], out=out[1, :, 3])


def _sum_blocks(points: Array, fft: Plan, bins: Array) -> Array:
    circle = roots(np.arange(fft.size) / fft.size).T[..., None]
    sums = np.zeros((2, 2, len(bins), points.shape[-1]), np.float32)
    for index in range(fft.span):
        point = points[:, None, fft.places[bins], index]
        sums = fused(point, circle[:, bins * index % fft.size], sums)
    return np.stack([sums[0, 0] - sums[1, 1], sums[0, 1] + sums[1, 0]])
