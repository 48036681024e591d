"""Recognise attention: ONNX's own operator, and the nodes that exporters write instead."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..builder import Builder
from ..encoding import Array
from ..matching import Match, Unsupported, matches
from ..nest import unravel
from ..source import Node, Source
from .attention import Attention, AttentionWithInputMask
from .matrices import place, stacked, stored_order
from .rowwise import require_short

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
# A mask this large wipes out a float32 score. A query with no other key has no meaningful result.
WIPING = 1e6
# A score that is set this low, such as a scaled -10,000, is taken to hide its key.
HIDING = -400
MOST_MASKS = 3


@dataclass(frozen=True)
class Part:
    """Elements of an ONNX value, by their flat indices."""

    name: str
    positions: Array

    def through(self, source: Source, node: Node, name: str) -> Part:
        """The same elements, in an input of the node that moves or broadcasts them here."""
        moved, shape = source.positions(name), source.shapes[node.output]
        if node.op == "Transpose":
            moved = moved.transpose(node.attributes.get("perm"))
        elif node.op not in RESHAPES:
            moved = np.broadcast_to(moved, shape)
        return Part(name, moved.take(self.positions))


@dataclass(frozen=True)
class Form:
    """Every array is heads x lines x width."""

    query: Part
    key: Part
    value: Part
    scale: float
    constant_mask: Array | None = None
    input_mask: Part | None = None

    def match(self, source: Source, node: Node, positions: Array) -> Match:
        require_short(max(self.key.positions.shape[1:]))
        parts = [part for part in (self.query, self.key, self.value, self.input_mask) if part]

        def build(builder: Builder) -> None:
            # Tokens may come in any order, so they keep the one that they are stored in.
            queries, keys = (stored_order(builder, p.name, p.positions) for p in parts[:2])
            orders = (queries, keys, keys)
            arranged = [p.positions[:, order] for p, order in zip(parts[:3], orders, strict=True)]
            mask = self.constant_mask
            if mask is not None:
                mask = _shrunk(mask[:, queries][:, :, keys], (0, 1))
                mask = mask - mask.max(-1, keepdims=True)
            if self.input_mask:
                arranged.append(_shrunk(self.input_mask.positions[:, queries][:, :, keys], (1,)))
            placed = (place(builder, p.name, at) for p, at in zip(parts, arranged, strict=True))
            values, stacks = zip(*placed, strict=True)
            output = builder.result(node.output, positions[:, queries])
            kind = AttentionWithInputMask if self.input_mask else Attention
            builder.add(kind(node.name, list(values), output, stacks, self.scale, mask))

        return Match([part.name for part in parts if part.name not in source.constants], build)

    def plus(self, mask: Array) -> Form:
        before = 0.0 if self.constant_mask is None else self.constant_mask
        return replace(self, constant_mask=mask.astype(np.float64) + before)

    @property
    def blinds_a_query(self) -> bool:
        mask = self.constant_mask
        return mask is not None and not (np.abs(mask.max(-1)) < WIPING).all()


def _shrunk(array: Array, axes: tuple[int, ...]) -> Array:
    """Without the repeats along these axes."""
    for axis in axes:
        if (array == array.take([0], axis)).all():
            array = array.take([0], axis)
    return array


@matches("Attention", note="no soft cap or cache; a mask of booleans must be constant")
def match_attention(source: Source, node: Node) -> Match:
    options = node.attributes
    if options.get("softcap") or any(node.inputs[4:]) or any(node.outputs[1:]):
        raise Unsupported("it has a soft cap, a cache or further outputs")

    def by_head(name: str, heads: str) -> Array:
        positions = source.positions(name)
        if positions.ndim == 3:
            return positions.reshape(*positions.shape[:2], options[heads], -1).swapaxes(1, 2)
        return positions

    query = by_head(node.inputs[0], "q_num_heads")
    batch, (queries, width) = query.shape[:2], query.shape[2:]
    key, value = (by_head(name, "kv_num_heads") for name in node.inputs[1:3])
    arrays = (query, *(a.repeat(batch[1] // a.shape[1], axis=1) for a in (key, value)))
    parts = [Part(name, stacked(a, batch)) for name, a in zip(node.inputs, arrays, strict=False)]
    form = Form(parts[0], parts[1], parts[2], options.get("scale", 1 / math.sqrt(width)))

    def spread(mask: Array) -> Array:
        if mask.shape[-1] != key.shape[2]:
            raise Unsupported("its mask is shorter than its keys")
        return stacked(np.broadcast_to(mask, (*batch, queries, key.shape[2])), batch)

    ahead = np.arange(key.shape[2]) - np.arange(queries)[:, None]
    left, right = (options.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if options.get("is_causal") else right
    hidden = (left >= 0) & (ahead < -left) | (right >= 0) & (ahead > right)
    if hidden.any():
        form = form.plus(spread(np.where(hidden, -np.inf, 0)))
    if (mask := node.input(3)) in source.constants:
        values = source.constants[mask]
        form = form.plus(spread(np.where(values, 0, -np.inf) if values.dtype == bool else values))
    elif mask and source.dtypes[mask].kind != "f":
        raise Unsupported("its mask of booleans is not constant")
    elif mask:
        form = replace(form, input_mask=Part(mask, spread(source.positions(mask))))
    if form.blinds_a_query:
        raise Unsupported("its mask hides every key from a query")
    return form.match(source, node, stacked(by_head(node.output, "q_num_heads"), batch))


@matches("MatMul", priority=10)
def match_spelled_attention(source: Source, node: Node) -> Match | None:
    if any(len(source.shapes[name]) < 2 for name in node.inputs):
        return None
    if node.inputs[1] in source.constants or node.inputs[0] in source.constants:
        return None
    batch = source.shapes[node.output][:-2]
    weights, value = (Part(name, stacked(source.positions(name), batch)) for name in node.inputs)
    scores = _before_softmax(source, weights)
    form = _scores(source, scores, value) if scores else None
    if not form or form.blinds_a_query:
        return None
    return form.match(source, node, stacked(source.positions(node.output), batch))


def _unmoved(source: Source, part: Part, signed: bool = True) -> Part:
    while node := source.made_by(part.name, "Transpose", *RESHAPES):
        if signed and source.rectified(part.name):
            break
        part = part.through(source, node, node.inputs[0])
    return part


def _before_softmax(source: Source, weights: Part) -> Part | None:
    """The scores, if each line of the weights is the softmax of a line of them."""
    weights = _unmoved(source, weights, signed=False)
    # PyTorch gives zeros where a mask hides every key, which finite masks never do.
    if guard := source.made_by(weights.name, "Where"):
        test = source.made_by(guard.inputs[0], "IsNaN")
        if not test or test.inputs[0] != guard.inputs[2]:
            return None
        weights = weights.through(source, guard, guard.inputs[2])
    node = source.made_by(weights.name, "Softmax")
    if not node:
        return None
    positions, axis = source.positions(node.output), node.attributes.get("axis", -1)
    lines = np.broadcast_to(positions.take([0], axis), positions.shape)
    found = lines.take(weights.positions)
    whole = found.shape[-1] == positions.shape[axis] and (found == found[..., :1]).all()
    distinct = np.diff(np.sort(weights.positions)).all()
    return Part(node.inputs[0], weights.positions) if whole and distinct else None


def _scores(
    source: Source, scores: Part, value: Part, scale: float = 1.0, masks: int = 0
) -> Form | None:
    """Read scores as a product, with any scales and masks after it. `scale` comes after them."""
    scores, factor = _unscaled(source, scores)
    scores, scale = _unmoved(source, scores), scale * factor
    node = source.made_by(scores.name, "MatMul", "Add", "Where")
    if not node or masks > MOST_MASKS or source.rectified(scores.name):
        return None
    if node.op == "MatMul":
        return _product(source, node, scores.positions, value, scale)
    parts = [scores.through(source, node, name) for name in node.inputs]
    return (_added if node.op == "Add" else _chosen)(source, parts, value, scale, masks + 1)


def _added(source: Source, parts: list[Part], value: Part, scale: float, masks: int) -> Form | None:
    for scores, mask in (parts, parts[::-1]):
        if form := _scores(source, scores, value, scale, masks):
            if mask.name in source.constants:
                return form.plus(source.constants[mask.name].take(mask.positions) * scale)
            return None if form.input_mask or scale != 1 else replace(form, input_mask=mask)
    return None


def _chosen(
    source: Source, parts: list[Part], value: Part, scale: float, masks: int
) -> Form | None:
    condition, *choices = parts
    if condition.name not in source.constants:
        return None
    true = source.constants[condition.name].take(condition.positions)
    for kept, (scores, fill) in ((true, choices), (~true, choices[::-1])):
        hides = (source.scalar(fill.name) or 0) * scale < HIDING
        if hides and (form := _scores(source, scores, value, scale, masks)):
            return form.plus(np.where(kept, 0, -np.inf))
    return None


def _product(
    source: Source, node: Node, positions: Array, value: Part, scale: float
) -> Form | None:
    """Q and K, if either side of the product goes with the lines and the other with the keys."""
    if any(len(source.shapes[name]) < 2 for name in node.inputs):
        return None
    *batch, rows, columns = source.shapes[node.output]
    left, right = (stacked(source.positions(name), tuple(batch)) for name in node.inputs)
    matrix, row, column = unravel(positions, (len(left), rows, columns))
    if (matrix != matrix[:, :1, :1]).any():
        return None
    sides = [(node.inputs[0], left, row), (node.inputs[1], right.swapaxes(1, 2), column)]
    for (q_name, queries, q_at), (k_name, keys, k_at) in (sides, sides[::-1]):
        if (q_at == q_at[:, :, :1]).all() and (k_at == k_at[:, :1]).all():
            query, first = _unscaled(source, Part(q_name, queries[matrix[:, 0, :1], q_at[:, :, 0]]))
            key, second = _unscaled(source, Part(k_name, keys[matrix[:, 0, :1], k_at[:, 0]]))
            return Form(query, key, value, scale * first * second)
    return None


def _unscaled(source: Source, part: Part) -> tuple[Part, float]:
    """The elements before they were multiplied by a number, and that number."""
    earlier = _unmoved(source, part)
    node = source.made_by(earlier.name, "Mul", "Div")
    if node and not source.rectified(earlier.name):
        for name, other in [node.inputs, node.inputs[::-1]][: 1 + (node.op == "Mul")]:
            number = source.scalar(other)
            if number and math.isfinite(number):
                part, scale = _unscaled(source, earlier.through(source, node, name))
                return part, scale * (number if node.op == "Mul" else 1 / number)
    return part, 1.0
