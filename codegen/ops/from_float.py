"""Quantise an input that stays float32 for a spectrogram's sake, for its other readers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout
from ..program import Arithmetic


@dataclass(frozen=True)
class FromFloatArithmetic(Arithmetic):
    """The nearest integer to x * gain, ties to even, plus `zero`. A NaN gives the highest."""

    gain: float
    zero: int
    low: int
    high: int
    bits: int

    def reference(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            stored = np.rint(inputs[0] * np.float32(self.gain)) + self.zero
        return np.asarray(np.fmax(np.fmin(stored, self.high), self.low), f"int{self.bits}")

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        gain = np.float32(self.gain).tobytes()
        return Kernel("from_float", f"from_float_s{self.bits}", self, gain)


class FromFloat(Operator):
    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        gain = 1 / float(output.scale)
        return FromFloatArithmetic(gain, output.zero, *output.limits, output.bits), output
