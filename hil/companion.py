"""The host's half of a scenario, and of firmware/app/liteemg_link.h."""

import struct
import time
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from math import inf
from typing import Protocol

import numpy as np
from scipy import signal

from liteemg.codegen.deployment import Deployment
from liteemg.codegen.emit_application import polyphase, token_shift
from liteemg.codegen.encoding import Array
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.load import read_model
from liteemg.codegen.partition import require_real_ports
from liteemg.codegen.scenarios import Mode
from liteemg.common.errors import InputError, TargetError

from .coding import decode
from .decisions import STORED_DECISION, Decision, Settings, Smoother, Verdict
from .protocol import decode_frame, encode_frame

VERSION = 1
Kind = IntEnum("Kind", "STATUS DECISION FILTER COUNTS RECORDED TOKENS")
AILMENTS = (
    "",
    "the weights in its flash do not have the compiler's hash",
    "a model failed its known-answer test",
    "a model returned an error",
)

_HEADER, _TWO_WORDS = struct.Struct("<2H"), struct.Struct("<2I")
_CONTROL = struct.Struct("<3I2f2If")
_HEARTBEAT_SECONDS = 0.25
_MOST_UNFRAMED_BYTES = 1 << 16


class Connection(Protocol):
    """The link to a device that runs the application."""

    seconds: float
    ended: bool

    def exchange(self, outgoing: bytes) -> bytes:
        """Send these bytes, let a moment pass, and return those that came."""


class HostModel:
    """What the host runs in split or in offload."""

    def __init__(self, deployment: Deployment, mode: Mode) -> None:
        model = read_model(deployment.host_half if mode is Mode.SPLIT else deployment.whole_model)
        require_real_ports(model)
        self._model = FloatModel(model)
        self.output = model.graph.output[0].name
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = (each.type.tensor_type for each in model.graph.input if each.name not in weights)
        self._shapes = [[max(dim.dim_value, 1) for dim in each.shape.dim] for each in inputs]

    def __call__(self, *inputs: Array) -> Array:
        """Its first output, flat."""
        return self._model.run([*map(np.reshape, inputs, self._shapes, strict=True)])[0].ravel()


