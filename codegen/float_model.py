"""Run an ONNX model in onnxruntime, for any of its values."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime

from liteemg.common.errors import InputError

from .encoding import Array


class FloatModel:
    """The model as the file defines it. `names` are the values wanted: its outputs by default."""

    def __init__(self, model: onnx.ModelProto, names: Sequence[str] | None = None) -> None:
        outputs = [output.name for output in model.graph.output]
        self.names = list(outputs if names is None else names)
        added = [name for name in dict.fromkeys(self.names) if name not in outputs]
        # Serialised messages merge when joined, which spares a copy of the weights.
        extra = onnx.ModelProto()
        extra.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, added))
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        # Its optimiser would run a QDQ file in integer kernels that differ from host to host.
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString() + extra.SerializeToString(),
                settings,
                providers=["CPUExecutionProvider"],
            )
        except Exception as error:  # its exceptions share no base class
            raise InputError(f"onnxruntime cannot load the model: {error}") from None
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._inputs = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(types[value.name])
            for value in self._session.get_inputs()
        }

    def run(self, sample: Sequence[Array]) -> list[Array]:
        """The values for one sample: an array for each input, as the file's own type reads it."""
        pairs = zip(self._inputs.items(), sample, strict=True)
        feeds = {name: np.asarray(array, dtype) for (name, dtype), array in pairs}
        return list(self._session.run(self.names, feeds))
