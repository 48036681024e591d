"""Run one ONNX node in onnxruntime, so that no operator's meaning is written a second time."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from liteemg.common.errors import InputError

from .encoding import Array
from .float_model import open_session

VENDOR = "com.microsoft"  # the domain of onnxruntime's own operators


def bare_model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    standard = helper.make_opsetid("", opset)
    version = max(helper.find_min_ir_version_for([standard]), 10)
    opsets = [standard, helper.make_opsetid(VENDOR, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def declared(name: str, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def evaluate(node: onnx.NodeProto, opset: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The node's outputs. Raises InputError if it is not a valid node for these inputs."""
    names = [name for name in node.output if name]
    # NumPy has no 4-bit or 8-bit float types of its own, so those can only travel in the model.
    feeds = {name: value for name, value in inputs.items() if value.dtype.isbuiltin != 2}
    graph = helper.make_graph(
        [node],
        "node",
        [declared(name, value.dtype, value.shape) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
        [onnx.numpy_helper.from_array(inputs[name], name) for name in inputs.keys() - feeds],
    )
    try:
        session = open_session(bare_model(graph, opset).SerializeToString())
        return dict(zip(names, session.run(None, feeds), strict=True))
    except Exception as error:  # its exceptions share no base class
        reason = " ".join(str(error).split())[-300:]
        raise InputError(
            f"onnxruntime cannot run the {node.op_type} that gives {names[0]!r} ({reason}); "
            f"if the model is sound, upgrade onnxruntime or export at an opset below {opset}"
        ) from None
