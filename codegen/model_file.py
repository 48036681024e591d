"""An ONNX file that has been read, and what an application asks of it."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Self

import onnx

from liteemg.common.errors import InputError

from .load import read_model, simplify
from .source import Source

_RESHAPING = ("Reshape", "Squeeze", "Flatten", "Identity", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    original: onnx.ModelProto
    source: Source

    @classmethod
    def read(cls, path: Path) -> Self:
        original = read_model(path)
        return cls(path, original, simplify(original))

    def window(self) -> tuple[int, int]:
        """The rows and samples of its input."""
        shape = self.source.shapes[self.source.inputs[0]]
        rows = prod(shape[:-1])
        is_window = len(shape) > 1 and rows == max(shape[:-1]) and rows < shape[-1]
        if not is_window or len(self.source.inputs) > 1 or len(self.source.outputs) > 1:
            raise InputError(
                f"{self.path} must have one output, and one input of channels by samples, "
                f"to be fed from a sensor; its input has shape {shape}"
            )
        return rows, shape[-1]

    def class_count(self) -> int:
        output = self.source.outputs[0]
        if self.source.made_by(output, "ArgMax"):
            raise InputError(f"{self.path} must give logits or probabilities; leave out its ArgMax")
        return prod(self.source.shapes[output])

    def gives_embedding(self) -> bool:
        return [output.name for output in self.original.graph.output] == ["embedding"]

    def gives_probabilities(self) -> bool:
        node = self.source.producers.get(self.source.outputs[0])
        while node and node.op in _RESHAPING:
            node = self.source.producers.get(node.inputs[0])
        return bool(node and node.op in ("Softmax", "Sigmoid"))
