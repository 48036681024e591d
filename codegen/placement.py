"""Decide where each layer's constants, the code and the tables lie while the model runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .allocate import Region
from .bind import Bound
from .boards import Board
from .functions import Function
from .kernel import round_up
from .options import Options

# SRAM goes to constants only where each KB saves this share of the run.
WORTH_A_KB = 0.0002
WORTH_PSRAM = 0.01  # likewise, for asking the caller for PSRAM at all
# Code often stays in its cache from run to run, so it has to earn SRAM: 1% more must save this
# many percent of a cold run.
WORTH_CODE = 0.45
FLASH_HIDDEN_BELOW = 0.5  # a layer that fetches for less than this share of its time stays there
CODE_CYCLES_PER_BYTE = 8.3
BATCH_BYTES = 4096  # of weights: the engine looks after the preload this often
USABLE_CACHE = 0.9
MOST_WALKS = 12


@dataclass(frozen=True)
class Placement:
    regions: tuple[Region, ...]  # where each layer's constants are read
    resident_functions: frozenset[Function] = frozenset()  # linked into internal RAM
    resident_engine: bool = False  # likewise the engine and its tables


@dataclass(frozen=True)
class Room:
    arena_bytes: int  # already taken
    sram_bytes: int
    psram_bytes: int
    engine_bytes: int  # of SRAM, that the engine and its tables would take


def batch_blocks(block_bytes: int) -> int:
    return max(BATCH_BYTES // max(block_bytes, 1), 1)


def fetch_ahead_bytes(board: Board, batch_bytes: int = BATCH_BYTES, staged: bool = False) -> int:
    """How far the preload may run ahead of the start of the batch in use.

    While a line waits, as many others are read as are fetched, and both make it the oldest. So
    only about half of the cache can wait, unless the batch in use has been copied out of it.
    """
    usable = USABLE_CACHE * board.dcache_bytes
    ahead = max(usable / 2, batch_bytes) if staged else (usable + batch_bytes) / 2
    return round_up(int(min(ahead, usable)), board.dcache_line_bytes)


def place(
    bound: Bound,
    functions: Sequence[Function],
    strips: Mapping[int, int],
    board: Board,
    room: Room,
    options: Options,
) -> Placement:
    """`strips` has the number of times that each layer's constants are fetched."""
    layers, preload = range(len(functions)), options.preload
    sizes = [bound.payload_bytes(index) for index in layers]
    computing = [cycles / options.cores for cycles in bound.cycles]
    for index, layer in enumerate(bound.program.layers):
        # A stream is judged by its last stage, which computes a few rows in one go.
        if carried := bound.carried.get(layer.output):
            rows = max(sum(map(len, carried.stage_rows[-1])), 1)
            computing[index] *= rows / bound.layouts[layer.output].shape.rows
            strips = {**strips, index: 1}
    line_cycles = {Region.FLASH: board.flash_line_cycles, Region.PSRAM: board.psram_line_cycles}

    def fetching(index: int, region: Region, size: int | None = None) -> float:
        fetched = sizes[index] * strips[index] if size is None else size
        return fetched * line_cycles.get(region, 0) / board.dcache_line_bytes

    def waits(regions: Sequence[Region]) -> list[float]:
        """The cycles that each layer stands still, if fetching runs ahead while it can."""
        ahead, found = 0.0, []
        for index, region in enumerate(regions):
            fetch = fetching(index, region)
            if region is not Region.SRAM:
                ahead = min(ahead, fetching(index, region, fetch_ahead_bytes(board)))
            first = fetch / bound.kernels[index].blocks / strips[index]
            wait = max(first - ahead, fetch - ahead - computing[index], 0) if preload else fetch
            ahead += wait + computing[index] - fetch
            found.append(wait)
        return found

    def with_sram(regions: list[Region], with_code: bool) -> tuple[float, Placement]:
        # Small layers that save a little more for each byte can shut out a large one.
        tries = (filled(regions, with_code, large_first) for large_first in (False, True))
        return min(tries, key=lambda each: each[0])

    def filled(
        regions: list[Region], with_code: bool, large_first: bool
    ) -> tuple[float, Placement]:
        least_saving = WORTH_A_KB / 1024 * (sum(computing) + sum(waits(regions)))
        spare, placement, regions = room.sram_bytes, Placement(()), list(regions)
        if with_code:
            code = set()
            for function in dict.fromkeys(functions):
                if 0 < function.assembly_bytes <= spare:
                    code.add(function)
                    spare -= function.assembly_bytes
            placement = Placement((), frozenset(code), room.engine_bytes <= spare)
            spare -= room.engine_bytes * placement.resident_engine
        # A layer in SRAM lets the fetch get ahead for the next, so look again after a few.
        for walks_left in range(MOST_WALKS, 0, -1):
            saving: dict[int, float] = defaultdict(float)
            for index, wait in enumerate(waits(regions)):
                if wait > 0 and sizes[index] and regions[index] is not Region.SRAM:
                    saving[bound.twins[index][0]] += wait / sizes[index]
            worth = [i for i in saving if saving[i] > least_saving and sizes[i] <= spare]
            worth.sort(key=lambda i: saving[i] * (sizes[i] if large_first else 1), reverse=True)
            for index in worth[: -(-len(worth) // walks_left)]:
                if sizes[index] <= spare:
                    for twin in bound.twins[index]:
                        regions[twin] = Region.SRAM
                    spare -= sizes[index]
        return sum(computing) + sum(waits(regions)), replace(placement, regions=tuple(regions))

    def best_from(regions: list[Region]) -> tuple[float, Placement]:
        cycles, placement = with_sram(regions, with_code=False)
        firsts = {twins[0] for twins in bound.twins}
        resident = (sizes[index] for index in firsts if placement.regions[index] is Region.SRAM)
        worth = WORTH_CODE / (room.arena_bytes + sum(resident))
        if CODE_CYCLES_PER_BYTE / cycles > (worth if options.frugal else WORTH_A_KB / 1024):
            return cycles, with_sram(regions, with_code=True)[1]
        return cycles, placement

    flash_cycles, from_flash = best_from([Region.FLASH for _ in layers])
    pressure = [fetching(index, Region.FLASH) / computing[index] for index in layers]
    regions, spare = [Region.FLASH for _ in layers], room.psram_bytes
    for index in sorted(layers, key=pressure.__getitem__, reverse=True):
        slow = pressure[index] > FLASH_HIDDEN_BELOW or not preload
        if slow and regions[index] is Region.FLASH and 0 < sizes[index] <= spare:
            for twin in bound.twins[index]:
                regions[twin] = Region.PSRAM
            spare -= sizes[index]
    psram_cycles, from_psram = best_from(regions)
    return from_psram if psram_cycles < (1 - WORTH_PSRAM) * flash_cycles else from_flash
