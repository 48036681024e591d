"""Operators on quantised integers become float ones between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..evaluate import VENDOR
from ..folding import MOVES_ELEMENTS, Folder, Rewrite
from ..source import Node


def _real(folder: Folder, node: Node, first: int, axis: int = 0) -> str:
    """The input at `first`, dequantised by the scale and zero point that follow it."""
    return folder.op("DequantizeLinear", *map(node.input, range(first, first + 3)), axis=axis)


def _finish(folder: Folder, node: Node, real: str, encoding: Sequence[str], output: str) -> bool:
    scale, zero = (*encoding, "")[:2]
    zero_point = zero or np.zeros((), folder.dtypes[node.inputs[0]])
    folder.op("QuantizeLinear", real, scale, zero_point, outputs=[output], name=node.name)
    return True


def _apply(
    folder: Folder, node: Node, op: str, inputs: Sequence[str], encoding_at: int, **attributes: Any
) -> bool:
    real = folder.op(op, *inputs, name=node.name, **attributes)
    return _finish(folder, node, real, node.inputs[encoding_at:], node.output)


def _bias(folder: Folder, node: Node, index: int, gain: float = 1) -> list[str]:
    """An int32 bias, whose scale is the product of the other two."""
    if not node.input(index):
        return []
    scale = folder.op("Mul", folder.op("Mul", node.inputs[1], node.inputs[4]), np.array(gain, "f4"))
    return [folder.op("Mul", folder.op("Cast", node.inputs[index], to=TensorProto.FLOAT), scale)]


def _conv(folder: Folder, node: Node) -> bool:
    inputs = [_real(folder, node, 0), _real(folder, node, 3), *_bias(folder, node, 8)]
    return _apply(folder, node, "Conv", inputs, 6, **node.attributes)


def _gemm(folder: Folder, node: Node) -> bool:
    weights = _real(folder, node, 3, axis=0 if node.attributes.get("transB") else 1)
    bias = _bias(folder, node, 6, node.attributes.get("alpha", 1))
    inputs = [_real(folder, node, 0), weights, *bias]
    if node.input(7):
        return _apply(folder, node, "Gemm", inputs, 7, **node.attributes)
    folder.op("Gemm", *inputs, outputs=node.outputs, name=node.name, **node.attributes)
    return True


def _binary(folder: Folder, node: Node) -> bool:
    inputs = [_real(folder, node, 0), _real(folder, node, 3, axis=-1)]
    return _apply(folder, node, node.op.partition("QLinear")[2], inputs, 6)


def _unary(folder: Folder, node: Node) -> bool:
    op, attributes = node.op.partition("QLinear")[2], dict(node.attributes)
    if attributes.pop("channels_last", 0):
        return False
    return _apply(folder, node, op, [_real(folder, node, 0)], 3, **attributes)


def _softmax(folder: Folder, node: Node) -> bool:
    real, axis = _real(folder, node, 0), node.attributes.get("axis", -1)
    if node.attributes["opset"] >= 13:
        return _apply(folder, node, "Softmax", [real], 3, axis=axis)
    shares = folder.op("Softmax", folder.op("Flatten", real, axis=axis), name=node.name)
    return _apply(folder, node, "Reshape", [shares, folder.op("Shape", real)], 3)


def _concat(folder: Folder, node: Node) -> bool:
    inputs = [_real(folder, node, first) for first in range(2, len(node.inputs), 3)]
    return _apply(folder, node, "Concat", inputs, 0, **node.attributes)


def _on_integers(folder: Folder, node: Node) -> bool:
    """A standard operator that picks among integers, which therefore keep their encoding."""
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    makers = [maker for name in data if (maker := folder.producers.get(name))]
    if len(makers) < len(data) or any(maker.op != "QuantizeLinear" for maker in makers):
        return False
    encoding = makers[0].inputs[1:]
    if any(name and name not in folder.constants for maker in makers for name in maker.inputs[1:]):
        return False
    numbers = [[folder.constants[n].ravel().tolist() for n in m.inputs[1:] if n] for m in makers]
    if len(numbers[0][0]) > 1 or any(each != numbers[0] for each in numbers):
        return False
    if node.op == "MaxPool" and any(node.outputs[1:]):
        return False

    inputs: list[Any] = list(node.inputs)
    if node.op == "Pad":
        inputs[2:3] = [node.input(2) or np.zeros((), folder.dtypes[data[0]])]
    for index in {"Pad": (0, 2), "Clip": range(len(inputs))}.get(node.op, range(len(data))):
        if not isinstance(inputs[index], str) or inputs[index]:
            domain = makers[0].proto.domain
            inputs[index] = folder.op("DequantizeLinear", inputs[index], *encoding, domain=domain)
    outputs = [name for name in node.outputs if name]
    reals = [folder.fresh(name) for name in outputs]
    folder.op(node.op, *inputs, outputs=reals, name=node.name, **node.attributes)
    for real, name in zip(reals, outputs, strict=True):
        folder.op("QuantizeLinear", real, *encoding, outputs=[name], domain=makers[0].proto.domain)
    return True


CLAIMED: dict[str, Rewrite] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _binary,
    f"{VENDOR}.QGemm": _gemm,
    f"{VENDOR}.QLinearAdd": _binary,
    f"{VENDOR}.QLinearAveragePool": _unary,
    f"{VENDOR}.QLinearConcat": _concat,
    f"{VENDOR}.QLinearGlobalAveragePool": _unary,
    f"{VENDOR}.QLinearLeakyRelu": _unary,
    f"{VENDOR}.QLinearMul": _binary,
    f"{VENDOR}.QLinearSigmoid": _unary,
    f"{VENDOR}.QLinearSoftmax": _softmax,
}
NOTE = "the limits of the float operator; channels first"
REWRITES = CLAIMED | dict.fromkeys(
    MOVES_ELEMENTS | {"Clip", "Concat", "MaxPool", "Pad"}, _on_integers
)
