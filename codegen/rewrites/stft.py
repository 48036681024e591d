"""PyTorch's older exporter leaves out the last axis of an STFT's signal, which ONNX requires."""

import numpy as np

from ..folding import Folder, Rewrite
from ..source import Node


def _add_last_axis(folder: Folder, node: Node) -> bool:
    if len(folder.shapes[node.inputs[0]]) != 2:
        return False
    inputs = (folder.op("Unsqueeze", node.inputs[0], np.array([2])), *node.inputs[1:])
    folder.op("STFT", *inputs, outputs=node.outputs, name=node.name, **node.attributes)
    return True


REWRITES: dict[str, Rewrite] = {"STFT": _add_last_axis}
