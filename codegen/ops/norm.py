"""Layer, RMS, instance and group normalisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import Operand
from ..kernel import Kernel, Layout
from ..matching import Match, Unsupported, matches
from ..program import Arithmetic
from ..source import Node, Source
from . import rowwise
from .clamped import Clamped
from .rowwise import HIGHEST, LOWEST, high_scale, saturate

MOST_EPSILON = 2**51
# In 128ths, a parabola a - x (b - c x) that is within 3% of 1 / sqrt(x) from 1/4 to 1.
ROOT_SEED = (342, 421, 210)


@dataclass(frozen=True)
class Formula:
    """gain * (x - mean) / sqrt(variance + epsilon) + bias, where the mean is 0 unless `centred`."""

    name: str  # of x
    centred: bool
    epsilon: float
    gain: Array  # both broadcast against x
    bias: Array

    def match(self, source: Source, node: Node, axes: Sequence[int], groups: int = 0) -> Match:
        """The statistics run over `axes`, or over each of so many equal parts of them."""
        shape = source.shapes[self.name]
        length = math.prod(shape[axis] for axis in axes) // (groups or 1)
        rowwise.require_short(length)

        def build(builder: Builder) -> None:
            positions = builder.pixels(self.name, axes)
            if groups:
                positions = positions.reshape(-1, 1, length)
            affine = np.stack([np.broadcast_to(a, shape).take(positions) for a in terms])
            if (affine == affine[:, :1, :1]).all():
                affine = affine[:, :1, :1]
            inputs = [builder.operand(self.name, positions)]
            output = builder.result(node.output, positions)
            builder.add(Norm(node.name, inputs, output, self.centred, self.epsilon, *affine))

        # A lone element equals its mean, so only the bias is left.
        terms = (self.gain * float(length > 1 or not self.centred), self.bias * np.float64(1))
        return Match([self.name], build)


def _formula(source: Source, node: Node) -> Formula:
    if any(name and name not in source.constants for name in node.inputs[1:]):
        raise Unsupported("its scale or bias is not constant")
    if any(name in source.outputs or name in source.consumers for name in node.outputs[1:] if name):
        raise Unsupported("its mean or deviation is read")
    gain, bias = (source.constants.get(node.input(index), np.zeros(())) for index in (1, 2))
    epsilon = node.attributes.get("epsilon", 1e-5)
    return Formula(node.inputs[0], node.op != "RMSNormalization", epsilon, gain, bias)


@matches("LayerNormalization", "RMSNormalization", note="constant scale and bias; also spelled out")
def match_layer_norm(source: Source, node: Node) -> Match:
    rank = len(source.shapes[node.output])
    axes = range(node.attributes.get("axis", -1) % rank, rank)
    return _formula(source, node).match(source, node, axes)


@matches("InstanceNormalization", "GroupNormalization", note="constant scale and bias")
def match_group_norm(source: Source, node: Node) -> Match:
    formula, shape = _formula(source, node), source.shapes[node.output]
    # Before opset 21 a GroupNormalization has a scale for each group, not for each channel.
    gain, bias = (
        terms.repeat(shape[1] // terms.size).reshape(-1, *[1] * (len(shape) - 2))
        for terms in (formula.gain, formula.bias)
    )
    groups = node.attributes.get("num_groups", shape[1])
    return replace(formula, gain=gain, bias=bias).match(source, node, range(1, len(shape)), groups)


def inverse_root(leading: Array) -> Array:
    """Just under 2**30 / sqrt(leading), for 2**30 <= leading < 2**32, by two of Newton's steps."""
    x = leading.astype(np.uint64)
    a, b, c = (coefficient << 23 for coefficient in ROOT_SEED)
    inverse = a - (x * (b - (x * c >> 32)) >> 32)
    for _ in range(2):
        inverse = inverse * ((3 << 28) - ((x * inverse >> 32) * inverse >> 32)) >> 32 << 3
    return np.asarray(inverse >> 16, np.int64)