class _Counts:
    """The device's latest frames, from which it conditions a window as the device did."""

    def __init__(self, deployment: Deployment) -> None:
        self._application = deployment.application
        self._conditioning = deployment.application.model.conditioning
        self._history = polyphase(self._conditioning.filter).shape[1]
        self.forget()

    def forget(self) -> None:
        self._frames = np.empty((0, len(self._conditioning.channels)), np.int16)
        self._states: Array | None = None

    def add(self, kind: Kind, body: bytes) -> None:
        rows = self._frames.shape[1]
        if kind is Kind.FILTER:
            self._states = np.frombuffer(body, "<f4").reshape(rows, -1).astype(float)
        else:
            most = self._application.frames_until(0) + self._history + 2
            self._frames = np.concatenate([self._frames, _frames_in(body, rows)])[-most:]

    def take(self, window: int) -> Array | None:
        application, design = self._application, self._conditioning.filter
        start, end = window * application.hop, application.frames_until(window)
        first = max(start * design.down // design.up - self._history + 1, 0)
        states, self._states = self._states, None
        if states is None or len(self._frames) < end - first:
            return None
        # Padded so that its first frame falls on one of the model's samples.
        x = np.pad(self._frames[first - end :] - states[:, 0], ((first % design.down, 0), (0, 0)))
        x = signal.upfirdn(design.taps, x, design.up, design.down, axis=0)
        x = x[start - first // design.down * design.up :][: application.window]
        if design.sections:
            delays = states[:, 1:].T.reshape(-1, 2, len(states))
            x, _ = signal.sosfilt(np.array(design.sections), x, axis=0, zi=delays)
        return self._conditioning.normalise((application.gain * x).T[None].astype(np.float32))


class _Tokens:
    """The device's tokens, of which it sends only those that have not just moved along."""

    def __init__(self, deployment: Deployment) -> None:
        assert deployment.tokens
        self._tokens = tokens = deployment.tokens
        self._shift = token_shift(tokens, deployment.application) * tokens.bits // 8
        self._bytes = np.zeros(tokens.bytes, np.uint8)
        self._known = np.zeros(tokens.bytes, bool)

    def forget(self) -> None:
        self._known[:] = False

    def add(self, kind: Kind, body: bytes) -> None:
        offset = int.from_bytes(body[:4], "little")
        self._bytes[offset : offset + len(body) - 4] = np.frombuffer(body[4:], np.uint8)
        self._known[offset : offset + len(body) - 4] = True

    def take(self, window: int) -> Array | None:
        tokens, whole = self._tokens, self._known.all()
        real = tokens.real(self._bytes.view(f"<i{tokens.bits // 8}"))
        self._bytes = np.roll(self._bytes, -self._shift)
        self._known = np.pad(self._known[self._shift :], (0, self._shift))
        return real if whole else None


class Companion:
    """Turns what a device sends into decisions, and says what to send it."""

    def __init__(self, deployment: Deployment, settings: Settings) -> None:
        self._deployment, self.settings = deployment, settings
        self._application = settings.applied_to(deployment.application)
        self.mode = mode = deployment.record.scenario if settings.mode is None else settings.mode
        if mode not in (*deployment.modes, Mode.RECORD):
            modes = " or ".join(map(str, deployment.modes))
            raise InputError(f"{deployment.folder} can run as {modes}, but not as {mode}")
        self._payload = _Tokens(deployment) if mode is Mode.SPLIT else _Counts(deployment)
        self._model = HostModel(deployment, mode) if mode < Mode.EDGE else None
        self._smoother = Smoother(self._application)

        self.greeted = False
        self.heard_at = 0.0
        self.recorded: list[Array | None] = []  # None stands where frames went missing
        self._unframed, self._sequence, self._link_bytes = b"", 0, 0
        self._next_frame: int | None = None
        self._wants_all, self._sent_at = True, -inf
        self._answer: Decision | None = None

    def converse(self, connection: Connection) -> Iterator[list[Decision]]:
        """Yield after each exchange, mostly with no decision."""
        while not connection.ended:
            incoming = connection.exchange(self._control(connection.seconds))
            *frames, rest = (self._unframed + incoming).split(b"\0")
            self._unframed = rest[-_MOST_UNFRAMED_BYTES:]
            decisions = []
            for frame in frames:
                self._link_bytes += len(frame) + 1
                message = decode_frame(frame) if frame else None
                if message and len(message) >= _HEADER.size:
                    decisions.append(self._take(message))
                    self.heard_at = connection.seconds if self.greeted else self.heard_at
            yield [decision for decision in decisions if decision]

    def _control(self, now: float) -> bytes:
        if not self._answer and now < self._sent_at + _HEARTBEAT_SECONDS:
            return b""
        answer, wants_all = self._answer, self._wants_all or not self.greeted
        self._answer, self._wants_all, self._sent_at = None, False, now
        given = (self.settings.threshold, self.settings.smoothing)
        numbers = (-1 if number is None else number for number in given)
        result = (answer.window, answer.label, answer.confidence) if answer else (0, 0, -1)
        return encode_frame(_CONTROL.pack(VERSION, self.mode, wants_all, *numbers, *result))

    def _take(self, message: bytes) -> Decision | None:
        (kind, sequence), body = _HEADER.unpack_from(message), message[_HEADER.size :]
        if sequence != self._sequence or kind == Kind.STATUS:
            self._payload.forget()
        self._sequence = (sequence + 1) % 2**16
        if kind == Kind.STATUS:
            self._greet(body)
        elif not self.greeted:
            return None
        elif kind == Kind.DECISION:
            return self._decide(body)
        elif kind == Kind.RECORDED and self.mode is Mode.RECORD:
            frames, first = _TWO_WORDS.unpack_from(body)
            if self._next_frame not in (None, first):
                self.recorded.append(None)
            self._next_frame = (first + frames) % 2**32
            self.recorded.append(_frames_in(body, len(self._application.channels)))
        elif kind in ((Kind.TOKENS,) if self.mode is Mode.SPLIT else (Kind.COUNTS, Kind.FILTER)):
            self._payload.add(Kind(kind), body)
        return None

    def _greet(self, body: bytes) -> None:
        version, health = _TWO_WORDS.unpack_from(body.ljust(_TWO_WORDS.size))
        if version != VERSION:
            raise TargetError(
                f"the device speaks version {version} of the link, and this hil speaks {VERSION}; "
                "build and flash it again"
            )
        digest, expected = body[_TWO_WORDS.size :], self._deployment.record.digest
        if digest != expected.encode():
            raise TargetError(
                f"the firmware is stale: its digest is {digest.decode(errors='replace')} and this "
                f"build's is {expected}; flash it again"
            )
        if health:
            raise TargetError(f"the device cannot decide: {AILMENTS[health]}; flash it again")
        self.greeted = True

    def _decide(self, body: bytes) -> Decision:
        decision = replace(Decision.unpack(body), link_bytes=self._link_bytes)
        self._link_bytes = 0
        if decision.verdict is Verdict.ASKED_HOST:
            decision = self._finish(decision)
        elif len(body) > STORED_DECISION.size and self._deployment.model:
            program = self._deployment.model.manifest.program
            encoding = program.encoding(program.outputs[0])
            stored = np.frombuffer(body, encoding.dtype, offset=STORED_DECISION.size)
            decision = replace(decision, outputs=encoding.dequantise(stored))
        if decision.verdict is not Verdict.DECIDED or decision.mode is Mode.EDGE:
            self._smoother.forget()
        return decision

    def _finish(self, asked: Decision) -> Decision:
        started = time.perf_counter()
        values = self._payload.take(asked.window) if asked.mode is self.mode else None
        if values is None or not self._model:
            self._wants_all, self._sent_at = True, -inf
            return replace(asked, verdict=Verdict.NO_DECISION)
        outputs = self._model(values)
        if not np.isfinite(outputs).all():
            return replace(asked, verdict=Verdict.NO_DECISION)
        smoothed = self._smoother.add(outputs, asked.mode)
        self._answer = replace(
            asked,
            verdict=Verdict.DECIDED,
            label=int(smoothed.argmax()),
            confidence=float(smoothed.max()),
            outputs=outputs,
            host_ms=1000 * (time.perf_counter() - started),
        )
        return self._answer


def _frames_in(body: bytes, channels: int) -> Array:
    frames, _ = _TWO_WORDS.unpack_from(body)
    return np.stack(decode(body[_TWO_WORDS.size :], [frames] * channels), axis=1)
