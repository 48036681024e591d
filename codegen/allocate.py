"""Allocate: give every buffer of a schedule its place in the arena or in PSRAM."""

from dataclasses import dataclass
from enum import Enum

from .bind import Bound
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
    """`staging` has, for some chains, the bytes that they need after tdonor scratch."""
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
    for tensor in bound.lasting:
        region = Region.PSRAM if tensor in schedule.spilled else Region.SRAM
        tensors[tensor] = _Request(region, bound.buffer_bytes(tensor), range(len(schedule.chains)))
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
    in_use: list[list[Buffer]] = [[] for _ in range(chain_count)]
    placed = {}
    for request in order:
        others = {b for i in request.chains for b in in_use[i] if b.region is request.region}
        offset = 0
        for other in sorted(others, key=lambda each: each.offset):
            if other.offset - offset >= request.size:
                break
            offset = max(offset, other.offset + other.size)
        if top and offset and request.region is Region.SRAM:
            highest = top - request.size
            if all(b.offset + b.size <= highest for b in others):
                offset = highest
        placed[request] = Buffer(request.region, offset, request.size, request.chains)
        for index in request.chains:
            in_use[index].append(placed[request])
    return placed


def _pack_from_both_ends(
    order: list[_Request], schedule: Schedule, staging: dict[int, int]
) -> dict[_Request, Buffer]:
    """A plain sequence of layers then needs no more than its two largest neighbours."""
    peak = max(chain.sram_bytes + staging.get(i, 0) for i, chain in enumerate(schedule.chains))
    lasting_first = sorted(order, key=lambda each: (len(each.chains) == 1, each.chains[0]))
    return _pack(lasting_first, len(schedule.chains), peak)
