"""Recognise a value as a function of an STFT, whatever order its nodes come in.

Each node after the STFT either moves elements, which is followed by running it on labels, or is
folded into one formula:

    clip(gain * log(mix(root(base + re^2 + im^2)) + added) + offset, low, high)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..encoding import Array
from ..evaluate import evaluate
from ..matching import Unsupported
from ..source import Node, Source

MOST_SAMPLES = 8192  # in a frame
_MOST_NODES = 32  # after the STFT

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
SELECTIONS = ("Gather", "Slice", "Split", "Transpose")


class Grid(NamedTuple):
    """The signals, frames and columns that a value has, and where each element is in it."""

    signals: Array
    frames: Array
    columns: Array
    positions: Array


@dataclass(frozen=True, eq=False)
class Spectrum:
    stft: Node
    labels: Array  # for each element, its flat index in `extent`
    extent: tuple[int, int, int]  # signals, frames, columns
    # Until they are summed, a column is the real or imaginary part of a bin, or its square.
    form: Literal["parts", "squares", "power"] = "parts"
    base: float = 0.0
    root: bool = False
    matrix: Array | None = None  # bins x columns
    added: float = 0.0
    log: bool = False
    gain: float = 1.0
    offset: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    @property
    def clipped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    @property
    def positive(self) -> bool:
        return self.form == "power" and not self.log and self.gain > 0 and self.offset >= 0

    def grid(self) -> Grid | None:
        """None unless the value has the same columns of evenly spaced frames of each signal."""
        labels = self.labels.ravel()
        axes = np.unravel_index(labels, self.extent)
        signals, frames, columns = (np.flatnonzero(np.bincount(axis)) for axis in axes)
        shape = len(signals), len(frames), len(columns)
        whole = 0 < labels.size == math.prod(shape) and np.bincount(labels).max() == 1
        if self.form == "squares" or not whole or np.diff(frames, 2).any():
            return None
        return Grid(signals, frames, columns, labels.argsort().astype(np.int32).reshape(shape))


def describe(source: Source, name: str, depth: int = 0) -> Spectrum | None:
    """The formula for a value, if it has one."""
    node = source.producers.get(name)
    if node is None or depth > _MOST_NODES or name not in source.shapes:
        return None
    if node.op == "STFT":
        return _transformed(source, node)
    varying = list(dict.fromkeys(n for n in node.inputs if n and n not in source.constants))
    if node.op not in _STEPS or len(varying) > 1 + (node.op == "Add"):
        return None
    if (
        node.op not in ("Add", "MatMul", "Max", "Min", "Mul", "Sub")
        and node.inputs[0] != varying[0]
    ):
        return None
    inner = describe(source, varying[0], depth + 1)
    # A logarithm quantises well, so one with several readers is computed once, for them all.
    if inner is None or (inner.log and is_shared(source, varying[0])):
        return None
    if len(varying) == 2:
        other = describe(source, varying[1], depth + 1) if inner.form == "squares" else None
        found = other and _pair_sum(inner, other)
    else:
        found = _STEPS[node.op](source, node, name, inner)
    if found is None or found.labels.size != math.prod(source.shapes[name]):
        return None
    if not (found.gain and math.isfinite(found.gain + found.offset + found.base + found.added)):
        return None
    return replace(found, labels=found.labels.reshape(source.shapes[name]))


def is_shared(source: Source, name: str) -> bool:
    return len(source.consumers.get(name, ())) + (name in source.outputs) > 1


def window_and_hop(source: Source, stft: Node) -> tuple[Array, int]:
    signal, hop, window, length = map(stft.input, range(4))
    if any(name and name not in source.constants for name in (hop, window, length)):
        raise Unsupported("its window, frame length and frame step must be constant")
    if source.shapes[signal][-1] != 1:
        raise Unsupported("its signal is complex")
    if not window and not length:
        raise Unsupported("it has neither a window nor a frame length")
    size = source.constants[window].size if window else source.constants[length].item()
    if size > MOST_SAMPLES:
        raise Unsupported(f"its frames have {size} samples, and the most is {MOST_SAMPLES}")
    weights = source.constants[window].ravel() if window else np.ones(size)
    if not np.isfinite(weights).all():
        raise Unsupported("its window is not finite")
    return weights.astype(np.float32), int(source.constants[hop].item())


def _transformed(source: Source, stft: Node) -> Spectrum | None:
    try:
        window_and_hop(source, stft)
    except Unsupported:
        return None  # for the STFT's own rule to report
    signals, frames, bins, _ = source.shapes[stft.output]
    return Spectrum(stft, source.positions(stft.output), (signals, frames, 2 * bins))


def _reshaped(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    return inner


def _selected(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    inputs = {each: source.constants[each] for each in node.inputs[1:] if each}
    results = evaluate(node.proto, source.opset, {**inputs, node.inputs[0]: inner.labels})
    return replace(inner, labels=results[name])


def _scalar_operand(source: Source, node: Node) -> float | None:
    constants = [name for name in node.inputs if name in source.constants]
    return source.scalar(constants[0]) if len(constants) == 1 else None


def _affine(inner: Spectrum, gain: float, offset: float) -> Spectrum:
    low, high = sorted(bound * gain + offset for bound in (inner.low, inner.high))
    offset += inner.offset * gain
    return replace(inner, gain=inner.gain * gain, offset=offset, low=low, high=high)


def _arithmetic(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    if node.op == "Neg":
        return _affine(inner, -1, 0)
    if node.op == "Mul" and node.inputs[0] == node.inputs[1]:
        return _squared(inner)
    if (number := _scalar_operand(source, node)) is None:
        return None
    if node.op == "Mul":
        return _affine(inner, number, 0)
    if node.op == "Div":
        return _affine(inner, 1 / number, 0) if number else None
    if node.op == "Sub" and node.inputs[0] in source.constants:
        return _affine(inner, -1, number)
    return _affine(inner, 1, number if node.op == "Add" else -number)


def _clipped(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    low: float | None = -math.inf
    high: float | None = math.inf
    if node.op == "Clip":
        low = source.scalar(node.input(1)) if node.input(1) else low
        high = source.scalar(node.input(2)) if node.input(2) else high
    elif node.op == "Min":
        high = _scalar_operand(source, node)
    else:
        low = 0.0 if node.op == "Relu" else _scalar_operand(source, node)
    if low is None or high is None or not low <= high:
        return None
    bounds = (min(max(bound, low), high) for bound in (inner.low, inner.high))
    return replace(inner, low=next(bounds), high=next(bounds))


def _without_offset(inner: Spectrum) -> Spectrum:
    """The same value, with its offset moved inside the gain."""
    floor = inner.offset / inner.gain
    if inner.root or inner.matrix is not None:
        return replace(inner, added=inner.added + floor, offset=0.0)
    return replace(inner, base=inner.base + floor, offset=0.0)


def _bounds_through(inner: Spectrum, rising: Callable[[float], float]) -> Spectrum | None:
    if inner.high <= 0:
        return None
    low = rising(inner.low) if inner.low > 0 else -math.inf
    return replace(inner, low=low, high=rising(inner.high))


def _squared(inner: Spectrum) -> Spectrum | None:
    if inner.offset:
        return None
    gain = inner.gain * inner.gain
    if inner.form == "parts" and not inner.clipped:
        return replace(inner, form="squares", gain=gain)
    if inner.positive and inner.root and inner.matrix is None:
        return _bounds_through(replace(inner, root=False, gain=gain), lambda bound: bound * bound)
    return None


def _rooted(inner: Spectrum) -> Spectrum | None:
    if not inner.positive or inner.root or inner.matrix is not None:
        return None
    found = replace(_without_offset(inner), root=True, gain=math.sqrt(inner.gain))
    return _bounds_through(found, math.sqrt)


def _raised(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    exponent = 0.5 if node.op == "Sqrt" else source.scalar(node.inputs[1])
    if exponent == 1:
        return inner
    return _squared(inner) if exponent == 2 else _rooted(inner) if exponent == 0.5 else None


def _absolute(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    return inner if inner.positive and inner.high >= 0 else None


def _logarithm(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    if not inner.positive:
        return None
    found = replace(_without_offset(inner), log=True, gain=1.0, offset=math.log(inner.gain))
    if found.root and found.matrix is None and not found.added:
        found = replace(found, root=False, gain=0.5)
    return _bounds_through(found, math.log)


def _pair_sum(one: Spectrum, other: Spectrum) -> Spectrum | None:
    """The power, if the two hold the squares of the two parts of the same bins."""
    alike = one.stft is other.stft and one.gain == other.gain
    if not alike or one.labels.shape != other.labels.shape or one.clipped or other.clipped:
        return None
    if not one.form == other.form == "squares" or (one.labels ^ other.labels != 1).any():
        return None
    signals, frames, columns = one.extent
    found = replace(one, labels=one.labels // 2, extent=(signals, frames, columns // 2))
    return replace(found, form="power", offset=one.offset + other.offset)


def _reduced(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    given = source.constants[node.inputs[1]] if node.input(1) else node.attributes.get("axes", [])
    squares = inner if node.op in ("ReduceMean", "ReduceSum") else _squared(inner)
    if squares is None or len(given) != 1 or inner.labels.shape[given[0]] != 2:
        return None
    found = _pair_sum(*(replace(squares, labels=inner.labels.take(i, given[0])) for i in (0, 1)))
    if found and node.op == "ReduceMean":
        return _affine(found, 0.5, 0)
    return _rooted(found) if found and node.op == "ReduceL2" else found


def _mixed(source: Source, node: Node, name: str, inner: Spectrum) -> Spectrum | None:
    """A product, on either side, with a matrix that sums bins into bands."""
    on_left = node.inputs[0] in source.constants
    weights, labels = source.constants.get(node.inputs[0 if on_left else 1]), inner.labels
    if weights is None or labels.ndim < 2 or weights.ndim < 2 or math.prod(weights.shape[:-2]) > 1:
        return None
    if not inner.positive or inner.clipped or inner.matrix is not None:
        return None
    # Negative weights belong to a layer of the network, which has a faster kernel of its own.
    if (inner.root and inner.offset) or not (np.isfinite(weights) & (weights >= 0)).all():
        return None
    if on_left:
        weights, labels = weights.swapaxes(-1, -2), labels.swapaxes(-1, -2)
    signals, frames, bins = inner.extent
    rows, columns = np.divmod(labels, bins)
    used = columns.reshape(-1, labels.shape[-1])[0]
    if (rows != rows[..., :1]).any() or (columns != used).any():
        return None
    if (bands := weights.shape[-1]) > MOST_SAMPLES:
        return None
    matrix = np.zeros((bins, bands), np.float32)
    np.add.at(matrix, used, weights.reshape(-1, bands))
    labels = rows[..., :1] * bands + np.arange(bands)
    found = replace(_without_offset(inner), matrix=matrix, extent=(signals, frames, bands))
    return replace(found, labels=labels.swapaxes(-1, -2) if on_left else labels)


_STEPS: dict[str, Callable[[Source, Node, str, Spectrum], Spectrum | None]] = {
    **dict.fromkeys(RESHAPES, _reshaped),
    **dict.fromkeys(SELECTIONS, _selected),
    **dict.fromkeys(("Add", "Div", "Mul", "Neg", "Sub"), _arithmetic),
    **dict.fromkeys(("Clip", "Max", "Min", "Relu"), _clipped),
    **dict.fromkeys(("Pow", "Sqrt"), _raised),
    **dict.fromkeys(("ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"), _reduced),
    "Abs": _absolute,
    "Log": _logarithm,
    "MatMul": _mixed,
}
FOLLOWED_OPS = tuple(_STEPS)
