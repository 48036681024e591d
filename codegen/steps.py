"""Unroll a plan into the table of kernel calls that the engine walks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from .allocate import Region
from .carry import Carrier
from .kernel import VECTOR_BYTES, round_up
from .plan import MARK_BYTES, Plan
from .schedule import Chain
from .work import Address, Move, Work


@dataclass(frozen=True)
class Step:
    layer: int
    first_row: int
    rows: int  # 0 if the step only moves rows, or writes halo
    output: Address
    inputs: list[Address]
    fill_before: int  # bytes of halo
    fill_after: int
    move: Move | None  # before all else
    stream_position: int  # bytes of external constants that earlier steps read
    stream_limit: int = 0  # constants beyond this would be pushed out of the cache before their use


class Steps:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._bound = plan, plan.bound
        program = plan.bound.program
        ports = (*program.inputs, *program.outputs)
        self.buffers = {
            tensor: Address(buffer.region, plan.activations_start(buffer.region) + buffer.offset)
            for tensor, buffer in plan.buffers.items()
        }
        self.buffers.update((port.tensor, Address(number, 0)) for number, port in enumerate(ports))
        self.constants = [self._place_constants(index) for index in range(len(program.layers))]
        self._carrier = Carrier(plan, self.buffers)
        self.window = self._carrier.state  # where a stream's samples go

        self.stream: list[tuple[Address, int]] = []  # external constants, in the order of reading
        self._streamed = 0
        self._slid = [0] * len(program.tensors)  # bytes that have left each line buffer
        self.steps: list[Step] = []
        chains = plan.allocation.schedule.chains
        self.whole = self._append(work for chain in chains for work in self._of(chain))
        stages = range(len(plan.bound.streaming.stage_samples) if plan.bound.streaming else 0)
        self.stages = [self._append(self._of_stage(each, each == stages[-1])) for each in stages]

    def _append(self, works: Iterable[Work]) -> range:
        """Add steps that run in one go, and tell each how far it may fetch ahead."""
        steps, limited = list(map(self._step, works)), []
        limit = following = self._streamed
        for step in reversed(steps):
            limit = following if self._floods_the_cache(step) else limit
            limited.append(replace(step, stream_limit=limit))
            following = step.stream_position
        self.steps += reversed(limited)
        return range(len(self.steps) - len(steps), len(self.steps))

    def _floods_the_cache(self, step: Step) -> bool:
        """Whether a step moves many activations through it. Large inputs usually lie in PSRAM."""
        bound, cache = self._bound, self._plan.board.dcache_bytes
        layer = bound.program.layers[step.layer]
        share = step.rows / bound.layouts[layer.output].shape.rows
        tensors = zip((layer.output, *layer.inputs), (step.output, *step.inputs), strict=False)
        external = 0.0
        for tensor, address in tensors:
            base, size = address.base, bound.buffer_bytes(tensor)
            if base is Region.PSRAM or (isinstance(base, int) and size > cache):
                external += size * share
        if step.move and Region.PSRAM in (step.move.target.base, step.move.source.base):
            external += step.move.size
        return external > cache / 8

    def _place_constants(self, index: int) -> Address:
        plan, bound = self._plan, self._bound
        region = plan.placement.regions[index]
        shift = {Region.SRAM: MARK_BYTES, Region.FLASH: 0, Region.PSRAM: -plan.blob_start(region)}
        start = Address(region, plan.payload_offsets[index] + shift[region])
        end = start + round_up(len(bound.kernels[index].constants))
        for tensor in bound.constant_inputs(index):
            self.buffers[tensor] = end
            end += bound.buffer_bytes(tensor)
        return start

    def _origin(self, tensor: int) -> Address:
        """Where a tensor would start, if the rows that have left its line buffer were there."""
        return self.buffers[tensor] + -self._slid[tensor]

    def _of_stage(self, stage: int, last: bool) -> Iterator[Work]:
        for chain in self._plan.allocation.schedule.chains:
            if self._bound.program.layers[chain.layers[0]].output in self._bound.carried:
                for index in chain.layers:
                    yield from self._carrier.stage(index, stage)
            elif last:
                yield from self._carrier.hand_over(chain)
                yield from self._of(chain)

    def _of(self, chain: Chain) -> Iterator[Work]:
        outputs = {index: self._bound.program.layers[index].output for index in chain.layers}
        layouts = {index: self._bound.layouts[tensor] for index, tensor in outputs.items()}
        for tensor in chain.lines:
            self._slid[tensor] = 0
        written = {index: -layout.halo.top for index, layout in layouts.items()}
        ends = {i: layout.shape.rows + layout.halo.bottom for i, layout in layouts.items()}
        # The first strips only fill the line buffers of the early layers.
        leads = [
            -(-(chain.paces[tensor].lead - written[index]) // chain.paces[tensor].rate)
            for index, tensor in outputs.items()
            if tensor in chain.lines
        ]
        for done in count(-round_up(max([0, *leads]), chain.strip_rows), chain.strip_rows):
            for index, tensor in outputs.items():
                pace = chain.paces[tensor]
                until = min(pace.rate * (done + chain.strip_rows) + pace.lead, ends[index])
                if tensor not in chain.lines:
                    # A whole tensor has room for its halo at any time.
                    until = ends[index] if until >= layouts[index].shape.rows else until
                    if until <= 0 and index == chain.layers[-1]:
                        continue
                if until > written[index]:
                    rows = range(written[index], until)
                    slide = None
                    if tensor in chain.lines:
                        slide = self._slide(tensor, rows, pace.rate * done + pace.tail, chain)
                    yield Work(index, rows, slide)
                    yield from self._carrier.keep(index, rows, self._origin(tensor))
                    written[index] = until
            if written == ends:
                return

    def _slide(self, tensor: int, new: range, oldest_needed: int, chain: Chain) -> Move | None:
        """Make room for new rows, if there is none, by whole vectors so that alignment holds."""
        layout, buffer = self._bound.layouts[tensor], self.buffers[tensor]

        def start(row: int) -> int:
            return layout.row_start(row) - self._slid[tensor]

        if start(new.stop) <= chain.lines[tensor] - layout.packed * VECTOR_BYTES:
            return None
        distance = start(min(oldest_needed, new.start)) // VECTOR_BYTES * VECTOR_BYTES
        self._slid[tensor] += distance
        assert distance > 0 and start(new.stop) <= chain.lines[tensor]
        size = round_up(start(new.start))
        return Move(buffer, buffer + distance, size) if size else None

    def _step(self, work: Work) -> Step:
        bound, index, padded = self._bound, work.layer, work.rows
        layer = bound.program.layers[index]
        layout = bound.layouts[layer.output]

        def column_zero(tensor: int, row: int) -> Address:
            origin, held = work.origins.get(tensor, self._origin(tensor)), bound.layouts[tensor]
            return origin + (held.row_start(row) + held.halo.left * held.pixel_bytes)

        rows = range(max(padded.start, 0), min(padded.stop, layout.shape.rows))
        left, right = (side * layout.pixel_bytes for side in (layout.halo.left, layout.halo.right))
        position = self._streamed
        if not padded:
            return Step(index, 0, 0, self.buffers[layer.output], [], 0, 0, work.move, position)
        if not rows:
            end, size = (
                column_zero(layer.output, padded.stop) + -left,
                len(padded) * layout.row_bytes,
            )
            return Step(index, 0, 0, end, [], size, 0, work.move, position)
        self._stream(index, with_tensors=rows.start == 0)
        return Step(
            layer=index,
            first_row=rows.start,
            rows=len(rows),
            output=column_zero(layer.output, rows.start),
            inputs=[
                column_zero(tensor, rows.start * reach.stride if reach else 0)
                for tensor, reach in zip(layer.inputs, bound.reaches[index], strict=True)
            ],
            fill_before=(rows.start - padded.start) * layout.row_bytes + left,
            fill_after=(padded.stop - rows.stop) * layout.row_bytes + right,
            move=work.move,
            stream_position=position,
        )

    def _stream(self, index: int, with_tensors: bool) -> None:
        bound, start = self._bound, self.constants[index]
        size = bound.payload_bytes(index) if with_tensors else len(bound.kernels[index].constants)
        if start.base is Region.SRAM or not size:
            return
        self._streamed += round_up(size)
        if self.stream and self.stream[-1][0] + self.stream[-1][1] == start:
            start, earlier = self.stream.pop()
            size += earlier
        self.stream.append((start, round_up(size)))
