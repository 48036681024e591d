"""Give each tensor its layout, and each layer its kernel."""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from .encoding import Array
from .kernel import Halo, Kernel, Layout, Reach, round_up
from .program import Program
from .stores import Store, lay_out_stores
from .streaming import Carried, Streaming, plan_streaming

CYCLES_PER_MAC = 1 / 6
CYCLES_PER_ELEMENT = 2


@dataclass(frozen=True)
class Bound:
    program: Program
    layouts: tuple[Layout, ...]  # one for each tensor
    kernels: tuple[Kernel, ...]  # one for each layer
    reaches: tuple[tuple[Reach | None, ...], ...]  # one for each input of each layer
    streaming: Streaming | None
    carried: dict[int, Carried]  # the tensors that slide from one window to the next
    lasting: frozenset[int] = frozenset()  # of those, the ones whose only buffer is their store

    @cached_property
    def last_reader(self) -> dict[int, int]:
        return {t: index for index, layer in enumerate(self.program.layers) for t in layer.inputs}

    @cached_property
    def handed_to(self) -> dict[int, int]:
        """For a carried tensor, the first layer that reads it and is not carried itself."""
        layers = reversed(list(enumerate(self.program.layers)))
        others = ((index, layer) for index, layer in layers if layer.output not in self.carried)
        return {t: index for index, layer in others for t in layer.inputs if t in self.carried}

    @cached_property
    def stores(self) -> dict[int, Store]:
        """A stream's state is its window, and then these."""
        whole, start = {*self.handed_to, *self.lasting}, self._window_bytes
        return lay_out_stores(self.program, self.layouts, self.reaches, self.carried, whole, start)

    @property
    def state_bytes(self) -> int:
        return max([self._window_bytes, *(store.end for store in self.stores.values())])

    @property
    def _window_bytes(self) -> int:
        return self.buffer_bytes(self.program.inputs[0].tensor) if self.streaming else 0

    @cached_property
    def activations(self) -> dict[int, int]:
        """The tensors that need room only during a run, each with the layer that writes it."""
        others = {port.tensor for port in self.program.outputs} | self.lasting
        layers = enumerate(self.program.layers)
        return {layer.output: index for index, layer in layers if layer.output not in others}

    @cached_property
    def cycles(self) -> list[float]:
        """A rough time for each layer with everything in SRAM: enough to choose between plans."""
        shapes = [self.layouts[layer.output].shape for layer in self.program.layers]
        return [
            kernel.cycles
            or layer.arithmetic.macs(shape) * CYCLES_PER_MAC + shape.size * CYCLES_PER_ELEMENT
            for layer, kernel, shape in zip(self.program.layers, self.kernels, shapes, strict=True)
        ]

    def overwritten(self, layer: int) -> int | None:
        """The input whose memory a layer's output can take over, if it runs on its own."""
        step = self.program.layers[layer]
        first = step.inputs[0]
        free = self.last_reader[first] == layer and {first, step.output} <= self.activations.keys()
        alike = self.layouts[first] == self.layouts[step.output]
        return first if step.arithmetic.in_place and free and alike else None

    def buffer_bytes(self, tensor: int, rows: int | None = None) -> int:
        """Room for a whole tensor with its halo, or for some of those rows."""
        layout = self.layouts[tensor]
        whole = len(layout.padded_rows)
        return round_up(min(rows or whole, whole) * layout.row_bytes) + layout.slack_bytes

    def constant_inputs(self, layer: int) -> list[int]:
        inputs = dict.fromkeys(self.program.layers[layer].inputs)
        return [index for index in inputs if self.program.tensors[index].constant is not None]

    @cached_property
    def twins(self) -> list[list[int]]:
        """For each layer, all those with the same payload. One copy serves them all."""
        groups: dict[bytes, list[int]] = {}
        twins = [groups.setdefault(self.payload(i), []) for i in range(len(self.kernels))]
        for index, group in enumerate(twins):
            group.append(index)
        return twins

    def payload_bytes(self, layer: int) -> int:
        own = round_up(len(self.kernels[layer].constants))
        return own + sum(map(self.buffer_bytes, self.constant_inputs(layer)))

    def payload(self, layer: int) -> bytes:
        """A layer's part of the weights file: its kernel's constants, then its constant inputs."""
        own = self.kernels[layer].constants
        images = map(self._image, self.constant_inputs(layer))
        return b"".join([own.ljust(round_up(len(own)), b"\0"), *images])

    def _image(self, tensor: int) -> bytes:
        held, layout = self.program.tensors[tensor], self.layouts[tensor]
        assert held.constant is not None
        top, bottom, left, right = astuple(layout.halo)
        margins = ((top, bottom), (left, right), (0, layout.pitch - held.shape.channels))
        padded: Array = np.pad(held.constant, margins, constant_values=held.encoding.zero)
        return padded.tobytes().ljust(self.buffer_bytes(tensor), b"\0")


def bind(program: Program, hop: int | None = None) -> Bound:
    reaches = tuple(
        tuple(layer.arithmetic.reach(index) for index in range(len(layer.inputs)))
        for layer in program.layers
    )
    halos = [Halo()] * len(program.tensors)
    for layer, layer_reaches in zip(program.layers, reaches, strict=True):
        for tensor, reach in zip(layer.inputs, layer_reaches, strict=True):
            if reach:
                halos[tensor] = Halo(
                    *map(max, astuple(halos[tensor]), astuple(reach.halo), strict=True)
                )
    layouts = tuple(
        Layout(tensor.shape, tensor.encoding.bits, tensor.packed, halo)
        for tensor, halo in zip(program.tensors, halos, strict=True)
    )
    kernels = tuple(
        layer.arithmetic.kernel([layouts[index] for index in layer.inputs], layouts[layer.output])
        for layer in program.layers
    )
    streaming, carried = plan_streaming(program, hop) if hop else (None, {})
    return Bound(program, layouts, kernels, reaches, streaming, carried)
