"""Fit a program into the SRAM budget, as fast as it can be made to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from liteemg.common.errors import InputError

from .allocate import Allocation, Region, allocate
from .bind import Bound
from .boards import Board
from .functions import Function
from .options import Options
from .placement import Placement, fetch_ahead_bytes, place
from .schedule import Schedule, Scheduler

MARK_BYTES = 16  # at the start of the arena, to tell that it was initialised
FRUGAL_SLOWDOWN = 0.01  # the share of the run that is given up for a smaller arena
FRUGAL_STEP = 0.8
LEAST_REUSE_TO_STAGE = 8  # multiplications by each weight


@dataclass(frozen=True)
class Plan:
    """The arena is the mark, the resident constants, then the activations. PSRAM is the streamed
    constants, if they are copied there, then the activations that did not fit the arena."""

    bound: Bound
    functions: Sequence[Function]
    board: Board
    options: Options
    allocation: Allocation
    staged_layers: frozenset[int]  # each block of their weights is copied to SRAM before use
    placement: Placement

    @cached_property
    def payload_offsets(self) -> dict[int, int]:
        """Where each layer's constants start in the blob, which has the resident ones first."""
        resident = self.placement.resident_layers
        offsets, offset = {}, 0
        for index in sorted(range(len(self.functions)), key=lambda index: index not in resident):
            offsets[index] = offset
            offset += self.bound.payload_bytes(index)
        return offsets

    @cached_property
    def resident_bytes(self) -> int:
        return sum(self.bound.payload_bytes(index) for index in self.placement.resident_layers)

    @cached_property
    def blob_bytes(self) -> int:
        return sum(self.bound.payload_bytes(index) for index in range(len(self.functions)))

    def activations_start(self, region: Region) -> int:
        if region is Region.SRAM:
            return MARK_BYTES + self.resident_bytes
        copied = self.placement.streamed_from is Region.PSRAM
        return self.blob_bytes - self.resident_bytes if copied else 0

    def size(self, region: Region) -> int:
        return self.activations_start(region) + self.allocation.size(region)

    def constants_region(self, layer: int) -> Region:
        resident = layer in self.placement.resident_layers
        return Region.SRAM if resident else self.placement.streamed_from


def plan_memory(
    bound: Bound, functions: Sequence[Function], board: Board, options: Options
) -> Plan:
    budget = int(options.sram_kb * 1024) - MARK_BYTES
    allocation = _fit(bound, board, options.cores, budget)
    staged: frozenset[int] = frozenset()
    if options.preload:
        allocation, staged = _stage(bound, board, allocation, budget)
    placement = place(
        bound,
        functions,
        board,
        spare_sram=budget - allocation.size(Region.SRAM),
        spare_psram=board.psram_bytes - allocation.size(Region.PSRAM),
        cores=options.cores,
        preload=options.preload,
    )
    staged -= placement.resident_layers
    plan = Plan(bound, functions, board, options, allocation, staged, placement)
    if plan.blob_bytes > board.flash_bytes:
        raise InputError(
            f"the weights take {plan.blob_bytes / 2**20:.1f} MB, and board {board.name} has "
            f"{board.flash_bytes / 2**20:g} MB of flash; choose a larger board or a smaller model"
        )
    return plan


def _fit(bound: Bound, board: Board, cores: int, budget: int) -> Allocation:
    """Keep every activation in SRAM if any schedule can; otherwise move the largest to PSRAM."""
    sizes = {tensor: bound.buffer_bytes(tensor) for tensor in bound.activations}
    spill_above = float("inf")
    while True:
        spilled = frozenset(tensor for tensor, size in sizes.items() if size > spill_above)
        scheduler = Scheduler(bound, board, cores, spilled)
        allocation = _most_frugal(bound, scheduler, budget)
        if allocation.size(Region.PSRAM) > board.psram_bytes:
            needed = allocation.size(Region.PSRAM) / 2**20
            raise InputError(
                f"the activations that do not fit in SRAM take {needed:.1f} MB, which is more "
                f"PSRAM than board {board.name} has; use a smaller input or a narrower model"
            )
        if allocation.size(Region.SRAM) <= budget:
            return allocation
        if not board.psram_bytes or len(spilled) == len(sizes):
            needed = ceil((allocation.size(Region.SRAM) + MARK_BYTES) / 1024)
            raise InputError(
                f"the model needs {needed} KB of SRAM on board {board.name}, and the budget is "
                f"{(budget + MARK_BYTES) / 1024:g} KB; pass --sram {needed} or more"
            )
        spill_above = 0.7 * max(size for tensor, size in sizes.items() if tensor not in spilled)


def _most_frugal(bound: Bound, scheduler: Scheduler, budget: int) -> Allocation:
    """The smallest arena that is nearly as fast as any in the budget, or else the smallest."""
    least = scheduler.least_bytes()
    limit = max(budget, least)
    best, slowest = None, float("inf")
    while True:
        schedule = scheduler.fastest(limit)
        if best and schedule.extra_cycles > slowest:
            return best
        allocation = allocate(bound, schedule, {})
        if allocation.size(Region.SRAM) <= budget:
            if best is None:
                run_cycles = sum(bound.cycles) + schedule.extra_cycles
                slowest = schedule.extra_cycles + FRUGAL_SLOWDOWN * run_cycles
            best = allocation
        if schedule.sram_bytes <= least:
            return best or allocation
        # Gaps between buffers can push an arena a little over; then shrink only a little.
        limit = max(int(schedule.sram_bytes * (FRUGAL_STEP if best else 0.97)), least)


def _stage(
    bound: Bound, board: Board, allocation: Allocation, budget: int
) -> tuple[Allocation, frozenset[int]]:
    """Where the cache cannot hold a block of weights and the next, copy the first to SRAM."""
    schedule: Schedule = allocation.schedule
    staging: dict[int, int] = {}
    staged = set()
    for number, chain in enumerate(schedule.chains):
        for index in chain.layers:
            kernel, layer = bound.kernels[index], bound.program.layers[index]
            block_bytes = len(kernel.constants) // kernel.blocks
            macs = layer.arithmetic.macs(bound.layouts[layer.output].shape)
            reused = macs >= LEAST_REUSE_TO_STAGE * len(kernel.constants)
            if kernel.blocks > 1 and reused and 2 * block_bytes > fetch_ahead_bytes(board):
                more = {**staging, number: max(staging.get(number, 0), block_bytes)}
                attempt = allocate(bound, schedule, more)
                if attempt.size(Region.SRAM) <= budget:
                    allocation, staging = attempt, more
                    staged.add(index)
    return allocation, frozenset(staged)
