"""A Gemm that is no plain dense layer is spelled out, so that other kernels can take its parts."""

import numpy as np

from ..folding import Folder, Rewrite
from ..source import Node


def _spell_out(folder: Folder, node: Node) -> bool:
    if any(len(folder.shapes[name]) != 2 for name in node.inputs[:2]):
        return False
    bias = node.input(2)
    by_row = bool(bias) and np.prod(folder.shapes[bias][:-1]) > 1
    if not by_row and all(name in folder.constants for name in node.inputs[1:] if name):
        return False

    def scaled(value: str, attribute: str) -> str:
        gain = np.array(node.attributes.get(attribute, 1), folder.dtypes[value])
        return value if gain == 1 else folder.op("Mul", value, gain, name=node.name)

    factors = (
        folder.op("Transpose", name) if node.attributes.get(flag) else name
        for name, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    result = scaled(folder.op("MatMul", *factors, name=node.name), "alpha")
    if bias:
        result = folder.op("Add", result, scaled(bias, "beta"), name=node.name)
    folder.op("Identity", result, outputs=node.outputs)
    return True


REWRITES: dict[str, Rewrite] = {"Gemm": _spell_out}
