"""From a spectrum in float32 to 16-bit levels, of which an 8-bit output keeps the top half."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..encoding import Array, Encoding
from .spectrogram_fft import fused

LOWEST, HIGHEST = -32768, 32767
ROOT_GUESS = 0x5F375A86  # less half of a float's bits, this is within 3.5% of 1 / its square root

_MOST_DEGREE = 5  # more would be lost in the rounding of 16-bit lanes
_MOST_LOG_ERROR = 1 / 16  # in steps of the output
_MOST_OCTAVE = 30000  # leaves the polynomial room to overshoot
_FARTHEST_ORIGIN = 30000


def level_line(gain: float, offset: float, output: Encoding) -> tuple[float, float]:
    """The slope and bias for which floor(slope * x + bias) is the level of gain * x + offset."""
    step, scale = 1 << 16 - output.bits, float(output.scale)
    return gain / scale * step, (offset / scale + output.zero + 0.5) * step


@dataclass(frozen=True)
class LinearLevels:
    slope: float
    bias: float

    def __call__(self, values: Array) -> Array:
        levels = fused(values, np.array(self.slope, np.float32), np.array(self.bias, np.float32))
        return np.asarray(np.floor(np.fmax(np.fmin(levels, HIGHEST), LOWEST)), np.int16)


@dataclass(frozen=True)
class LogLevels:
    """((exponent - origin) * octave + a polynomial in the mantissa) >> shift, from a float's bits.

    Zero counts as 2^-127, and infinity and NaN as 2^128 or so: they saturate like any other number.
    """

    origin: int
    octave: int
    coefficients: tuple[int, ...]  # highest first, for a mantissa that runs from -1 to 1
    shift: int  # if negative, to the left

    @classmethod
    def fit(cls, slope: float, bias: float, bits: int) -> Self:
        """For the level slope * log2(x) + bias."""
        # So flat a line is a constant, to within a level an octave.
        slope = math.copysign(max(abs(slope), abs(bias) / _FARTHEST_ORIGIN, 1e-4), slope)
        shift = math.floor(math.log2(_MOST_OCTAVE / abs(slope)))
        octave, origin = round(slope * 2.0**shift), 127 - bias / slope

        def fraction(mantissa: Array) -> Array:
            return np.asarray(np.log2(1.5 + mantissa / 2) - origin % 1)

        trial = np.linspace(-1, 1, 65)
        for degree in range(1, _MOST_DEGREE + 1):
            curve = Chebyshev.interpolate(fraction, degree).convert(kind=Polynomial)
            error = np.abs(curve(trial) - fraction(trial)).max() * abs(slope) / (1 << 16 - bits)
            if error <= _MOST_LOG_ERROR:
                break
        coefficients = tuple(round(each * octave) for each in curve.coef[::-1])
        return cls(math.floor(origin), octave, coefficients, max(shift, -15))

    def __call__(self, values: Array) -> Array:
        bits = values.view(np.int32)
        mantissa = (bits >> 7 & 0xFFFF) - 0x8000
        total = self.coefficients[0] * mantissa >> 15
        for coefficient in self.coefficients[1:-1]:
            total = (total + coefficient) * mantissa >> 15
        total += (bits >> 23 & 0xFF) * self.octave
        total += self.coefficients[-1] - self.origin * self.octave
        levels = np.clip(total >> max(self.shift, 0), LOWEST, HIGHEST)
        if self.shift < 0:
            levels = np.clip(levels << -self.shift, LOWEST, HIGHEST)
        return np.asarray(levels, np.int16)


def square_root(values: Array) -> Array:
    """Two steps of Newton's method, good to 5 parts in a million."""
    inverse: Array = (np.uint32(ROOT_GUESS) - (values.view(np.uint32) >> 1)).view(np.float32)
    half = values * np.float32(0.5)
    for _ in range(2):
        inverse = inverse * (np.float32(1.5) - half * inverse * inverse)
    return np.asarray(half * inverse * np.float32(2))
