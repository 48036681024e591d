"""A build's float model, with its values matched to the tensors of the integer program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
    def of(cls, build: Build) -> "Twin":
        source, program = load(build.float_model), build.manifest.program
        graph = lower(source)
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
    """Runs the float model for every tensor, with any of them replaced on the way."""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self._holders = twin.first_holders()
        self._model = FloatModel(_with_switches(twin.source, list(self._holders)), self._names())

    def run(
        self, sample: Sequence[Array], instead: Mapping[str, Array] | None = None
    ) -> tuple[dict[str, Array], list[Array]]:
        """Each ONNX value as its node gave it, and the outputs. All are in real numbers."""
        source, instead = self._twin.source, instead or {}

        def held(name: str, real: Array) -> Array:
            return file_values(real, source.dtypes[name], self._encoding(name))

        feeds = [held(name, real) for name, real in zip(source.inputs, sample, strict=True)]
        for name in self._holders:
            feeds += [np.zeros(()), held(name, instead[name])] if name in instead else _UNCHANGED
        results = self._model.run(feeds)
        names = [*self._holders, *source.outputs]
        real = [real_values(r, self._encoding(n)) for n, r in zip(names, results, strict=True)]
        count = len(self._holders)
        return dict(zip(self._holders, real[:count], strict=True)), real[count:]

    def _encoding(self, name: str) -> Encoding:
        return self._twin.encoding(self._holders[name])

    def _names(self) -> list[str]:
        return [*self._holders, *map(_switched, self._twin.source.outputs)]


def scatter(value: Value, arranged: Array, into: Array) -> Array:
    """A copy of an ONNX value, in which the elements that `value` holds are those of `arranged`."""
    flat = np.append(into, np.float32(0))  # ZERO is the index of the last element
    flat[value.positions] = arranged
    return flat[:ZERO].reshape(into.shape)


_UNCHANGED = [np.ones(()), np.zeros(())]


def _switched(name: str) -> str:
    return f"{name}/switched"


def _with_switches(source: Source, names: Sequence[str]) -> onnx.ModelProto:
    """The readers of each value get value * keep + other, and the last two are new inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    graph, wanted = model.graph, set(names)
    for node in graph.node:
        node.input[:] = [_switched(name) if name in wanted else name for name in node.input]
    for name in names:
        keep, other, real, kept, total = (
            f"{name}/{part}" for part in ("keep", "other", "real", "kept", "total")
        )
        graph.input.extend(
            helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in (keep, other)
        )
        own_type = helper.np_dtype_to_tensor_dtype(source.dtypes[name])
        graph.node.extend(
            [
                helper.make_node("Cast", [name], [real], to=TensorProto.FLOAT),
                helper.make_node("Mul", [real, keep], [kept]),
                helper.make_node("Add", [kept, other], [total]),
                helper.make_node("Cast", [total], [_switched(name)], to=own_type),
            ]
        )
    return model
