"""The main figures of a report or a comparison, in words, for terminal and page alike."""

import shlex
from collections.abc import Iterator
from dataclasses import astuple
from math import isnan
from typing import TYPE_CHECKING

from liteemg.codegen.build import Manifest
from liteemg.common.wording import counted, short_name

from .metrics import EXACT_DB
from .report import Report

if TYPE_CHECKING:
    from .compare import Comparison


def size(count: int) -> str:
    return f"{count / 1024:,.1f} KB" if count >= 1024 else f"{count:,.0f} B"


def decibels(value: float | None) -> str:
    if value is None or isnan(value):
        return "none"
    return "exact" if value >= EXACT_DB else f"{value:.1f} dB"


def percent(share: float, digits: int = 1) -> str:
    if 0 < share < (least := 10.0 ** (-2 - digits)):
        return f"<{least:.{digits}%}"
    return "none" if isnan(share) else f"{share:.{digits}%}"


def about(manifest: Manifest) -> str:
    cores = "one core" if manifest.cores == 1 else "two cores"
    return f"{manifest.name} {manifest.digest}, for {manifest.board.name} on {cores}"


def conclusion(comparison: Comparison) -> str:
    """What quantising cost, by the best measure that the labels allow."""
    inputs = counted(comparison.count, "input")
    if found := comparison.classification:
        change, low, high = (100 * each for each in astuple(found.difference))
        return (
            f"INT8 is right on {found.int8.accuracy:.2%} and float on {found.float.accuracy:.2%} "
            f"of {inputs}: {change:+.2f} points "
            f"(95% interval {low:+.2f} to {high:+.2f})"
        )
    if fitted := comparison.regression:
        change, low, high = astuple(fitted.difference)
        return (
            f"The mean absolute error is {fitted.int8.mae:.4g} in INT8 and {fitted.float.mae:.4g} "
            f"in float on {inputs}: {change:+.2g} (95% interval {low:+.2g} to {high:+.2g})"
        )
    if comparison.sqnr_db is None:
        return f"INT8 agrees with float on {comparison.top1_agreement:.2%} on {inputs}"
    return f"The SQNR of INT8 against float is {decibels(comparison.sqnr_db)} on {inputs}"


def score_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """Each measure against the labels, in float and in INT8."""
    if found := comparison.classification:
        both = found.float, found.int8
        return [
            ("accuracy", *(percent(each.accuracy, 2) for each in both)),
            ("macro-F1", *(f"{each.macro_f1:.4f}" for each in both)),
        ]
    if fitted := comparison.regression:
        names = "mean absolute error", "RMS error", "largest error", "R squared"
        rows = zip(names, astuple(fitted.float), astuple(fitted.int8), strict=True)
        return [(name, f"{real:.4g}", f"{integer:.4g}") for name, real, integer in rows]
    return []


def culprit(comparison: Comparison) -> str | None:
    layer = comparison.by_layer.costliest if comparison.by_layer else None
    if layer is None or not layer.share > 0:
        return None
    name = short_name(layer.name)
    text = f"The costliest layer is {name!r}, with {layer.share:.0%} of the noise at the output"
    return f"{text}; --wide {shlex.quote(name)} gives it 16 bits" if layer.can_widen else text


def verdict(report: Report) -> str:
    if failed := [check.name for check in report.checks if not check.passed]:
        return f"FAILED on {report.target}: {counted(len(failed), 'check')} ({', '.join(failed)})"
    latency = f", {report.latency_ms:,.3f} ms ({report.timing})" if report.latency_ms else ""
    return f"PASSED on {report.target}: bit-exact{latency}"


def facts(report: Report) -> Iterator[tuple[str, str]]:
    yield "build", about(report.build.manifest)
    inputs = f"{report.count:,} run on {report.target}"
    if report.evaluated_count > report.count and report.bit_exact:
        inputs += f"; all {report.evaluated_count:,} in the integer reference, for the accuracy"
    yield "inputs", inputs
    if report.latency_ms:
        latency = f"{report.latency_ms:,.3f} ms, {report.timing}: {report.cycles:,} cycles"
        rate = f", {report.macs_per_cycle:.2f} MAC/cycle" if report.macs else ""
        yield "latency", f"{latency}{rate} (median of {report.timed_count}, from cold caches)"
    if report.latency_ms and report.predicted_ms:
        change = report.latency_ms / report.predicted_ms - 1
        yield (
            "predicted",
            f"{report.predicted_ms:,.3f} ms, simulated; the board is at {change:+.1%}",
        )
    if report.streaming_latency_ms:
        latency = f"{report.streaming_latency_ms:,.3f} ms from a hop's last sample to its decision"
        yield "streamed", f"{latency}; {report.hop_work_ms:,.3f} ms of work in a hop, at most"
    pytorch = f", {report.reference_ms:,.3f} ms in the reference" if report.reference_ms else ""
    yield "float", f"{report.float_ms:,.3f} ms in onnxruntime{pytorch}, measured on this host"
    memory = {"SRAM": report.sram_bytes, "PSRAM": report.psram_bytes, "flash": report.flash_bytes}
    yield "memory", ", ".join(f"{size(count)} of {kind}" for kind, count in memory.items())
    buffers = {"SRAM": report.io_sram_bytes, "PSRAM": report.io_psram_bytes}
    places = [f"{size(count)} in {kind}" for kind, count in buffers.items() if count]
    yield "buffers", f"the caller's inputs and outputs add {' and '.join(places)}"
    if report.accuracy_float is not None and report.bit_exact:
        accuracy = f"{report.accuracy_int8:.2%} in INT8, {report.accuracy_float:.2%} in float"
        yield "accuracy", f"{accuracy}; top-1 agrees on {report.top1_agreement:.2%}"
