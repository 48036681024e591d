"""A decision, and the steps to one that a device and its host take alike."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax

from liteemg.codegen.application import Application, Stage
from liteemg.codegen.encoding import Array
from liteemg.codegen.scenarios import Mode
from liteemg.common.errors import InputError

STORED_DECISION = struct.Struct("<4I2f4I")  # a liteemg_decision


class Verdict(IntEnum):
    DECIDED = 0
    RESTING = 1
    NO_DECISION = 2
    ASKED_HOST = 3
    REJECTED = 4
    NOT_ENROLLED = 5


@dataclass(frozen=True)
class Decision:
    """As liteemg_decision, with what the host adds."""

    window: int
    verdict: Verdict
    mode: Mode
    label: int
    confidence: float
    gate: float
    dead: int
    clipping: int
    lost_frames: int
    late_windows: int
    outputs: Array | None = None  # the model's, in real numbers
    link_bytes: int = 0  # since the last decision
    host_ms: float = 0.0

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> Self:
        window, verdict, mode, *others = STORED_DECISION.unpack_from(data, offset)
        return cls(window, Verdict(verdict), Mode(mode), *others)

    def seconds(self, application: Application) -> float:
        """From the sensor's start to the window's last sample."""
        return (application.frames_until(self.window) + self.lost_frames) / application.rate

    def as_dict(self, application: Application) -> dict[str, Any]:
        def named(mask: int) -> list[str]:
            return [name for bit, name in enumerate(application.channels) if mask >> bit & 1]

        decided = self.verdict is Verdict.DECIDED
        compared = decided or self.verdict is Verdict.REJECTED
        return {
            "seconds": round(self.seconds(application), 6),
            "verdict": self.verdict.name.lower(),
            "class": application.model.classes[self.label] if decided else None,
            "confidence": round(self.confidence, 4) if compared else None,
            "gate": round(self.gate, 4),
            "mode": str(self.mode),
            "dead": named(self.dead),
            "clipping": named(self.clipping),
            "lost_frames": self.lost_frames,
            "late_windows": self.late_windows,
        }


@dataclass
class Settings:
    """What a host asks of a device. None leaves it as it was compiled."""

    mode: Mode | None = None
    threshold: float | None = None
    smoothing: float | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold runs from 0 to 1, not to {self.threshold:g}")
        if self.smoothing is not None and not 0 <= self.smoothing < 1:
            raise InputError(f"the smoothing runs from 0 to under 1, not to {self.smoothing:g}")

    def applied_to(self, application: Application) -> Application:
        if self.smoothing and application.model.embedding:
            raise InputError("an embedding has no probabilities to smooth; leave out --smoothing")
        given = {"threshold": self.threshold, "smoothing": self.smoothing}
        return application.model_copy(update={k: v for k, v in given.items() if v is not None})


def probabilities(stage: Stage, outputs: Array) -> Array:
    if stage.gives_probabilities:
        return outputs
    return np.asarray(expit(outputs) if outputs.size == 1 else softmax(outputs))


class Smoother:
    """A running mean of probabilities, which starts afresh after a pause or a change of mode."""

    def __init__(self, application: Application) -> None:
        self._application = application
        self._mean: Array | None = None
        self._mode: Mode | None = None

    def forget(self) -> None:
        self._mean = None

    def add(self, outputs: Array, mode: Mode) -> Array:
        mean = probabilities(self._application.model, outputs)
        if self._mean is not None and mode is self._mode:
            mean = mean + self._application.smoothing * (self._mean - mean)
        self._mean, self._mode = mean, mode
        return mean
