"""Which input pixels each output pixel of a convolution reads."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..encoding import Array
from .span import Span


@dataclass(frozen=True, kw_only=True)
class Sweep(Span):
    """A filter's movement along the rows or along the columns."""

    count: int = 1  # of outputs, after pooling
    pool: int = 1  # this many neighbouring results give their largest as one output


def patches(samples: Array, rows: Sweep, columns: Sweep, padding: float) -> Array:
    """A view: samples x rows x columns x taps down x taps across x channels, before pooling."""
    margins = ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0))
    if np.any(margins):
        samples = np.pad(samples, margins, constant_values=padding)
    windows = sliding_window_view(samples, (rows.extent, columns.extent), axis=(1, 2))
    moved = windows[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    return np.moveaxis(moved, 3, -1)[:, : rows.count * rows.pool, : columns.count * columns.pool]


def by_group(patch_rows: Array, groups: int) -> Array:
    """From (... x taps down x taps across x channels) to (groups x patches x products)."""
    *_, down, across, channels = patch_rows.shape
    split = patch_rows.reshape(-1, down * across, groups, channels // groups)
    return np.moveaxis(split, 2, 0).reshape(groups, len(split), -1)
