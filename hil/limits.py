"""The floors and budgets of `verify`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from liteemg.common.errors import InputError

DEFAULT_MIN_AGREEMENT = 0.9
FEWEST_DECISIONS = 50  # among fewer, a near tie or two would break that floor


@dataclass(frozen=True)
class Limits:
    """What `passed` demands, beside exactness."""

    max_ms: float | None = None  # of the slowest run
    min_sqnr_db: float = 10.0
    min_agreement: float | None = None  # by default, a floor for labelled classifiers only
    max_flash_kb: float | None = None
    max_sram_kb: float | None = None
    max_psram_kb: float | None = None
    min_accuracy: float | None = None
    min_class_accuracy: float | None = None
    baseline: Path | None = None  # an earlier report's JSON
    max_growth: float = 0.02  # of time and memory, from the baseline
    measured: bool = False  # whether the timing must be a board's

    def of_each_model(self) -> Limits:
        """Without those that apply to a whole build, which may hold several models."""
        any_size = replace(self, max_flash_kb=None, max_sram_kb=None, max_psram_kb=None)
        return replace(any_size, baseline=None, measured=False)

    def __post_init__(self) -> None:
        if self.max_ms is not None and not self.max_ms > 0:
            raise InputError(f"a time budget must be above 0 ms, not {self.max_ms}")
        if math.isnan(self.min_sqnr_db):
            raise InputError("the SQNR floor must be a number of decibels")
        for floor in (self.min_agreement, self.min_accuracy, self.min_class_accuracy):
            if floor is not None and not 0 <= floor <= 1:
                raise InputError(
                    f"a floor of agreement or accuracy runs from 0 to 1, not to {floor}"
                )
        for most in (self.max_flash_kb, self.max_sram_kb, self.max_psram_kb, self.max_growth):
            if most is not None and not most >= 0:
                raise InputError(f"a budget of memory or growth is 0 or more, not {most}")
