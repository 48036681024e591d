"""A loaded ONNX model, in the form that operators are matched against."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from .encoding import Array


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # strings are str, tensors are arrays
    proto: onnx.NodeProto

    @property
    def output(self) -> str:
        return self.outputs[0]

    def input(self, index: int) -> str:
        """The name of an input, or "" for an optional one that is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""


@dataclass(frozen=True)
class Source:
    """Every shape is fixed, and every node depends on an input of the model."""

    model: onnx.ModelProto  # runs in onnxruntime, and computes every value that `nodes` name
    opset: int
    nodes: list[Node]  # each after those that it reads
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, np.dtype[Any]]
    constants: dict[str, Array]  # weights that the file holds quantised are real numbers here
    # For those weights, the step between neighbouring values; it broadcasts against the constant.
    constant_steps: dict[str, Array] = field(default_factory=dict)
    # Values that play the same part in each step of an unrolled layer have the same role.
    roles: dict[str, str] = field(default_factory=dict)

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def order(self) -> dict[str, int]:
        """For each computed value, the place of its producer in `nodes`."""
        return {name: place for place, node in enumerate(self.nodes) for name in node.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                found[name].append(node)
        return found

    def made_by(self, name: str, *ops: str) -> Node | None:
        """The node that computes a value, if it is one of `ops`, looking through QDQ pairs."""
        node = self.producers.get(name)
        while node and node.op not in ops and node.op in ("QuantizeLinear", "DequantizeLinear"):
            node = self.producers.get(node.inputs[0])
        return node if node and node.op in ops else None

    def rectified(self, name: str) -> bool:
        """Whether a QDQ pair that has no negative values ends here. It may stand for a ReLU."""
        node = self.producers.get(name)
        if not node or node.op != "DequantizeLinear":
            return False
        zero = self.constants.get(node.input(2), np.zeros((), self.dtypes[node.inputs[0]]))
        return zero.dtype.kind in "iu" and bool((zero == np.iinfo(zero.dtype).min).any())

    def scalar(self, name: str) -> float | None:
        """The value of a constant whose elements are all equal."""
        value = self.constants.get(name)
        if value is None or not value.size or (value != value.flat[0]).any():
            return None
        return float(value.flat[0])

    def positions(self, name: str) -> Array:
        """An array of the value's shape, in which each element is its own flat index."""
        shape = self.shapes[name]
        return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
