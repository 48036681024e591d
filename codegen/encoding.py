"""How stored integers stand for real numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

FLOAT_BITS = 32


@dataclass(frozen=True, eq=False)
class Encoding:
    """real = scale * (stored - zero). A 16-bit encoding's zero is always 0; 32 bits is float32."""

    bits: int
    scale: Array  # float64: one number, or one for each channel
    zero: int = 0

    @classmethod
    def spanning(cls, low: float, high: float, bits: int) -> Self:
        """The finest encoding that holds `low`, `high` and an exact zero."""
        low, high = min(low, 0.0), max(high, 0.0)
        if low == high:
            high = 1.0
        if bits == 16:
            return cls(16, np.array(max(-low, high) / 32767))
        scale = (high - low) / 255
        return cls(8, np.array(scale), round(-128 - low / scale))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({8: np.int8, 16: np.int16, FLOAT_BITS: np.float32}[self.bits])

    @property
    def limits(self) -> tuple[int, int]:
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1

    @property
    def real_range(self) -> tuple[float, float]:
        low, high = self.limits
        scale = float(self.scale.max())
        return (low - self.zero) * scale, (high - self.zero) * scale

    def quantise(self, real: Array | float) -> Array:
        if self.bits == FLOAT_BITS:
            return np.asarray(real, np.float32)
        stored = np.clip(np.rint(real / self.scale) + self.zero, *self.limits)
        return np.asarray(stored, self.dtype)

    def dequantise(self, stored: Array) -> Array:
        return (stored.astype(np.float32) - self.zero) * self.scale.astype(np.float32)

    def equals(self, other: Encoding) -> bool:
        same_integers = (self.bits, self.zero) == (other.bits, other.zero)
        return same_integers and np.array_equal(self.scale, other.scale)


FLOAT = Encoding(FLOAT_BITS, np.array(1.0))


def file_offset(dtype: np.dtype[Any], encoding: Encoding) -> int | None:
    """What ONNX integers of this type exceed the stored ones by, or None if they are not those."""
    if dtype.kind not in "iu" or 8 * dtype.itemsize != encoding.bits:
        return None
    return -encoding.limits[0] if dtype.kind == "u" else 0


def real_values(held: Array, encoding: Encoding) -> Array:
    """The real numbers that a value from onnxruntime stands for."""
    offset = file_offset(held.dtype, encoding)
    if offset is None:
        return held.astype(np.float32, copy=False)
    return encoding.dequantise(held.astype(np.int32) - offset)


def file_values(real: Array, dtype: np.dtype[Any], encoding: Encoding) -> Array:
    """Real numbers, as an ONNX value of this type holds them."""
    offset = file_offset(dtype, encoding)
    return real if offset is None else encoding.quantise(real) + np.int32(offset)
