"""Unroll a plan into the table of kernel calls that the engine walks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from .allocate import Region
from .kernel import VECTOR_BYTES, round_up
from .plan import MARK_BYTES, Plan
from .schedule import Chain


@dataclass(frozen=True)
class Address:
    base: Region | int  # a number is the place of one of the caller's buffers among them all
    offset: int

    def __add__(self, more: int) -> "Address":
        return Address(self.base, self.offset + more)


@dataclass(frozen=True)
class Step:
    layer: int
    first_row: int
    rows: int  # 0 if the step only writes halo
    output: Address
    inputs: list[Address]
    fill_before: int  # bytes of halo
    fill_after: int
    slide_by: int  # bytes that the output's line buffer moves towards its start, before all else
    slide_bytes: int
    stream_position: int  # bytes of external constants that earlier steps read
    stream_limit: int = 0  # constants beyond this would be pushed out of the cache before their use


class Steps:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._bound = plan, plan.bound
        program = plan.bound.program
        ports = (*program.inputs, *program.outputs)
        self.buffers = {
            tensor: Address(buffer.region, plan.activations_start(buffer.region) + buffer.offset)
            for tensor, buffer in plan.allocation.tensors.items()
        }
        self.window = self.buffers.get(program.inputs[0].tensor)  # where a stream's samples go
        self.buffers.update((port.tensor, Address(number, 0)) for number, port in enumerate(ports))
        self.constants = [self._place_constants(index) for index in range(len(program.layers))]

        self.stream: list[tuple[Address, int]] = []  # external constants, in the order of reading
        self._streamed = 0
        self._slid = [0] * len(program.tensors)  # bytes that have left each line buffer
        self.steps: list[Step] = []
        chains = plan.allocation.schedule.chains
        self.whole = self._append(step for chain in chains for step in self._of(chain))
        stages = plan.bound.streaming.stage_samples if plan.bound.streaming else ()
        self.stages = [self._append(self._of_stage(number)) for number in range(len(stages))]

    def sliding_start(self, tensor: int) -> Address:
        """A carried tensor slides without the halo above it; a line buffer slides whole."""
        layout = self._bound.layouts[tensor]
        return self.buffers[tensor] + layout.halo.top * layout.row_bytes * (
            tensor in self._bound.carried
        )

    def _append(self, new: Iterable[Step]) -> range:
        """Add steps that run in one go, and tell each how far it may fetch ahead."""
        steps, limited = list(new), []
        limit = following = self._streamed
        for step in reversed(steps):
            limit = following if self._floods_the_cache(step) else limit
            limited.append(replace(step, stream_limit=limit))
            following = step.stream_position
        self.steps += reversed(limited)
        return range(len(self.steps) - len(steps), len(self.steps))

    def _of_stage(self, stage: int) -> Iterator[Step]:
        bound = self._bound
        for index, layer in enumerate(bound.program.layers):
            if carried := bound.carried.get(layer.output):
                layout = bound.layouts[layer.output]
                if stage == 0:
                    distance = carried.shift * layout.row_bytes
                    rest = layout.shape.rows * layout.row_bytes - distance
                    yield self._step(index, range(0), distance, rest)
                for rows in carried.stage_rows[stage]:
                    yield self._step(index, rows, 0, 0)
        if bound.streaming and stage == len(bound.streaming.stage_samples) - 1:
            for chain in self._plan.allocation.schedule.chains:
                if bound.program.layers[chain.layers[0]].output not in bound.carried:
                    yield from self._of(chain)

    def _floods_the_cache(self, step: Step) -> bool:
        """Whether a step moves many activations through it. Large inputs usually lie in PSRAM."""
        bound, cache = self._bound, self._plan.board.dcache_bytes
        layer = bound.program.layers[step.layer]
        external = 0
        for tensor in (*layer.inputs, layer.output):
            base, size = self.buffers[tensor].base, bound.buffer_bytes(tensor)
            if base is Region.PSRAM or (isinstance(base, int) and size > cache):
                external += size
        return external * step.rows / bound.layouts[layer.output].shape.rows > cache / 8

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

    def _row(self, tensor: int, row: int) -> Address:
        """Where column 0 of a row is at present."""
        layout = self._bound.layouts[tensor]
        start = (layout.halo.top + row) * layout.row_bytes + layout.halo.left * layout.pixel_bytes
        return self.buffers[tensor] + (start - self._slid[tensor])

    def _of(self, chain: Chain) -> Iterator[Step]:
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
                    slide = (0, 0)
                    if tensor in chain.lines:
                        slide = self._slide(tensor, rows, pace.rate * done + pace.tail, chain)
                    yield self._step(index, rows, *slide)
                    written[index] = until
            if written == ends:
                return

    def _slide(self, tensor: int, new: range, oldest_needed: int, chain: Chain) -> tuple[int, int]:
        """Make room for new rows, if there is none, by whole vectors so that alignment holds."""
        layout = self._bound.layouts[tensor]

        def start(row: int) -> int:
            return (layout.halo.top + row) * layout.row_bytes - self._slid[tensor]

        if start(new.stop) <= chain.lines[tensor] - layout.packed * VECTOR_BYTES:
            return 0, 0
        distance = start(min(oldest_needed, new.start)) // VECTOR_BYTES * VECTOR_BYTES
        self._slid[tensor] += distance
        assert distance > 0 and start(new.stop) <= chain.lines[tensor]
        return distance, round_up(start(new.start))

    def _step(self, index: int, padded: range, slide_by: int, slide_bytes: int) -> Step:
        bound = self._bound
        layer = bound.program.layers[index]
        layout = bound.layouts[layer.output]
        rows = range(max(padded.start, 0), min(padded.stop, layout.shape.rows))
        left, right = (side * layout.pixel_bytes for side in (layout.halo.left, layout.halo.right))
        position = self._streamed
        if not rows:
            end, size = self._row(layer.output, padded.stop) + -left, len(padded) * layout.row_bytes
            return Step(index, 0, 0, end, [], size, 0, slide_by, slide_bytes, position)
        self._stream(index, with_tensors=rows.start == 0)
        return Step(
            layer=index,
            first_row=rows.start,
            rows=len(rows),
            output=self._row(layer.output, rows.start),
            inputs=[
                self._row(tensor, rows.start * reach.stride if reach else 0)
                for tensor, reach in zip(layer.inputs, bound.reaches[index], strict=True)
            ],
            fill_before=(rows.start - padded.start) * layout.row_bytes + left,
            fill_after=(padded.stop - rows.stop) * layout.row_bytes + right,
            slide_by=slide_by,
            slide_bytes=slide_bytes,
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
