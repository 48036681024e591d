"""The float graph: what ONNX nodes are lowered to, and what the quantiser reads."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .encoding import Array, Encoding
from .kernel import Shape
from .program import Arithmetic

ZERO = -1  # in `positions`, an element that is a real 0 and no part of the ONNX value


@dataclass(eq=False)
class Value:
    """An ONNX value, or a part of one, as the device holds it: rows, columns, channels."""

    name: str
    positions: Array  # for each element, its flat index in the ONNX value, or ZERO
    packed: bool = False  # pixels follow one another, without room for whole vectors
    constant: Array | None = None  # real numbers, in this value's shape
    given: Encoding | None = None  # fixed by the file, or by the nature of the value
    role: str = ""  # values of one role share an encoding, so their layers can share constants

    @property
    def shape(self) -> Shape:
        return Shape(*self.positions.shape)

    def arrange(self, samples: Array) -> Array:
        """Turn samples of the ONNX value, on a first axis, into samples of this one."""
        arranged = samples.reshape(len(samples), -1).take(self.positions, axis=1)
        return np.where(self.positions == ZERO, 0, arranged) if ZERO in self.positions else arranged


@dataclass(frozen=True)
class Operand:
    """An input of an operator that is being quantised. Without calibration it has no samples."""

    encoding: Encoding
    stored: Array  # samples x rows x columns x channels, as the integer layers before gave them
    real: Array  # the same, as the float model gave them


@dataclass(eq=False)
class Operator(ABC):
    """A layer in real numbers. Any input, and the output, may be given 8 or 16 bits."""

    name: str
    inputs: list[Value]
    output: Value

    # The output is a choice among the elements of the only input, so it shares its encoding.
    keeps_encoding: ClassVar[bool] = False
    # Whether the inputs, and the output, may have a scale for each channel.
    takes_channel_scales: ClassVar[bool] = False
    gives_channel_scales: ClassVar[bool] = False
    # The output shows detail that 8 bits of input would bury in rounding noise.
    needs_wide_input: ClassVar[bool] = False

    @abstractmethod
    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        """Return the integer form, and its output's encoding: `output`, unless that cannot be."""

    def weight_count(self) -> int:
        return 0

    def use_weight_bits(self, bits: int) -> None:  # noqa: B027
        """Keep any weights that multiply 8-bit inputs within this many bits."""

    def widening_cycles(self) -> int:
        """Roughly what a 16-bit input adds to the time, beyond moving twice the bytes."""
        return 0

    def signature(self) -> Hashable:
        """Equal for operators whose integer form can be the same, given the same encodings."""
        return self

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float] | None:
        """Bounds that hold for any input. They stand in for calibration in a QDQ file."""
        return None

    def absorb_clamp(self, low: float, high: float) -> bool:
        """Clamp the output too, if this operator can. Either bound may be infinite."""
        return False

    def absorb_affine(self, gain: Array, offset: Array) -> bool:
        """Multiply each channel of the output and add to it, if this operator can."""
        return False

    def absorb_max_pool(self, rows: int, columns: int) -> bool:
        """Keep only the largest of each whole tile of the output, if this operator can."""
        return False


@dataclass(frozen=True)
class Graph:
    operators: list[Operator]  # in the order that they run
    inputs: list[Value]  # packed, 1 x 1 x size, in the order of the ONNX value
    outputs: list[Value]  # likewise
