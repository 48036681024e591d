"""Write small ONNX models in a line or two."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    def __init__(self, opset=20):
        self.opset = opset
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, *shape, name=None, dtype=onnx.TensorProto.FLOAT):
        name = name or f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op, *inputs, outputs=1, **attributes):
        """Add a node. An input that is not a name becomes a constant."""
        name = f"{op.lower()}{len(self.nodes)}"
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        results = [name] if outputs == 1 else [f"{name}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name, **attributes))
        return name if outputs == 1 else results

    def model(self, *outputs):
        untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, untyped, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
