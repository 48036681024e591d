"""Stream a recording through the application, and set its decisions against the labels."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from liteemg.codegen.application import Application
from liteemg.codegen.deployment import Deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.scenarios import Mode
from liteemg.common.errors import InputError
from liteemg.common.wording import counted

from .boards import Access
from .companion import Companion
from .decisions import Decision, Settings, Verdict
from .evaluation import Progress, no_progress
from .pipeline import PROBABILITY_TOLERANCE, Pipeline
from .replayed import ReplayedDevice, serving, stored_record
from .report import Check, document

_RATE_TOLERANCE = 0.01
_MOST_ROUNDING = 0.05  # of the signal's deviation, that may be lost to whole counts


@dataclass(frozen=True)
class Stream:
    """A recording, as the device's sensor would have delivered it."""

    counts: Array  # int16, frames x channels
    labels: Array  # for each frame, the index of its class, or -1
    notes: tuple[str, ...] = ()


def as_stream(
    application: Application,
    path: Path,
    signal: Array,
    rate: float,
    channels: Sequence[str],
    trials: Sequence[tuple[int, int, str]] = (),
) -> Stream:
    """`signal` is in the unit of the training data. A trial's label is a class's name or index."""
    notes: list[str] = []
    if abs(rate / application.rate - 1) > _RATE_TOLERANCE:
        raise InputError(
            f"{path} is at {rate:g} Hz, and the build's sensor at {application.rate:g} Hz; "
            f"compile with `rate = {rate:g}` in a --conditioning file"
        )
    columns = application.model.conditioning.find_channels(channels, path, notes)
    classes = {str(index): index for index in range(len(application.model.classes))}
    classes |= {name.casefold(): index for index, name in enumerate(application.model.classes)}
    labels = np.full(len(signal), -1, np.int16)
    for start, stop, label in trials:
        labels[start:stop] = classes.get(label.casefold(), -1)
    return Stream(as_counts(application, signal[:, columns], str(path)), labels, tuple(notes))


def as_counts(application: Application, signal: Array, what: str) -> Array:
    real = signal / application.gain
    counts = np.clip(np.rint(real), *application.limits)
    if np.std(real - counts) > _MOST_ROUNDING * np.std(real):
        peak = float(np.abs(signal).max())
        raise InputError(
            f"{what} reaches {peak:.3g}, and does not fit the sensor's counts at a gain of "
            f"{application.gain:g}; compile with the sensor's `gain` in a --conditioning file, "
            f"such as {peak / max(map(abs, application.limits)):.2g}"
        )
    return np.ascontiguousarray(counts, np.int16)


@dataclass(frozen=True)
class Timed:
    """A decision, and the parts of the time from its window's last sample."""

    decision: Decision
    seconds: float  # of that sample
    device_ms: float  # waiting for the sensor's block, conditioning, the gate and the model
    link_ms: float
    work_ms: float  # all that the device did since the decision before
    span_ms: float  # and how long ago that was
    follows: bool  # the window before was decided too

    @property
    def ms(self) -> float:
        return self.device_ms + self.link_ms + self.decision.host_ms


@dataclass(frozen=True)
class Replay:
    deployment: Deployment
    stream: Stream
    target: str
    timing: str
    windows: list[Timed]
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def decided(self, follows: bool | None = None) -> list[Timed]:
        decided = (each for each in self.windows if each.decision.verdict is Verdict.DECIDED)
        return [each for each in decided if follows in (None, each.follows)]

    def flagged(self) -> dict[str, list[str]]:
        """The channels that were ever dead, and those that ever clipped."""
        rows = [each.decision.as_dict(self.deployment.application) for each in self.windows]
        found = {key: {name for row in rows for name in row[key]} for key in ("dead", "clipping")}
        return {key: sorted(names) for key, names in found.items() if names}

    def accuracy(self) -> tuple[int, int]:
        """Of the windows that lie within one label: those that are right, and all."""
        application, right, total = self.deployment.application, 0, 0
        for each in self.windows:
            end = round(each.seconds * application.rate)
            labels = self.stream.labels[end - application.frames_until(0) : end]
            if labels[0] >= 0 and (labels == labels[0]).all():
                said = {
                    Verdict.DECIDED: each.decision.label,
                    Verdict.RESTING: application.model.rest,
                }
                right += int(said.get(each.decision.verdict) == labels[0])
                total += 1
        return right, total

    def onsets_ms(self) -> list[float | None]:
        """From each gesture's first labelled frame to its first right decision, if it has one."""
        application, labels = self.deployment.application, self.stream.labels
        starts = [*np.flatnonzero(np.diff(labels)) + 1, len(labels)]
        decided, delays = self.decided(), []
        ends = [each.seconds * application.rate for each in decided]
        for start, stop in pairwise(starts):
            if labels[start] not in (
                -1,
                application.model.rest,
            ) and start >= application.frames_until(0):
                during = decided[slice(*np.searchsorted(ends, [start + 0.5, stop + 0.5]))]
                right = (each for each in during if each.decision.label == labels[start])
                onset = start / application.rate
                delays.append(next((1000 * (e.seconds - onset) + e.ms for e in right), None))
        return delays

    def delays(self) -> dict[str, list[float]]:
        """The three delays. A target with no timing has only the last, without its computation."""
        timed = self.timing != "none"
        return {
            "latency_ms": [each.ms for each in self.decided(follows=True) if timed],
            "wake_latency_ms": [each.ms for each in self.decided(follows=False) if timed],
            "onset_delay_ms": [delay for delay in self.onsets_ms() if delay is not None],
        }

    def as_dict(self) -> dict[str, Any]:
        application, (right, total) = self.deployment.application, self.accuracy()
        figures: dict[str, Any] = {}
        for name, values in self.delays().items():
            figures[name] = statistics.median(values) if values else None
            figures[f"slowest_{name}"] = max(values, default=None)
        decisions = [
            each.decision.as_dict(application)
            | {"ms": each.ms if self.timing != "none" else None, "bytes": each.decision.link_bytes}
            for each in self.windows
        ]
        about = {"passed": self.passed, "target": self.target, "timing": self.timing}
        scores = {"accuracy": right / total if total else None, "checks": self.checks}
        return document({**about, **figures, **scores, "decisions": decisions})


