"""Name the functions at a program's addresses, and sum its profile by function."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


@dataclass(frozen=True)
class CycleSplit:
    """Where cycles went; firmware/sim/sim.h describes the four kinds."""

    issue: int
    interlock: int
    branch: int
    memory: int

    @property
    def total(self) -> int:
        return self.issue + self.interlock + self.branch + self.memory


class FunctionNames:
    """The functions of an ELF file, by address."""

    def __init__(self, elf: Path) -> None:
        self._names = {0: "an unnamed function"}
        with elf.open("rb") as file, suppress(ELFError):
            self._names.update(_functions(ELFFile(file)))
        self._starts = sorted(self._names)

    def at(self, address: int) -> str:
        return self._names[self._starts[bisect_right(self._starts, address) - 1]]


def _functions(elf: ELFFile) -> Iterator[tuple[int, str]]:
    """Assembly often marks no function as one, so its global labels count too."""
    sections = list(elf.iter_sections())
    code = {i for i, each in enumerate(sections) if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}
    for table in (each for each in sections if isinstance(each, SymbolTableSection)):
        for symbol in table.iter_symbols():
            kind, binding = symbol["st_info"]["type"], symbol["st_info"]["bind"]
            if symbol["st_shndx"] in code and (kind == "STT_FUNC" or binding == "STB_GLOBAL"):
                yield symbol["st_value"], symbol.name


def read_profile(elf: Path, profile: Path) -> dict[str, CycleSplit]:
    """Each function's own cycles, summed over both cores, the costliest first."""
    names = FunctionNames(elf)
    rows = defaultdict(list)
    for line in profile.read_text().splitlines():
        address, *cycles = map(int, line.split())
        rows[names.at(address)].append(cycles)
    splits = {name: CycleSplit(*map(sum, zip(*own, strict=True))) for name, own in rows.items()}
    return dict(sorted(splits.items(), key=lambda item: -item[1].total))
