"""Run an ONNX model in onnxruntime, for any of its values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from liteemg.common.errors import InputError

from .encoding import Array


def open_session(serialised: bytes) -> Any:
    """A session on one thread. Callers share out the samples, which is faster, and repeatable."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    # Its optimiser would run a QDQ file in integer kernels that differ from host to host.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        serialised, settings, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class FloatModel:
    """The model as the file defines it. `names` are the values wanted: its outputs by default."""

    def __init__(self, model: onnx.ModelProto, names: Sequence[str] | None = None) -> None:
        outputs = [output.name for output in model.graph.output]
        self.names = list(outputs if names is None else names)
        added = [name for name in dict.fromkeys(self.names) if name not in outputs]
        # Serialised messages merge when joined, which spares a copy of the weights.
        extra = onnx.ModelProto()
        extra.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, added))
        try:
            self._session = open_session(model.SerializeToString() + extra.SerializeToString())
        except Exception as error:  # its exceptions share no base class
            raise InputError(f"onnxruntime cannot load the model: {error}") from None
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._inputs = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(types[value.name])
            for value in self._session.get_inputs()
        }

    def run(self, sample: Sequence[Array]) -> list[Array]:
        """The values for one sample: an array for each input, as the file's own type reads it."""
        return list(self._session.run(self.names, self._feeds(sample)))

    def run_batch(
        self,
        inputs: Sequence[Array],
        names: Sequence[str] | None = None,
        overriding: Mapping[str, Array] | None = None,
    ) -> list[Array]:
        """The same, or only some `names`, with samples on the first axis of every array.

        `overriding` feeds inputs that have a default in the file.
        """
        runs = []
        for index, sample in enumerate(zip(*inputs, strict=True)):
            others = {name: array[index, ...] for name, array in (overriding or {}).items()}
            runs.append(self._session.run(names or self.names, self._feeds(sample) | others))
        return [np.array(values) for values in zip(*runs, strict=True)]

    def _feeds(self, sample: Sequence[Array]) -> dict[str, Array]:
        pairs = zip(self._inputs.items(), sample, strict=True)
        return {name: np.asarray(array, dtype) for (name, dtype), array in pairs}
