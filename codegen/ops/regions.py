"""Find the chains and diamonds of nodes that are a function of one number, and evaluate them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..encoding import Array
from ..float_model import FloatModel
from ..source import Node, Source
from .linear import clamp_bounds
from .magnitude import magnitude_terms

# fmt: off
FUNCTIONS = (
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Cos", "Cosh", "Elu",
    "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Log", "Mish", "Reciprocal", "Round",
    "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish",
    "Tan", "Tanh", "ThresholdedRelu",
)
# These have kernels of their own, and are tables only as part of a larger region.
WITH_KERNELS = (
    "Add", "Clip", "Div", "LeakyRelu", "Max", "Mean", "Min", "Mul", "Neg", "PRelu", "Relu", "Sub",
    "Sum",
)
WITH_SCALARS = ("Mod", "Pow", "Where")
_INSIDE = (
    "And", "Cast", "Equal", "Greater", "GreaterOrEqual", "Identity", "IsInf", "IsNaN", "Less",
    "LessOrEqual", "Not", "Or", "Xor",
)
# fmt: on
_ELEMENTWISE = frozenset(FUNCTIONS + WITH_KERNELS + WITH_SCALARS + _INSIDE)
_MOST_NODES = 64  # a search starts at every node, so it must be short


@dataclass(frozen=True)
class Region:
    root: str
    nodes: Sequence[Node]  # in order; the last gives the result


def find_region(source: Source, last: Node) -> Region | None:
    """The largest region that ends at a node, leaving out what others read or can absorb."""
    found: Region | None = None
    nodes: list[Node] = []
    pending = {last.output}
    while pending and len(nodes) < _MOST_NODES:
        name = max(pending, key=lambda name: source.order.get(name, -1))
        node = source.producers.get(name)
        if node is None or not _is_elementwise(source, node):
            break
        read_elsewhere = name in source.outputs or not set(source.consumers[name]) <= set(nodes)
        if found and (read_elsewhere or magnitude_terms(source, node)):
            break
        nodes.insert(0, node)
        pending = (pending - {name}) | set(_variables(source, node))
        if len(pending) == 1 and source.dtypes[root := next(iter(pending))].kind == "f":
            found = Region(root, tuple(nodes))
    return found and _after_leading_clamps(source, found)


def needs_table(source: Source, region: Region) -> bool:
    """False if vector kernels do as well, or a layer before may do the work for nothing."""
    if len(region.nodes) == 1 and region.nodes[0].op in WITH_KERNELS:
        return region.nodes[0].op == "Div" and not _is_linear(source, region.nodes[0])
    return not all(_is_linear(source, node) for node in region.nodes)


def as_function(source: Source, region: Region) -> Callable[[Array], Array]:
    """The region, as onnxruntime computes it for a vector of any length."""
    used = {name for node in region.nodes for name in node.inputs} & source.constants.keys()
    scalars = [numpy_helper.from_array(np.array(source.constants[n].flat[0]), n) for n in used]
    kind = helper.np_dtype_to_tensor_dtype(source.dtypes[region.root])
    graph = helper.make_graph(
        [node.proto for node in region.nodes],
        "region",
        [helper.make_tensor_value_info(region.root, kind, ["points"])],
        [helper.make_empty_tensor_value_info(region.nodes[-1].output)],
        scalars,
    )
    version = max(source.model.ir_version, onnx.IR_VERSION_2019_1_22)
    model = helper.make_model(graph, opset_imports=source.model.opset_import, ir_version=version)
    session = FloatModel(model)
    return lambda points: session.run([points])[0].astype(float)


def _variables(source: Source, node: Node) -> list[str]:
    return [name for name in node.inputs if name and name not in source.constants]


def _is_elementwise(source: Source, node: Node) -> bool:
    """Whether each element of the output is the same function of that element of each input."""
    if (
        node.op not in _ELEMENTWISE
        or not {node.output, *node.inputs} - {""} <= source.shapes.keys()
    ):
        return False
    size = prod(source.shapes[node.output])
    return all(
        source.scalar(name) is not None
        if name in source.constants
        else prod(source.shapes[name]) == size
        for name in filter(None, node.inputs)
    )


def _is_linear(source: Source, node: Node) -> bool:
    """Whether a node is a gain, an offset or a clamp."""
    if len(_variables(source, node)) != 1 or source.dtypes[node.output].kind != "f":
        return False
    if node.op == "Div":
        return node.inputs[1] in source.constants
    plain = node.op in ("Add", "Identity", "Mul", "Neg", "Sub")
    return plain or clamp_bounds(source, node) is not None


def _after_leading_clamps(source: Source, region: Region) -> Region:
    """A clamp costs the layer before nothing, and lets it spend its steps on what is left."""
    producer = source.producers.get(region.root)
    if producer is None or producer.op == "DequantizeLinear":
        return region
    shortened, name = region, region.root
    for index, node in enumerate(region.nodes[:-1]):
        if source.consumers[name] != [node] or not _is_linear(source, node):
            break
        name = node.output
        if clamp_bounds(source, node):
            shortened = Region(name, region.nodes[index + 1 :])
    return shortened
