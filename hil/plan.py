"""Set the three scenarios side by side: each is compiled, and replayed in the simulator."""

import statistics
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from liteemg.codegen.application import Application, describe_application
from liteemg.codegen.compiler import input_shapes
from liteemg.codegen.deploy import deploy_model
from liteemg.codegen.deployment import Deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.model_file import ModelFile
from liteemg.codegen.options import Options
from liteemg.codegen.samples import load_samples
from liteemg.codegen.scenarios import SCENARIOS, Mode, Setup
from liteemg.codegen.windows import as_signal
from liteemg.common.errors import InputError

from .assumptions import (
    AIR_BYTES_PER_SECOND,
    BUSY_MA,
    CONTROL_LIMIT_MS,
    IDLE_MA,
    RADIO_MA,
    VOLTS,
    Assumptions,
)
from .companion import Companion
from .decisions import Settings, Verdict
from .evaluation import Progress, no_progress
from .replay import Timed, as_counts, timed_decisions
from .replayed import ReplayedDevice, serving
from .report import document

_RESTING, _LEAST_AWAKE, _MOST_AWAKE = 3, 4, 12  # windows
_SETTLED = 0.98  # a latency that is this share of the one before has stopped falling
_ASSUMED_DEVIATION = 150  # counts, as of real recordings from a 16-bit sensor


@dataclass(frozen=True)
class Row:
    """Times are for a window while the gate stays open, unless named otherwise."""

    device_ms: float
    link_ms: float
    host_ms: float
    latency_ms: float
    wake_latency_ms: float
    onset_delay_ms: float
    decision_period_ms: float
    keeps_up: bool
    payload_bytes: int
    wake_payload_bytes: int
    flash_bytes: int
    sram_bytes: int
    psram_bytes: int
    decision_mj: float
    mean_mw: float
    battery_hours: float


@dataclass(frozen=True)
class Plan:
    rows: dict[Mode, Row]
    refusals: dict[Mode, str]
    assumptions: list[str]

    def recommendation(self) -> tuple[Mode, str]:
        keeping_up = [mode for mode, row in self.rows.items() if row.keeps_up]
        in_time = [mode for mode in keeping_up if self.rows[mode].latency_ms <= CONTROL_LIMIT_MS]
        limit = f"within {CONTROL_LIMIT_MS} ms"
        if Mode.EDGE in in_time:
            return Mode.EDGE, f"it decides {limit}, and needs no host"
        if in_time:
            best = min(in_time, key=lambda mode: self.rows[mode].mean_mw)
            return best, f"of those that decide {limit}, it draws the least"
        best = min(keeping_up or self.rows, key=lambda mode: self.rows[mode].latency_ms)
        return best, f"none decides {limit} after every hop, and it comes nearest"

    def as_dict(self) -> dict[str, Any]:
        scenarios: dict[str, Any] = {str(mode): asdict(row) for mode, row in self.rows.items()}
        scenarios |= {str(mode): {"refused": why} for mode, why in self.refusals.items()}
        best, reason = self.recommendation()
        advice = {"recommended": str(best), "reason": reason}
        return document({"scenarios": scenarios, **advice, "assumptions": self.assumptions})


def plan(
    model: Path,
    calibration: Path | None = None,
    options: Options | None = None,
    setup: Setup | None = None,
    assumed: Assumptions | None = None,
    progress: Progress = no_progress,
) -> Plan:
    """The signal is the first calibration windows; by default, those in the file beside `model`."""
    options, setup, assumed = options or Options(), setup or Setup(), assumed or Assumptions()
    files = [ModelFile.read(model), ModelFile.read(setup.gate) if setup.gate else None]
    calibration = calibration or model.with_name("calibration.npz")
    if not calibration.is_file():
        raise InputError(f"there is no {calibration}; pass --calibration with typical inputs")
    assert files[0]
    if files[0].gives_embedding():
        raise InputError(f"{model} gives an embedding, so it runs only as edge; plan a classifier")
    windows = load_samples(calibration, input_shapes(files[0].source)).inputs[0]
    if not setup.gate:
        assumed = replace(assumed, duty=1.0)
    statements = assumed.statements(options.cores, bool(setup.gate))
    rows, refusals = {}, {}
    with tempfile.TemporaryDirectory(prefix="liteemg-") as scratch:
        if not describe_application(files[0], files[1], setup.conditioning, options.hop):
            setup = replace(setup, conditioning=Path(scratch, "assumed.toml"))
            statements.append(_assume_sensor(Path(scratch, "assumed.toml"), files, assumed))
        for scenario in SCENARIOS:
            progress("scenarios", scenario, len(SCENARIOS))
            cut = None if scenario is Mode.OFFLOAD else setup.cut
            try:
                chosen = replace(setup, scenario=scenario, cut=cut)
                deployment = deploy_model(
                    model, Path(scratch, "build"), calibration, options, chosen
                )
            except InputError as refusal:
                refusals[scenario] = str(refusal)
            else:
                rows[scenario] = _row(deployment, windows, assumed)
    if not rows:
        raise InputError(refusals[Mode.EDGE])
    return Plan(rows, refusals, statements)


