"""What a user can choose about a build."""

import re
from dataclasses import dataclass

from liteemg.common.errors import InputError

RANGE_METHODS = ("robust", "minmax")


@dataclass(frozen=True)
class Options:
    name: str = "model"  # the prefix of every C symbol and file
    board: str = "n16r8"  # a profile's name, or the path of a TOML file
    cores: int = 1
    sram_kb: float = 250  # of 1,024 bytes
    preload: bool = True  # fetch weights into the cache in the background
    wide: tuple[str, ...] = ()  # tensors or layers whose output gets 16 bits; patterns work
    ranges: str = "robust"  # how calibration chooses each tensor's range

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", self.name, re.ASCII):
            raise InputError(
                f"the name {self.name!r} is no C identifier; "
                "use up to 40 letters, digits and underscores, and start with a letter"
            )
        if self.name.lower() == "liteemg":
            raise InputError("the name 'liteemg' belongs to the shared header; choose another")
        if self.cores not in (1, 2):
            raise InputError(f"the ESP32-S3 has two cores; ask for 1 or 2, not {self.cores}")
        if not 0 < self.sram_kb <= 320:
            raise InputError(f"an SRAM budget of {self.sram_kb:g} KB is not within 0 to 320")
        if self.ranges not in RANGE_METHODS:
            raise InputError(f"ranges are {' or '.join(RANGE_METHODS)}, not {self.ranges!r}")
