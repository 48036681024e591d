"""What turns a regression into a failure: budgets, floors, a baseline, and a board's settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from liteemg.codegen.boards import Board
from liteemg.codegen.project import Settings, planned_settings
from liteemg.common.documents import require_format
from liteemg.common.errors import InputError

from . import metrics
from .evaluation import Outputs
from .limits import Limits
from .report import FORMAT_VERSION, Check, Report

MOST_ACCURACY_DROP = 0.005  # from the baseline

_MEMORIES = {"flash": "flash", "sram": "SRAM", "psram": "PSRAM"}
_SETTINGS = Settings._make(
    [
        "the CPU's MHz",
        "the data cache's bytes",
        "the data cache's line",
        "the instruction cache's bytes",
        "the flash's MHz",
        "the flash's data lines",
        "the PSRAM's MHz",
        "the PSRAM's data lines",
    ]
)


class Baseline(BaseModel, allow_inf_nan=False):
    """The part of an earlier --json file that a run is held to."""

    format: int
    bit_exact: Literal[True]
    timing: str
    latency_ms: float | None
    streaming_latency_ms: float | None = None
    gate_latency_ms: float | None = None
    flash_bytes: int
    sram_bytes: int
    psram_bytes: int
    evaluated_count: int
    accuracy_int8: float | None = None


def load_baseline(path: Path) -> Baseline:
    try:
        baseline = Baseline.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError, UnicodeError, ValidationError:
        raise InputError(
            f"{path} is no baseline; make one with `hil verify --json` on a bit-exact build"
        ) from None
    require_format({"format": baseline.format}, FORMAT_VERSION, path)
    return baseline


def settings_check(found: Settings, board: Board) -> Check:
    differences = [
        f"{what}: {actual:,}, and the plan has {planned:,}"
        for what, actual, planned in zip(_SETTINGS, found, planned_settings(board), strict=True)
        if planned and actual != planned
    ]
    if not differences:
        return Check("settings", True, f"the clocks and caches are those of {board.name}")
    cure = "mend project/sdkconfig.defaults, or compile for a --board that has these settings"
    return Check("settings", False, "; ".join([*differences, cure]))


def budget_checks(report: Report, limits: Limits, baseline: Baseline | None) -> Iterator[Check]:
    if limits.measured:
        detail = f"the timing on {report.target} is {report.timing}, and must be a board's"
        yield Check("measured", report.timing == "measured", detail)
    for key, memory in _MEMORIES.items():
        if (budget := getattr(limits, f"max_{key}_kb")) is not None:
            used = getattr(report, f"{key}_bytes") / 1024
            detail = f"it takes {used:,.1f} KB of {memory}; the budget is {budget:,g} KB"
            yield Check(key, used <= budget, detail)
    if baseline and report.bit_exact:  # or its figures rest on a part of the run
        yield from _baseline_checks(report, baseline, limits.max_growth)


def accuracy_checks(output: Outputs, truth: metrics.Truth, limits: Limits) -> Iterator[Check]:
    if limits.min_accuracy is None and limits.min_class_accuracy is None:
        return
    if truth.classes is None:
        yield Check("accuracy", False, truth.problem or "the labels `y` are not classes")
        return
    right = metrics.decisions(output, output.int8) == truth.classes
    if (floor := limits.min_accuracy) is not None:
        detail = f"INT8 is right on {right.mean():.2%}; the floor is {floor:.2%}"
        yield Check("accuracy", bool(right.mean() >= floor), detail)
    if (floor := limits.min_class_accuracy) is not None:
        for label in np.unique(truth.classes):
            own = right[truth.classes == label]
            detail = f"INT8 is right on {own.mean():.2%} of {own.size:,}; the floor is {floor:.2%}"
            yield Check(f"accuracy of class {label}", bool(own.mean() >= floor), detail)


def _baseline_checks(report: Report, baseline: Baseline, growth: float) -> Iterator[Check]:
    def grown(name: str, key: str, unit: str) -> Check:
        now, before = getattr(report, key), getattr(baseline, key)
        if now is None:
            return Check(f"baseline {name}", False, f"the baseline has {key}, and this run none")
        detail = f"{now:,.7g} {unit}, and {before:,.7g} in the baseline; it may grow {growth:.1%}"
        return Check(f"baseline {name}", now <= before * (1 + growth), detail)

    if report.timing != baseline.timing:
        detail = f"this timing is {report.timing} and the baseline's {baseline.timing}"
        yield Check("baseline latency", False, f"{detail}; keep a baseline for each kind of target")
    elif baseline.latency_ms:
        yield grown("latency", "latency_ms", "ms")
        if baseline.streaming_latency_ms:
            yield grown("streaming", "streaming_latency_ms", "ms")
        if baseline.gate_latency_ms:
            yield grown("gate", "gate_latency_ms", "ms")
    for key in _MEMORIES:
        yield grown(key, f"{key}_bytes", "bytes")
    if baseline.accuracy_int8 is not None:
        yield _accuracy_drop(report, baseline.accuracy_int8, baseline.evaluated_count)


def _accuracy_drop(report: Report, before: float, count: int) -> Check:
    now = report.accuracy_int8
    if now is None or report.evaluated_count != count:
        detail = f"the baseline rests on {count:,} labelled inputs; give the same ones"
        return Check("baseline accuracy", False, detail)
    detail = f"{now:.2%}, and {before:.2%} in the baseline; it may drop {MOST_ACCURACY_DROP:.1%}"
    return Check("baseline accuracy", round(before - now, 9) <= MOST_ACCURACY_DROP, detail)
