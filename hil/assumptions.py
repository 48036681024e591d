"""What `liteemg plan` takes for granted."""

from dataclasses import dataclass
from math import inf

from liteemg.common.errors import InputError

CONTROL_LIMIT_MS = 200
LINK_BYTES_PER_SECOND = 50_000  # what BLE reaches, to a PC or a phone
AIR_BYTES_PER_SECOND = 87_500  # while the radio is on, at 1 Mbit/s

# From the ESP32-S3's data sheet. The last two come on top of the first.
VOLTS = 3.3
IDLE_MA = 22  # at 80 MHz, where a driver that samples by DMA holds the clock
BUSY_MA = {1: 60, 2: 80}  # by cores: 128-bit accesses at 240 MHz, and 10 mA for external memory
RADIO_MA = 154  # sending at 0 dBm


@dataclass(frozen=True)
class Assumptions:
    duty: float = 0.2  # the share of the time for which the gate is open
    battery_mah: float = 500
    link_bytes_per_second: float = LINK_BYTES_PER_SECOND
    window_seconds: float = 3.0  # for a model that has no conditioning

    def __post_init__(self) -> None:
        if not 0 <= self.duty <= 1:
            raise InputError(f"the duty cycle runs from 0 to 1, not to {self.duty:g}")
        amounts = (self.battery_mah, self.link_bytes_per_second, self.window_seconds)
        if not all(0 < amount < inf for amount in amounts):
            raise InputError("the battery, the link's rate and the window must each be above 0")

    def statements(self, cores: int, gated: bool) -> list[str]:
        awake = f"The gate is open {self.duty:.0%} of the time" if gated else "There is no gate"
        return [
            "Device times are simulated, with conditioning, the gate and the wait for the sensor's "
            "last block. Host times are measured here. The rest is estimated.",
            f"The link carries {self.link_bytes_per_second / 1000:g} kB/s; BLE reaches 40 to 60 to "
            "a PC or a phone. The time to bring a decision back to the device is left out.",
            "A gesture is taken to be recognised once it fills half the window, and then to wait "
            "for half the time between decisions.",
            f"{awake}, and the battery holds {self.battery_mah:g} mAh.",
            f"At {VOLTS} V the chip draws {IDLE_MA} mA while it waits for samples at 80 MHz, "
            f"{BUSY_MA[cores]} mA more while it computes, and {RADIO_MA} mA more while it sends. "
            "The sensor, sleep and the upkeep of a connection are left out.",
        ]
