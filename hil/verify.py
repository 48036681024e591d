"""Prove on a target that a build is right, and find how long it takes."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import count as counting
from itertools import takewhile
from pathlib import Path

import numpy as np

from liteemg.codegen.build import Build, Manifest
from liteemg.codegen.encoding import Array
from liteemg.codegen.samples import Samples
from liteemg.common.errors import InputError, LiteEmgError

from . import metrics
from .boards import Access
from .budgets import accuracy_checks, budget_checks, load_baseline, settings_check
from .checks import closeness_checks, exactness_check, latency_check, sqnr_check, streaming_check
from .device import connect
from .evaluation import (
    Evaluation,
    Progress,
    evaluate,
    first_of,
    milliseconds,
    no_progress,
    open_case,
    pick,
    quantise_inputs,
)
from .harness import place_ports
from .limits import Limits
from .report import LayerTiming, Report
from .targets import prepare_target, work
from .trials import Trials, run_trials

type Reference = Callable[[Array], Array]  # from a batch to its first output
type Finish = Callable[[Evaluation, Samples], Evaluation]

TIMED_RUNS = 3  # without a budget; kernels hardly depend on their data

_AFFORDABLE_WORK = 2_000_000_000
_LEAST_COUNT, _MOST_COUNT = 2, 32


def default_count(manifest: Manifest) -> int:
    """As many inputs as the simulator runs in a few seconds."""
    return min(max(_AFFORDABLE_WORK // work(manifest), _LEAST_COUNT), _MOST_COUNT)


def verify(
    build: Build | Path | str,
    inputs: Samples | Path | str,
    target: str = "sim",
    count: int | None = None,
    limits: Limits | None = None,
    reference: Reference | None = None,
    progress: Progress = no_progress,
    access: Access | None = None,
    finish: Finish | None = None,
) -> Report:
    """Run a build on `sim`, on `host`, or on the board at a serial port or URL.

    Each layer is compared with the integer reference, and the outputs with the float model and with
    `reference`. With a `count`, only the first so many inputs are used. Without one, the target
    runs `default_count` of them, and the integer reference stands in for it on the rest.
    A board is flashed only if `access` says so.
    For half a model, `finish` runs the other half, and its outputs are the ones compared.

    A failed check is in the report. `InputError` and `TargetError` mean that none could be made.
    """
    build, samples = open_case(build, inputs)
    manifest, limits = build.manifest, limits or Limits()
    if limits.max_ms is not None and target == "host":
        raise InputError("the host has no timing to hold to --max-ms; use sim or a board")
    if reference and len(samples.inputs) > 1:
        raise InputError("a reference takes one input, and this model has several")
    if samples.labels is None and {limits.min_accuracy, limits.min_class_accuracy} != {None}:
        raise InputError("a floor of accuracy needs labels; add them to the inputs as `y`")
    baseline = load_baseline(limits.baseline) if limits.baseline else None
    samples = first_of(samples, count)
    tried = pick(samples, slice(count or default_count(manifest)))
    expected = np.asarray(reference(tried.inputs[0])).reshape(len(tried), -1) if reference else None
    if not finish:
        _require_same_size(expected, manifest.program.outputs[0].shape)

    stored = quantise_inputs(manifest.program, tried.inputs)
    timed = len(tried) if limits.max_ms else TIMED_RUNS
    with prepare_target(build, target, access=access) as prepared:
        trials = run_trials(prepared, manifest, stored, timed, progress=progress)
    if limits.max_ms and trials.timing == "none" and not trials.problem:
        raise InputError(f"{target} has no timing to hold to --max-ms; use sim or a board")
    ran = len(list(takewhile(trials.outputs.__contains__, counting())))
    if trials.problem:  # the integer reference cannot speak for this target
        samples = pick(samples, slice(max(ran, 1)))
    own = _with_target_outputs(evaluate(build, samples, progress), manifest, trials, ran)
    evaluation = finish(own, samples) if finish else own

    first = evaluation.outputs[0]
    _require_same_size(expected, first.int8.shape[1:])
    truth = metrics.read_truth(first, samples.labels)
    warnings = metrics.range_warnings(manifest.program, samples.inputs)
    cycles = [split.total for split in trials.cycles.values() if trials.timing != "none"]
    median = statistics.median_high(cycles) if cycles else None
    slowest_ms = _ms(max(cycles), trials) if cycles else None
    reference_ms = reference_sqnr_db = None
    if reference and expected is not None and ran:
        reference_ms = milliseconds(lambda: reference(tried.inputs[0][:1]))
        reference_sqnr_db = metrics.sqnr_db(expected[:ran], first.int8[:ran].reshape(ran, -1))

    checks = [exactness_check(manifest, trials)]
    if trials.settings:
        checks.append(settings_check(trials.settings, manifest.board))
    if not trials.problem:
        checks += closeness_checks(evaluation, truth, limits, warnings)
        checks += accuracy_checks(first, truth, limits)
        if reference_sqnr_db is not None:
            checks.append(
                sqnr_check("reference", "against the reference", reference_sqnr_db, limits)
            )
    if streamed := trials.streamed:
        checks.append(streaming_check(streamed))
    streaming_cycles = (streamed.last_sample_cycles, streamed.hop_cycles) if streamed else (0, 0)
    streaming_ms, hop_work_ms = (_ms(each, trials) if each else None for each in streaming_cycles)
    if limits.max_ms and slowest_ms is not None:
        checks.append(latency_check(slowest_ms, trials, limits.max_ms))

    def accuracy(values: Array) -> float | None:
        if truth.classes is None:
            return None
        return float(np.mean(metrics.decisions(first, values) == truth.classes))

    on_board = trials.timing == "measured"
    macs, ports = sum(plan.macs for plan in manifest.layers), place_ports(manifest, on_board)
    report = Report(
        build=build,
        samples=Samples(samples.inputs) if finish else samples,
        evaluation=own,
        outputs=first.int8[:ran],
        target=target,
        timing=trials.timing,
        bit_exact=not trials.problem,
        mismatch=trials.mismatch,
        count=len(trials.outputs),
        timed_count=len(cycles),
        evaluated_count=len(samples),
        latency_ms=_ms(median, trials) if median else None,
        slowest_ms=slowest_ms,
        cycles=median,
        streaming_latency_ms=streaming_ms,
        hop_work_ms=hop_work_ms,
        macs=macs,
        macs_per_cycle=macs / median if median else None,
        float_ms=evaluation.float_ms,
        top1_agreement=metrics.agreement(first),
        sqnr_db=metrics.worst_sqnr_db(evaluation.outputs),
        accuracy_float=accuracy(first.float),
        accuracy_int8=accuracy(first.int8),
        reference_ms=reference_ms,
        reference_sqnr_db=reference_sqnr_db,
        sram_bytes=manifest.memory.sram_bytes,
        psram_bytes=manifest.memory.psram_bytes,
        flash_bytes=manifest.memory.flash_bytes,
        io_sram_bytes=sum(port.bytes for port in ports if not port.in_psram),
        io_psram_bytes=sum(port.bytes for port in ports if port.in_psram),
        checks=checks,
        notes=[*warnings, *filter(None, [truth.problem])],
        layers=list(_layer_timings(manifest, trials)),
    )
    report = replace(report, checks=[*checks, *budget_checks(report, limits, baseline)])
    return _with_prediction(report, stored) if on_board and not trials.problem else report


def _with_prediction(report: Report, stored: list[Array]) -> Report:
    """A machine with boards need not have the simulator's toolchain."""
    manifest = report.build.manifest
    try:
        with prepare_target(report.build, "sim") as target, connect(target, manifest) as device:
            device.load([each[0] for each in stored])
            return replace(report, predicted_ms=device.time().total / (1000 * device.megahertz))
    except LiteEmgError as error:
        return replace(report, notes=[*report.notes, f"the simulator gave no prediction: {error}"])


