"""Weighted sums of tensors: Add, Sub, Sum, a gain and an offset for each channel, and clamps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import ClassVar

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand, Operator
from ..kernel import Kernel, Layout
from ..matching import Match, Unsupported, matches
from ..program import Arithmetic
from ..source import Node, Source
from .broadcasting import (
    Broadcasting,
    activations,
    arrangement,
    memory_order,
    one_row,
    operand,
    require_finite,
    spread,
    with_axes,
)
from .rescale import Rescale, Rescaled, Term, fill_lanes, pack
from .walk import Loop, Steps, steps_over, walk

MOST_TERMS = 5  # one address register each


@dataclass(frozen=True)
class LaneParameters:
    rescales: tuple[Rescale, ...]
    loops: tuple[Loop, ...]
    group_bytes: int
    variant: str


def lane_kernel(
    template: str,
    variant: str,
    layouts: Sequence[Layout],
    rescales: tuple[Rescale, ...],
    *numbers: int,
    by_group: bool = False,
) -> Kernel:
    """A kernel that visits its output, the first of `layouts`, and its inputs in step."""
    lanes = rescales[0].lanes
    constants, group_bytes = pack(rescales, *numbers)
    output, *inputs = (steps_over(layout, lanes) for layout in layouts)
    loops = walk(layouts[0].shape, lanes, [output, Steps(group=group_bytes), *inputs], by_group)
    label = f"{variant}_s{max(layout.bits for layout in layouts)}"
    return Kernel(template, label, LaneParameters(rescales, loops, group_bytes, variant), constants)


@dataclass(frozen=True)
class WeightedSum(Broadcasting):
    rescale: Rescale

    def reference(self, *inputs: Array) -> Array:
        return self.rescale(*(fill_lanes(stored, self.rescale.lane_bits) for stored in inputs))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        variant = "add" if len(inputs) > 1 else "scale"
        return lane_kernel("linear", variant, [output, *inputs], (self.rescale,))


@dataclass(frozen=True)
class TwoSlopes(Arithmetic):
    zero: int  # in lanes
    rescale: Rescale

    def reference(self, *inputs: Array) -> Array:
        lanes = fill_lanes(inputs[0])
        return self.rescale(np.maximum(lanes, self.zero), np.minimum(lanes, self.zero))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        return lane_kernel("linear", "prelu", [output, *inputs], (self.rescale,), self.zero)


@dataclass(frozen=True)
class RescaledChoice(Broadcasting):
    choice: str  # "max" or "min"
    rescales: tuple[Rescale, ...]

    def reference(self, *inputs: Array) -> Array:
        first, second = (r(fill_lanes(x)) for r, x in zip(self.rescales, inputs, strict=True))
        return np.asarray((np.maximum if self.choice == "max" else np.minimum)(first, second))

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        return lane_kernel("linear", self.choice, [output, *inputs], self.rescales)


@dataclass(eq=False)
class Linear(Rescaled):
    weights: Sequence[float]

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        def terms(lane_bits: int) -> list[Term]:
            pairs = zip(inputs, self.weights, strict=True)
            return [Term.filling(lane_bits, x.encoding, weight) for x, weight in pairs]

        narrow = len(inputs) <= 2 and {output.bits, *(x.encoding.bits for x in inputs)} == {8}
        rescale, output = (narrow and self.fit_narrow(terms(8), output)) or self.fit(
            terms(16), output
        )
        return WeightedSum(one_row(self), rescale), output

    def widening_cycles(self) -> int:
        return self.output.shape.size // 2

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        ends = np.array([x.real_range for x in inputs]) * np.array(self.weights)[:, None]
        return self.rescaled_range(ends.min(axis=1).sum(), ends.max(axis=1).sum())


@dataclass(eq=False)
class Leaky(Rescaled):
    slopes: Array

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        terms = [Term.filling(16, inputs[0].encoding, slope) for slope in (1.0, self.slopes)]
        rescale, output = self.fit(terms, output)
        return TwoSlopes(terms[0].zero, rescale), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        low, high = inputs[0].real_range
        leaked = low * self.slopes
        return self.rescaled_range(np.minimum(leaked, 0), np.maximum(leaked, high))


@dataclass(eq=False)
class Choice(Rescaled):
    choice: str

    gives_channel_scales: ClassVar[bool] = False

    def absorb_affine(self, gain: Array, offset: Array) -> bool:
        return bool((gain >= 0).all()) and super().absorb_affine(gain, offset)

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        terms = [Term.filling(16, x.encoding) for x in inputs]
        for term in terms:
            _, output = self.fit([term], output)
        rescales = tuple(self.fit([term], output)[0] for term in terms)
        return RescaledChoice(one_row(self), self.choice, rescales), output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        ranges = np.array([x.real_range for x in inputs])
        return self.rescaled_range(*(np.max if self.choice == "max" else np.min)(ranges, axis=0))


def _rescale(
    builder: Builder, node: Node, name: str, positions: Array, absorb: Callable[[Operator], bool]
) -> None:
    """Offer a node to the producer of its input, or else to a new layer that only rescales."""
    producer = builder.sole_producer(name) if builder.existing(name, positions) else None
    if producer and producer.output.given is None and absorb(producer):
        builder.extend(producer, node.output, positions)
        return
    value = builder.operand(name, positions)
    layer = Linear(node.name, [value], builder.result(node.output, positions), [1.0])
    absorb(layer)
    builder.add(layer)


def _by_channel(
    builder: Builder, node: Node, name: str, constants: Sequence[Array], may_copy: bool = False
) -> tuple[Array, list[Array]] | None:
    """An arrangement of an input in which each constant is one number a channel, and those."""
    source = builder.source
    shape = source.shapes[node.output]
    if prod(source.shapes[name]) != prod(shape):
        return None
    require_finite(*constants)
    choices = [arrangement(builder, node.output, [name])]
    if may_copy or builder.stored(name) is None:
        varying = np.broadcast_shapes((1,) * len(shape), *(c.shape for c in constants))
        axes = [axis for axis, size in enumerate(varying) if size > 1]
        others = [a for a in memory_order(builder.view(name).reshape(shape)) if a not in axes]
        if len(axes) == 1:
            choices.append(with_axes(source.positions(node.output), [*others, *axes]))
        elif may_copy:
            moved = np.moveaxis(source.positions(node.output), axes, range(-len(axes), 0))
            choices.append(moved.reshape(-1, 1, prod(varying)))
    for positions in choices:
        arranged = [spread(constant, shape, positions) for constant in constants]
        if all(constant.shape[:2] == (1, 1) for constant in arranged):
            return positions, [np.full(positions.shape[2], c.ravel(), float) for c in arranged]
    return None


def affine(
    builder: Builder, node: Node, name: str, gain: Array, offset: Array, may_copy: bool = False
) -> bool:
    """Build name * gain + offset, if those broadcast to one number a channel."""
    found = _by_channel(builder, node, name, [gain, offset], may_copy)
    if found:
        positions, numbers = found
        _rescale(builder, node, name, positions, lambda layer: layer.absorb_affine(*numbers))
    return found is not None


@matches("Add", "Sub", "Neg")
@matches("Sum", "Mean", note=f"up to {MOST_TERMS} inputs")
def match_sum(source: Source, node: Node) -> Match:
    count = len(node.inputs)
    signs = {"Sub": [1.0, -1.0], "Neg": [-1.0], "Mean": [1 / count] * count}
    weights = dict.fromkeys(node.inputs, 0.0)
    for name, sign in zip(node.inputs, signs.get(node.op, [1.0] * count), strict=True):
        weights[name] += sign
    if len(weights) > MOST_TERMS:
        raise Unsupported(f"it has more than {MOST_TERMS} inputs")
    variables = activations(source, node)

    def build(builder: Builder) -> None:
        constants = (source.constants[n] * w for n, w in weights.items() if n not in variables)
        gain, offset = np.array(weights[variables[0]]), np.asarray(sum(constants))
        if len(variables) == 1 and affine(builder, node, variables[0], gain, offset):
            return
        positions = arrangement(builder, node.output, variables)
        inputs = [operand(builder, name, node.output, positions) for name in weights]
        output = builder.result(node.output, positions)
        builder.add(Linear(node.name, inputs, output, list(weights.values())))

    return Match(variables, build)


@matches("BatchNormalization", note="in inference mode")
def match_batch_norm(source: Source, node: Node) -> Match:
    name = node.inputs[0]
    if activations(source, node) != [name]:
        raise Unsupported("its statistics are not constant")
    if node.attributes.get("training_mode") or any(node.outputs[1:]):
        raise Unsupported("it is in training mode; export the model after calling eval()")
    rank = len(source.shapes[name])
    scale, bias, mean, variance = (
        constant.reshape(constant.shape + (1,) * (rank - 1 - constant.ndim)).astype(float)
        for constant in (source.constants[statistic] for statistic in node.inputs[1:])
    )
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))

    def build(builder: Builder) -> None:
        affine(builder, node, name, gain, bias - mean * gain, may_copy=True)

    return Match([name], build)


def clamp_bounds(source: Source, node: Node) -> tuple[float, float] | None:
    """The bounds, if a node is a clamp of its one input that is not constant."""
    if node.op == "Relu":
        return 0.0, inf
    if node.op == "Clip":
        ends = (node.input(1), -inf), (node.input(2), inf)
        low, high = (source.scalar(name) if name else end for name, end in ends)
        return None if low is None or high is None else (min(low, high), high)
    if node.op in ("Max", "Min") and len(node.inputs) == 2:
        for name, other in (node.inputs, node.inputs[::-1]):
            same_size = prod(source.shapes[name]) == prod(source.shapes[node.output])
            if same_size and (bound := source.scalar(other)) is not None:
                return (bound, inf) if node.op == "Max" else (-inf, bound)
    return None


@matches("Relu")
@matches("Clip", note="constant bounds")
@matches("Max", "Min", note="two inputs")
def match_clamp(source: Source, node: Node) -> Match:
    names = activations(source, node)

    def clamp(bounds: tuple[float, float], builder: Builder) -> None:
        positions = arrangement(builder, node.output, names)
        _rescale(builder, node, names[0], positions, lambda layer: layer.absorb_clamp(*bounds))

    def choose(builder: Builder) -> None:
        positions = arrangement(builder, node.output, names)
        inputs = [operand(builder, name, node.output, positions) for name in node.inputs]
        output = builder.result(node.output, positions)
        builder.add(Choice(node.name, inputs, output, node.op.lower()))

    if bounds := clamp_bounds(source, node):
        return Match(names, partial(clamp, bounds))
    if node.op == "Clip":
        raise Unsupported("its bounds are not constant")
    if len(node.inputs) != 2:
        raise Unsupported("it does not have two inputs")
    return Match(names, choose)


@matches("PRelu", note="constant slopes")
@matches("LeakyRelu")
def match_leaky(source: Source, node: Node) -> Match:
    name = node.inputs[0]
    activations(source, node)
    if node.op == "PRelu" and node.inputs[1] not in source.constants:
        raise Unsupported("its slopes are not constant")
    slopes = source.constants.get(node.input(1), np.array(node.attributes.get("alpha", 0.01)))

    def build(builder: Builder) -> None:
        found = _by_channel(builder, node, name, [slopes], may_copy=True)
        assert found
        positions, (by_channel,) = found
        value = builder.operand(name, positions)
        builder.add(Leaky(node.name, [value], builder.result(node.output, positions), by_channel))

    return Match([name], build)
