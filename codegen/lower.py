"""Lower and fuse: from ONNX nodes to operators."""

from collections import Counter
from collections.abc import Iterable
from math import prod

from liteemg.common.errors import InputError

from . import ops
from .builder import Builder
from .graph import Graph
from .matching import RULES, Match, Unsupported
from .ops.from_float import FromFloat
from .rewrites.table import UNREWRITTEN
from .source import Node, Source


def lower(source: Source, cut: str | None = None) -> Graph:
    """A `cut` is held in one place even if it is a concatenation, so that a link can send it."""
    ops.import_all()
    readers = Counter(source.outputs)
    found: list[tuple[Node, Match]] = []
    refused: list[tuple[Node, Unsupported]] = []
    for node in reversed(source.nodes):
        if not any(readers[name] for name in node.outputs):
            continue
        try:
            match = _match(source, node)
            found.append((node, match))
            readers.update(filter(None, match.inputs))
        except Unsupported as reason:
            refused.append((node, reason))
            readers.update(filter(None, node.inputs))
    if refused:
        raise _refusal(reversed(refused))

    builder = Builder(source, readers)
    flat = {n: source.positions(n).reshape(1, 1, -1) for n in (*source.inputs, *source.outputs)}
    inputs = [builder.result(name, flat[name], packed=True) for name in source.inputs]
    for node, match in reversed(found):
        try:
            match.build(builder)
            if node.output == cut and node.op == "Concat":
                builder.join(cut)
        except Unsupported as reason:
            raise _refusal([(node, reason)]) from None
    outputs = [builder.copy(name, flat[name], packed=True) for name in source.outputs]
    for value, floats in builder.floats.items():
        if any(value in operator.inputs for operator in builder.operators):
            builder.operators.insert(0, FromFloat(value.name, [floats], value))
    return Graph(builder.operators, [builder.floats.get(v, v) for v in inputs], outputs)


def _match(source: Source, node: Node) -> Match:
    rules = [rule for rule in RULES if node.op in rule.ops]
    if not rules:
        raise Unsupported(UNREWRITTEN.get(node.op, "it has no kernel"))
    if any(name and name not in source.shapes for name in node.inputs):
        return Match(node.inputs, lambda _: None)  # a node before it will be refused
    if not prod(source.shapes.get(node.output, [0])):
        raise Unsupported("its result is empty, or has no fixed shape")
    for rule in sorted(rules, key=lambda rule: -rule.priority):
        if match := rule.matcher(source, node):
            varying = (name for name in match.inputs if name not in source.constants)
            if not match.takes_integers and any(source.dtypes[n].kind in "iu" for n in varying):
                raise Unsupported("it computes on integers; cast or dequantise them first")
            return match
    raise Unsupported("this use of the operator has no kernel")


def _refusal(refused: Iterable[tuple[Node, Unsupported]]) -> InputError:
    lines = [f"  {node.op} {node.name!r}: {reason}" for node, reason in refused]
    heading = "these nodes cannot be compiled; `liteemg ops` lists what can:"
    return InputError("\n".join([heading, *lines]))
