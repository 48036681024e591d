"""Fit a program into the SRAM budget, as fast as it can be made to run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, inf, log2
from typing import NamedTuple

from liteemg.common.errors import InputError

from .allocate import Allocation, Region, allocate
from .bind import Bound
from .boards import Board
from .functions import Function, assembly_bytes
from .options import DEFAULT_SRAM_KB, MOST_SRAM_KB, SMALL_SRAM_KB, Options
from .placement import CODE_CYCLES_PER_BYTE, Placer, Room, fetch_ahead_bytes
from .plan import MARK_BYTES, Plan, engine_bytes
from .schedule import Schedule, Scheduler

# Half the arena is worth this share of the run, but never more than a fifth of a millisecond.
HALVING_SLOWDOWN, MOST_HALVING_CYCLES = 0.01, 48_000
SMALL_SLOWDOWN = 1.1  # without a budget, a model is kept small if it costs no more
SEARCH_STEP = 0.95
ARENA_FLOOR_BYTES = 8192  # less is not worth saving
LEAST_REUSE_TO_STAGE = 8  # multiplications by each weight


class _Shortfall(NamedTuple):
    sram_bytes: float
    psram_is_full: bool


def plan_memory(
    bound: Bound, functions: Sequence[Function], board: Board, options: Options
) -> Plan:
    plan = _plan_within(bound, functions, board, options)
    if options.sram_kb is None and plan.sram_bytes > 1024 * SMALL_SRAM_KB:
        with suppress(InputError):
            small = _plan_within(bound, functions, board, options.within_sram(SMALL_SRAM_KB))
            plan = small if small.cycles <= SMALL_SLOWDOWN * plan.cycles else plan
    return plan


def _plan_within(
    bound: Bound, functions: Sequence[Function], board: Board, options: Options
) -> Plan:
    shortfalls = []
    for stored, region in _homes_of_state(bound, board, options):
        outcome = _plan_with_state_in(region, stored, functions, board, options)
        if isinstance(outcome, Plan):
            return outcome
        shortfalls.append(outcome)
    raise _too_little_sram(min(shortfalls), board, options)


def _plan_with_state_in(
    region: Region, bound: Bound, functions: Sequence[Function], board: Board, options: Options
) -> Plan | _Shortfall:
    state_bytes = {Region.SRAM: 0, Region.PSRAM: 0, region: bound.state_bytes}
    budget = options.sram_bytes - MARK_BYTES - state_bytes[Region.SRAM]
    psram_room = _psram_room(bound, board, options) - state_bytes[Region.PSRAM]
    outside = bound.lasting if region is Region.PSRAM else frozenset()
    allocation = _fit(bound, board, options, budget, psram_room, assembly_bytes(functions), outside)
    if isinstance(allocation, _Shortfall):
        return allocation
    # A copy from one place in PSRAM to another would gain nothing.
    if spilled := allocation.schedule.spilled.intersection(bound.handed_to) - bound.lasting:
        stored = replace(bound, lasting=bound.lasting | spilled)
        outcome = _plan_with_state_in(region, stored, functions, board, options)
        if isinstance(outcome, Plan):
            return outcome
    staged: frozenset[int] = frozenset()
    if options.preload:
        allocation, staged = _stage(bound, board, allocation, budget)
    room = Room(
        sram_bytes=budget - allocation.size(Region.SRAM),
        psram_bytes=psram_room - allocation.size(Region.PSRAM),
        engine_bytes=engine_bytes(bound, allocation.schedule),
    )
    placement = Placer(bound, functions, allocation.schedule.chains, board, room, options).best()
    staged = frozenset(index for index in staged if placement.regions[index] is not Region.SRAM)
    plan = Plan(bound, functions, board, options, allocation, staged, placement, region)
    room_bytes = board.flash_bytes - 1024 * options.flash_reserve_kb - plan.code_bytes
    if plan.constant_bytes[Region.PSRAM] and (
        options.weight_bits == 7 or len(plan.blob) > room_bytes
    ):
        plan = replace(plan, packed=True)
    if len(plan.blob) > room_bytes:
        raise InputError(
            f"the weights take {len(plan.blob) // 1024:,} KB of flash, and the code "
            f"{plan.code_bytes // 1024:,} KB; board {board.name} has "
            f"{board.flash_bytes // 1024:,} KB, of which {options.flash_reserve_kb:,} KB are "
            "reserved for the application; choose a larger board or a smaller --flash-reserve"
        )
    return plan


def _psram_room(bound: Bound, board: Board, options: Options) -> int:
    """What is left beside the application's reserve and the caller's inputs and outputs."""
    ports = (*bound.program.inputs, *bound.program.outputs)
    callers = sum(bound.buffer_bytes(port.tensor) for port in ports)
    return max(board.psram_bytes - 1024 * options.psram_reserve_kb - callers, 0)


def _homes_of_state(bound: Bound, board: Board, options: Options) -> Iterator[tuple[Bound, Region]]:
    """The ways to hold a stream's state, the best first."""
    outside = [(bound, Region.PSRAM)]
    if not 0 < bound.state_bytes <= _psram_room(bound, board, options):
        outside = []
    # It is mostly at rest, so it may not crowd out the activations.
    is_large = bound.state_bytes > options.sram_bytes / 2
    yield from outside if is_large else ()
    # In SRAM, a tensor that is stored whole needs no other buffer. So it can pay to store all so.
    whole = [t for t, store in bound.stores.items() if store.runs == [bound.layouts[t].padded_rows]]
    yield replace(bound, lasting=frozenset(whole)) if whole else bound, Region.SRAM
    yield from () if is_large else outside
    if len(whole) < len(bound.carried):
        yield replace(bound, lasting=frozenset(bound.carried)), Region.SRAM