@dataclass(frozen=True)
class IntegerNorm(Arithmetic):
    centre: int | None  # None for each row's mean
    epsilon: int  # added to the sum of squares
    precision: int  # a normalised lane is 2**precision * (x - centre) / sqrt(that sum)
    gain: Array  # 1 x 1 x channels, or the output's shape
    bias: Array
    unit: int  # the bias's multiplier
    shift: int
    low: int
    high: int
    bits: int

    def reference(self, *inputs: Array) -> Array:
        lanes, length = rowwise.high(inputs[0]), inputs[0].shape[-1]
        mean = (lanes.sum(-1, keepdims=True) + length // 2) // length
        lanes -= mean if self.centre is None else self.centre
        energy = np.einsum("...c,...c", lanes, lanes)[..., None] + self.epsilon
        pairs = (rowwise.bit_length(energy) + 1) // 2
        inverse = inverse_root(np.ldexp(energy, 32 - 2 * pairs).astype(np.int64))
        normal = saturate(lanes * inverse, 14 + pairs - self.precision)
        scaled = saturate(normal * self.gain + self.bias.astype(np.int64) * self.unit, self.shift)
        return rowwise.narrow(scaled.clip(self.low, self.high), self.bits)

    @property
    def clamps(self) -> bool:
        spare = 16 - self.bits
        return (self.low >> spare, self.high >> spare) != (LOWEST >> spare, HIGHEST >> spare)

    def kernel(self, inputs: Sequence[Layout], output: Layout) -> Kernel:
        numbers = {
            "centre": self.centre or 0,
            "epsilon_low": self.epsilon % 2**32,
            "epsilon_high": self.epsilon >> 32,
            **{f"seed_{name}": seed << 23 for name, seed in zip("abc", ROOT_SEED, strict=True)},
            **rowwise.fields_of(self, "precision", "unit", "shift", "low", "high"),
        }
        tables = {
            "used": rowwise.last_vector(output.shape.channels, inputs[0].bits, -1, 0),
            "affine": np.concatenate([rowwise.padded(self.gain), rowwise.padded(self.bias)], -1),
        }
        label = f"{'layer' if self.centre is None else 'rms'}_norm_s{inputs[0].bits}"
        return rowwise.row_kernel("norm", label, self, numbers, tables, {})


@dataclass(eq=False)
class Norm(Clamped):
    centred: bool
    epsilon: float
    gain: Array
    bias: Array

    gives_channel_scales: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        if self.needs_one_scale:
            output = replace(output, scale=np.asarray(output.scale.max()))
        encoding, length = inputs[0].encoding, self.output.shape.channels
        wanted = length * self.epsilon / float(high_scale(encoding)) ** 2
        epsilon = min(max(round(wanted), 1), MOST_EPSILON)
        gain = self.gain * math.sqrt(length * MOST_EPSILON / max(wanted, MOST_EPSILON))
        gain = gain / high_scale(output)
        bias = self.bias / high_scale(output) + rowwise.high_zero(output)

        # Past 15 bits the normalised lanes may saturate, but only where every output does too.
        with np.errstate(divide="ignore"):
            reach = ((np.abs(bias) - LOWEST) / np.abs(gain))[gain != 0].max(initial=2.0**-30)
        finest = 14 + (epsilon.bit_length() + 1) // 2
        precision = min(15 + max(math.floor(-math.log2(reach)), 0), finest)
        gain = gain / 2**precision
        bias = bias + gain / 2  # makes up for their being rounded down

        largest_bias = max(np.abs(bias).max(), 1.0)
        _, shift = rowwise.fixed_point(max(np.abs(gain).max(), largest_bias / HIGHEST))
        unit = min(math.ceil(largest_bias * 2**shift / HIGHEST), HIGHEST)
        terms = (np.rint(a * 2**shift).clip(-HIGHEST, HIGHEST) for a in (gain, bias / unit))
        gain, bias = (a.astype(np.int16) for a in terms)
        low, high = (int(rowwise.high(output.quantise(bound)).max()) for bound in self.bounds)
        centre = None if self.centred else encoding.zero << 8
        arithmetic = IntegerNorm(
            centre, epsilon, precision, gain, bias, unit, shift, low, high, output.bits
        )
        return arithmetic, output

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        swing = np.abs(self.gain) * math.sqrt(self.output.shape.channels)
        return self.clamped_range(self.bias - swing, self.bias + swing)

    def absorb_affine(self, gain: Array, offset: Array) -> bool:
        if self.is_clamped:
            return False
        self.gain, self.bias = self.gain * gain, self.bias * gain + offset
        return True
