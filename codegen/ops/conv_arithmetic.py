"""A convolution or a matrix product in integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..byte_product import MOST_PRODUCTS, OFFSET, byte_product, offset_bytes
from ..encoding import Array
from ..kernel import Kernel, Layout, Reach, Shape
from ..program import Arithmetic
from .conv_geometry import Sweep, by_group, patches
from .span import reach

DIGIT_BITS = 7
BATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class IntegerConvolution(Arithmetic):
    """output = max over the pool of clamp(rescale((bias + sum of weight * input) >> shift)).

    The sum is exact. The bias holds both zero points and the rounding.
    """

    weights: Array  # outputs x taps down x taps across x inputs of one group; as wide as the input
    bias: Array  # int64
    groups: int
    rows: Sweep
    columns: Sweep
    input_zero: int
    shift: int
    # For each output, 14 bits in units of 2 ** -(14 + multiplier_shift). Most layers need none.
    multipliers: Array | None
    multiplier_shift: int
    low: int
    high: int
    bits: int

    def reach(self, index: int) -> Reach:
        return reach(self.rows, self.columns, self.rows.pool)

    def macs(self, output: Shape) -> int:
        return int(self.weights[0].size) * output.size * self.rows.pool * self.columns.pool

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        from .conv_kernel import convolution_kernel

        return convolution_kernel(self, inputs[0])

    @property
    def depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[3] == 1

    def reference(self, *inputs: Array) -> Array:
        (samples,) = inputs
        pixels = self.rows.count * self.rows.pool * self.columns.count * self.columns.pool
        step = max(BATCH_ELEMENTS // (pixels * max(self.weights[0].size, len(self.weights))), 1)
        batches = (samples[start : start + step] for start in range(0, len(samples), step))
        return np.concatenate([self._finish(self._sums(batch)) for batch in batches])

    @cached_property
    def _matrices(self) -> Array:
        """The weights as bytes for `byte_product`, or else as floats that BLAS adds exactly."""
        matrices = self.weights.reshape(self.groups, len(self.weights) // self.groups, -1)
        if matrices.itemsize == 1 and matrices.shape[2] <= MOST_PRODUCTS and not self.depthwise:
            return offset_bytes(matrices.mT)
        largest = np.abs(matrices.astype(np.int64)).sum(axis=2).max() << 8 * matrices.itemsize - 1
        return matrices.astype(np.float32 if largest <= 1 << 24 else np.float64).mT

    def _sums(self, samples: Array) -> Array:
        exact = self._matrices.dtype
        multiply = byte_product if exact == np.uint8 else np.matmul
        if exact == np.uint8:
            held, zero = offset_bytes(samples), self.input_zero + OFFSET
        else:
            held, zero = samples.astype(exact), self.input_zero
        seen = patches(held, self.rows, self.columns, zero)
        if self.depthwise:
            taps = np.moveaxis(self.weights[..., 0], 0, -1).astype(exact, order="C")
            sums = np.einsum("nrcyxk,yxk->nrck", seen, taps)
        else:
            sums = np.moveaxis(multiply(by_group(seen, self.groups), self._matrices), 0, 1)
        return np.asarray(sums).reshape(*seen.shape[:3], -1)

    def _finish(self, sums: Array) -> Array:
        if self.multipliers is None:
            sums = self._pooled(sums)  # the same result, on fewer numbers
        result = (sums.astype(np.int64) + self.bias) >> self.shift
        if self.multipliers is not None:
            # The product of the two low digits is too small to matter, and is left out.
            high = np.clip(result >> DIGIT_BITS, -128, 127)
            low = np.clip(result - (high << DIGIT_BITS), -128, 127)
            upper, lower = multiplier_digits(self.multipliers)
            result = high * upper + ((high * lower + low * upper) >> DIGIT_BITS)
            result = self._pooled(result >> self.multiplier_shift)
        return np.asarray(np.clip(result, self.low, self.high), f"int{self.bits}")

    def _pooled(self, results: Array) -> Array:
        rows, columns = self.rows, self.columns
        tiles = results.reshape(
            len(results), rows.count, rows.pool, columns.count, columns.pool, -1
        )
        return (
            np.asarray(tiles.max(axis=2).max(axis=3))
            if tiles.size and rows.pool * columns.pool > 1
            else results
        )


def multiplier_digits(multipliers: Array) -> tuple[Array, Array]:
    upper = (multipliers + 64) >> DIGIT_BITS
    return upper, multipliers - (upper << DIGIT_BITS)
