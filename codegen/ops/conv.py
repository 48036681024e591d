"""Conv, ConvTranspose, and Gemm and MatMul with constant weights: all one operator."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..builder import Builder
from ..encoding import Array
from ..graph import ZERO
from ..matching import Match, Unsupported, matches
from ..source import Node, Source
from .conv_geometry import Sweep
from .conv_operator import Convolution

LONG_AXIS = 4  # times the other
MOST_PACKED_CHANNELS = 8  # more fill a vector well enough


@dataclass(frozen=True)
class _Filters:
    weights: Array  # outputs x inputs of one group x taps along each axis
    bias: Array
    steps: Array | None


@matches("Conv", "ConvTranspose", note="1-D and 2-D; any stride, dilation, padding or groups")
def match_convolution(source: Source, node: Node) -> Match:
    name, groups = node.inputs[0], node.attributes.get("group", 1)
    transposed = node.op == "ConvTranspose"

    def outputs_first(weights: Array) -> Array:
        if not transposed:
            return weights
        grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        return np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, weights.ndim)))

    filters = _filters(source, node, outputs_first)
    sweeps = _sweeps(source, node, filters.weights.shape[2:])
    # The batch is one more axis, which the filter does not reach across.
    sweeps.append(Sweep(count=source.shapes[name][0]))
    sizes = [*source.shapes[name][2:], source.shapes[name][0]]
    moving = [
        axis
        for axis, sweep in enumerate(sweeps)
        if (sizes[axis], sweep.count, sweep.taps) != (1, 1, 1) or sweep.before
    ]
    if len(moving) > 2:
        raise Unsupported("it runs along more than two axes, counting a batch of several")
    sweeps.append(Sweep())
    axes = sorted(range(len(sweeps)), key=lambda axis: axis not in moving)

    def plane(array: Array) -> Array:
        """From batch x channels x space to rows x columns x channels."""
        ordered = np.moveaxis(array, (0, 1), (-2, -1))[..., None, :].transpose(*axes, -1)
        return ordered.reshape(*ordered.shape[:2], -1)

    def build(builder: Builder) -> None:
        positions, results = plane(source.positions(name)), plane(source.positions(node.output))
        weights = np.stack([plane(each[None]) for each in filters.weights])
        pair = [sweeps[axis] for axis in axes[:2]]
        for axis, sweep in enumerate(pair):
            if transposed:
                positions, sweep = _interleave_zeros(positions, axis, sweep)
            positions, pair[axis] = _trim_padding(builder.view(name), positions, axis, sweep)
        turned = positions.swapaxes(0, 1)
        # Rows are what strips, cores and streams divide, so a copy makes a long axis the rows.
        is_long = positions.shape[1] >= LONG_AXIS * positions.shape[0]
        if not builder.existing(name, positions) and (is_long or builder.existing(name, turned)):
            positions, results, weights = turned, results.swapaxes(0, 1), weights.swapaxes(1, 2)
            pair.reverse()
        packed = groups == 1 and positions.shape[2] <= MOST_PACKED_CHANNELS
        inputs = [builder.operand(name, positions, packed)]
        output = builder.result(node.output, results)
        builder.add(
            Convolution(
                node.name,
                inputs,
                output,
                weights,
                filters.bias,
                pair[0],
                pair[1],
                groups,
                filters.steps,
            )
        )

    return Match([name], build)


@matches("Gemm", "MatMul", priority=1)
def match_matrix_product(source: Source, node: Node) -> Match | None:
    name, shape = node.inputs[0], source.shapes[node.inputs[1]]
    if node.inputs[1] not in source.constants or np.prod(shape[:-2]) != 1:
        return None
    attributes = node.attributes

    def outputs_first(weights: Array) -> Array:
        matrix = weights.reshape(shape[-2:] if len(shape) > 1 else (-1, 1))
        return matrix if attributes.get("transB") else matrix.T

    filters = _filters(source, node, outputs_first)
    alpha = attributes.get("alpha", 1.0)
    weights, bias = filters.weights * alpha, filters.bias * attributes.get("beta", 1.0)
    steps = None if filters.steps is None else filters.steps * abs(alpha)
    outputs, depth = weights.shape

    def build(builder: Builder) -> None:
        stored = builder.stored(name)
        if stored is not None and stored.size == depth:
            # A flattened tensor stays as it is, and the weights follow its order.
            positions, filled, rows = stored, weights[:, stored], np.zeros((1, 1, 1), np.int32)
            sweeps = [Sweep(taps=taps) for taps in stored.shape[:2]]
        else:
            positions = builder.pixels(name, (0 if attributes.get("transA") else -1,))
            filled = weights[:, None, None]
            rows = positions[..., :1] if attributes.get("transA") else positions[..., :1] // depth
            sweeps = [Sweep(count=count) for count in positions.shape[:2]]
        inputs = [builder.operand(name, positions)]
        output = builder.result(node.output, rows * outputs + np.arange(outputs, dtype=np.int32))
        builder.add(
            Convolution(node.name, inputs, output, filled, bias, sweeps[0], sweeps[1], 1, steps)
        )

    return Match([name], build)


def _filters(source: Source, node: Node, outputs_first: Callable[[Array], Array]) -> _Filters:
    if any(name and name not in source.constants for name in node.inputs[1:]):
        raise Unsupported("its weights or its bias are not constant")
    held = source.constants[node.inputs[1]]
    weights = outputs_first(held.astype(np.float64))
    bias = source.constants[node.inputs[2]] if node.input(2) else np.zeros(1)
    bias = np.broadcast_to(bias, (*bias.shape[:-1], len(weights))).reshape(-1, len(weights))
    if (bias != bias[0]).any():
        raise Unsupported("its bias differs from row to row")
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise Unsupported("its weights hold a NaN or an infinity")

    steps = None
    if node.inputs[1] in source.constant_steps:
        everywhere = np.broadcast_to(source.constant_steps[node.inputs[1]], held.shape)
        each = np.abs(outputs_first(everywhere)).reshape(len(weights), -1).astype(np.float64)
        counts = np.rint(weights.reshape(each.shape) / np.where(each, each, 1))
        if (each == each[:, :1]).all() and counts.min() >= -128 and counts.max() <= 127:
            steps = each[:, 0]
    return _Filters(weights, bias[0].astype(np.float64), steps)


def _sweeps(source: Source, node: Node, taps: tuple[int, ...]) -> list[Sweep]:
    """Each spatial axis, with the padding before it. A transposed one keeps its stride for now."""
    attributes, rank = node.attributes, len(taps)
    automatic = attributes.get("auto_pad", "NOTSET")
    sweeps = []
    for axis in range(rank):
        size, count = source.shapes[node.inputs[0]][2 + axis], source.shapes[node.output][2 + axis]
        stride, dilation = (
            attributes.get(key, [1] * rank)[axis] for key in ("strides", "dilations")
        )
        sweep = Sweep(taps[axis], stride, dilation, count=count)
        before = attributes.get("pads", [0] * rank)[axis]
        if automatic.startswith("SAME") or "output_shape" in attributes:
            total = (count - 1) * stride + sweep.extent - size
            if node.op == "ConvTranspose":
                extra = attributes.get("output_padding", [0] * rank)[axis]
                total = (size - 1) * stride + extra + sweep.extent - count
            before = (max(total, 0) + (automatic != "SAME_UPPER")) // 2
        sweeps.append(replace(sweep, before=before))
    return sweeps


def _interleave_zeros(positions: Array, axis: int, sweep: Sweep) -> tuple[Array, Sweep]:
    """A transposed convolution is a plain one over an input with zeros between its pixels."""
    given = np.moveaxis(positions, axis, 0)
    spaced = np.full(((len(given) - 1) * sweep.stride + 1, *given.shape[1:]), ZERO, np.int32)
    spaced[:: sweep.stride] = given
    before = sweep.extent - 1 - sweep.before
    kept = np.moveaxis(spaced[max(-before, 0) :], 0, axis)
    return kept, replace(sweep, stride=1, before=max(before, 0))


def _trim_padding(view: Array, positions: Array, axis: int, sweep: Sweep) -> tuple[Array, Sweep]:
    """Take over the zeros that a Pad put round the input, and work out the padding after it."""
    is_data = (positions != ZERO) & (view.take(positions) != ZERO)
    used = np.flatnonzero(np.moveaxis(is_data, axis, 0).any(axis=(1, 2)))
    first, last = (int(used[0]), int(used[-1])) if used.size else (0, 0)
    before = sweep.before + first
    after = (sweep.count - 1) * sweep.stride + sweep.extent - before - (last + 1 - first)
    trimmed = positions.take(range(first, last + 1), axis)
    return trimmed, replace(sweep, before=before, after=max(after, 0))
