"""Schedule: cut the layers into chains, each of which runs depth-first, a strip of rows at a time.

Inside a chain a tensor needs only a line buffer, so a model can run in less memory than its
largest tensor. The price is more calls, and reading the chain's weights again for each strip.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import inf
from typing import NamedTuple

from .bind import Bound
from .boards import Board
from .kernel import VECTOR_BYTES, round_up

LONGEST_CHAIN = 24
STRIP_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024)
STEP_CYCLES = 500  # the engine's own work, and its row of the table read from flash
BLOCK_CYCLES = 40
SLIDE_CYCLES_PER_BYTE = 0.15
CACHE_SHARE = 0.7  # of the data cache, that a strip's weights or inputs can count on


class Pace(NamedTuple):
    """When a chain has finished n rows, a tensor has been written up to row rate * n + lead,
    and its rows before rate * n + tail will not be read again."""

    rate: int
    lead: int
    tail: int

    def buffer_rows(self, strip_rows: int) -> int:
        return self.rate * strip_rows + self.lead - self.tail


@dataclass(frozen=True)
class Chain:
    layers: range
    strip_rows: int  # of the last layer's output
    paces: Mapping[int, Pace]  # of each layer's output tensor
    lines: Mapping[int, int]  # the bytes of each tensor that is only ever a line buffer
    strips: Mapping[int, int]  # for each layer, at most this many steps
    fetches: Mapping[int, int]  # and its constants cross the external bus this often
    scratch_bytes: int  # for all cores
    sram_bytes: int
    extra_cycles: float


@dataclass(frozen=True)
class Schedule:
    chains: tuple[Chain, ...]
    spilled: frozenset[int]  # tensors that lie in PSRAM

    @property
    def sram_bytes(self) -> int:
        return max(chain.sram_bytes for chain in self.chains)

    @property
    def extra_cycles(self) -> float:
        return sum(chain.extra_cycles for chain in self.chains)


class _Part(NamedTuple):
    """What a layer adds to any chain in which it has one pace."""

    strips: int
    steps: int  # at most
    fetches: int
    cycles: float  # beyond those that it would take in one go
    line_bytes: int  # this and the next, if its output is a line buffer
    sliding_cycles: float


class Scheduler:
    """Holds every chain that is possible, so that several budgets can be tried at little cost."""

    def __init__(
        self, bound: Bound, board: Board, cores: int, spilled: frozenset[int], psram_bytes: int
    ) -> None:
        self._bound, self._board, self._cores, self.spilled = bound, board, cores, spilled
        count = len(bound.kernels)
        owners = {twins[0] for twins in bound.twins}
        wanted = sum(map(bound.payload_bytes, owners)) + sum(map(bound.buffer_bytes, spilled))
        in_psram = wanted <= psram_bytes
        self._weight_line_cycles = board.psram_line_cycles if in_psram else board.flash_line_cycles
        # The bytes of SRAM that are written before each layer and read by it or later.
        changes = [0] * (count + 2)
        for tensor, writer in bound.activations.items():
            changes[writer + 1] += self._whole_bytes(tensor)
            changes[bound.last_reader.get(tensor, writer) + 1] -= self._whole_bytes(tensor)
        self._live_before = list(accumulate(changes))
        self._part = cache(self._find_part)  # most chains differ from another by one layer
        self._ending_at = [list(self._chains(last)) for last in range(count)]

    def least_bytes(self) -> int:
        least = [0]
        for chains in self._ending_at:
            least.append(min(max(least[each.layers[0]], each.sram_bytes) for each in chains))
        return least[-1]

    def fastest(self, sram_bytes: int) -> Schedule:
        """The best schedule within a budget of at least `least_bytes()`."""
        costs, choices = [0.0], []

        def cost(chain: Chain) -> float:
            fits = chain.sram_bytes <= sram_bytes
            return costs[chain.layers[0]] + chain.extra_cycles if fits else inf

        for chains in self._ending_at:
            choices.append(min(chains, key=cost))
            costs.append(cost(choices[-1]))
        chosen = [choices[-1]]
        while chosen[-1].layers[0]:
            chosen.append(choices[chosen[-1].layers[0] - 1])
        return Schedule(tuple(reversed(chosen)), self.spilled)

    def _whole_bytes(self, tensor: int) -> int:
        in_sram = tensor in self._bound.activations and tensor not in self.spilled
        return self._bound.buffer_bytes(tensor) if in_sram else 0

    def _chains(self, last: int) -> Iterator[Chain]:
        bound = self._bound
        layers = bound.program.layers
        rows = bound.layouts[layers[last].output].shape.rows
        heights = [rows, *(height for height in STRIP_ROWS if height < rows)]
        wanted: dict[int, Pace | None] = {layers[last].output: Pace(1, 0, 0)}
        paces: dict[int, Pace] = {}
        for first in range(last, max(last - LONGEST_CHAIN, -1), -1):
            pace = wanted.get(layers[first].output, self._pace_beside(layers[first].output, last))
            # A stream runs the carried layers its own way, and the other chains as they are.
            kinds = {layers[index].output in bound.carried for index in (first, last)}
            if pace is None or len(kinds) > 1:
                return
            paces = {**paces, layers[first].output: pace}
            for height in heights if first == last else heights[1:]:
                yield self._chain(range(first, last + 1), height, paces)
            for tensor, reach in zip(layers[first].inputs, bound.reaches[first], strict=True):
                needed = None
                if reach:
                    tail = pace.lead * reach.stride - reach.halo.top
                    lead = tail - reach.stride + reach.size
                    needed = Pace(pace.rate * reach.stride, lead, min(tail, lead))
                wanted[tensor] = _serving_both(wanted.get(tensor, needed), needed)

    def _pace_beside(self, tensor: int, last: int) -> Pace | None:
        """A branch that only later layers read can keep step, and so share a line buffer."""
        bound = self._bound
        branch, end = bound.layouts[tensor], bound.layouts[bound.program.layers[last].output]
        rate, left_over = divmod(branch.shape.rows, end.shape.rows)
        return Pace(rate, 0, 0) if tensor in bound.last_reader and not left_over else None

    def _chain(self, layers: range, height: int, paces: Mapping[int, Pace]) -> Chain:
        bound = self._bound
        weight_bytes = sum(len(bound.kernels[index].constants) for index in layers)
        is_cached = weight_bytes <= CACHE_SHARE * self._board.dcache_bytes
        sram_bytes, cycles, lines = self._live_before[layers[0]], 0.0, {}
        steps, fetches = {}, {}
        for index in layers:
            tensor = bound.program.layers[index].output
            is_inner = index < layers[-1] and bound.last_reader[tensor] <= layers[-1]
            part = self._part(index, paces[tensor], height, is_cached)
            if is_inner and tensor not in bound.lasting:
                lines[tensor] = part.line_bytes
                sram_bytes += part.line_bytes
                cycles += part.sliding_cycles
            elif len(layers) > 1 or bound.overwritten(index) is None:
                sram_bytes += self._whole_bytes(tensor)
            steps[index] = part.steps if part.strips > 1 or len(layers) > 1 else 1
            fetches[index] = part.fetches
            cycles += part.cycles + (
                self._spilling(index, part.strips, lines) if self.spilled else 0
            )
        scratch = self._cores * round_up(max(bound.kernels[i].scratch_bytes for i in layers))
        return Chain(
            layers, height, paces, lines, steps, fetches, scratch, sram_bytes + scratch, cycles
        )

    def _find_part(self, index: int, pace: Pace, height: int, is_cached: bool) -> _Part:
        bound, kernel = self._bound, self._bound.kernels[index]
        tensor = bound.program.layers[index].output
        layout = bound.layouts[tensor]
        rows = min(pace.rate * height, layout.shape.rows)
        strips = -(-layout.shape.rows // rows)
        fetches = 1 if is_cached else strips
        fetch = len(kernel.constants) * self._weight_line_cycles / self._board.dcache_line_bytes
        compute = bound.cycles[index] / self._cores
        cycles = strips * (STEP_CYCLES + BLOCK_CYCLES * kernel.blocks)
        idle = bound.cycles[index] * -(-rows // self._cores) / rows - compute
        waiting = max(fetch * fetches, compute) - max(fetch, compute) + 0.05 * fetch * (fetches - 1)
        return _Part(
            strips=strips,
            steps=-(-len(layout.padded_rows) // (pace.rate * height)) + 1,
            fetches=fetches,
            cycles=cycles + idle + waiting,
            line_bytes=bound.buffer_bytes(tensor, pace.buffer_rows(height)),
            sliding_cycles=strips
            * (pace.lead - pace.tail)
            * layout.row_bytes
            * SLIDE_CYCLES_PER_BYTE,
        )

    def _spilling(self, index: int, strips: int, lines: Mapping[int, int]) -> float:
        """Cycles that a layer loses because its inputs or its output lie in PSRAM."""
        bound, board = self._bound, self._board
        layer = bound.program.layers[index]
        read, written = (
            sum(bound.buffer_bytes(t) for t in tensors if t in self.spilled and t not in lines)
            for tensors in (layer.inputs, [layer.output])
        )
        passes = 1, 1
        if (read + written) / strips > CACHE_SHARE * board.dcache_bytes / 2:
            # Each block of weights then fetches the input again, and the lines that it writes to.
            rounds = max(bound.kernels[index].blocks, 2)
            passes = rounds, min(rounds, board.dcache_line_bytes // VECTOR_BYTES)
        moved = read * passes[0] + 2 * written * passes[1]
        return moved * board.psram_line_cycles / board.dcache_line_bytes


def _serving_both(one: Pace | None, other: Pace | None) -> Pace | None:
    if one is None or other is None or one.rate != other.rate:
        return None
    return Pace(one.rate, max(one.lead, other.lead), min(one.tail, other.tail))
