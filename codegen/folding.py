"""Rebuild a graph a node at a time: find each shape, fold constants, and drop what is repeated."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from liteemg.common.errors import InputError

from . import limits
from .encoding import Array
from .evaluate import VENDOR, bare_model, declared, evaluate
from .source import Node, Source

SMALL = 64  # elements; scales, bounds and the like have no more
_RESHAPES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_REORDERS = {"DepthToSpace", "SpaceToDepth", "Transpose"}
MOVES_ELEMENTS = _RESHAPES | _REORDERS | {"Expand", "Gather", "Resize", "Slice", "Split", "Tile"}
_RANDOM = ("Bernoulli", "Multinomial", "Random")

# A rewrite either adds nodes that give the same outputs, or adds none and returns False.
type Rewrite = Callable[[Folder, Node], bool]


class Folder:
    def __init__(self, opset: int, outputs: list[str], rewrites: Mapping[str, Rewrite]) -> None:
        self.opset = opset
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.constants: dict[str, Array] = {}
        self.producers: dict[str, Node] = {}
        self.roles: dict[str, str] = {}
        self._steps: dict[str, Array] = {}
        self._inputs: list[str] = []
        self._outputs = outputs
        self._rewrites = rewrites
        self._nodes: list[Node] = []
        self._aliases: dict[str, str] = {}
        self._seen: dict[Hashable, Node] = {}
        self._added = self._named = self._elements = 0

    def add_input(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self._inputs.append(name)
        self._declare(name, dtype, shape, constant=False)

    def add_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._define(self._claim(tensor.name), _array(tensor))
        for original in graph.node:
            proto = onnx.NodeProto()
            proto.CopyFrom(original)
            proto.input[:] = map(self._resolved, original.input)
            proto.output[:] = map(self._claim, original.output)
            self._add(proto)

    def op(
        self, op: str, *inputs: str | Array, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Add a node for a rewrite, and return its first output. Arrays become constants."""
        names = [self._resolved(x) if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = outputs or [self.fresh(f"{attributes.get('name', names[0])}/{op}")]
        self._add(helper.make_node(op, names, outputs, **attributes))
        return self._resolved(outputs[0])

    def constant(self, value: Array) -> str:
        name = self.fresh("constant")
        self._define(name, value)
        return name

    def fresh(self, hint: str) -> str:
        self._named += 1
        return self._claim(f"{hint[:80]}~{self._named}")

    def finish(self) -> Source:
        """What the outputs need."""
        needed, nodes = set(self._outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(filter(None, node.outputs)):
                nodes.append(node)
                needed.update(node.inputs)
        nodes.reverse()
        if odd := sorted(needed - {""} - self.shapes.keys() - self.producers.keys()):
            raise InputError(f"{odd[0]!r} is sparse or a sequence; export it as a dense tensor")
        constants = {name: value for name, value in self.constants.items() if name in needed}
        graph = helper.make_graph(
            [node.proto for node in nodes],
            "simplified",
            [declared(name, self.dtypes[name], self.shapes[name]) for name in self._inputs],
            [helper.make_empty_tensor_value_info(name) for name in self._outputs],
            [numpy_helper.from_array(value, name) for name, value in constants.items()],
        )
        steps = {name: step for name, step in self._steps.items() if name in needed}
        described = (self._inputs, self._outputs, self.shapes, self.dtypes, constants, steps)
        return Source(bare_model(graph, self.opset), self.opset, nodes, *described, self.roles)

    def _resolved(self, name: str) -> str:
        return self._aliases.get(name, name)

    def _claim(self, name: str) -> str:
        """The name for a new value. Branches that are inlined may each have used the same one."""
        if name not in self.shapes and name not in self._aliases:
            return name
        if name in self._outputs:
            raise InputError(f"the output {name!r} shares its name with another value; rename it")
        self._aliases[name] = self.fresh(name)
        return self._aliases[name]

    def _declare(
        self, name: str, dtype: np.dtype[Any], shape: Sequence[int], constant: bool
    ) -> None:
        limits.require_size(name, shape, constant)
        self._elements += prod(shape)
        limits.require_within(self._elements, limits.MOST_TOTAL_ELEMENTS, "the model", "elements")
        self.shapes[name], self.dtypes[name] = tuple(shape), dtype

    def _define(self, name: str, value: Array) -> None:
        self._declare(name, value.dtype, value.shape, constant=True)
        self.constants[name] = value

    def _add(self, proto: onnx.NodeProto) -> None:
        self._added += 1
        limits.require_within(self._added, limits.MOST_NODES, "the model", "nodes or more")
        node = _node(proto)
        known = all(name in self.shapes for name in node.inputs if name)
        if self._changes_nothing(node) and node.output not in self._outputs:
            self._alias(node.output, node.inputs[0])
        elif node.op == "Constant" and "value" in node.attributes:
            self._define(node.output, node.attributes["value"])
        elif node.op == "If" and node.inputs[0] in self.constants:
            taken = "then_branch" if self.constants[node.inputs[0]].item() else "else_branch"
            self.add_graph(branch := node.attributes[taken])
            for name, result in zip(node.outputs, branch.output, strict=True):
                self.op("Identity", result.name, outputs=[name])
        elif not (known and node.op in self._rewrites and self._rewritten(node)):
            self._keep_or_fold(node, known)

    def _rewritten(self, node: Node) -> bool:
        try:
            return self._rewrites[node.op](self, node)
        except (LookupError, TypeError, ValueError) as error:  # its parts do not fit one another
            raise InputError(f"{node.op} {node.name!r} is not valid: {error}") from None

    def _changes_nothing(self, node: Node) -> bool:
        if node.op == "Cast" and node.inputs[0] in self.dtypes:
            own_type = helper.np_dtype_to_tensor_dtype(self.dtypes[node.inputs[0]])
            return bool(own_type == node.attributes["to"])
        return node.op == "Identity"

    def _alias(self, name: str, other: str) -> None:
        self._aliases[name] = other
        if (claimed := name.rpartition("~")[0]) and self._aliases.get(claimed) == name:
            self._aliases[claimed] = other

    def _keep_or_fold(self, node: Node, known: bool) -> None:
        nested = any(each.type == each.GRAPH for each in node.proto.attribute)
        pure = known and not nested and not node.op.startswith(_RANDOM)
        fixed = node.op in ("Shape", "Size") or all(n in self.constants for n in node.inputs if n)
        if pure and fixed and node.proto.domain in ("", VENDOR):
            self._fold(node)
            return
        twin = self._seen.setdefault(self._signature(node), node)
        if pure and twin is not node and not any(name in self._outputs for name in node.outputs):
            for name, other in zip(node.outputs, twin.outputs, strict=True):
                self._alias(name, other)
            return
        self._nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        # ONNX's own inference is not always what runs: see ceil_mode before opset 22.
        if pure and self._is_safe_to_run(node, constant=False):
            for name, value in evaluate(node.proto, self.opset, self._samples(node)).items():
                if isinstance(value, np.ndarray):
                    self._declare(name, value.dtype, value.shape, constant=False)

    def _signature(self, node: Node) -> Hashable:
        def identity(name: str) -> Hashable:
            value = self.constants.get(name)
            if value is None or value.size > SMALL:
                return name
            return value.dtype, value.shape, value.tobytes()

        attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        return (
            node.op,
            tuple(map(identity, node.inputs)),
            attributes,
            tuple(map(bool, node.outputs)),
        )

    def _samples(self, node: Node) -> dict[str, Array]:
        return {
            name: self.constants[name]
            if name in self.constants
            else np.full(self.shapes[name], node.op in ("Div", "Mod"), self.dtypes[name])
            for name in filter(None, node.inputs)
        }

    def _is_safe_to_run(self, node: Node, constant: bool) -> bool:
        """Whether its sizes are fixed. Refuses an output past the limits before it is made."""
        if node.proto.domain or not onnx.defs.has(node.op, self.opset):
            return node.op in ("QuantizeLinear", "DequantizeLinear")
        names = set(filter(None, node.inputs))
        types = {name: declared(name, self.dtypes[name], self.shapes[name]).type for name in names}
        data = {
            name: numpy_helper.from_array(self.constants[name], name)
            for name in names
            if name in self.constants
            and (self.constants[name].size <= SMALL or self.dtypes[name] == np.int64)
        }
        schema = onnx.defs.get_schema(node.op, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, node.proto, {"": onnx.TypeProto(), **types}, data, opset_imports=opsets
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InputError(f"{node.op} {node.name!r} is not valid: {error}") from None
        for name, kind in found.items():
            limits.require_size(
                name, [dim.dim_value for dim in kind.tensor_type.shape.dim], constant
            )
        tensors = [kind.tensor_type for kind in found.values()]
        if not all(dim.HasField("dim_value") for each in tensors for dim in each.shape.dim):
            return False
        # ONNX infers nothing for a few operators; an integer that varies could be setting a size.
        inferred = all(each.HasField("shape") for each in tensors)
        return inferred or all(n in self.constants or self.dtypes[n].kind == "f" for n in names)

    def _fold(self, node: Node) -> None:
        self._is_safe_to_run(node, constant=True)
        inputs = self._samples(node)
        for name, value in evaluate(node.proto, self.opset, inputs).items():
            if isinstance(value, np.ndarray):
                self._define(name, value)
        if node.op == "DequantizeLinear" and not node.attributes.get("block_size"):
            scale, shape = inputs[node.inputs[1]], [1] * len(self.shapes[node.output])
            if scale.size > 1:
                shape[node.attributes.get("axis", 1)] = -1
            self._steps[node.output] = np.abs(scale.astype(np.float64)).reshape(shape)
        elif node.op in MOVES_ELEMENTS and (data := node.inputs[0]) in self._steps:
            inputs[data] = np.broadcast_to(self._steps[data], self.shapes[data]).astype(np.float32)
            self._steps.update(evaluate(node.proto, self.opset, inputs))


def _array(tensor: onnx.TensorProto) -> Array:
    limits.require_size(tensor.name, tensor.dims, constant=True)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError, TypeError, KeyError:
        raise InputError(f"the tensor {tensor.name!r} is damaged; export the model again") from None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    if attribute.type == attribute.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _node(proto: onnx.NodeProto) -> Node:
    if proto.domain == "ai.onnx":
        proto.domain = ""
    same_as_standard = proto.domain == VENDOR and proto.op_type.endswith("uantizeLinear")
    op = (
        f"{proto.domain}.{proto.op_type}"
        if proto.domain and not same_as_standard
        else proto.op_type
    )
    attributes = {attribute.name: _attribute(attribute) for attribute in proto.attribute}
    name = proto.name or next(filter(None, proto.output), op)
    proto.name = ""  # onnxruntime refuses two nodes of one name, which a rewrite can make
    return Node(name, op, tuple(proto.input), tuple(proto.output), attributes, proto)