def _fit(
    bound: Bound,
    board: Board,
    options: Options,
    budget: int,
    psram_room: int,
    code_bytes: int,
    outside: frozenset[int],
) -> Allocation | _Shortfall:
    """Keep every activation in SRAM if any schedule can; otherwise move the largest to PSRAM.

    `outside` has the other tensors that lie there.
    """
    sizes = {tensor: bound.buffer_bytes(tensor) for tensor in bound.activations}
    spill_above, least_sram_bytes = inf, inf
    while True:
        spilled = frozenset(tensor for tensor in sizes if sizes[tensor] > spill_above)
        scheduler = Scheduler(bound, board, options.cores, spilled | outside, psram_room)
        allocation = _best_value(bound, scheduler, budget, code_bytes)
        sram_bytes, psram_bytes = allocation.size(Region.SRAM), allocation.size(Region.PSRAM)
        if psram_bytes > psram_room:
            return _Shortfall(least_sram_bytes - budget, psram_is_full=True)
        if sram_bytes <= budget:
            return allocation
        least_sram_bytes = min(least_sram_bytes, sram_bytes)
        if len(spilled) == len(sizes):
            return _Shortfall(least_sram_bytes - budget, psram_is_full=False)
        spill_above = 0.7 * max(size for tensor, size in sizes.items() if tensor not in spilled)


def _too_little_sram(shortfall: _Shortfall, board: Board, options: Options) -> InputError:
    needed = ceil((shortfall.sram_bytes + options.sram_bytes + options.sram_taken_bytes) / 1024)
    budget = options.sram_kb or DEFAULT_SRAM_KB
    cause = f"the model needs {needed} KB of SRAM on board {board.name}"
    cure = f"pass --sram {needed} or more"
    if needed > MOST_SRAM_KB:
        cure = f"the chip can spare {MOST_SRAM_KB}, so use a smaller input or a narrower model"
    if shortfall.psram_is_full:
        cure += ", or make room in PSRAM with " + (
            "a smaller --psram-reserve" if board.psram_bytes else "a --board that has some"
        )
    return InputError(f"{cause}, and the budget is {budget:g} KB; {cure}")


def _best_value(bound: Bound, scheduler: Scheduler, budget: int, code_bytes: int) -> Allocation:
    """The smallest arena that is nearly as fast as any in the budget, or else the smallest."""
    least = scheduler.least_bytes()
    limit = max(budget, least)
    best, least_price, slowest = None, inf, inf
    while True:
        schedule = scheduler.fastest(limit)
        if best and schedule.extra_cycles > slowest:
            return best
        allocation = allocate(bound, schedule, {})
        size = allocation.size(Region.SRAM)
        cold_code = CODE_CYCLES_PER_BYTE * min(max(size + code_bytes - budget, 0), code_bytes)
        cycles = sum(bound.cycles) + schedule.extra_cycles + cold_code
        price = log2(cycles) + log2(1 + HALVING_SLOWDOWN) * log2(size + ARENA_FLOOR_BYTES)
        if size <= budget and price < least_price:
            best, least_price = allocation, price
            slowest = min(slowest, schedule.extra_cycles + cold_code + MOST_HALVING_CYCLES)
        if schedule.sram_bytes <= least:
            return best or allocation
        limit = max(int(schedule.sram_bytes * SEARCH_STEP), least)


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
            if (
                kernel.blocks > 1
                and reused
                and 2 * block_bytes > fetch_ahead_bytes(board, block_bytes)
            ):
                more = {**staging, number: max(staging.get(number, 0), block_bytes)}
                attempt = allocate(bound, schedule, more)
                if attempt.size(Region.SRAM) <= budget:
                    allocation, staging = attempt, more
                    staged.add(index)
    return allocation, frozenset(staged)
