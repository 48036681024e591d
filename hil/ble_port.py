"""The application's BLE service behind pyserial's interface. ble.c is the other half."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import serial

from liteemg.common.errors import TargetError

try:
    import bleak
except ModuleNotFoundError:
    raise TargetError("BLE needs bleak; install liteemg's `boards` extra") from None

SERVICE, TO_DEVICE, TO_HOST = (f"8d3c000{n}-52f1-4b7e-9a64-0c5e17b2d9a3" for n in (1, 2, 3))

_SCAN_SECONDS = 5.0
_CONNECT_SECONDS = 60.0  # a first pairing may wait for the user's consent
_WRITE_SECONDS = 5.0
_MOST_WRITE_BYTES = 244


def nearby_devices() -> list[tuple[str, str]]:
    """The URL and the name of each device that advertises the service."""
    try:
        found = asyncio.run(bleak.BleakScanner.discover(_SCAN_SECONDS, service_uuids=[SERVICE]))
    except (bleak.exc.BleakError, OSError) as error:
        raise TargetError(f"cannot scan for BLE devices: {error}; is Bluetooth on?") from None
    return sorted((f"ble://{device.address}", device.name or "") for device in found)


class BlePort(serial.SerialBase):  # type: ignore[misc]
    """A lost connection raises SerialException, as an unplugged cable does."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.name = url
        self._received = bytearray()
        self._lost = False
        self._changed = threading.Condition()
        self._client: bleak.BleakClient | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.is_open = True
        try:
            self._await(self._connect(url.partition("://")[2]), _CONNECT_SECONDS)
        except serial.SerialException as error:
            self.close()
            raise TargetError(
                f"cannot connect to {url}: {error}\n"
                "a new host may pair only for a minute after a press of the device's button"
            ) from None

    @property
    def in_waiting(self) -> int:
        return len(self._received)

    def read(self, size: int = 1) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: len(self._received) >= size or self._lost, self.timeout)
            if self._lost and not self._received:
                raise serial.SerialException("the device has disconnected")
            data = bytes(self._received[:size])
            del self._received[:size]
            return data

    def write(self, data: bytes) -> int:
        assert self._client
        for start in range(0, len(data), _MOST_WRITE_BYTES):
            part = data[start : start + _MOST_WRITE_BYTES]
            self._await(self._client.write_gatt_char(TO_DEVICE, part, True), _WRITE_SECONDS)
        return len(data)

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        if self._client:
            with suppress(serial.SerialException):
                self._await(self._client.disconnect(), _WRITE_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _reconfigure_port(self) -> None:
        """The link has no settings."""

    async def _connect(self, address: str) -> None:
        self._client = bleak.BleakClient(address, self._on_loss, [SERVICE], pair=True)
        await self._client.connect()
        await self._client.start_notify(TO_HOST, self._on_data)

    def _await(self, work: Coroutine[Any, Any, None], seconds: float) -> None:
        try:
            asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, seconds), self._loop).result()
        except (bleak.exc.BleakError, OSError, EOFError) as error:
            raise serial.SerialException(str(error) or "it gave no answer") from None

    def _on_data(self, characteristic: object, data: bytearray) -> None:
        with self._changed:
            self._received += data
            self._changed.notify_all()

    def _on_loss(self, client: object) -> None:
        with self._changed:
            self._lost = True
            self._changed.notify_all()
