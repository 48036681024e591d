"""An operator that takes over any clamp that follows it."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from liteemg.common.errors import InputError

from ..encoding import Array, Encoding
from ..graph import Operator


@dataclass(eq=False, kw_only=True)
class Clamped(Operator):
    bounds: tuple[float, float] = (-inf, inf)

    @property
    def is_clamped(self) -> bool:
        return self.bounds != (-inf, inf)

    @property
    def needs_one_scale(self) -> bool:
        """A bound other than 0 is one integer only if all channels have one scale."""
        return bool(set(self.bounds) - {-inf, 0.0, inf})

    def absorb_clamp(self, low: float, high: float) -> bool:
        least, most = (min(max(bound, low), high) for bound in self.bounds)
        self.bounds = least, most
        return True

    def clamped_range(self, low: Array | float, high: Array | float) -> tuple[float, float]:
        least, most = np.clip([np.min(low), np.max(high)], *self.bounds)
        return float(least), float(most)

    def stored_bounds(self, output: Encoding) -> tuple[Array, Array]:
        channels = self.output.shape.channels
        low, high = (np.full(channels, output.quantise(bound), np.int32) for bound in self.bounds)
        return low, high

    def coarser(self, output: Encoding) -> Encoding:
        """For an output so much finer than the inputs that no multiplier reaches it."""
        if self.output.given is not None or not np.isfinite(output.scale).all():
            raise InputError(
                f"the output scale of {self.name!r} is too fine for its inputs; "
                "check the model's scales, or compile its float form"
            )
        return replace(output, scale=output.scale * 2)
