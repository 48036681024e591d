"""Board profiles: the clock, memories and caches that the compiler and the simulator assume."""

import tomllib
from dataclasses import dataclass, fields
from pathlib import Path

from liteemg.common.errors import InputError

PROFILES = Path(__file__).with_name("board_profiles")
FORMAT_VERSION = 1

_KB = 1024
_MB = 1024 * _KB
_CHOICES = {
    "cpu_mhz": (80, 160, 240),
    "flash_bytes": tuple(size * _MB for size in (2, 4, 8, 16, 32)),
    "psram_bytes": tuple(size * _MB for size in (0, 2, 4, 8, 16)),
    "dcache_bytes": (16 * _KB, 32 * _KB, 64 * _KB),
    "dcache_line_bytes": (16, 32, 64),
    "icache_bytes": (16 * _KB, 32 * _KB),
}
_MOST_LINE_CYCLES = 100_000


@dataclass(frozen=True)
class Board:
    """An ESP32-S3 module and its cache settings.

    A line cost is the number of CPU cycles that one data-cache line holds the external bus.
    """

    name: str
    cpu_mhz: int
    flash_bytes: int
    psram_bytes: int
    dcache_bytes: int
    dcache_line_bytes: int
    icache_bytes: int
    flash_line_cycles: int
    psram_line_cycles: int

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError(f"a board's name must be text, not {self.name!r}")
        for key, choices in _CHOICES.items():
            value = getattr(self, key)
            if type(value) is not int or value not in choices:
                listed = ", ".join(map(str, choices))
                raise InputError(f"board {self.name}: {key} is {value!r}; use one of {listed}")
        for key in ("flash_line_cycles", "psram_line_cycles"):
            value = getattr(self, key)
            least = 0 if key == "psram_line_cycles" and not self.psram_bytes else 1
            if type(value) is not int or not least <= value <= _MOST_LINE_CYCLES:
                raise InputError(
                    f"board {self.name}: {key} is {value!r}; "
                    f"use a whole number from {least} to {_MOST_LINE_CYCLES}"
                )


def board_names() -> list[str]:
    """The names of the built-in profiles."""
    return sorted(path.stem for path in PROFILES.glob("*.toml"))


def load_board(name_or_toml_path: str) -> Board:
    """Read a built-in profile by name, or a TOML file with the same keys."""
    if name_or_toml_path.lower() in board_names():
        path = PROFILES / f"{name_or_toml_path.lower()}.toml"
    else:
        path = Path(name_or_toml_path)
    if not path.is_file():
        raise InputError(
            f"no board {name_or_toml_path!r}; name a TOML file or one of {', '.join(board_names())}"
        )
    try:
        values = {"name": path.stem, **tomllib.loads(path.read_text(encoding="utf-8-sig"))}
    except ValueError as error:
        raise InputError(f"{path} is not TOML saved as UTF-8: {error}") from None

    version = values.pop("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version!r} and this liteemg reads {FORMAT_VERSION}; "
            "upgrade liteemg"
        )
    keys = [field.name for field in fields(Board)]
    if unknown := sorted(values.keys() - set(keys)):
        raise InputError(f"{path}: unknown key {unknown[0]!r}; the keys are {', '.join(keys)}")
    if missing := [key for key in keys if key not in values]:
        raise InputError(f"{path} lacks {', '.join(missing)}; see {PROFILES / 'n16r8.toml'}")
    return Board(**values)
