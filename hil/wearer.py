"""The host's half of firmware/runtime/hil_enrol.c: a target that learns a wearer's gestures."""

import struct
import zlib
from enum import IntEnum
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from liteemg.codegen.deployment import Deployment
from liteemg.codegen.emit_application import RECORD_HEADER_BYTES, record_bytes
from liteemg.codegen.encoding import Array
from liteemg.common.errors import InputError, TargetError

from .device import Device

REJECTED = -1
FLASH_MARK = b"liteemg flash, format 1\n"
Found = IntEnum("Found", "RESTORED NOTHING_STORED OTHER_MODEL OTHER_FORMAT", start=0)

_Command = IntEnum("_Command", "OPEN ADD FORGET SAVE CLASSIFY PEEK POKE", start=0)
_REQUEST, _MATCH = struct.Struct("<3If"), struct.Struct("<if")
_HEADER, _FORMAT = struct.Struct("<3I16s"), 1  # a CRC, a sequence number, the format, a tag


def nearest(embeddings: Array, means: Array, enrolled: Array, least: float) -> tuple[Array, Array]:
    """What liteemg_enrol_classify computes: the decisions, and the cosine to every class."""
    centre = means[enrolled].mean(0, np.float64)
    cosines = np.full((len(embeddings), len(means)), -1.0)
    distances = cdist(embeddings - centre, means[enrolled] - centre, "cosine")
    cosines[:, enrolled] = 1 - np.nan_to_num(distances, nan=2)
    return np.where(cosines.max(1) >= least, cosines.argmax(1), REJECTED), cosines


def read_flash(path: Path | None) -> bytes:
    content = path.read_bytes() if path and path.exists() else FLASH_MARK
    if not content.startswith(FLASH_MARK):
        raise InputError(
            f"{path} is not a flash image of format 1; name a new file, or upgrade liteemg"
        )
    return content.removeprefix(FLASH_MARK)


def record_size(deployment: Deployment) -> int:
    model = deployment.application.model
    return record_bytes(len(model.classes), model.embedding)


def last_record(flash: bytes, deployment: Deployment) -> bytes | None:
    """The last whole save in one slot or two, if it belongs to the application's model."""
    size = record_size(deployment)
    slots = (flash[at : at + size] for at in (0, size) if len(flash) >= at + size)
    whole = [slot for slot in slots if _HEADER.unpack_from(slot)[0] == zlib.crc32(slot[4:])]
    last = max(whole, key=lambda slot: _HEADER.unpack_from(slot)[1], default=None)
    expected = (_FORMAT, deployment.builds[0].manifest.enrolment_tag.encode())
    return last if last and _HEADER.unpack_from(last)[2:] == expected else None


def prototypes_in(record: bytes, classes: int) -> tuple[Array, Array]:
    rows = np.frombuffer(record, "<f4", offset=RECORD_HEADER_BYTES).reshape(classes + 1, -1)[:-1]
    return rows[:, 0].astype(int), rows[:, 1:]


class Wearer:
    """Windows are as the model's input stores them."""

    def __init__(self, device: Device, classes: int, width: int, flash: bytes | None) -> None:
        """`flash` is what the storage of `sim` or `host` holds at power-on. A board has its own."""
        self._device, self._classes = device, classes
        self._record_bytes = record_bytes(classes, width)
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
        return prototypes_in(self._peek(0, self._record_bytes), self._classes)

    def flash(self) -> bytes:
        return self._peek(self._record_bytes, 3 * self._record_bytes)

    def _embed(self, window: Array) -> None:
        self._device.load([window])
        self._device.time()

    def _peek(self, start: int, stop: int) -> bytes:
        offsets = range(start, stop, self._chunk_bytes)
        sizes = (min(self._chunk_bytes, stop - at) for at in offsets)
        return b"".join(map(self._ask, [_Command.PEEK] * len(offsets), offsets, sizes, strict=True))

    def _ask(
        self, command: int, number: int = 0, size: int = 0, least: float = 0, data: bytes = b""
    ) -> bytes:
        return self._device.exchange(_REQUEST.pack(command, number, size, least) + data)
