"""Find a board, keep it for oneself, and open its port."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import serial
from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path
from serial.tools import list_ports

from liteemg.common.errors import InputError, TargetError

BAUD_RATE = 921_600
_WRITE_SECONDS = 5.0
_USB_VENDORS = {0x303A: "Espressif USB", 0x10C4: "CP210x", 0x1A86: "CH34x", 0x0403: "FTDI"}


@dataclass(frozen=True)
class Access:
    """How to get at a board."""

    flash: bool = False  # replace its firmware with the build's test firmware
    wait_seconds: float = 0  # for another `hil` to finish with it

    def __post_init__(self) -> None:
        if not self.wait_seconds >= 0:
            raise InputError(f"the wait for a board is 0 s or more, not {self.wait_seconds}")


@dataclass(frozen=True)
class Attached:
    port: str
    serial_number: str | None
    usb_id: str
    kind: str
    in_use: bool  # by a `hil` of this user


def attached_boards() -> list[Attached]:
    """Every USB serial port. None is opened, since that would restart its board."""
    return [
        Attached(
            port.device,
            port.serial_number,
            f"{port.vid:04x}:{port.pid:04x}",
            _USB_VENDORS.get(port.vid, port.description),
            _is_held(port.device),
        )
        for port in sorted(list_ports.comports())
        if port.vid is not None
    ]


def port_of(name: str) -> str:
    """The port of the board with this serial number. Any other name is a port or a URL already."""
    if "/" in name:
        return name
    ports = [
        p.device for p in list_ports.comports() if (p.serial_number or "").lower() == name.lower()
    ]
    if len(ports) > 1:
        raise TargetError(f"{' and '.join(sorted(ports))} share serial number {name}; name a port")
    return ports[0] if ports else name


@contextmanager
def holding(name: str, wait_seconds: float = 0) -> Iterator[None]:
    """Keep every other `hil` off a board, also while its port is closed for flashing."""
    lock = _lock(port_of(name))
    try:
        lock.acquire(wait_seconds)
    except Timeout:
        raise TargetError(f"{name} is in use by another hil; --wait SECONDS waits for it") from None
    try:
        yield
    finally:
        lock.release()


def open_port(name: str) -> serial.SerialBase:
    """Open a port, the board with a serial number, a pyserial URL, or ble://ADDRESS."""
    if name.lower().startswith("ble://"):
        from .ble_port import BlePort

        return BlePort(name)
    try:
        port = serial.serial_for_url(port_of(name), BAUD_RATE, exclusive=True, do_not_open=True)
        port.dtr = port.rts = False  # they are wired to the chip's reset and boot pins
        if "://" not in name:  # rfc2217 refuses this, and the URLs have time-outs of their own
            port.write_timeout = _WRITE_SECONDS
        port.open()
    except (OSError, ValueError) as error:
        raise TargetError(
            f"cannot open target {name}: {getattr(error, 'strerror', None) or error}\n"
            "a target is sim, host, or the port, serial number or URL of a board that nothing else "
            "is using; see `hil boards`"
        ) from None
    return port


def _lock(port: str) -> BaseFileLock:
    is_path = "/" in port and "://" not in port
    identity = str(Path(port).resolve()) if is_path else port.partition("?")[0].lower()
    folder = user_cache_path("liteemg") / "boards"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / sha256(identity.encode()).hexdigest()[:24])


def _is_held(port: str) -> bool:
    try:
        with _lock(port).acquire(blocking=False):
            return False
    except Timeout:
        return True
