"""Zeros that are padded on before a convolution become its own padding, and need no copy."""

import numpy as np

from ..folding import Folder, Rewrite
from ..source import Node


def _pad_into_conv(folder: Folder, node: Node) -> bool:
    pad = folder.producers.get(node.inputs[0])
    if pad is None or pad.op != "Pad" or pad.attributes.get("mode", "constant") != "constant":
        return False
    if any(name and name not in folder.constants for name in pad.inputs[1:]):
        return False
    if pad.input(2) and folder.constants[pad.input(2)].any():
        return False
    if node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return False
    sides = np.zeros((2, len(folder.shapes[pad.output])), int)
    axes = folder.constants[pad.input(3)] if pad.input(3) else slice(None)
    sides[:, axes] = folder.constants[pad.inputs[1]].reshape(2, -1)
    if sides[:, :2].any() or (sides < 0).any():
        return False
    pads = sides[:, 2:].ravel() + node.attributes.get("pads", 0)
    attributes = node.attributes | {"auto_pad": "NOTSET", "pads": pads.tolist()}
    inputs = (pad.inputs[0], *node.inputs[1:])
    folder.op("Conv", *inputs, outputs=node.outputs, name=node.name, **attributes)
    return True


REWRITES: dict[str, Rewrite] = {"Conv": _pad_into_conv}
