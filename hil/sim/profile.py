"""Name the functions at a program's addresses, and sum its profile by function."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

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
    """The functions of an ELF file. Assembly often marks none, so its global labels count too."""

    def __init__(self, elf: Path) -> None:
        names = {0: "an unnamed function"}
        with elf.open("rb") as file:
            sections = list(ELFFile(file).iter_sections())
            code = {
                i for i, each in enumerate(sections) if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            }
            for table in sections:
                if isinstance(table, SymbolTableSection):
                    for symbol in table.iter_symbols():
                        info = symbol["st_info"]
                        named = info["type"] == "STT_FUNC" or info["bind"] == "STB_GLOBAL"
                        if named and symbol["st_shndx"] in code:
                            names[symbol["st_value"]] = symbol.name
        self._names = names
        self._starts = sorted(names)

    def at(self, address: int) -> str:
        return self._names[self._starts[bisect_right(self._starts, address) - 1]]


def read_profile(elf: Path, profile: Path) -> dict[str, CycleSplit]:
    """Each function's own cycles, summed over both cores, the costliest first."""
    names = FunctionNames(elf)
    rows = defaultdict(list)
    for line in profile.read_text().splitlines():
        address, *cycles = map(int, line.split())
        rows[names.at(address)].append(cycles)
    splits = {name: CycleSplit(*map(sum, zip(*own, strict=True))) for name, own in rows.items()}
    return dict(sorted(splits.items(), key=lambda item: -item[1].total))
