"""Be the host of a running device: finish its decisions, or record its samples."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import serial

from liteemg.codegen.application import Stage
from liteemg.codegen.deployment import Deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.scenarios import Mode
from liteemg.common.errors import InputError, TargetError
from liteemg.common.files import replacing

from .boards import holding, open_port
from .companion import Companion, Connection
from .decisions import Decision, Settings
from .replayed import ReplayedDevice, require_own_storage, serving

SILENT_SECONDS = 10.0  # beyond a window and a hop
REACTION_SECONDS = 0.7  # after each cue, that are left without a label
_POLL_SECONDS = 0.02


class LiveDevice:
    """A `Connection` over any pyserial port."""

    def __init__(self, port: serial.SerialBase) -> None:
        port.timeout = _POLL_SECONDS
        self._port, self._opened = port, time.monotonic()
        self.seconds, self.ended = 0.0, False

    def exchange(self, outgoing: bytes) -> bytes:
        try:
            if outgoing:
                self._port.write(outgoing)
            incoming: bytes = self._port.read(max(1, self._port.in_waiting))
        except OSError as error:
            raise TargetError(f"lost the link to {self._port.name}: {error}") from None
        self.seconds = time.monotonic() - self._opened
        return incoming


@contextmanager
def connection(
    deployment: Deployment, target: str, counts: Array | None, storage: Path | None = None
) -> Iterator[Connection]:
    """A board has its own sensor. `sim` and `host` need `counts` in its place."""
    if (target in ("sim", "host")) != (counts is not None):
        raise InputError(
            "sim and host need a --recording to stand for the sensor; a board takes none"
        )
    if counts is not None:
        with serving(deployment, target, storage=storage) as server:
            yield ReplayedDevice(server, deployment, counts)
    else:
        require_own_storage(target, storage)
        with holding(target), closing(open_port(target)) as port:
            yield LiveDevice(port)


def _converse(
    deployment: Deployment,
    companion: Companion,
    target: str,
    counts: Array | None,
    storage: Path | None = None,
) -> Iterator[list[Decision]]:
    application = deployment.application
    patience = SILENT_SECONDS + application.frames_until(1) / application.rate
    with connection(deployment, target, counts, storage) as device:
        for decisions in companion.converse(device):
            if device.seconds > companion.heard_at + patience:
                raise TargetError(
                    f"{target} has said nothing for {patience:.0f} s; check that it runs this "
                    "build's application, and that its sensor gives samples"
                )
            yield decisions


def serve(
    deployment: Deployment,
    target: str,
    settings: Settings | None = None,
    counts: Array | None = None,
    storage: Path | None = None,
) -> Iterator[Decision]:
    """Yield each window's decision, running in onnxruntime whatever the device leaves to do."""
    companion = Companion(deployment, settings or Settings())
    for decisions in _converse(deployment, companion, target, counts, storage):
        yield from decisions


@dataclass(frozen=True)
class Cue:
    label: str
    repetition: int
    seconds: float


def plan_cues(
    model: Stage,
    gestures: Sequence[str] | None,
    repetitions: int,
    seconds: float,
    rest_seconds: float,
) -> list[Cue]:
    """Each gesture after a rest, in an order that turns with each repetition."""
    rest = "rest" if model.rest is None else model.classes[model.rest]
    gestures = [
        name.strip() for name in gestures or model.classes if name.strip() not in ("", rest)
    ]
    if not gestures or repetitions < 1:
        raise InputError("a recording needs at least one gesture and one repetition")
    if not (REACTION_SECONDS < seconds <= 600 and REACTION_SECONDS < rest_seconds <= 600):
        raise InputError(f"a gesture and a rest each last over {REACTION_SECONDS} s, and up to 600")
    return [
        cue
        for number in range(1, repetitions + 1)
        for gesture in np.roll(gestures, 1 - number).tolist()
        for cue in (Cue(rest, number, rest_seconds), Cue(gesture, number, seconds))
    ]


def record(
    deployment: Deployment,
    target: str,
    cues: Sequence[Cue],
    path: Path,
    show: Callable[[Cue], None],
    counts: Array | None = None,
) -> float:
    """Show each cue in turn, and save the sensor's samples in a new .npz. Returns their seconds.

    The sensor is the clock. Whatever came before an error or an interruption is saved too.
    """
    application = deployment.application
    if path.suffix != ".npz" or path.exists():
        raise InputError(f"{path} exists, or is no .npz; name a new file for the recording")
    path.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=path.parent).close()  # a bad folder must fail before the wearer's work
    companion = Companion(deployment, Settings(Mode.RECORD))
    blocks: list[Array] = []
    shown: list[tuple[int, Cue]] = []  # from which frame
    frames = due = 0
    try:
        for _ in _converse(deployment, companion, target, counts):
            for block in companion.recorded[len(blocks) :]:
                if block is None:
                    raise TargetError(
                        f"samples were lost after {frames / application.rate:.1f} s, and {path} "
                        "ends there; use a faster link"
                    )
                blocks.append(block)
                frames += len(block)
            if blocks and frames >= due:
                if len(shown) == len(cues):
                    break
                shown.append((frames, cue := cues[len(shown)]))
                due = frames + application.frames(cue.seconds)
                show(cue)
    finally:
        if shown:
            _save(path, deployment, np.concatenate(blocks), shown)
    return frames / application.rate


def _save(path: Path, deployment: Deployment, counts: Array, shown: list[tuple[int, Cue]]) -> None:
    application = deployment.application
    starts, cues = zip(*shown, strict=True)
    frames = np.arange(len(counts))
    cued = np.maximum(np.searchsorted(starts, frames, side="right") - 1, 0)
    has_reacted = frames >= np.array(starts)[cued] + application.frames(REACTION_SECONDS)
    labels = np.array([*(cue.label for cue in cues), "-"])[np.where(has_reacted, cued, -1)]
    repetitions = np.array([cue.repetition for cue in cues], np.int16)[cued]
    signal = counts if application.gain == 1 else (counts * application.gain).astype(np.float32)
    with replacing(path) as scratch:
        np.savez_compressed(
            scratch,
            emg=signal,
            rate=application.rate,
            label=labels,
            repetition=repetitions,
        )
