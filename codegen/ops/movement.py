"""Operators that only move elements about. They rearrange a view, which by itself is free."""

import numpy as np

from ..builder import Builder
from ..encoding import Array
from ..evaluate import evaluate
from ..graph import ZERO
from ..matching import Match, Unsupported, matches
from ..source import Node, Source


def _needs_constants(source: Source, node: Node, data: list[str]) -> None:
    for name in node.inputs:
        if name and name not in data and name not in source.constants:
            raise Unsupported(f"its input {name!r} is not constant")


def _view(builder: Builder, name: str) -> Array:
    constant = builder.source.constants.get(name)
    if constant is not None and not np.isfinite(constant).all():
        raise Unsupported(f"its constant {name!r} is not finite")
    if constant is not None and not constant.any():
        return np.full(constant.shape, ZERO)
    return builder.view(name)


def same_order(source: Source, node: Node) -> Match:
    def build(builder: Builder) -> None:
        view = builder.view(node.inputs[0])
        builder.set_view(node.output, view.reshape(source.shapes[node.output]))

    return Match(node.inputs[:1], build, takes_integers=True)


def _rearranged(source: Source, node: Node, data: list[str]) -> Match:
    """Run the node itself on a label for each element. Label 0 is a real 0, as Pad gives."""
    _needs_constants(source, node, data)
    dtype = source.dtypes[node.output]
    if node.op in ("Concat", "Pad") and dtype.kind in "iu" and dtype.itemsize <= 2:
        raise Unsupported("it joins integers that may have different scales; dequantise them first")

    def build(builder: Builder) -> None:
        inputs = {name: source.constants[name] for name in node.inputs if name in source.constants}
        numbers = [np.array([ZERO])]
        for name in dict.fromkeys(data):
            view, first = _view(builder, name), sum(map(len, numbers))
            # Every operator takes float32, and the limit on tensors keeps it exact.
            inputs[name] = np.arange(first, first + view.size).astype("f4").reshape(view.shape)
            numbers.append(view.ravel())
        labelled = np.concatenate(numbers)
        for name, labels in evaluate(node.proto, source.opset, inputs).items():
            builder.set_view(name, np.asarray(labelled[labels.astype(np.intp)]))

    return Match(data, build, takes_integers=True)


@matches("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
def match_reshape(source: Source, node: Node) -> Match:
    _needs_constants(source, node, [node.inputs[0]])
    return same_order(source, node)


@matches("Dropout", note="not in training mode")
def match_dropout(source: Source, node: Node) -> Match:
    if node.input(2) and source.scalar(node.input(2)) != 0:
        raise Unsupported("it is in training mode; call eval() before exporting")
    if any(source.consumers.get(mask) or mask in source.outputs for mask in node.outputs[1:]):
        raise Unsupported("its mask is used")
    return same_order(source, node)


@matches("Cast", note="from float to float, and from integers to float")
def match_cast(source: Source, node: Node) -> Match | None:
    floats = source.dtypes[node.inputs[0]].kind == source.dtypes[node.output].kind == "f"
    return same_order(source, node) if floats else None


@matches("DepthToSpace", "SpaceToDepth", "Transpose")
@matches("Expand", "Slice", "Split", "Tile", note="constant sizes")
@matches("Gather", "GatherElements", "GatherND", note="constant indices")
def match_selection(source: Source, node: Node) -> Match:
    return _rearranged(source, node, [node.inputs[0]])


@matches("Concat")
def match_concat(source: Source, node: Node) -> Match:
    return _rearranged(source, node, list(node.inputs))


@matches("Pad", note="every mode; constant sizes")
def match_pad(source: Source, node: Node) -> Match:
    return _rearranged(source, node, [name for name in (node.input(0), node.input(2)) if name])


@matches("Resize", note="nearest")
def match_resize(source: Source, node: Node) -> Match:
    if (mode := node.attributes.get("mode", "nearest")) != "nearest":
        raise Unsupported(f"its mode is {mode}, and only nearest has a kernel")
    if node.attributes.get("extrapolation_value"):
        raise Unsupported("it extrapolates with a value other than 0")
    return _rearranged(source, node, [node.inputs[0]])
