"""The work of a stream: fill its stores during a first window, and keep them up in each hop."""

from collections.abc import Iterator, Mapping

from .allocate import Region
from .kernel import VECTOR_BYTES, Reach
from .plan import Plan
from .schedule import Chain
from .work import Address, Move, Work


class Carrier:
    """`buffers` has each tensor's place in a whole run. A hop borrows those of carried tensors."""

    def __init__(self, plan: Plan, buffers: Mapping[int, Address]) -> None:
        self._plan, self._bound, self._buffers = plan, plan.bound, buffers
        self.state = Address(plan.state_region, plan.state_start(plan.state_region))

    def keep(self, index: int, written: range, origin: Address) -> Iterator[Work]:
        """Copy the rows that later hops need, of those that a whole run has just written."""
        tensor = self._bound.program.layers[index].output
        if tensor not in self._bound.carried or tensor in self._bound.lasting:
            return
        for rows in self._bound.stores[tensor].held(written):
            yield Work(index, move=self._copy(tensor, rows, self._origin(tensor, rows), origin))

    def stage(self, index: int, stage: int) -> Iterator[Work]:
        """A carried layer's part in one stage of a hop."""
        tensor = self._bound.program.layers[index].output
        for target, source, size in self._bound.stores[tensor].slides if stage == 0 else ():
            yield Work(index, move=Move(self.state + target, self.state + source, size))
        borrowed = self._borrowed(index)
        for rows in self._bound.carried[tensor].stage_rows[stage]:
            height = min([len(rows), *borrowed.values()])
            for first in rows[::height]:
                yield from self._compute(index, range(first, min(first + height, rows.stop)))

    def hand_over(self, chain: Chain) -> Iterator[Work]:
        """Put carried tensors in their buffers, before the first other layer that reads them."""
        bound = self._bound
        for tensor, reader in bound.handed_to.items():
            if reader in chain.layers and tensor not in bound.lasting:
                rows = bound.layouts[tensor].padded_rows
                move = self._copy(tensor, rows, self._buffers[tensor], self._origin(tensor, rows))
                yield Work(reader, move=move)

    def _compute(self, index: int, rows: range) -> Iterator[Work]:
        output = self._bound.program.layers[index].output
        origins = {output: self._origin(output, rows)}
        borrowed = self._borrowed(index)
        for tensor, reach in self._reaches(index).items():
            read = reach.rows_read(rows)
            origins[tensor] = stored = self._origin(tensor, read)
            if tensor in borrowed:
                start = self._bound.layouts[tensor].row_start(read.start)
                skipped = start - start % VECTOR_BYTES
                origins[tensor] = self._buffers[tensor] + -skipped
                yield Work(index, move=self._copy(tensor, read, origins[tensor], stored))
        yield Work(index, rows, origins=origins)

    def _borrowed(self, index: int) -> dict[int, int]:
        """The inputs that are read from a copy in SRAM, and the output rows that each has room for.

        Every block of weights reads them again, and in the cache they would crowd out the next.
        """
        bound, heights = self._bound, {}
        if self.state.base is Region.PSRAM and bound.kernels[index].blocks > 1:
            for tensor, reach in self._reaches(index).items():
                buffer, layout = self._plan.buffers[tensor], bound.layouts[tensor]
                room = (buffer.size - layout.slack_bytes) // layout.row_bytes
                is_free = index <= bound.handed_to.get(tensor, index)
                if is_free and buffer.region is Region.SRAM and room >= reach.size:
                    heights[tensor] = (room - reach.size) // reach.stride + 1
        return heights

    def _reaches(self, index: int) -> dict[int, Reach]:
        pairs = zip(
            self._bound.program.layers[index].inputs, self._bound.reaches[index], strict=True
        )
        return {tensor: reach for tensor, reach in pairs if reach and tensor in self._bound.carried}

    def _origin(self, tensor: int, rows: range) -> Address:
        start = self._bound.layouts[tensor].row_start(rows.start)
        return self.state + (self._bound.stores[tensor].offsets[rows.start] - start)

    def _copy(self, tensor: int, rows: range, target: Address, source: Address) -> Move:
        """Between two origins."""
        layout = self._bound.layouts[tensor]
        start = layout.row_start(rows.start)
        return Move(target + start, source + start, len(rows) * layout.row_bytes).in_vectors()
