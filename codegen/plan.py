"""Where everything of a build lies, and what that takes. planner.py finds the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .allocate import Allocation, Buffer, Region
from .bind import Bound
from .boards import Board
from .functions import Function, assembly_bytes
from .kernel import round_up
from .options import Options
from .packing import LINE_BYTES, pack
from .placement import CODE_CYCLES_PER_BYTE, Placement
from .schedule import Schedule

MARK_BYTES = 16  # at the start of the arena: who initialised it, and a stream's place
ENGINE_CODE_BYTES = 1792  # at most
BLOB_ORDER = (Region.SRAM, Region.FLASH, Region.PSRAM)


@dataclass(frozen=True)
class Plan:
    """The arena is the mark, the resident constants, then the activations. PSRAM is the
    constants that are copied there, then the activations that did not fit the arena.
    A stream's state comes last in one of the two."""

    bound: Bound
    functions: Sequence[Function]
    board: Board
    options: Options
    allocation: Allocation
    staged_layers: frozenset[int]  # each block of their weights is copied to SRAM before use
    placement: Placement
    state_region: Region
    packed: bool = False  # the constants that go to PSRAM are packed in flash

    @cached_property
    def buffers(self) -> dict[int, Buffer]:
        """The allocation's tensors, and those that lie in a stream's state."""
        bound, region, buffers = self.bound, self.state_region, dict(self.allocation.tensors)
        always = range(len(self.allocation.schedule.chains))
        for tensor in bound.lasting:
            offset = self.allocation.size(region) + min(bound.stores[tensor].offsets.values())
            buffers[tensor] = Buffer(region, offset, bound.buffer_bytes(tensor), always)
        return buffers

    @cached_property
    def blob(self) -> bytes:
        parts = {r: b"".join(map(self.bound.payload, self._layers_in(r))) for r in BLOB_ORDER}
        if self.packed:
            parts[Region.PSRAM] = pack(parts[Region.PSRAM])
        return b"".join(parts.values())

    @cached_property
    def payload_offsets(self) -> dict[int, int]:
        """Where each layer's constants start in the blob, which holds them region by region."""
        offsets, offset = {}, 0
        for region in BLOB_ORDER:
            for index in self._layers_in(region):
                offsets[index] = offset
                offset += self.bound.payload_bytes(index)
        return {index: offsets[self.owner(index)] for index in range(len(self.functions))}

    @cached_property
    def constant_bytes(self) -> dict[Region, int]:
        return {each: sum(map(self.bound.payload_bytes, self._layers_in(each))) for each in Region}

    @cached_property
    def code_bytes(self) -> int:
        """A bound on the kernels' assembly, the engine and its tables."""
        return assembly_bytes(self.functions) + engine_bytes(self.bound, self.allocation.schedule)

    @property
    def sram_bytes(self) -> int:
        """The arena, and the code and tables that the linker puts in internal RAM."""
        engine = engine_bytes(self.bound, self.allocation.schedule) * self.placement.resident_engine
        kernels = assembly_bytes(self.placement.resident_functions)
        return self.size(Region.SRAM) + kernels + engine

    @property
    def cycles(self) -> float:
        """An estimate from cold caches, to choose between plans."""
        cold_bytes = self.code_bytes - (self.sram_bytes - self.size(Region.SRAM))
        extra = self.allocation.schedule.extra_cycles
        return self.placement.cycles + extra + CODE_CYCLES_PER_BYTE * cold_bytes

    def activations_start(self, region: Region) -> int:
        if region is Region.SRAM:
            return MARK_BYTES + self.constant_bytes[region]
        return round_up(self.constant_bytes[region], LINE_BYTES)

    def blob_start(self, region: Region) -> int:
        return sum(self.constant_bytes[each] for each in BLOB_ORDER[: BLOB_ORDER.index(region)])

    def state_start(self, region: Region) -> int:
        return self.activations_start(region) + self.allocation.size(region)

    def size(self, region: Region) -> int:
        return self.state_start(region) + self.bound.state_bytes * (region is self.state_region)

    def owner(self, index: int) -> int:
        """The layer whose copy of the constants this one reads."""
        return self.bound.twins[index][0]

    def _layers_in(self, region: Region) -> list[int]:
        regions = enumerate(self.placement.regions)
        return [index for index, each in regions if each is region and self.owner(index) == index]


def engine_bytes(bound: Bound, schedule: Schedule) -> int:
    """A bound on the size of the engine's code and tables."""
    inputs = max(len(layer.inputs) for layer in bound.program.layers)
    strips = {
        bound.program.layers[index].output: count
        for chain in schedule.chains
        for index, count in chain.strips.items()
    }
    steps = sum(strips.values()) * (2 if bound.streaming else 1)
    for layer, kernel in zip(bound.program.layers, bound.kernels, strict=True):
        if store := bound.stores.get(layer.output):
            calls = len(bound.carried[layer.output].computed)
            if kernel.blocks > 1:  # it may borrow line buffers, and copy its inputs for each call
                calls = (calls + strips[layer.output]) * (1 + len(layer.inputs))
            steps += len(store.runs) + len(store.slides) + calls + (layer.output in bound.handed_to)
    return ENGINE_CODE_BYTES + len(bound.kernels) * (56 + 4 * inputs) + steps * (44 + 4 * inputs)
