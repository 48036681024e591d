"""Load and simplify: from a user's file to a graph with fixed shapes and folded constants."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import external_data_helper, helper

from liteemg.common.errors import InputError

from . import limits
from .folding import Folder
from .rewrites.table import REWRITES
from .source import Source

OLDEST_OPSET = 7
PLAIN_OPSET = 13  # older files are converted to it, so that operators need know only one meaning


def load(path: Path) -> Source:
    return simplify(read_model(path))


def read_model(path: Path) -> onnx.ModelProto:
    """The user's model, checked, with any external data inside it."""
    try:
        size = path.stat().st_size
        limits.require_within(size, limits.MOST_FILE_BYTES, str(path), "bytes")
        model = onnx.load(path, format="protobuf", load_external_data=False)
        limits.require_within(_count_nodes(model), limits.MOST_NODES, str(path), "nodes")
        for tensor in _external_tensors(model):
            # ONNX refuses a location outside the folder, but would read any length inside it.
            stated = external_data_helper.ExternalDataInfo(tensor)
            size += stated.length or (path.parent / stated.location).stat().st_size
            limits.require_within(size, limits.MOST_FILE_BYTES, f"{path}, with its data,", "bytes")
        external_data_helper.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except Exception as error:  # protobuf and ONNX raise many kinds, with no base class in common
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{path} is not a valid ONNX model ({reason}); export it again") from None
    return model


def simplify(model: onnx.ModelProto) -> Source:
    """Leaves `model` as it is. The names and types of its inputs and outputs carry over."""
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if _opset(model) < PLAIN_OPSET:
            model = _converted(model)
    except (
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.version_converter.ConvertError,
    ) as error:
        raise InputError(f"export the model at opset {PLAIN_OPSET} or later: {error}") from None
    outputs = [value.name for value in model.graph.output]
    if not outputs or len(set(outputs)) < len(outputs):
        raise InputError("the model must list at least one output, and none of them twice")
    folder = Folder(_opset(model), outputs, REWRITES)
    for value in _real_inputs(model):
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        folder.add_input(value.name, dtype, _input_shape(model, value))
    folder.add_graph(model.graph)
    return folder.finish()


def _opset(model: onnx.ModelProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    version, newest = next(versions, PLAIN_OPSET), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        raise InputError(f"the model has opset {version}; export it at {PLAIN_OPSET} to {newest}")
    return version


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    converted = onnx.version_converter.convert_version(model, PLAIN_OPSET)
    if _opset(model) < 11:
        # The converter leaves these to the new defaults, which pick other elements. To onnxruntime,
        # no mode means the old rule: round down when growing, and up when shrinking.
        old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": ""}
        for node in converted.graph.node:
            if node.op_type == "Resize":
                kept = [attribute for attribute in node.attribute if attribute.name not in old]
                del node.attribute[:]
                node.attribute.extend([*kept, *(helper.make_attribute(*a) for a in old.items())])
    return converted


def _real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if not inputs or not all(value.type.tensor_type.elem_type for value in inputs):
        raise InputError("the model must have at least one input, and each must be a tensor")
    return inputs


def _input_shape(model: onnx.ModelProto, value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """An open batch is 1. Any other open axis has no size that would be right."""
    firsts = (dim for each in model.graph.input for dim in each.type.tensor_type.shape.dim[:1])
    batches = {dim.dim_param for dim in firsts} - {""}
    dims = value.type.tensor_type.shape.dim
    for axis, dim in enumerate(dims):
        if dim.HasField("dim_value") and not dim.dim_value:
            raise InputError(f"the input {value.name!r} is empty: its axis {axis} has size 0")
        batch = axis == 0 or dim.dim_param in batches or "batch" in dim.dim_param.lower()
        if dim.dim_value <= 0 and not batch:
            raise InputError(
                f"axis {axis} of the input {value.name!r} has no fixed size; export the model with "
                "one, or set it with `python -m onnxruntime.tools.make_dynamic_shape_fixed`"
            )
    return tuple(max(dim.dim_value, 1) for dim in dims)


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _count_nodes(model: onnx.ModelProto) -> int:
    """With functions inlined, but without the work of doing so."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @cache
    def cost(key: tuple[str, str, str]) -> int:
        return count(functions[key].node) if key in functions else 1

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(cost((node.domain, node.op_type, node.overload)) for node in _all_nodes(nodes))

    return count(model.graph.node)


def _external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    tensors = list(model.graph.initializer)
    for owner in (model.graph, *model.functions):
        for attribute in (each for node in _all_nodes(owner.node) for each in node.attribute):
            tensors += [attribute.t, *attribute.tensors, *attribute.g.initializer]
    return filter(external_data_helper.uses_external_data, tensors)
