"""A convolution or a matrix product in real numbers, and how it is quantised."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..encoding import Array, Encoding
from ..graph import Operand
from .clamped import Clamped
from .conv_arithmetic import IntegerConvolution
from .conv_geometry import Sweep
from .conv_rounding import InputStatistics, measure, round_weights
from .conv_scaling import Needs, Scaling, by_multipliers, choose_scaling, weight_limit
from .conv_walk import least_shift

FETCH_CYCLES_PER_WEIGHT = 2.7


@dataclass(eq=False)
class Convolution(Clamped):
    weights: Array  # outputs x taps down x taps across x inputs of one group
    bias: Array
    rows: Sweep
    columns: Sweep
    groups: int = 1
    weight_steps: Array | None = None  # for each output, if the file holds the weights quantised
    weight_bits: int = 8

    takes_channel_scales = True
    gives_channel_scales = True

    @property
    def _pixels(self) -> int:
        return self.rows.count * self.rows.pool * self.columns.count * self.columns.pool

    def weight_count(self) -> int:
        return self.weights.size

    def use_weight_bits(self, bits: int) -> None:
        if bits < self.weight_bits:
            self.weight_bits, self.weight_steps = bits, None

    def widening_cycles(self) -> int:
        return round(self.weights.size * max(self._pixels / 16, FETCH_CYCLES_PER_WEIGHT))

    def signature(self) -> Hashable:
        numbers = self.weights.tobytes(), self.bias.tobytes(), self.bounds
        return self.weights.shape, self.rows, self.columns, self.groups, numbers

    def absorb_affine(self, gain: Array, offset: Array) -> bool:
        pooled = self.rows.pool * self.columns.pool > 1
        if self.is_clamped or (pooled and (gain < 0).any()):
            return False
        gain = np.broadcast_to(gain, self.bias.shape)
        self.weights = self.weights * gain[:, None, None, None]
        self.bias = self.bias * gain + offset
        if self.weight_steps is not None:
            self.weight_steps = self.weight_steps * np.abs(gain)
        return True

    def absorb_max_pool(self, rows: int, columns: int) -> bool:
        self.rows, self.columns = (
            replace(sweep, count=sweep.count // pool, pool=sweep.pool * pool)
            for sweep, pool in ((self.rows, rows), (self.columns, columns))
        )
        return True

    def output_range(self, inputs: Sequence[Encoding]) -> tuple[float, float]:
        weights = self.weights.reshape(len(self.bias), -1)
        ends = [weights * bound for bound in inputs[0].real_range]
        low, high = (pick(*ends).sum(axis=1) + self.bias for pick in (np.minimum, np.maximum))
        return self.clamped_range(low, high)

    def quantise(
        self, inputs: Sequence[Operand], output: Encoding
    ) -> tuple[IntegerConvolution, Encoding]:
        source = inputs[0].encoding
        if output.scale.ndim and self.needs_one_scale:
            output = Encoding.spanning(*self.clamped_range(*output.real_range), output.bits)
        outputs, per_group = len(self.bias), self.weights.shape[3]
        input_scales = np.broadcast_to(source.scale, self.groups * per_group).reshape(
            self.groups, -1
        )
        folded = self.weights * input_scales.repeat(outputs // self.groups, axis=0)[:, None, None]
        exact = folded.reshape(outputs, -1) / output.scale.reshape(-1, 1)
        as_given = (
            self.weight_steps is not None
            and self.weight_steps.any()
            and (source.bits, output.bits, source.scale.ndim) == (8, 8, 0)
        )
        unseen = Operand(source, inputs[0].stored[:0], inputs[0].real[:0])
        statistics = measure(
            unseen if as_given else inputs[0], self.rows, self.columns, self.groups
        )

        limit = 128 if as_given else weight_limit(source.bits, self.weight_bits, exact.shape[1])
        needs = Needs(
            limit=limit,
            weights=exact,
            importance=self._importance(exact, statistics, output),
            error_gain=statistics.error_gain,
            pixels=self._pixels,
            input_bits=source.bits,
            output_bits=output.bits,
            per_channel=bool(output.scale.ndim),
        )
        needed_shift = 0
        while True:
            if as_given:
                gains = self.weight_steps * source.scale / output.scale
                scaling = by_multipliers(gains, statistics.error_gain, needed_shift)
            else:
                scaling = choose_scaling(needs, needed_shift)
            encoding = replace(output, scale=np.asarray(output.scale * scaling.coarsening))
            weights, bias = self._integers(exact, statistics, scaling, limit, source, encoding)
            if source.bits == 16 or scaling.shift >= (needed_shift := least_shift(weights, bias)):
                break

        low, high = (encoding.quantise(bound) for bound in self._bounds(output, encoding))
        arithmetic = IntegerConvolution(
            weights=weights.reshape(self.weights.shape),
            bias=bias,
            groups=self.groups,
            rows=self.rows,
            columns=self.columns,
            input_zero=source.zero,
            shift=scaling.shift,
            multipliers=scaling.multipliers,
            multiplier_shift=scaling.multiplier_shift,
            low=int(low.min()),
            high=int(high.max()),
            bits=encoding.bits,
        )
        return arithmetic, encoding

    def _importance(self, exact: Array, statistics: InputStatistics, output: Encoding) -> Array:
        """Rounding hardly matters in a channel that is nearly always clamped, or is very small."""
        grouped = exact.reshape(self.groups, -1, exact.shape[1])
        sums = (grouped @ statistics.patches.mT).reshape(len(exact), -1)
        real = sums * output.scale.reshape(-1, 1) + self.bias[:, None]
        active = ((real > self.bounds[0]) & (real < self.bounds[1])).sum(axis=1)
        if not active.any():
            return np.full(len(exact), 1 / len(exact))
        scales = np.broadcast_to(output.scale, len(exact))
        importance = active * np.minimum(scales / np.average(scales, weights=active), 1)
        return np.asarray(importance / importance.sum())

    def _bounds(self, proposed: Encoding, used: Encoding) -> tuple[float, float]:
        if not self.output.given or used.equals(proposed):
            return self.bounds
        return self.clamped_range(*proposed.real_range)

    def _integers(
        self,
        exact: Array,
        statistics: InputStatistics,
        scaling: Scaling,
        limit: int,
        source: Encoding,
        output: Encoding,
    ) -> tuple[Array, Array]:
        """The weights, and a bias that also cancels their mean error."""
        wanted = exact / (scaling.gains * scaling.coarsening)[:, None]
        wanted = wanted.reshape(self.groups, -1, exact.shape[1])
        rounded = np.minimum(round_weights(wanted, statistics, limit), source.limits[1])
        drift = wanted @ statistics.float_mean[..., None] - rounded @ statistics.mean[..., None]
        weights = rounded.reshape(exact.shape)
        offset = (self.bias / output.scale + output.zero + 0.5) / scaling.gains
        bias = offset + drift.ravel() - source.zero * weights.sum(axis=1) + scaling.mean_loss
        # A bias beyond this saturates the output whatever the input.
        most = (
            np.abs(weights).sum(axis=1) * -source.limits[0] + (4 - output.limits[0]) / scaling.gains
        )
        return weights.astype(source.dtype), np.floor(np.clip(bias, -most, most) + 1e-6).astype(
            np.int64
        )
