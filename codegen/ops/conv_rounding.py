"""Round a layer's weights so that their errors cancel on the inputs that it really sees."""

from dataclasses import dataclass

import numpy as np

from ..encoding import Array
from ..graph import Operand
from .conv_geometry import Sweep, by_group, patches

PATCHES_PER_PRODUCT = 4
LEAST_PATCHES = 2048
MOST_PRODUCTS = 4608  # beyond this the covariance takes too long, and weights round to nearest
KEPT_PATCHES = 256
BLOCK = 64


@dataclass(frozen=True)
class InputStatistics:
    """For each group and product, in steps of the input from its zero."""

    mean: Array
    float_mean: Array  # of what the float model had there
    patches: Array  # groups x a few patches x products
    factor: Array | None  # lower Cholesky factor of the covariance
    error_gain: float  # the variance in a sum for each unit of variance in every weight


def measure(operand: Operand, rows: Sweep, columns: Sweep, groups: int) -> InputStatistics:
    encoding = operand.encoding
    products = rows.taps * columns.taps * operand.stored.shape[3] // groups
    if not len(operand.stored):
        zeros = np.zeros((groups, products))
        return InputStatistics(
            zeros, zeros, zeros[:, None][:, :0], None, products * (2.0**encoding.bits / 6) ** 2
        )

    def mean_patch(samples: Array) -> Array:
        seen = patches(samples.mean(axis=0, keepdims=True, dtype=np.float64), rows, columns, 0)
        return by_group(seen.mean(axis=(0, 1, 2)), groups)[:, 0]

    low, high = ((limit - encoding.zero) * encoding.scale for limit in encoding.limits)
    held = np.clip(operand.real, low.astype(np.float32), high.astype(np.float32))
    float_mean = mean_patch(held.mean(axis=0, keepdims=True, dtype=np.float64) / encoding.scale)
    mean = mean_patch(operand.stored.mean(axis=0, keepdims=True) - encoding.zero)

    seen = patches(operand.stored, rows, columns, encoding.zero)
    available = int(np.prod(seen.shape[:3]))
    count = min(available, max(PATCHES_PER_PRODUCT * min(products, MOST_PRODUCTS), LEAST_PATCHES))
    chosen = np.random.default_rng(0).choice(available, count, replace=False)
    sample = by_group(seen[np.unravel_index(chosen, seen.shape[:3])], groups).astype(np.float32)
    sample -= (mean[:, None] + encoding.zero).astype(np.float32)
    few = sample[:, :KEPT_PATCHES] + mean[:, None]
    variance = np.einsum("gnk,gnk->gk", sample, sample) / count
    if products > MOST_PRODUCTS:
        return InputStatistics(mean, float_mean, few, None, float(variance.sum(axis=1).mean()))
    covariance = sample.mT @ sample / count
    # The fewer the patches, the less their correlations are to be trusted.
    doubt = (0.003 + 0.05 * products / count) * variance.mean(axis=1, keepdims=True) + 0.1
    np.einsum("gkk->gk", covariance)[...] += doubt
    factor = np.linalg.cholesky(covariance)
    gain = float((np.einsum("gkk->gk", factor) ** 2).sum(axis=1).mean())
    return InputStatistics(mean, float_mean, few, factor, gain)


def round_weights(exact: Array, statistics: InputStatistics, limit: int) -> Array:
    """Round (groups x outputs x products), last to first; the rest make up for each error."""
    if statistics.factor is None:
        return np.asarray(np.clip(np.rint(exact), -limit, limit))
    feedback = statistics.factor / np.einsum("gkk->gk", statistics.factor)[:, None, :]
    weights = np.ascontiguousarray(exact.mT, np.float32)
    rounded, errors = np.empty_like(weights), np.zeros_like(weights)
    for end in range(weights.shape[1], 0, -BLOCK):
        start = max(end - BLOCK, 0)
        targets = weights[:, start:end] + feedback[:, end:, start:end].mT @ errors[:, end:]
        for index in reversed(range(start, end)):
            recent = feedback[:, None, index + 1 : end, index] @ errors[:, index + 1 : end]
            nearest = np.rint(targets[:, index - start] + recent[:, 0])
            rounded[:, index] = np.minimum(np.maximum(nearest, -limit), limit)
            errors[:, index] = weights[:, index] - rounded[:, index]
    return rounded.mT.astype(np.float64)
