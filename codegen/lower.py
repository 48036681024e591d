"""Lower and fuse: from ONNX nodes to operators."""

from collections import Counter
from collections.abc import Iterable

from liteemg.common.errors import InputError

from . import ops
from .builder import Builder
from .graph import Graph
from .matching import RULES, Match, Unsupported
from .ops.from_float import FromFloat
from .source import Node, Source


def lower(source: Source) -> Graph:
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
            readers.update(match.inputs)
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
        except Unsupported as reason:
            raise _refusal([(node, reason)]) from None
    outputs = [builder.copy(name, flat[name], packed=True) for name in source.outputs]
    for value, floats in builder.floats.items():
        if any(value in operator.inputs for operator in builder.operators):
            builder.operators.insert(0, FromFloat(value.name, [floats], value))
    return Graph(builder.operators, [builder.floats.get(v, v) for v in inputs], outputs)


def _match(source: Source, node: Node) -> Match:
    if any(name and name not in source.shapes for name in (*node.inputs, *node.outputs)):
        raise Unsupported("its shapes are not known before it runs")
    rules = [rule for rule in RULES if node.op in rule.ops]
    for rule in sorted(rules, key=lambda rule: -rule.priority):
        if match := rule.matcher(source, node):
            return match
    raise Unsupported("this use of the operator has no kernel" if rules else "it has no kernel")


def _refusal(refused: Iterable[tuple[Node, Unsupported]]) -> InputError:
    lines = [f"  {node.op} {node.name!r}: {reason}" for node, reason in refused]
    heading = "these nodes cannot be compiled; `liteemg ops` lists what can:"
    return InputError("\n".join([heading, *lines]))
