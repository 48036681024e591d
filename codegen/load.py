"""Load and simplify: from a user's file to a graph with fixed shapes and folded constants."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxsim
from onnx import helper, numpy_helper
from onnxsim.onnxsim_cpp2py_export import _list_optimizers

from liteemg.common.errors import InputError

from .encoding import Array
from .evaluate import evaluate
from .source import Node, Source

OLDEST_OPSET = 13  # older files are converted, so that operators need know only one meaning

# Passes that keep both the numbers and the patterns that operators match.
_SAFE_PASSES = {
    "eliminate_common_subexpression",
    "eliminate_deadend",
    "eliminate_duplicate_initializer",
    "eliminate_identity",
    "eliminate_if_with_const_cond",
    "eliminate_nop_cast",
    "eliminate_nop_dropout",
    "eliminate_nop_pad",
    "eliminate_shape_gather",
    "eliminate_shape_op",
    "eliminate_slice_after_shape",
    "eliminate_unused_initializer",
    "extract_constant_to_initializer",
    "fuse_pad_into_conv",
}
_KEEPS_STEPS = {"Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
_KEEPS_STEPS |= {"Transpose", "Unsqueeze"}


def load(path: Path) -> Source:
    return simplify(read_model(path))


def read_model(path: Path) -> onnx.ModelProto:
    """The user's model, checked, with any external data inside it."""
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:
        raise InputError(f"{path} is not a usable ONNX model: {error}") from None
    return model


def simplify(original: onnx.ModelProto) -> Source:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    _fix_inputs(model)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    if _opset(model) < OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    skipped = sorted(set(_list_optimizers()) - _SAFE_PASSES)
    model, _ = onnxsim.simplify(model, skipped_optimizers=skipped)
    return _describe(model)


def _opset(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _fix_inputs(model: onnx.ModelProto) -> None:
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)  # until 4, every weight had to be an input too
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value <= 0:
                dim.dim_value = 1


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if attribute.type == attribute.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _node(proto: onnx.NodeProto) -> Node:
    op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    attributes = {attribute.name: _attribute(attribute) for attribute in proto.attribute}
    name = proto.name or proto.output[0]
    return Node(name, op, tuple(proto.input), tuple(proto.output), attributes, proto)


def _describe(model: onnx.ModelProto) -> Source:
    graph, opset = model.graph, _opset(model)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    steps: dict[str, Array] = {}
    nodes = []
    for node in map(_node, graph.node):
        if not node.inputs or any(name and name not in constants for name in node.inputs):
            nodes.append(node)
            continue
        inputs = {name: constants[name] for name in node.inputs if name}
        names = [name for name in node.outputs if name]
        constants.update(zip(names, evaluate(node.proto, opset, inputs), strict=True))
        if node.op == "DequantizeLinear" and not node.attributes.get("block_size"):
            scale, shape = inputs[node.inputs[1]], [1] * constants[node.output].ndim
            if scale.size > 1:
                shape[node.attributes.get("axis", 1)] = -1
            steps[node.output] = np.abs(scale.astype(np.float64)).reshape(shape)
        elif node.op in _KEEPS_STEPS and (data := node.inputs[0]) in steps:
            inputs[data] = np.broadcast_to(steps[data], inputs[data].shape).copy()
            steps.update(zip(names, evaluate(node.proto, opset, inputs), strict=True))

    shapes = {name: value.shape for name, value in constants.items()}
    dtypes = {name: value.dtype for name, value in constants.items()}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            shapes[value.name] = tuple(dim.dim_value for dim in tensor.shape.dim)
            dtypes[value.name] = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    inputs_, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    return Source(model, opset, nodes, inputs_, outputs, shapes, dtypes, constants, steps)