def _assume_sensor(path: Path, files: list[ModelFile | None], assumed: Assumptions) -> str:
    shapes = [file.window() for file in files if file]
    channels, rate = shapes[0][0], shapes[0][1] / assumed.window_seconds
    text = f"rate = {rate}\nchannels = {channels}\ndead_span = -1\n"
    for role, (rows, length) in zip(("model", "gate"), shapes, strict=False):
        own = length / assumed.window_seconds
        text += (
            f"[{role}]\nrate = {own}\nhigh_pass = {min(20, own / 10)}\nmean = 0\n"
            f"deviation = {_ASSUMED_DEVIATION}\nchannels = {[*range(1, min(rows, channels) + 1)]}\n"
        )
    path.write_text(text, encoding="utf-8")
    return (
        f"The model has no metadata: its window is taken to last {assumed.window_seconds:g} s, "
        f"from a sensor at {rate:g} Hz whose counts have a deviation of {_ASSUMED_DEVIATION}."
    )


def _signal(application: Application, windows: Array, hops: int) -> Array:
    conditioning, frames = application.model.conditioning, application.frames_until(hops)
    signal = np.concatenate(as_signal(windows[:64], conditioning))
    # A channel that only the gate reads must not look dead.
    unused = np.setdiff1d(range(signal.shape[1]), conditioning.channels)
    signal[:, unused] = signal[:, conditioning.channels[:1]]
    counts = as_counts(application, signal, "the calibration data")
    return np.resize(counts, (frames, counts.shape[1]))


def _measure(
    deployment: Deployment, windows: Array, link_rate: float
) -> tuple[list[Timed], list[Timed]]:
    """Windows with the gate held shut, and then with it held open."""
    application, settings = deployment.application, Settings()
    settings.threshold = 2  # which no gate reaches
    resting, awake = list[Timed](), list[Timed]()
    counts = _signal(application, windows, 100 * (_RESTING + _LEAST_AWAKE))
    with serving(deployment, "sim") as server:
        device = ReplayedDevice(server, deployment, counts, link_rate)
        for each in timed_decisions(application, Companion(deployment, settings), device):
            if each.decision.verdict is Verdict.RESTING:
                resting.append(each)
                settings.threshold = 0 if len(resting) >= _RESTING else 2
            elif each.decision.verdict is Verdict.DECIDED:
                awake.append(each)
            if _has_caught_up(awake):
                return resting[1:], awake
    raise InputError(
        "the application makes no decisions on the calibration data; "
        "`hil replay` on a recording names any dead or clipping channel"
    )


def _has_caught_up(awake: list[Timed]) -> bool:
    """A wake may leave a backlog, which delays the next few decisions too."""
    if len(awake) < _LEAST_AWAKE:
        return False
    before, last = (each.device_ms + each.link_ms for each in awake[-2:])
    return len(awake) == _MOST_AWAKE or last >= _SETTLED * before


def _row(deployment: Deployment, windows: Array, assumed: Assumptions) -> Row:
    application, record = deployment.application, deployment.record
    resting, awake = _measure(deployment, windows, assumed.link_bytes_per_second)
    wake, steady = awake[0], awake[-2:]
    uses_link = record.scenario is not Mode.EDGE

    def current(timed: list[Timed]) -> float:
        seconds = sum(each.span_ms for each in timed) / 1000
        busy = min(sum(each.work_ms for each in timed) / 1000 / seconds, 1)
        sent = sum(each.decision.link_bytes for each in timed) * uses_link / seconds
        sent = min(sent, assumed.link_bytes_per_second)
        return IDLE_MA + busy * BUSY_MA[record.cores] + RADIO_MA * sent / AIR_BYTES_PER_SECOND

    device_ms = statistics.mean(each.device_ms for each in steady)
    link_ms = statistics.mean(each.link_ms for each in steady)
    host_ms = min(each.decision.host_ms for each in steady)
    period_ms = statistics.mean(each.span_ms for each in steady)
    latency_ms, hop_ms = device_ms + link_ms + host_ms, 1000 * application.hop_seconds
    payload = max(each.decision.link_bytes for each in steady) * uses_link
    slowest_ms = max(steady[-1].work_ms, 1000 * payload / assumed.link_bytes_per_second)
    mean_ma = assumed.duty * current(steady) + (1 - assumed.duty) * current(resting)
    return Row(
        device_ms=device_ms,
        link_ms=link_ms,
        host_ms=host_ms,
        latency_ms=latency_ms,
        wake_latency_ms=wake.device_ms + wake.link_ms + host_ms,
        onset_delay_ms=500 * application.frames_until(0) / application.rate
        + period_ms / 2
        + latency_ms,
        decision_period_ms=period_ms,
        keeps_up=not steady[-1].decision.late_windows - steady[0].decision.late_windows
        and slowest_ms <= hop_ms,
        payload_bytes=payload,
        wake_payload_bytes=wake.decision.link_bytes * uses_link,
        flash_bytes=record.memory.flash_bytes,
        sram_bytes=record.memory.sram_bytes,
        psram_bytes=record.memory.psram_bytes,
        decision_mj=VOLTS * (current(steady) - IDLE_MA) * period_ms / 1000,
        mean_mw=VOLTS * mean_ma,
        battery_hours=assumed.battery_mah / mean_ma,
    )
