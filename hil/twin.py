"""A build's float model, with its values matched to the tensors of the integer program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import Array, Encoding, file_values, real_values
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.graph import ZERO, Graph, Value
from liteemg.codegen.load import load
from liteemg.codegen.lower import lower
from liteemg.codegen.program import Program
from liteemg.codegen.source import Source
from liteemg.common.errors import InputError


@dataclass(frozen=True)
class Twin:
    source: Source
    graph: Graph  # an operator for each of the program's layers
    program: Program
    values: dict[int, Value]  # by tensor, for the inputs and then for each layer's output

    @classmethod
    def of(cls, build: Build) -> Twin:
        source, program = load(build.float_model), build.manifest.program
        graph = lower(source, build.manifest.cut)
        values = [*graph.inputs, *(operator.output for operator in graph.operators)]
        tensors = [*(p.tensor for p in program.inputs), *(layer.output for layer in program.layers)]
        expected = [(program.tensors[i].name, program.tensors[i].shape) for i in tensors]
        if [(value.name, value.shape) for value in values] != expected:
            raise InputError(
                f"{build.float_model} does not give this build's layers; compile the model again"
            )
        return cls(source, graph, program, dict(zip(tensors, values, strict=True)))

    def encoding(self, tensor: int) -> Encoding:
        return self.program.tensors[tensor].encoding

    def first_holders(self) -> dict[str, int]:
        """For each ONNX value, the tensor that holds it first. Later ones are its copies."""
        first: dict[str, int] = {}
        for tensor, value in self.values.items():
            first.setdefault(value.name, tensor)
        return first


class Probe:
    """Runs the float model on a batch, with any of its values changed on the way to its readers.

    Every array holds real numbers, with samples on its first axis.
    """

    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self._holders = twin.first_holders()
        self._outputs = list(map(_switched, twin.source.outputs))
        model = _with_switches(twin.source, list(self._holders))
        self._model = FloatModel(model, [*self._holders, *self._outputs])

    def values(
        self, inputs: Sequence[Array], instead: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Each ONNX value as its node gave it, from inputs that may have been replaced."""
        switches = {}
        for name, real in (instead or {}).items():
            switches[f"{name}/keep"] = np.zeros(len(real), np.float32)
            switches[f"{name}/added"] = self._held(name, real)
        names = list(self._holders)
        return dict(zip(names, self._run(inputs, names, names, switches), strict=True))

    def outputs(
        self, inputs: Sequence[Array], moves: Mapping[str, tuple[Array, Array]] | None = None
    ) -> list[Array]:
        """The outputs, if some values are each moved by as much as from one array to another."""
        switches = {
            f"{name}/added": self._held(name, after) - self._held(name, before)
            for name, (before, after) in (moves or {}).items()
        }
        return self._run(inputs, self._twin.source.outputs, self._outputs, switches)

    def _run(
        self, inputs: Sequence[Array], names: list[str], read: list[str], switches: dict[str, Array]
    ) -> list[Array]:
        source = self._twin.source
        feeds = [
            file_values(real, source.dtypes[name], self._encoding(name))
            for name, real in zip(source.inputs, inputs, strict=True)
        ]
        results = self._model.run_batch(feeds, read, switches)
        return [real_values(r, self._encoding(n)) for n, r in zip(names, results, strict=True)]

    def _held(self, name: str, real: Array) -> Array:
        held = file_values(real, self._twin.source.dtypes[name], self._encoding(name))
        return held.astype(np.float32, copy=False)

    def _encoding(self, name: str) -> Encoding:
        return self._twin.encoding(self._holders[name])


def scatter(value: Value, arranged: Array, into: Array) -> Array:
    """A copy of samples of an ONNX value, with the elements that `value` holds from `arranged`."""
    flat = np.zeros((len(into), into[0].size + 1), into.dtype)  # ZERO is the last element's index
    flat[:, :ZERO] = into.reshape(len(into), -1)
    flat[:, value.positions] = arranged
    return flat[:, :ZERO].reshape(into.shape)


def _switched(name: str) -> str:
    return f"{name}/switched"


def _with_switches(source: Source, names: Sequence[str]) -> onnx.ModelProto:
    """The readers of each value get value * keep + added, which are inputs with defaults."""
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    graph, wanted = model.graph, set(names)
    for node in graph.node:
        node.input[:] = [_switched(name) if name in wanted else name for name in node.input]

    def add(op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def switch(name: str, default: float) -> str:
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, (), [default]))
        return name

    for name in names:
        own_type = helper.np_dtype_to_tensor_dtype(source.dtypes[name])
        is_float = own_type == TensorProto.FLOAT
        real = name if is_float else add("Cast", [name], f"{name}/real", to=TensorProto.FLOAT)
        terms = [add("Mul", [real, switch(f"{name}/keep", 1)], f"{name}/kept")]
        terms.append(switch(f"{name}/added", 0))
        if is_float:
            add("Add", terms, _switched(name))
        else:
            add("Cast", [add("Add", terms, f"{name}/total")], _switched(name), to=own_type)
    return model
