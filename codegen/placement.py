"""Decide where each layer's constants and code lie while the model runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from .allocate import Region
from .bind import Bound
from .boards import Board
from .functions import Function
from .kernel import round_up

# SRAM goes to constants and code only where each KB saves this share of the run.
WORTH_A_KB = 0.0005
WORTH_PSRAM = 0.02  # likewise, for asking the caller for PSRAM at all
CODE_CYCLES_PER_BYTE = 8.3
FETCH_AHEAD_SHARE = 0.8  # of the data cache


@dataclass(frozen=True)
class Placement:
    resident_layers: frozenset[int]  # their constants are copied into the arena
    resident_functions: frozenset[Function]  # linked into internal RAM
    streamed_from: Region  # where the other layers' constants are read


def fetch_ahead_bytes(board: Board) -> int:
    return round_up(int(board.dcache_bytes * FETCH_AHEAD_SHARE), board.dcache_line_bytes)


def place(
    bound: Bound,
    functions: Sequence[Function],
    board: Board,
    spare_sram: int,
    spare_psram: int,
    cores: int,
    preload: bool,
) -> Placement:
    sizes = [bound.payload_bytes(index) for index in range(len(functions))]
    computing = [cycles / cores for cycles in bound.cycles]

    def waits(region: Region, resident: frozenset[int]) -> list[float]:
        """The cycles that each layer stands still, if fetching runs ahead while it can."""
        line = board.psram_line_cycles if region is Region.PSRAM else board.flash_line_cycles
        per_byte = line / board.dcache_line_bytes
        ahead, found = 0.0, []
        for index, (size, cycles) in enumerate(zip(sizes, computing, strict=True)):
            fetch = 0 if index in resident else size * per_byte
            first_block = fetch / bound.kernels[index].blocks
            wait = max(first_block - ahead, fetch - ahead - cycles, 0) if preload else fetch
            ahead = min(ahead + wait + cycles - fetch, fetch_ahead_bytes(board) * per_byte)
            found.append(wait)
        return found

    def streaming_from(region: Region) -> tuple[float, Placement]:
        least_saving = WORTH_A_KB / 1024 * (sum(computing) + sum(waits(region, frozenset())))
        spare, code, resident = spare_sram, set(), frozenset[int]()
        for function in dict.fromkeys(functions):
            if least_saving < CODE_CYCLES_PER_BYTE and 0 < function.assembly_bytes <= spare:
                code.add(function)
                spare -= function.assembly_bytes
        for _ in range(2):
            waiting = waits(region, resident)
            savings = {i: waiting[i] / size for i, size in enumerate(sizes) if waiting[i] and size}
            for index in sorted(savings, key=savings.__getitem__, reverse=True):
                if savings[index] > least_saving and sizes[index] <= spare:
                    resident |= {index}
                    spare -= sizes[index]
        total = sum(computing) + sum(waits(region, resident))
        return total, Placement(resident, frozenset(code), region)

    flash_cycles, from_flash = streaming_from(Region.FLASH)
    if not board.psram_bytes:
        return from_flash
    psram_cycles, from_psram = streaming_from(Region.PSRAM)
    copied = sum(size for i, size in enumerate(sizes) if i not in from_psram.resident_layers)
    worth_it = psram_cycles < (1 - WORTH_PSRAM) * flash_cycles
    return from_psram if worth_it and copied <= spare_psram else from_flash
