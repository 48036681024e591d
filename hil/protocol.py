"""The host's half of firmware/runtime/hil_protocol.h: requests and replies over a lossy stream."""

import re
import secrets
import struct
import time
import zlib
from enum import IntEnum

import serial
from cobs import cobs

from liteemg.common.errors import TargetError

VERSION = 1
Command = IntEnum(
    "Command", "HELLO PREPARE WRITE READ TIME PROFILE TRACE CONTINUE RESET PUSH EXCHANGE"
)
Status = IntEnum("Status", "DONE OBSERVED BAD_REQUEST NOT_PREPARED MODEL_FAILED OVERRUN", start=128)

_REQUEST = struct.Struct("<5I")
_REPLY = struct.Struct("<2I")
_CRC_BYTES = 4
_POLL_SECONDS = 0.05
_FIRST_RETRY_SECONDS = 0.25
_SLOWEST_RETRY_SECONDS = 2.0
_MOST_UNFRAMED_BYTES = 1 << 16
_NOISE_BYTES = 1 << 14  # a panic's dump, and the boot text after it
_QUOTED_BYTES = 400
_CAUSE = re.compile(rb"(?:Guru Meditation|Brownout|abort\(\)|assert failed|\*\*\*ERROR)[ -~]*")


def encode_frame(message: bytes) -> bytes:
    encoded: bytes = cobs.encode(message + zlib.crc32(message).to_bytes(_CRC_BYTES, "little"))
    return b"\0" + encoded + b"\0"


def decode_frame(frame: bytes) -> bytes | None:
    """The message in what lay between two zeros, or None if that is noise."""
    try:
        decoded: bytes = cobs.decode(frame)
    except cobs.DecodeError:
        return None
    message, crc = decoded[:-_CRC_BYTES], decoded[-_CRC_BYTES:]
    return message if message and zlib.crc32(message) == int.from_bytes(crc, "little") else None


class Link:
    """Gets each request carried out exactly once, or raises `TargetError` in time."""

    def __init__(self, port: serial.SerialBase) -> None:
        port.timeout = _POLL_SECONDS
        self._port = port
        self._sequence = secrets.randbits(32)  # so that no reply to an earlier host is taken
        self._unframed = b""
        self._noise = b""

    def request(
        self,
        command: Command,
        seconds: float,
        index: int = 0,
        offset: int = 0,
        size: int = 0,
        data: bytes = b"",
    ) -> tuple[Status, bytes]:
        self._sequence = (self._sequence + 1) % 2**32
        frame = encode_frame(_REQUEST.pack(self._sequence, command, index, offset, size) + data)
        deadline = time.monotonic() + seconds
        pause = _FIRST_RETRY_SECONDS
        try:
            while (now := time.monotonic()) < deadline:
                self._port.write(frame)
                if reply := self._await_reply(min(now + pause, deadline)):
                    return reply
                pause = min(2 * pause, _SLOWEST_RETRY_SECONDS)
        except OSError as error:
            raise self.error(
                f"lost the link to {self._port.name}: {error}; check its cable"
            ) from None
        raise self.error(
            f"{self._port.name} gave no answer to {command.name.lower()} in {seconds:.3g} s; "
            "check that it is running this build's firmware"
        )

    def error(self, problem: str) -> TargetError:
        """An error that quotes the last text outside a frame, which may be the target's panic."""
        noise = self._noise + self._unframed
        words = _CAUSE.findall(noise)[-1:] or re.findall(rb"[ -~]{8,}", noise[-_QUOTED_BYTES:])
        text = b" ".join(words).decode()[:_QUOTED_BYTES]
        return TargetError(f"{problem}\nits last words: {text}" if text else problem)

    def _await_reply(self, until: float) -> tuple[Status, bytes] | None:
        while time.monotonic() < until:
            received = self._unframed + self._port.read(max(1, self._port.in_waiting))
            *frames, rest = received.split(b"\0")
            self._unframed = rest[-_MOST_UNFRAMED_BYTES:]
            for frame in frames:
                message = decode_frame(frame)
                if message is None or len(message) < _REPLY.size:
                    self._noise = (self._noise + frame)[-_NOISE_BYTES:]
                    continue
                sequence, status = _REPLY.unpack_from(message)
                if sequence == self._sequence and status in list(Status):
                    return Status(status), message[_REPLY.size :]
        return None
