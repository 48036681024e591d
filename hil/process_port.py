"""A child process behind pyserial's interface, so that it is spoken to as a board is."""

import io
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import serial

from liteemg.common.errors import LiteEmgError


class ProcessPort(serial.SerialBase):  # type: ignore[misc]
    """If the process ends, reading raises what `explain` makes of its status and standard error."""

    def __init__(
        self, name: str, command: Sequence[str], explain: Callable[[int, str], LiteEmgError]
    ) -> None:
        super().__init__()
        self.name = name
        self._explain = explain
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self._input = cast(io.BufferedWriter, self._process.stdin)
        self._received = bytearray()
        self._ended = False
        self._changed = threading.Condition()
        # Not every system can wait for a pipe with a time-out.
        self._reader = threading.Thread(target=self._collect_output, daemon=True)
        self._reader.start()
        self.is_open = True

    @property
    def in_waiting(self) -> int:
        return len(self._received)

    def read(self, size: int = 1) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: len(self._received) >= size or self._ended, self.timeout)
            if self._ended and not self._received:
                status = self._process.wait()
                self._errors.seek(0)
                raise self._explain(status, self._errors.read().decode(errors="replace"))
            data = bytes(self._received[:size])
            del self._received[:size]
            return data

    def write(self, data: bytes) -> int:
        with suppress(OSError):  # the process has ended, and the next read says why
            self._input.write(data)
            self._input.flush()
        return len(data)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._process.kill()
            self._process.wait()
            self._reader.join()
            with suppress(OSError):
                self._input.close()
            self._errors.close()

    def _reconfigure_port(self) -> None:
        """A pipe has no settings."""

    def _collect_output(self) -> None:
        with cast(io.BufferedReader, self._process.stdout) as output:
            while not self._ended:
                data = output.read1()
                with self._changed:
                    self._received += data
                    self._ended = not data
                    self._changed.notify_all()
