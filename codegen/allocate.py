"""Allocate: give every buffer of a schedule its place in the arena or in PSRAM."""

from dataclasses import dataclass
from enum import Enum
from functools import reduce
from operator import or_

from .bind import Bound
from .kernel import VECTOR_BYTES
from .schedule import Schedule


class Region(Enum):
    SRAM = "sram"
    PSRAM = "psram"
    FLASH = "flash"


@dataclass(frozen=True)
class Buffer:
    region: Region
    offset: int
    size: int
    chains: range  # in which it is in use


@dataclass(frozen=True)
class Allocation:
    schedule: Schedule
    tensors: dict[int, Buffer]
    scratch: list[Buffer]  # one for each chain

    def size(self, region: Region) -> int:
        buffers = (*self.tensors.values(), *self.scratch)
        return max((b.offset + b.size for b in buffers if b.region is region), default=0)


@dataclass(eq=False)
class _Request:
    region: Region
    size: int
    chains: range


def allocate(bound: Bound, schedule: Schedule, staging: dict[int, int]) -> Allocation:
    """`staging` has, for some chains, the bytes that they need after their scratch."""
    chain_of = {layer: i for i, chain in enumerate(schedule.chains) for layer in chain.layers}
    tensors: dict[int, _Request] = {}
    for tensor, writer in bound.activations.items():
        first, last = chain_of[writer], chain_of[bound.last_reader.get(tensor, writer)]
        line_bytes = schedule.chains[first].lines.get(tensor)
        region = Region.PSRAM if tensor in schedule.spilled and not line_bytes else Region.SRAM
        size = line_bytes or bound.buffer_bytes(tensor)
        donor = bound.overwritten(writer) if len(schedule.chains[first].layers) == 1 else None
        if donor is None:
            tensors[tensor] = _Request(region, size, range(first, last + 1))
        else:
            tensors[tensor] = tensors[donor]
            tensors[tensor].chains = range(tensors[donor].chains.start, last + 1)
    scratch = [
        _Request(Region.SRAM, chain.scratch_bytes + staging.get(index, 0), range(index, index + 1))
        for index, chain in enumerate(schedule.chains)
    ]
    requests = [*dict.fromkeys(tensors.values()), *scratch]
    orders = (
        sorted(requests, key=lambda each: -each.size),
        sorted(requests, key=lambda each: (-len(each.chains), -each.size)),
        sorted(requests, key=lambda each: -each.size * len(each.chains)),
    )
    attempts = (
        Allocation(schedule, {t: at[each] for t, each in tensors.items()}, [at[s] for s in scratch])
        for order in orders
        for at in (
            _pack(order, len(schedule.chains)),
            _pack_from_both_ends(order, schedule, staging),
        )
    )
    return min(attempts, key=lambda each: each.size(Region.SRAM))


def _pack(
    order: list[_Request], chain_count: int, top: int | None = None
) -> dict[_Request, Buffer]:
    """Put each buffer in the lowest gap, or against `top` if that is free and the bottom is not."""
    # For each region and chain, a bit for each vector of memory that is in use.
    in_use = {region: [0] * chain_count for region in Region}
    placed = {}
    for request in order:
        chains, during = in_use[request.region], slice(request.chains.start, request.chains.stop)
        taken, vectors = reduce(or_, chains[during]), -(-request.size // VECTOR_BYTES)
        first = _lowest_gap(taken, vectors)
        if top and first and request.region is Region.SRAM:
            highest = top // VECTOR_BYTES - vectors
            if taken.bit_length() <= highest:
                first = highest
        placed[request] = Buffer(request.region, first * VECTOR_BYTES, request.size, request.chains)
        own = (1 << vectors) - 1 << first
        chains[during] = [each | own for each in chains[during]]
    return placed


def _lowest_gap(taken: int, length: int) -> int:
    """The first of `length` clear bits in a row."""
    starts, checked = ~taken if length else 1, 1
    while checked < length:
        step = min(checked, length - checked)
        starts, checked = starts & starts >> step, checked + step
    return (starts & -starts).bit_length() - 1


def _pack_from_both_ends(
    order: list[_Request], schedule: Schedule, staging: dict[int, int]
) -> dict[_Request, Buffer]:
    """A plain sequence of layers then needs no more than its two largest neighbours."""
    peak = max(chain.sram_bytes + staging.get(i, 0) for i, chain in enumerate(schedule.chains))
    lasting_first = sorted(order, key=lambda each: (len(each.chains) == 1, each.chains[0]))
    return _pack(lasting_first, len(schedule.chains), peak)
