"""Recognise layer and RMS normalisation that is spelled out in arithmetic.

Exporters order the steps in many ways, so the arithmetic after the square root is multiplied out,
and must come to gain * x / deviation - gain * mean / deviation + bias.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..encoding import Array
from ..matching import Match, matches
from ..source import Node, Source
from .norm import Formula

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal")
DEEPEST = 6

# The coefficient of each product of powers of x, its mean, its deviation and its variance.
type Polynomial = dict[tuple[int, ...], Array]
ONE, X, MEAN, VARIANCE = (0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 1)
X_OVER_DEVIATION, MEAN_OVER_DEVIATION = (1, 0, -1, 0), (0, 1, -1, 0)


@dataclass(frozen=True)
class Moment:
    """The mean of the squares of a value, or of its differences from `mean`."""

    name: str
    axes: tuple[int, ...]
    mean: str | None


@matches("Add", "Sub", "Mul", "Div", priority=10)
def match_spelled_norm(source: Source, node: Node) -> Match | None:
    for root in _before(source, node.output, ("Sqrt", "Pow")):
        power = 0.5 if root.op == "Sqrt" else source.scalar(root.inputs[1])
        if power not in (0.5, -0.5):
            continue
        for variance in _before(source, root.inputs[0], ("Sub", "ReduceMean", "GlobalAveragePool")):
            moment = _moment(source, variance)
            if moment and (formula := _formula(source, node, root, power, variance, moment)):
                return formula.match(source, node, moment.axes)
    return None


def _formula(
    source: Source, node: Node, root: Node, power: float, variance: Node, moment: Moment
) -> Formula | None:
    shape = source.shapes[moment.name]
    under = _expand(source, root.inputs[0], {variance.output: VARIANCE})
    if not under or not {VARIANCE} <= set(under) <= {VARIANCE, ONE}:
        return None
    factor, epsilon = under[VARIANCE], under.get(ONE, np.zeros(()))
    if factor.size > 1 or epsilon.size > 1 or factor.item() <= 0 or epsilon.item() < 0:
        return None

    symbols = {_signal(source, moment.name): X, root.output: (0, 0, int(2 * power), 0)}
    expected = {X_OVER_DEVIATION}
    if moment.mean:
        expected.add(MEAN_OVER_DEVIATION)
        means = source.consumers[moment.name]  # an exporter may work it out twice
        symbols |= {n.output: MEAN for n in means if _mean_axes(source, n) == moment.axes}
    found = _expand(source, node.output, symbols)
    if not found or set(found) - {ONE} != expected or source.shapes[node.output] != shape:
        return None
    gain, bias = found[X_OVER_DEVIATION], found.get(ONE, np.zeros(()))
    if moment.mean and (gain + found[MEAN_OVER_DEVIATION]).any():
        return None
    per_channel = [size if axis in moment.axes else 1 for axis, size in enumerate(shape)]
    if np.broadcast_shapes(gain.shape, bias.shape, per_channel) != tuple(per_channel):
        return None  # the last nodes are another layer's
    gain, epsilon = gain / np.sqrt(factor.item()), epsilon / factor
    return Formula(moment.name, bool(moment.mean), epsilon.item(), gain, bias)


def _moment(source: Source, node: Node) -> Moment | None:
    if node.op == "Sub":  # the mean of the squares less the square of the mean
        squares = source.made_by(node.inputs[0], "ReduceMean", "GlobalAveragePool")
        moment = _moment(source, squares) if squares else None
        mean = _squared(source, node.inputs[1])
        if not moment or moment.mean or not mean:
            return None
        return _about(source, moment.name, mean, moment.axes)
    axes, base = _mean_axes(source, node), _squared(source, node.inputs[0])
    if not axes or not base:
        return None
    difference = None if source.rectified(base) else source.made_by(base, "Sub")
    centred = difference and _about(source, difference.inputs[0], difference.inputs[1], axes)
    return centred or Moment(base, axes, None)


def _about(source: Source, name: str, mean: str, axes: tuple[int, ...]) -> Moment | None:
    """The variance of a value, if `mean` is its mean."""
    node = source.made_by(mean, "ReduceMean", "GlobalAveragePool")
    if not node or _mean_axes(source, node) != axes:
        return None
    same = _signal(source, node.inputs[0]) == _signal(source, name)
    return Moment(node.inputs[0], axes, node.output) if same else None


def _mean_axes(source: Source, node: Node) -> tuple[int, ...] | None:
    """The axes that a mean runs over and keeps."""
    if node.op not in ("ReduceMean", "GlobalAveragePool") or not node.attributes.get("keepdims", 1):
        return None
    rank = len(source.shapes[node.inputs[0]])
    if node.op == "GlobalAveragePool":
        return tuple(range(2, rank))
    axes = node.attributes.get("axes", source.constants.get(node.input(1), ()))
    return tuple(sorted(int(axis) % rank for axis in axes))


def _squared(source: Source, name: str) -> str | None:
    node = source.made_by(name, "Mul", "Pow")
    if node is None:
        return None
    first, second = (_signal(source, operand) for operand in node.inputs)
    square = first == second if node.op == "Mul" else source.scalar(node.inputs[1]) == 2
    return node.inputs[0] if square else None


def _origin(source: Source, name: str) -> str:
    """The value before any QDQ pair."""
    while node := source.made_by(name, "QuantizeLinear", "DequantizeLinear"):
        name = node.inputs[0]
    return name


def _signal(source: Source, name: str) -> str:
    """Likewise, but for a pair that may stand for a ReLU, its integers."""
    while node := source.made_by(name, "QuantizeLinear", "DequantizeLinear"):
        if source.rectified(name):
            return node.inputs[0]
        name = node.inputs[0]
    return name


def _before(
    source: Source, name: str, ops: tuple[str, ...], depth: int = DEEPEST
) -> Iterator[Node]:
    """The nodes of these types that lead to a value through plain arithmetic."""
    node = source.made_by(name, *ops, *ARITHMETIC)
    if node and node.op in ops:
        yield node
    elif node and depth:
        for operand in dict.fromkeys(node.inputs):
            yield from _before(source, operand, ops, depth - 1)


def _expand(
    source: Source, name: str, symbols: Mapping[str, tuple[int, ...]], depth: int = DEEPEST
) -> Polynomial | None:
    if name in source.constants:
        return {ONE: source.constants[name].astype(np.float64)}
    if symbols.get(_signal(source, name)) == X:
        return {X: np.ones(())}
    if (symbol := symbols.get(_origin(source, name))) and symbol != X:
        return {symbol: np.ones(())}
    node = source.made_by(name, *ARITHMETIC)
    if not node or not depth:
        return None
    operands = [_expand(source, operand, symbols, depth - 1) for operand in node.inputs]
    first, last = operands[0], operands[-1]
    if not first or not last:
        return None
    if source.rectified(name) and any(powers[0] or powers[1] for powers in (*first, *last)):
        return None
    if node.op in ("Sub", "Neg"):
        last = {powers: -factor for powers, factor in last.items()}
    elif node.op in ("Div", "Reciprocal"):
        if len(last) > 1 or not all(factor.all() for factor in last.values()):
            return None
        last = {tuple(-p for p in powers): 1 / factor for powers, factor in last.items()}
    if len(operands) == 1:
        return last
    terms = [*first.items(), *last.items()]
    if node.op in ("Mul", "Div"):
        terms = [(tuple(np.add(p, q)), a * b) for p, a in first.items() for q, b in last.items()]
    total: Polynomial = {}
    for powers, factor in terms:
        total[powers] = np.asarray(total.get(powers, 0) + factor)
    return total
