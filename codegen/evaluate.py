"""Run one ONNX node in onnxruntime, so that no operator's meaning is written a second time."""

from collections.abc import Mapping

import onnx
import onnxruntime
from onnx import helper

from .encoding import Array


def evaluate(node: onnx.NodeProto, opset: int, inputs: Mapping[str, Array]) -> list[Array]:
    """The node's outputs, without any that it leaves out."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
        for name, value in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model_gen_version(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(None, dict(inputs)))
