"""The integer program: the definition of what the device must compute, bit for bit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .encoding import Array, Encoding
from .kernel import Kernel, Layout, Reach, Shape


class Arithmetic(ABC):
    """An operator in integers.

    Subclasses are frozen dataclasses, which a build stores by class and field name. Their fields
    are numbers, strings, None, arrays, and tuples or dataclasses of those.
    """

    # The steps by which a kernel may differ from `reference`. Only float stages have any.
    tolerance: ClassVar[int] = 0
    # Whether the output may take the place of a first input that has the same layout.
    in_place: ClassVar[bool] = False

    @abstractmethod
    def reference(self, *inputs: Array) -> Array:
        """The output. Each array is samples x rows x columns x channels, in its stored type."""

    @abstractmethod
    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        """The code that equals `reference` on tensors that lie in memory like this."""

    def reach(self, index: int) -> Reach | None:
        """The rows of an input that one output row reads, or None if it may read any."""
        return Reach()

    def sources(self) -> Array | None:
        """For a layer that reads a model's input: rows x the elements that each is made from."""
        return None

    def macs(self, output: Shape) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    encoding: Encoding
    packed: bool = False
    constant: Array | None = None  # stored integers


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    arithmetic: Arithmetic
    inputs: tuple[int, ...]  # indices into Program.tensors
    output: int


@dataclass(frozen=True)
class Port:
    """An input or output of the model: the caller's buffer, in the ONNX value's element order."""

    name: str
    shape: tuple[int, ...]
    tensor: int


@dataclass(frozen=True, eq=False)
class Program:
    tensors: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def encoding(self, port: Port) -> Encoding:
        return self.tensors[port.tensor].encoding

    def constants(self, count: int) -> dict[int, Array]:
        """The constant tensors, as so many samples."""
        return {
            index: np.broadcast_to(tensor.constant, (count, *tensor.constant.shape))
            for index, tensor in enumerate(self.tensors)
            if tensor.constant is not None
        }

    def trace(
        self, inputs: Sequence[Array], instead: Mapping[int, Array] | None = None
    ) -> Iterator[tuple[Layer, Array]]:
        """Yield each layer's output for stored inputs, which have samples on their first axis.

        Later layers read `instead[tensor]` where there is one: a target's own float stage.
        """
        count = len(inputs[0])
        last_reader = {index: layer for layer in self.layers for index in layer.inputs}
        values = self.constants(count)
        for port, stored in zip(self.inputs, inputs, strict=True):
            values[port.tensor] = stored.reshape(count, 1, 1, -1)
        for layer in self.layers:
            result = layer.arithmetic.reference(*(values[index] for index in layer.inputs))
            yield layer, result
            values[layer.output] = (instead or {}).get(layer.output, result)
            for index in set(layer.inputs):
                if last_reader[index] is layer:
                    del values[index]

    def run(self, *inputs: Array) -> list[Array]:
        """Real outputs for real inputs, in the device's own arithmetic."""
        ports = zip(self.inputs, inputs, strict=True)
        stored = [self.encoding(port).quantise(real) for port, real in ports]
        wanted = {port.tensor for port in self.outputs}
        found = {layer.output: out for layer, out in self.trace(stored) if layer.output in wanted}
        return [
            self.encoding(port).dequantise(found[port.tensor]).reshape(-1, *port.shape)
            for port in self.outputs
        ]
