"""A window's movement along one axis, as pools and convolutions both make it."""

from dataclasses import dataclass

import numpy as np

from ..encoding import Array
from ..kernel import Halo, Reach


@dataclass(frozen=True)
class Span:
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the padding that it reads
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def indices(self, size: int) -> Array:
        """Outputs x taps. An index outside the input is padding."""
        starts = np.arange(-self.before, size + self.after - self.extent + 1, self.stride)
        return np.add.outer(starts, np.arange(self.taps) * self.dilation)


def reach(rows: Span, columns: Span, pool: int = 1) -> Reach:
    """`pool` neighbouring windows make one row of output."""
    halo = Halo(rows.before, rows.after, columns.before, columns.after)
    return Reach(rows.stride * pool, (pool - 1) * rows.stride + rows.extent, halo)
