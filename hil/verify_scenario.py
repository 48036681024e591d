"""Verify a build that has a scenario: its models, its coder, and the application's start."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from liteemg.codegen.compiler import input_shapes
from liteemg.codegen.deployment import Deployment, load_deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.model_file import ModelFile
from liteemg.codegen.samples import Samples, load_samples
from liteemg.codegen.scenarios import Mode
from liteemg.codegen.windows import as_signal, load_gate_samples
from liteemg.common.errors import InputError
from liteemg.common.files import replacing
from liteemg.common.wording import counted

from .boards import Access
from .budgets import budget_checks, load_baseline
from .coding import BLOCK_COUNTS, decode
from .companion import AILMENTS, HostModel
from .evaluation import Evaluation, Outputs, Progress, first_of, pick
from .limits import Limits
from .replayed import ReplayedDevice, serving
from .report import Check, Report, document, write_json, write_junit
from .sim import ProgramStopped
from .summary import size
from .verify import Finish, Reference, verify

ROUND_TRIPS = 4  # windows, without a count
_ADC_COUNTS = 2**15 - 1  # at the peak, of inputs whose sensor is not known


@dataclass(frozen=True)
class BareReport:
    """Of a build that has no model on the device: it offloads, with no gate."""

    target: str
    checks: list[Check]
    figures: dict[str, Any]
    outputs: Array  # the host's

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        verdict = "PASSED" if self.passed else "FAILED"
        last = f"{verdict} on {self.target}; the device has no model to time"
        return "\n".join([*map(str, self.checks), "", last])

    def as_dict(self) -> dict[str, Any]:
        nothing = dict.fromkeys(("latency_ms", "cycles", "top1_agreement", "sqnr_db"))
        about = {"passed": self.passed, "target": self.target, "timing": "none", **nothing}
        lists = {"checks": self.checks, "layers": []}
        return document({**about, "bit_exact": self.passed, **self.figures, **lists})

    def write_json(self, path: Path) -> None:
        write_json(path, self.as_dict())

    def write_junit(self, path: Path) -> None:
        write_junit(path, "offload", self.checks, self.as_dict())

    def write_outputs(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, self.outputs)


class Choices(TypedDict, total=False):
    """Those of `verify`, which each model of the build is given."""

    count: int | None
    reference: Reference | None
    progress: Progress
    access: Access | None


def verify_scenario(
    build: Path,
    inputs: Path,
    target: str = "sim",
    *,
    limits: Limits | None = None,
    **choices: Unpack[Choices],
) -> Report | BareReport:
    """As `verify`. The layers and the time are those of the device's model; in offload, the gate's.

    In split the outputs are those of the host's half, and in offload those of the host's model.
    A board is flashed with each program in turn. If `access` forbids that, only the model is run.
    """
    deployment, limits = load_deployment(build), limits or Limits()
    baseline = load_baseline(limits.baseline) if limits.baseline else None
    if not deployment.model and {limits.min_accuracy, limits.min_class_accuracy} != {None}:
        raise InputError("the host runs this build's model in float; leave out floors of accuracy")
    if not deployment.model and choices.get("reference"):
        raise InputError("the host runs this build's model in float; leave out --reference")
    if not deployment.builds and limits != Limits():
        raise InputError("the device runs no model; leave out the budgets, floors and baseline")
    report = _verify_parts(deployment, inputs, target, limits.of_each_model(), choices)
    if isinstance(report, BareReport):
        return report
    return replace(report, checks=[*report.checks, *budget_checks(report, limits, baseline)])


def _verify_parts(
    deployment: Deployment, inputs: Path, target: str, limits: Limits, choices: Choices
) -> Report | BareReport:
    count, access = choices.get("count"), choices.get("access")
    record, model, gate = deployment.record, deployment.model, deployment.gate
    if model:
        shapes = {port.name: port.shape for port in model.manifest.program.inputs}
    else:
        shapes = input_shapes(ModelFile.read(deployment.whole_model).source)
    memory = {key: value for key, value in asdict(record.memory).items() if key != "arena_bytes"}
    checks, notes = list[Check](), list(record.notes)
    if target in ("sim", "host") or (access and access.flash):
        checks += _start_checks(deployment, target, access)
    elif model:
        gate = None
        notes.append("only the model was run and timed: the gate and the application need flashing")
    else:
        raise InputError("offload is verified with several firmwares; leave out --no-flash")

    gate_report, is_models = None, True
    if gate:
        own = {port.name: port.shape for port in gate.manifest.program.inputs}
        windows, is_models = load_gate_samples(inputs, own, shapes, record.application)
        if model or is_models:
            windows = Samples(windows.inputs)
        floors = Limits(limits.max_ms, limits.min_sqnr_db) if model else limits
        for_gate: Choices = {**choices, "reference": None}
        gate_report = verify(gate, windows, target, limits=floors, **for_gate)

    if model:
        finish = _host_half(deployment) if record.scenario is Mode.SPLIT else None
        report = verify(model, inputs, target, limits=limits, finish=finish, **choices)
        report = replace(
            report, checks=report.checks + checks, notes=report.notes + notes, **memory
        )
        return _with_gate(report, gate_report, limits.max_ms) if gate_report else report

    samples = first_of(load_samples(inputs, shapes if is_models else own), count)
    tried = pick(samples, slice(count or ROUND_TRIPS)).inputs[0]
    checks.append(_round_trip(deployment, target, access, _as_counts(deployment, tried, is_models)))
    figures: dict[str, Any] = dict(memory)
    if is_models:
        host = HostModel(deployment, Mode.OFFLOAD)
        figures["outputs"] = outputs = np.stack([host(window) for window in samples.inputs[0]])
        if samples.labels is not None and samples.labels.size == len(outputs):
            accuracy = float(np.mean(outputs.argmax(axis=1) == samples.labels.ravel()))
            figures |= {"accuracy_float": accuracy, "accuracy_int8": accuracy}
        notes.append(
            "the outputs and the accuracy are the host's, in float; the rest is the gate's"
        )
    if not gate_report:
        return BareReport(
            target, checks, {k: v for k, v in figures.items() if k != "outputs"}, outputs
        )
    return replace(
        gate_report, checks=gate_report.checks + checks, notes=gate_report.notes + notes, **figures
    )


def _with_gate(model: Report, gate: Report, max_ms: float | None) -> Report:
    """A decision waits for both, so they share the budget of time."""
    checks = [*model.checks, *(replace(c, name=f"gate {c.name}") for c in gate.checks)]
    if max_ms and model.slowest_ms and gate.slowest_ms:
        both = model.slowest_ms + gate.slowest_ms
        detail = (
            f"the slowest runs of the gate and the model took {gate.slowest_ms:.3f} + "
            f"{model.slowest_ms:.3f} = {both:.3f} ms, {model.timing}; the budget is {max_ms:g} ms"
        )
        checks = [check for check in checks if check.name not in ("latency", "gate latency")]
        checks.append(Check("latency", both <= max_ms, detail))
    more = [f"the gate takes {gate.latency_ms:.3f} ms more"] if gate.latency_ms else []
    return replace(
        model,
        checks=checks,
        notes=model.notes + more,
        bit_exact=model.bit_exact and gate.bit_exact,
        gate_latency_ms=gate.latency_ms,
    )


def _host_half(deployment: Deployment) -> Finish:
    def finish(device: Evaluation, samples: Samples) -> Evaluation:
        half, whole = (HostModel(deployment, mode) for mode in (Mode.SPLIT, Mode.OFFLOAD))
        expected = np.stack([whole(*sample) for sample in zip(*samples.inputs, strict=True)])
        found = np.stack([half(tokens) for tokens in device.outputs[0].int8])
        outputs = Outputs(half.output, expected, found, is_index=found.dtype.kind != "f")
        return replace(device, outputs=[outputs])

    return finish


def _start_checks(deployment: Deployment, target: str, access: Access | None) -> Iterator[Check]:
    if not (application := deployment.record.application) or not deployment.builds:
        return
    try:
        with serving(deployment, target, access=access) as server:
            silence = np.zeros((1, len(application.channels)), np.int16)
            device = ReplayedDevice(server, deployment, silence)
            device.exchange(b"")
        problem = AILMENTS[device.health]
    except ProgramStopped as fault:
        problem = str(fault)
    yield Check(
        "start", not problem, problem or "the application finds its weights and answers right"
    )


def _as_counts(deployment: Deployment, windows: Array, is_models: bool) -> Array:
    """Windows x channels x frames."""
    application = deployment.record.application
    if not application:
        rows = windows.reshape(len(windows), -1, windows.shape[-1])
        return np.asarray(np.rint(rows * (_ADC_COUNTS / (np.abs(rows).max() or 1))), np.int16)
    conditioning = application.stages[0 if is_models else -1].conditioning
    signal = as_signal(windows, conditioning)[..., conditioning.channels] / application.gain
    return np.asarray(np.clip(np.rint(signal), *application.limits), np.int16).swapaxes(1, 2)


def _round_trip(
    deployment: Deployment, target: str, access: Access | None, windows: Array
) -> Check:
    """The windows, and then the hardest signals: full-scale noise, swings and spikes."""
    noise = np.random.default_rng(0).integers(-(2**15), 2**15, 4 * BLOCK_COUNTS + 1)
    extremes = np.array([noise, np.where(noise > 0, 2**15 - 1, -(2**15)), noise * (noise > 32000)])
    sizes, wrong = [], 0
    with serving(deployment, target, "coder", access=access) as server:
        step = server.chunk_bytes // (1 + 2 * BLOCK_COUNTS) * BLOCK_COUNTS
        for rows in (*windows, extremes.astype(np.int16)):
            sizes.append(0)
            for counts in (row[at : at + step] for row in rows for at in range(0, len(row), step)):
                coded, decoded = server.exchange(counts.tobytes()), np.empty(0)
                blocks = np.diff([*range(0, len(counts), BLOCK_COUNTS), len(counts)]).tolist()
                with suppress(ValueError):
                    decoded = np.concatenate(decode(coded, blocks))
                wrong += not np.array_equal(decoded, counts)
                sizes[-1] += len(coded)
    detail = (
        f"{counted(len(windows), 'window')} of counts, and the extremes, come back as they were; "
        f"a window's {size(windows[0].nbytes)} take {size(max(sizes[:-1]))} at most"
    )
    return Check("lossless", not wrong, f"{counted(wrong, 'piece')} changed" if wrong else detail)
