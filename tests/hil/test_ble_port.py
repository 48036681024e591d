"""bleak's real client, on a back end that stands for the device. No adapter is touched."""

import re
from contextlib import closing
from functools import partial

import bleak
import pytest
import serial
from bleak.backends.characteristic import BleakGATTCharacteristic
from bleak.backends.service import BleakGATTService, BleakGATTServiceCollection

from liteemg.common.errors import TargetError
from liteemg.hil.ble_port import SERVICE, TO_DEVICE, TO_HOST
from liteemg.hil.boards import open_port
from liteemg.hil.harness import FIRMWARE


class EchoingDevice:
    """Notifies what is written to it, in packets of 20 bytes."""

    def __init__(self, address, disconnected_callback, **settings):
        self.address, self.drop, self.is_connected = address, disconnected_callback, False
        self.services, service = BleakGATTServiceCollection(), BleakGATTService(None, 1, SERVICE)
        self.services.add_service(service)
        for handle, (uuid, use) in enumerate([(TO_DEVICE, "write"), (TO_HOST, "notify")], 2):
            characteristic = BleakGATTCharacteristic(None, handle, uuid, [use], lambda: 20, service)
            self.services.add_characteristic(characteristic)

    async def connect(self, pair, **settings):
        if not pair or self.address != "AA:BB":
            raise bleak.exc.BleakError("Authentication Failed")
        self.is_connected = True

    async def disconnect(self):
        self.is_connected = False

    async def start_notify(self, characteristic, callback, **settings):
        assert characteristic.uuid == TO_HOST
        self.notify = callback

    async def write_gatt_char(self, characteristic, data, response):
        assert characteristic.uuid == TO_DEVICE and response and len(data) <= 244
        if not self.is_connected:
            raise bleak.exc.BleakError("Not connected")
        for start in range(0, len(data), 20):
            self.notify(bytearray(data[start : start + 20]))
        if data == b"bye":
            self.is_connected = False
            self.drop()


@pytest.fixture(autouse=True)
def no_adapter(monkeypatch):
    monkeypatch.setattr(bleak, "BleakClient", partial(bleak.BleakClient, backend=EchoingDevice))


def test_bytes_pass_both_ways_until_the_device_goes():
    with closing(open_port("ble://AA:BB")) as port:
        port.timeout, data = 0.05, bytes(range(256)) * 3
        assert port.read() == b""
        port.write(data)
        assert port.in_waiting == len(data) and port.read(len(data)) == data
        port.write(b"bye")
        assert port.read(100) == b"bye"
        for use in (port.read, partial(port.write, b"more")):
            with pytest.raises(serial.SerialException):
                use()


def test_a_refused_pairing_names_the_button():
    with pytest.raises(TargetError, match=r"Authentication Failed\n.*button"):
        open_port("ble://CC:DD")


def test_both_halves_have_the_same_uuids():
    source = (FIRMWARE / "ports/esp_idf/ble.c").read_text()
    digits = re.findall(
        r"\b(?:0x)?(\w\w|n)\b", re.search(r"UUID128_INIT\((.*?)\)", source, re.S)[1]
    )
    for name, uuid in {"service_uuid": SERVICE, "to_device": TO_DEVICE, "to_host": TO_HOST}.items():
        number = re.search(rf"{name} = UUID\((\d)\)", source)[1]
        assert "".join(reversed(digits)).replace("n", f"0{number}") == uuid.replace("-", "")
