"""Decide where each layer's constants, the code and the tables lie while the model runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .allocate import Region
from .bind import Bound
from .boards import Board
from .functions import Function
from .kernel import round_up
from .options import Options
from .schedule import Chain

# SRAM goes to constants only where each KB saves this share of the run.
WORTH_A_KB = 0.0002
WORTH_PSRAM = 0.01  # likewise, for asking the caller for PSRAM at all
FLASH_HIDDEN_BELOW = 0.5  # a layer that fetches for less than this share of its time stays there
LEAST_FELT = 0.1  # of a fetch that computing should hide
KNAPSACK_UNIT_BYTES = 512
CODE_CYCLES_PER_BYTE = 8.3
BATCH_BYTES = 4096  # of weights: the engine looks after the preload this often
USABLE_CACHE = 0.9
MOST_WALKS = 12


@dataclass(frozen=True)
class Placement:
    regions: tuple[Region, ...]  # where each layer's constants are read
    cycles: float  # an estimate, without fetching code
    resident_functions: frozenset[Function] = frozenset()  # linked into internal RAM
    resident_engine: bool = False  # likewise the engine and its tables


@dataclass(frozen=True)
class Room:
    sram_bytes: int
    psram_bytes: int
    engine_bytes: int  # of SRAM, that the engine and its tables would take


def batch_blocks(block_bytes: int) -> int:
    return max(BATCH_BYTES // max(block_bytes, 1), 1)


def fetch_ahead_bytes(board: Board, batch_bytes: int = BATCH_BYTES, staged: bool = False) -> int:
    """How far the preload may run ahead of the start of the batch in use.

    While a line waits, as many others are read as are fetched, and both make it the oldest. So
    only about half of the cache can wait. A batch that is read many times, or copied out, is gone
    through before much else is fetched, so the next one can always wait for it.
    """
    usable = USABLE_CACHE * board.dcache_bytes
    unstaged = max((usable + batch_bytes) / 2, 2 * batch_bytes)
    ahead = max(usable / 2, batch_bytes) if staged else unstaged
    return round_up(int(min(ahead, usable)), board.dcache_line_bytes)


class Placer:
    def __init__(
        self,
        bound: Bound,
        functions: Sequence[Function],
        chains: Sequence[Chain],
        board: Board,
        room: Room,
        options: Options,
    ) -> None:
        self._bound, self._functions, self._chains = bound, functions, chains
        self._fetches = {index: chain.fetches[index] for chain in chains for index in chain.layers}
        self._board, self._room, self._options = board, room, options
        self._sizes = [bound.payload_bytes(index) for index in range(len(functions))]
        self._computing = [cycles / options.cores for cycles in bound.cycles]
        # The share of a layer's work that is done while its constants are being fetched.
        self._alongside = {
            index: min(chain.fetches[index] * chain.strip_rows / rows, 1)
            for chain in chains
            for rows in [bound.layouts[bound.program.layers[chain.layers[-1]].output].shape.rows]
            for index in chain.layers
        }
        for index, layer in enumerate(bound.program.layers):
            # A stream is judged by its last stage, which computes a few rows in one go.
            if carried := bound.carried.get(layer.output):
                rows = max(sum(map(len, carried.stage_rows[-1])), 1)
                self._computing[index] *= rows / bound.layouts[layer.output].shape.rows
                self._fetches[index] = self._alongside[index] = 1

    def best(self) -> Placement:
        from_flash = self._with_sram([Region.FLASH] * len(self._sizes))
        from_psram = self._with_sram(self._most_pressed_in_psram())
        return (
            from_psram if from_psram.cycles < (1 - WORTH_PSRAM) * from_flash.cycles else from_flash
        )

    def _most_pressed_in_psram(self) -> list[Region]:
        savings: dict[int, float] = defaultdict(float)
        for index, computing in enumerate(self._computing):
            flash, psram = (self._fetching(index, each) for each in (Region.FLASH, Region.PSRAM))
            hidden = computing * self._alongside[index] if self._options.preload else 0
            if flash > FLASH_HIDDEN_BELOW * hidden:
                saved = max(flash, hidden) - max(psram, hidden)
                savings[self._bound.twins[index][0]] += max(saved, LEAST_FELT * (flash - psram))
        regions = [Region.FLASH] * len(self._sizes)
        for index in _most_saving(savings, self._sizes, self._room.psram_bytes):
            self._move(regions, index, Region.PSRAM)
        return regions

    def _with_sram(self, external: list[Region]) -> Placement:
        """The best use of the spare SRAM."""
        regions = self._filled(external, self._room.sram_bytes)
        if CODE_CYCLES_PER_BYTE / self._cycles(regions) <= WORTH_A_KB / 1024:
            return Placement(regions, self._cycles(regions))
        spare, code = self._room.sram_bytes, set()
        for function in dict.fromkeys(self._functions):
            if 0 < function.assembly_bytes <= spare:
                code.add(function)
                spare -= function.assembly_bytes
        engine = self._room.engine_bytes <= spare
        regions = self._filled(external, spare - self._room.engine_bytes * engine)
        return Placement(regions, self._cycles(regions), frozenset(code), engine)

    def _filled(self, external: list[Region], spare: int) -> tuple[Region, ...]:
        # Small layers that save a little more for each byte can shut out a large one.
        tries = (self._fill(list(external), spare, large_first) for large_first in (False, True))
        return tuple(min(tries, key=self._cycles))

    def _fill(self, regions: list[Region], spare: int, large_first: bool) -> list[Region]:
        sizes, least_saving = self._sizes, WORTH_A_KB / 1024 * self._cycles(regions)
        # A layer in SRAM lets the fetch get ahead for the next, so look again after a few.
        for walks_left in range(MOST_WALKS, 0, -1):
            saving: dict[int, float] = defaultdict(float)
            for index, wait in enumerate(self._waits(regions)):
                if wait > 0 and sizes[index] and regions[index] is not Region.SRAM:
                    saving[self._bound.twins[index][0]] += wait / sizes[index]
            worth = [i for i in saving if saving[i] > least_saving and sizes[i] <= spare]
            worth.sort(key=lambda i: saving[i] * (sizes[i] if large_first else 1), reverse=True)
            for index in worth[: -(-len(worth) // walks_left)]:
                if sizes[index] <= spare:
                    spare -= self._move(regions, index, Region.SRAM)
        return regions

    def _move(self, regions: list[Region], index: int, region: Region) -> int:
        for twin in self._bound.twins[index]:
            regions[twin] = region
        return self._sizes[index]

    def _cycles(self, regions: Sequence[Region]) -> float:
        return sum(self._computing) + sum(self._waits(regions))

    def _waits(self, regions: Sequence[Region]) -> Iterator[float]:
        """The cycles that each layer stands still, if fetching runs ahead while it can."""
        ahead = 0.0
        for chain in self._chains:
            for index in chain.layers:
                region, fetch = regions[index], self._fetching(index, regions[index])
                if region is not Region.SRAM:
                    ahead = min(ahead, self._bus_cycles(fetch_ahead_bytes(self._board), region))
                first = fetch / self._bound.kernels[index].blocks / self._fetches[index]
                compute = self._computing[index] * self._alongside[index]
                wait = max(first - ahead, fetch - ahead - compute, 0)
                yield wait if self._options.preload else fetch
                ahead += wait + compute - fetch
            ahead += sum(self._computing[i] * (1 - self._alongside[i]) for i in chain.layers)

    def _fetching(self, index: int, region: Region) -> float:
        return self._bus_cycles(self._sizes[index] * self._fetches[index], region)

    def _bus_cycles(self, size: int, region: Region) -> float:
        board = self._board
        lines = {Region.FLASH: board.flash_line_cycles, Region.PSRAM: board.psram_line_cycles}
        return size * lines.get(region, 0) / board.dcache_line_bytes


def _most_saving(savings: Mapping[int, float], sizes: Sequence[int], room: int) -> list[int]:
    """The layers that save most together, of those that fit the room together: a knapsack."""
    if sum(sizes[index] for index in savings) <= room:
        return list(savings)
    left = room // KNAPSACK_UNIT_BYTES
    units = {index: -(-sizes[index] // KNAPSACK_UNIT_BYTES) for index in savings}
    best, taken = np.zeros(left + 1), {}
    for index, size in units.items():
        with_it = np.concatenate([np.full(size, -1), best + savings[index]])[: left + 1]
        best, taken[index] = np.maximum(best, with_it), with_it > best
    chosen = []
    for index in reversed(units):
        if taken[index][left]:
            chosen.append(index)
            left -= units[index]
    return chosen
