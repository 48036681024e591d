"""The host's half of firmware/runtime/hil_enrol.c: a target that learns a wearer's gestures."""

import struct
from enum import IntEnum

import numpy as np

from liteemg.codegen.encoding import Array
from liteemg.common.errors import TargetError

from .device import Device

REJECTED = -1
Found = IntEnum("Found", "RESTORED NOTHING_STORED OTHER_MODEL OTHER_FORMAT", start=0)

_Command = IntEnum("_Command", "OPEN ADD FORGET SAVE CLASSIFY PEEK POKE", start=0)
_REQUEST, _MATCH = struct.Struct("<3If"), struct.Struct("<if")
_HEADER_BYTES = 28


class Wearer:
    """Windows are as the model's input stores them."""

    def __init__(self, device: Device, classes: int, width: int, flash: bytes | None) -> None:
        """`flash` is what the storage of `sim` or `host` holds at power-on. A board has its own."""
        self._device, self._classes = device, classes
        self._record_bytes = _HEADER_BYTES + 4 * (classes + 1) * (width + 1)
        self._chunk_bytes = device.chunk_bytes - _REQUEST.size
        if flash is not None:
            flash = flash[: 2 * self._record_bytes].ljust(2 * self._record_bytes, b"\xff")
            for at in range(0, len(flash), self._chunk_bytes):
                chunk = flash[at : at + self._chunk_bytes]
                self._ask(_Command.POKE, self._record_bytes + at, len(chunk), data=chunk)
        self.found = Found(self._ask(_Command.OPEN, classes)[0])

    def add(self, label: int, window: Array) -> None:
        self._embed(window)
        self._ask(_Command.ADD, label)

    def forget(self, label: int) -> None:
        self._ask(_Command.FORGET, label)

    def save(self) -> None:
        if not self._ask(_Command.SAVE)[0]:
            raise TargetError(
                f"the target could not store {self._record_bytes:,} bytes; enlarge its storage"
            )

    def classify(self, window: Array, least_similarity: float) -> tuple[int, float]:
        """The label or REJECTED, and the cosine to the nearest prototype."""
        self._embed(window)
        label, similarity = _MATCH.unpack(self._ask(_Command.CLASSIFY, least=least_similarity))
        return label, similarity

    def prototypes(self) -> tuple[Array, Array]:
        """For each class, how many windows it was enrolled from, and their mean output."""
        record = np.frombuffer(self._peek(_HEADER_BYTES, self._record_bytes), "<f4")
        rows = record.reshape(self._classes + 1, -1)[:-1]
        return rows[:, 0].astype(int), rows[:, 1:]

    def flash(self) -> bytes:
        return self._peek(self._record_bytes, 3 * self._record_bytes)

    def _embed(self, window: Array) -> None:
        self._device.load([window])
        self._device.time()

    def _peek(self, start: int, stop: int) -> bytes:
        offsets = range(start, stop, self._chunk_bytes)
        sizes = (min(self._chunk_bytes, stop - at) for at in offsets)
        return b"".join(map(self._ask, [_Command.PEEK] * len(offsets), offsets, sizes))

    def _ask(
        self, command: int, number: int = 0, size: int = 0, least: float = 0, data: bytes = b""
    ) -> bytes:
        return self._device.exchange(_REQUEST.pack(command, number, size, least) + data)
