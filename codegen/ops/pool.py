"""Pools, and reductions over any axes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..builder import Builder
from ..encoding import Array
from ..graph import Value
from ..matching import Match, Unsupported, matches
from ..source import Node, Source
from .broadcasting import activations, memory_order, with_axes
from .linear import clamp_bounds
from .pool_arithmetic import Extreme, ExtremeOfChannels, Total, TotalOfChannels, Window
from .span import Span

MOST_TAPS = 1 << 23  # their sum fits 40 bits
_REDUCTIONS = {
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "max",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "sum",
}


def _spans(node: Node, sizes: Sequence[int], counts: Sequence[int]) -> list[tuple[Span, Array]]:
    """For each spatial axis, the window, and the taps that an average counts for each output."""
    rank = len(sizes)
    found = []
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        taps, stride, dilation = (
            node.attributes.get(key, [1] * rank)[axis]
            for key in ("kernel_shape", "strides", "dilations")
        )
        span = Span(taps, stride, dilation)
        overhang = (count - 1) * stride + span.extent - size
        before, after = node.attributes.get("pads", [0] * 2 * rank)[axis::rank]
        if (auto_pad := node.attributes.get("auto_pad", "NOTSET")).startswith("SAME"):
            if dilation > 1 or overhang < 0:
                raise Unsupported("run-times differ on where auto_pad puts this window; state pads")
            before = (overhang + (auto_pad == "SAME_LOWER")) // 2
            after = overhang - before
        if before < 0 or after < 0:
            raise Unsupported("its padding is negative")
        span = replace(span, before=before, after=max(overhang - before, 0))
        indices = span.indices(size)[:count]
        inside = (indices >= 0) & (indices < size)
        if not inside.any(axis=1).all():
            raise Unsupported("one of its windows holds only padding")
        counted = indices < size + after if node.attributes.get("count_include_pad") else inside
        found.append((span, counted.sum(axis=1)))
    return found + [(Span(), np.ones(1, int))] * (2 - rank)


def _planes(source: Source, name: str) -> Array:
    """Height x width x channels, with any batch among the channels."""
    batch, channels, height, *_ = source.shapes[name]
    return source.positions(name).reshape(batch * channels, height, -1).transpose(1, 2, 0)


def _never_negative(source: Source, name: str) -> bool:
    producer = source.made_by(name, "Relu", "Clip", "Max", "Sigmoid", "Abs")
    if producer is None or producer.op in ("Sigmoid", "Abs"):
        return producer is not None
    bounds = clamp_bounds(source, producer)
    return bounds is not None and bounds[0] >= 0


def _without_padding(positions: Array, span: Span, axis: int) -> tuple[Array, Span]:
    """Positions in which elements of a window stand in for its padding, which cannot then win."""
    size = positions.shape[axis]
    if not (span.before or span.after):
        return positions, span
    if span.dilation == 1:
        indices = np.arange(-span.before, size + span.after).clip(0, size - 1)
        return positions.take(indices, axis), replace(span, before=0, after=0)
    taps = span.indices(size)
    inside = (taps >= 0) & (taps < size)
    indices = np.where(inside, taps, np.where(inside, taps, 0).max(axis=1, keepdims=True))
    return positions.take(indices.ravel(), axis), Span(span.taps, span.taps)


@matches("AveragePool", note="1-D and 2-D")
@matches("MaxPool", note="1-D and 2-D, without indices")
def match_pool(source: Source, node: Node) -> Match:
    (name,) = activations(source, node)
    sizes = source.shapes[name][2:]
    if len(sizes) > 2:
        raise Unsupported("it has more than two spatial axes")
    if any(
        source.consumers[extra] or extra in source.outputs for extra in node.outputs[1:] if extra
    ):
        raise Unsupported("its indices are used")
    spans = _spans(node, sizes, source.shapes[node.output][2:])

    def build(builder: Builder) -> None:
        (rows, row_counts), (columns, column_counts) = spans
        positions, results = _planes(source, name), _planes(source, node.output)
        divisors = np.outer(row_counts, column_counts)
        swapped = positions.swapaxes(0, 1)
        if not builder.existing(name, positions) and builder.existing(name, swapped):
            positions, results, divisors = swapped, results.swapaxes(0, 1), divisors.T
            rows, columns = columns, rows
        if node.op == "MaxPool":
            tiles = all(span == Span(span.taps, span.taps) for span in (rows, columns))
            producer = builder.sole_producer(name) if builder.existing(name, positions) else None
            if tiles and producer and producer.absorb_max_pool(rows.taps, columns.taps):
                given = producer.output.given
                builder.extend(producer, node.output, results)
                producer.output.given = given
                return
            if not _never_negative(source, name):
                positions, rows = _without_padding(positions, rows, 0)
                positions, columns = _without_padding(positions, columns, 1)
        inputs, output = [builder.operand(name, positions)], builder.result(node.output, results)
        operation = "max" if node.op == "MaxPool" else "mean"
        _add(builder, node, operation, inputs, output, Window(rows, columns), divisors)

    return Match([name], build)


def _add(
    builder: Builder,
    node: Node,
    operation: str,
    inputs: list[Value],
    output: Value,
    window: Window,
    divisors: Array,
) -> None:
    if window.taps > MOST_TAPS:
        raise Unsupported(f"it combines more than {MOST_TAPS:,} elements")
    if operation in ("max", "min"):
        extreme = ExtremeOfChannels if window.channels > 1 else Extreme
        builder.add(extreme(node.name, inputs, output, operation, window))
    else:
        total = TotalOfChannels if window.channels > 1 else Total
        builder.add(total(node.name, inputs, output, window, divisors))


def _reduced_axes(source: Source, node: Node) -> list[int]:
    rank = len(source.shapes[node.inputs[0]])
    if node.op.startswith("Global"):
        return list(range(2, rank))
    if node.input(1) and node.inputs[1] not in source.constants:
        raise Unsupported("its axes are not constant")
    axes = np.ravel(source.constants.get(node.input(1), node.attributes.get("axes", [])))
    if not axes.size and not node.attributes.get("noop_with_empty_axes"):
        return list(range(rank))
    return sorted({int(axis) % rank for axis in axes})


def _as_window(destinations: Array) -> tuple[Window, Array] | None:
    """Given the output that each stored element goes to: a window that gathers them, if any."""
    taps = []
    for axis, size in enumerate(destinations.shape):
        first = destinations.take([0], axis)
        others = tuple(other for other in range(3) if other != axis)
        alike = (destinations == first).all(axis=others)
        run = size if alike.all() else int(alike.argmin())
        kept = destinations.take(range(0, size, run), axis)
        if not np.array_equal(kept.repeat(run, axis), destinations) or (
            axis == 2 and 1 < run < size
        ):
            return None
        destinations = kept
        taps.append(run)
    if destinations.size != destinations.max() + 1:
        return None
    return Window(Span(taps[0], taps[0]), Span(taps[1], taps[1]), taps[2]), destinations


@matches(*_REDUCTIONS)
def match_reduction(source: Source, node: Node) -> Match:
    activations(source, node)
    name, axes, operation = node.inputs[0], _reduced_axes(source, node), _REDUCTIONS[node.op]
    shape = source.shapes[name]
    taps = prod(shape[axis] for axis in axes)

    def build(builder: Builder) -> None:
        if taps == 1:
            return builder.set_view(
                node.output, builder.view(name).reshape(source.shapes[node.output])
            )
        kept_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
        destinations = np.broadcast_to(source.positions(node.output).reshape(kept_shape), shape)
        positions = builder.stored(name)
        if positions is None or not _as_window(destinations.take(positions)):
            positions = _gathered(source.positions(name), memory_order(builder.view(name)), axes)
        found = _as_window(destinations.take(positions))
        assert found
        inputs, output = [builder.operand(name, positions)], builder.result(node.output, found[1])
        divisor = np.array(taps if operation == "mean" else 1)
        _add(builder, node, operation, inputs, output, found[0], divisor)

    return Match([name], build)


def _gathered(positions: Array, order: list[int], axes: list[int]) -> Array:
    """An arrangement for a reduction that keeps the channels of `order`, for a quick copy."""
    kept, reduced = ([axis for axis in order if (axis in axes) == side] for side in (False, True))
    taps = prod(positions.shape[axis] for axis in reduced)
    if order[-1] in axes:
        return with_axes(positions, kept + reduced).reshape(-1, 1, taps)
    arranged = with_axes(positions, kept[:-1] + reduced + kept[-1:])
    return arranged.reshape(-1, 1, arranged.shape[2])
