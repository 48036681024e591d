"""The scales of a file that is already quantised. A view always stands for the real numbers."""

import numpy as np

from ..builder import Builder
from ..encoding import Encoding
from ..graph import Value
from ..matching import Match, Unsupported, matches
from ..source import Node, Source
from .movement import same_order

_ZERO_SHIFTS = {"int8": 0, "uint8": -128, "int16": 0, "uint16": -32768}
_NOTE = "activations of 8 bits, or 16 if symmetric, with one scale; weights in any form"


def _encoding(source: Source, integers: str, scale: float | None, zero: float | None) -> Encoding:
    dtype = source.dtypes[integers]
    if dtype.name not in _ZERO_SHIFTS:
        raise Unsupported(f"activations cannot be {dtype.name}")
    if scale is None or zero is None:
        raise Unsupported("an activation needs one constant scale and zero point")
    if not 0 < scale < np.inf:
        raise Unsupported(f"its scale is {scale}")
    shifted = int(zero) + _ZERO_SHIFTS[dtype.name]
    if dtype.itemsize == 2 and shifted:
        raise Unsupported("16-bit activations must be symmetric")
    return Encoding(8 * dtype.itemsize, np.array(scale), shifted)


def stated_encoding(source: Source, node: Node) -> Encoding:
    """The encoding that a QuantizeLinear gives or a DequantizeLinear reads."""
    integers = node.output if node.op == "QuantizeLinear" else node.inputs[0]
    zero = source.scalar(node.input(2)) if node.input(2) else 0
    return _encoding(source, integers, source.scalar(node.inputs[1]), zero)


def _has(builder: Builder, value: Value, encoding: Encoding) -> bool:
    origin = value
    while not origin.given and (producer := builder.producer(origin)) and producer.keeps_encoding:
        origin = producer.inputs[0]
    value.given = origin.given
    return value.given is not None and value.given.equals(encoding)


def _impose(builder: Builder, name: str, encoding: Encoding) -> bool:
    """Have the one Value that holds `name` made in this encoding, if nothing else can tell."""
    holder = builder.private_holder(name)
    if holder is None or holder.given:
        return False
    producer = builder.producer(holder)
    if producer and producer.keeps_encoding:
        return False
    holder.given = encoding
    # The range may hide a ReLU, which must outlive anything else that the producer absorbs.
    if not (producer and producer.absorb_clamp(*encoding.real_range)):
        builder.seal(holder)
    return True


@matches("QuantizeLinear", note=_NOTE)
def match_quantise(source: Source, node: Node) -> Match:
    name, encoding = node.inputs[0], stated_encoding(source, node)

    def build(builder: Builder) -> None:
        view = builder.view(name)
        holders = builder.holders(view)
        in_place = all(_has(builder, h, encoding) for h in holders) or _impose(
            builder, name, encoding
        )
        builder.set_view(node.output, view)
        if in_place:
            return
        positions = builder.stored(name)
        if positions is None:
            positions = builder.pixels(name, (1,) if len(source.shapes[name]) > 2 else (-1,))
        builder.requantise(node.output, positions, encoding)

    return Match([name], build)


def _read_as(node: Node, encoding: Encoding) -> Match:
    def build(builder: Builder) -> None:
        view = builder.view(node.inputs[0])
        for holder in builder.holders(view):
            if not holder.given and not builder.producer(holder):
                holder.given = encoding  # an input of the model
            if not _has(builder, holder, encoding):
                raise Unsupported("it reads integers with another scale than they were given")
        builder.set_view(node.output, view)

    return Match(node.inputs[:1], build, takes_integers=True)


@matches("DequantizeLinear", note=_NOTE)
def match_dequantise(source: Source, node: Node) -> Match:
    return _read_as(node, stated_encoding(source, node))


@matches("Cast", priority=3)
def match_integer_cast(source: Source, node: Node) -> Match | None:
    """Integers as real numbers: a camera's pixels, a converter's counts or ArgMax's indices."""
    name, wide = node.inputs[0], source.dtypes[node.output]
    if source.dtypes[name].kind not in "iu":
        return None
    if wide.kind != "f" and not (wide.kind == "i" and wide.itemsize >= 4):
        raise Unsupported(f"a cast to {wide.name} could wrap round")
    if source.dtypes[name].itemsize > 2:
        return same_order(source, node)
    return _read_as(node, _encoding(source, name, 1, 0))