def replay(
    deployment: Deployment,
    stream: Stream,
    target: str = "sim",
    settings: Settings | None = None,
    whole_windows: bool = False,
    progress: Progress = no_progress,
    access: Access | None = None,
    storage: Path | None = None,
) -> Replay:
    """Run the application on `sim`, `host` or a board, and check it against its Python twin.

    `whole_windows` makes a build with a hop compute each window from nothing. `storage` is the
    file in which `hil enrol` kept a wearer's prototypes.
    """
    settings, application = settings or Settings(), deployment.application
    if len(stream.counts) < application.frames_until(0):
        seconds = application.frames_until(0) / application.rate
        raise InputError(f"the recording is shorter than the model's window of {seconds:g} s")
    companion, windows = Companion(deployment, settings), []
    with serving(deployment, target, access=access, storage=storage) as server:
        device = ReplayedDevice(server, deployment, stream.counts)
        device.streaming = not whole_windows
        for each in timed_decisions(application, companion, device):
            windows.append(each)
            progress("seconds", int(each.seconds), int(len(stream.counts) / application.rate))
        record = stored_record(server, deployment)

    # After a loss, the device's windows are no longer the recording's.
    sound = [each.decision for each in windows if not each.decision.lost_frames]
    wrong = list(Pipeline(deployment, stream.counts, settings, record).differences(sound))
    scores = "cosines" if application.model.embedding else "probabilities"
    same = f"{counted(len(sound), 'window')} equal Python's, {scores} to {PROBABILITY_TOLERANCE}"
    lost = windows[-1].decision.lost_frames if windows else 0
    checks = [
        Check("twin", bool(sound) and not wrong, "; ".join(wrong[:3]) or same),
        Check("overrun", not lost, f"{counted(lost, 'frame')} lost while the device was busy"),
    ]
    return Replay(deployment, stream, target, server.timing, windows, checks)


def timed_decisions(
    application: Application, companion: Companion, device: ReplayedDevice
) -> Iterator[Timed]:
    last: Timed | None = None
    worked = 0.0
    for decisions in companion.converse(device):
        for decision in decisions:
            moment = device.moments[decision.window]
            seconds = decision.seconds(application)
            on_link = moment.delivered - moment.done if decision.mode is not Mode.EDGE else 0
            last = Timed(
                decision,
                seconds,
                device_ms=1000 * (moment.done - seconds),
                link_ms=1000 * on_link,
                work_ms=1000 * (moment.worked - worked),
                span_ms=1000 * (seconds - (last.seconds if last else 0)),
                follows=bool(last and last.decision.verdict in (Verdict.DECIDED, Verdict.REJECTED)),
            )
            worked = moment.worked
            yield last


def part_of(stream: Stream, rate: float, start: float, seconds: float | None) -> Stream:
    if not start >= 0 or (seconds is not None and not seconds > 0):
        raise InputError("--start cannot be negative, and --seconds must be above 0")
    edges = np.array([start, start + (seconds or np.inf)]) * rate
    part = slice(*np.minimum(edges, len(stream.counts)).round().astype(int))
    return replace(stream, counts=stream.counts[part], labels=stream.labels[part])