def _ms(cycles: int, trials: Trials) -> float:
    return cycles / (1000 * trials.megahertz)


def _require_same_size(expected: Array | None, shape: tuple[int, ...]) -> None:
    if expected is not None and expected.shape[1] != math.prod(shape):
        raise InputError(
            f"the reference gives {expected.shape[1]} values and the first output has shape "
            f"{shape}; give the model that the build was compiled from"
        )


def _with_target_outputs(
    evaluation: Evaluation, manifest: Manifest, trials: Trials, ran: int
) -> Evaluation:
    """After a float stage, the target's outputs may differ a little from the reference's."""
    program, outputs = manifest.program, []
    for number, (port, output) in enumerate(zip(program.outputs, evaluation.outputs, strict=True)):
        rows = output.int8.copy()
        for sample in range(ran):
            rows[sample].flat = program.encoding(port).dequantise(trials.outputs[sample][number])
        outputs.append(replace(output, int8=rows))
    return replace(evaluation, outputs=outputs)


def _layer_timings(manifest: Manifest, trials: Trials) -> Iterator[LayerTiming]:
    for index, (layer, plan) in enumerate(
        zip(manifest.program.layers, manifest.layers, strict=True)
    ):
        row = LayerTiming(layer.name, plan.kernel, plan.layout.shape, plan.layout.bits, plan.macs)
        if trials.layer_cycles:
            split = trials.layer_cycles[index]
            rate = plan.macs / max(split.total, 1)
            row = replace(row, cycles=split.total, ms=_ms(split.total, trials), macs_per_cycle=rate)
            if trials.timing == "simulated":
                row = replace(row, **asdict(split))
        yield row
