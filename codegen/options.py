"""What a user can choose about a build."""

import re
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from liteemg.common.errors import InputError

DEFAULT_SRAM_KB, MOST_SRAM_KB = 250, 320
SMALL_SRAM_KB = 40  # for a model that is always on beside a larger one
_ALL_PSRAM_KB = 32 * 1024  # that the chip can address
RANGE_METHODS = ("robust", "minmax")
# NAME.h goes on the include path, where it would hide a header of C or ESP-IDF.
_SYSTEM_NAMES = (
    "assert|complex|ctype|errno|fcntl|features|fenv|float|inttypes|limits|locale|math|pthread|"
    "sched|setjmp|signal|std(align|arg|atomic|bool|def|int|io|lib)|strings?|time|unistd|wchar"
)
_OWN_NAMES = "hil|liteemg_app_config|main"  # a prefix, a generated header and a component


@dataclass(frozen=True)
class Options:
    name: str = "model"  # the prefix of every C symbol and file
    board: str = "n16r8"  # a profile's name, or the path of a TOML file
    cores: int = 1
    # Of 1,024 bytes. Without one the budget is 250, or 40 if that costs little time.
    sram_kb: float | None = None
    preload: bool = True  # fetch weights into the cache in the background
    wide: tuple[str, ...] = ()  # tensors or layers whose output gets 16 bits; patterns work
    ranges: str = "robust"  # how calibration chooses each tensor's range
    hop: int | None = None  # samples between decisions, for a build that also takes a stream
    weight_bits: int | None = None  # 8, or 7 packed; by default 8 if the flash has room
    flash_reserve_kb: int = 768  # left for the application: ESP-IDF with NimBLE, and its data
    psram_reserve_kb: int = 128  # likewise, beside the model's inputs and outputs
    sram_taken_bytes: int = 0  # of the budget, by a gate and the application
    narrow_outputs: bool = False  # 8 bits where they do, since the outputs go over a link

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", self.name, re.ASCII):
            raise InputError(
                f"the name {self.name!r} is no C identifier; "
                "use up to 40 letters, digits and underscores, and start with a letter"
            )
        if re.fullmatch(_taken_names(), self.name, re.IGNORECASE):
            raise InputError(
                f"the name {self.name!r} would collide with a part of C or of the firmware; "
                f"choose another, such as {self.name}_net"
            )
        if self.cores not in (1, 2):
            raise InputError(f"the ESP32-S3 has two cores; ask for 1 or 2, not {self.cores}")
        if self.sram_kb is not None and not 0 < self.sram_kb <= MOST_SRAM_KB:
            raise InputError(f"--sram is above 0 and at most {MOST_SRAM_KB}, not {self.sram_kb:g}")
        if self.hop is not None and self.hop < 1:
            raise InputError(f"a hop is at least one sample, not {self.hop}")
        if self.weight_bits not in (None, 7, 8):
            raise InputError(f"weights have 7 or 8 bits, not {self.weight_bits}")
        if min(self.flash_reserve_kb, self.psram_reserve_kb) < 0:
            raise InputError("a reserve of flash or PSRAM cannot be negative")
        if self.ranges not in RANGE_METHODS:
            raise InputError(f"ranges are {' or '.join(RANGE_METHODS)}, not {self.ranges!r}")

    @property
    def sram_bytes(self) -> int:
        return int((self.sram_kb or DEFAULT_SRAM_KB) * 1024) - self.sram_taken_bytes

    def within_sram(self, kilobytes: float) -> Options:
        """With so much SRAM to itself, and no PSRAM."""
        return replace(self, sram_kb=kilobytes, sram_taken_bytes=0, psram_reserve_kb=_ALL_PSRAM_KB)


@cache
def _taken_names() -> str:
    headers = Path(str(files("liteemg.firmware"))).rglob("*.h")
    return "|".join([_SYSTEM_NAMES, _OWN_NAMES, *(header.stem for header in headers)])
