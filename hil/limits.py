"""The floors and budgets of `verify`."""

import math
from dataclasses import dataclass

from liteemg.common.errors import InputError

DEFAULT_MIN_AGREEMENT = 0.9
FEWEST_DECISIONS = 50  # among fewer, a near tie or two would break that floor


@dataclass(frozen=True)
class Limits:
    """What `passed` demands, beside exactness."""

    max_ms: float | None = None  # of the slowest run
    min_sqnr_db: float = 10.0
    min_agreement: float | None = None  # by default, a floor for labelled classifiers only

    def __post_init__(self) -> None:
        if self.max_ms is not None and not self.max_ms > 0:
            raise InputError(f"a time budget must be above 0 ms, not {self.max_ms}")
        if math.isnan(self.min_sqnr_db):
            raise InputError("the SQNR floor must be a number of decibels")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise InputError(f"the agreement floor runs from 0 to 1, not to {self.min_agreement}")
