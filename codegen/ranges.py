"""Choose the range of real numbers that a tensor's integers cover."""

from dataclasses import replace

import numpy as np

from .calibrate import Observed
from .encoding import Array, Encoding

CANDIDATES = 24
LOUD_SHARE, MOST_TRUST, ENOUGH_EVIDENCE = 0.2, 0.7, 200
FEW_SAMPLES_HEADROOM = 2.0  # n samples get this over n more range than they needed
WIDE_HEADROOM = 2.0  # 16 bits can spare one for inputs larger than calibration saw
WIDE_MOST_SPIKE = 32.0  # times the 8-bit range


def choose_encoding(observed: Observed, bits: int, per_channel: bool, method: str) -> Encoding:
    spread = _channel_spread(observed) if per_channel else np.array(1.0)
    lows, highs = np.minimum(observed.lows / spread, 0), np.maximum(observed.highs / spread, 0)
    low, high = float(lows.min()), float(highs.max())
    if method == "robust":
        if per_channel not in observed.usual_ranges:
            # A cell's extreme stands for some of its other elements too.
            cell = observed.kept[0].size / lows[0].size
            weights = np.broadcast_to(spread**2, lows.shape[1:]).ravel()
            weights = weights / weights.sum() / np.sqrt(cell)
            observed.usual_ranges[per_channel] = _least_error_range(lows, highs, weights)
        usual = observed.usual_ranges[per_channel]
        if bits == 8:
            low, high = usual[0] * _headroom(-lows), usual[1] * _headroom(highs)
        else:
            most = WIDE_MOST_SPIKE * (usual[1] - usual[0])
            low, high = max(low * WIDE_HEADROOM, -most), min(high * WIDE_HEADROOM, most)
    encoding = Encoding.spanning(low, high, bits)
    return replace(encoding, scale=np.asarray(encoding.scale * spread, np.float64))


def rounding_noise(observed: Observed, encoding: Encoding) -> float:
    """The power of rounding errors, as a share of a typical sample's power."""
    active = observed.power[observed.power > 0]
    return float(np.mean(encoding.scale**2) / 12 / np.median(active)) if active.size else 0.0


def noise_on_variation(observed: Observed, encoding: Encoding) -> float:
    """The same, as a share of what differs between samples: an offset carries no information."""
    variance = float(observed.kept.var(axis=0, dtype=np.float64).mean())
    return float(np.mean(encoding.scale**2) / 12 / variance) if variance else 0.0


def _channel_spread(observed: Observed) -> Array:
    """Each channel's range, relative to the others'.

    Quiet channels are drawn towards the loud ones, since calibration has seen little of them, and
    since their consumer's weights would otherwise round to nothing.
    """
    sizes = np.maximum(-observed.lows, observed.highs).max(axis=1)
    size = np.quantile(sizes, 0.97, axis=0, method="higher").astype(np.float64)
    confidence = min(_evidence(observed) / ENOUGH_EVIDENCE, 1)
    loud = np.quantile(size, 1 - LOUD_SHARE * confidence) or size.max() or 1.0
    relative = np.maximum(size / loud, 1e-4)
    trust = MOST_TRUST * confidence**0.5
    return np.asarray(np.maximum(relative, relative**trust))


def _headroom(extremes: Array) -> float:
    """None is needed at a bound that several samples met exactly, such as a pixel's 255."""
    peaks = extremes.max(axis=(1, 2))
    return 1.0 if (peaks == peaks.max()).sum() > 1 else 1 + FEW_SAMPLES_HEADROOM / len(peaks)


def _evidence(observed: Observed) -> float:
    """Roughly how many independent numbers each channel has shown."""
    return float(len(observed.highs) * (observed.kept[0].size / observed.highs.shape[2]) ** 0.5)


def _least_error_range(lows: Array, highs: Array, weights: Array) -> tuple[float, float]:
    """Minimise the mean over samples of the RMS error, which one wild sample cannot dominate."""
    (bottoms, below), (tops, above) = (_clipping(side, weights) for side in (-lows, highs))
    rounding = ((bottoms[:, None] + tops) / 255) ** 2 / 12
    squares = rounding[..., None] + below[:, None]
    squares += above
    error = np.sqrt(squares, out=squares).mean(axis=-1)
    bottom, top = np.unravel_index(error.argmin(), error.shape)
    return -float(bottoms[bottom]), float(tops[top])


def _clipping(extremes: Array, weights: Array) -> tuple[Array, Array]:
    """Bounds to try, and each sample's mean squared error from clipping at each of them."""
    cells = extremes.reshape(len(extremes), -1).astype(np.float32)
    peaks = cells.max(axis=1)
    if not peaks.any():
        return np.zeros(1), np.zeros((1, len(cells)))
    # A few samples say little about the next one, so they are not clipped.
    least = np.median(peaks[peaks > 0]) if len(cells) >= 16 else peaks.max()
    bounds = np.unique(
        [
            *np.geomspace(least, peaks.max(), CANDIDATES // 2),
            *np.quantile(peaks[peaks >= least], np.linspace(0, 1, CANDIDATES // 2)),
        ]
    )
    errors = [np.maximum(cells - np.float32(bound), 0) ** 2 @ weights for bound in bounds]
    return bounds.astype(np.float64), np.array(errors)
