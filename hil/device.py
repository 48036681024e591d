"""A target that is running a build: give it inputs, run it, and read what it computed."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from liteemg.codegen.boards import Board
from liteemg.codegen.build import Manifest
from liteemg.codegen.encoding import Array
from liteemg.codegen.kernel import Layout
from liteemg.codegen.project import Settings

from .protocol import VERSION, Command, Link, Status
from .sim import CycleSplit, ProgramStopped
from .targets import Target

TIMINGS = ("none", "simulated", "measured")

_BOOT_PATIENCE = 3  # a board checks its image and its PSRAM before it answers
_HELLO = struct.Struct("<3I16s8I")
_CYCLES = struct.Struct("<4Q")
_OBSERVATION = struct.Struct("<3I")


class Observed(NamedTuple):
    """A layer's output, as rows x columns x channels."""

    values: Array
    reported: Array  # whether each element was sent at all


class Server:
    """A target whose firmware has the `expected` digest, and has been prepared."""

    def __init__(
        self, link: Link, target: Target, expected: str, board: Board, buffers: Sequence[str] = ()
    ) -> None:
        self._link, self._target, self._buffers = link, target, buffers
        _, hello = self._ask(Command.HELLO)
        version = int.from_bytes(hello[:4], "little")
        if version != VERSION or len(hello) != _HELLO.size:
            raise link.error(
                f"the firmware speaks version {version} of the protocol, and this hil speaks "
                f"{VERSION}; build and flash it again"
            )
        _, self.chunk_bytes, timing, digest, *settings = _HELLO.unpack(hello)
        if digest != expected.encode():
            raise link.error(
                f"the firmware is stale: its digest is {digest.decode(errors='replace')} and this "
                f"build's is {expected}; compile or flash it again"
            )
        self.timing: str = TIMINGS[timing]
        self.settings = Settings(*settings) if any(settings) else None
        self.megahertz: int = (self.settings or board).cpu_mhz
        self._ask(Command.PREPARE)

    def exchange(self, data: bytes) -> bytes:
        """Speak to one of the programs in firmware/replay."""
        return self._ask(Command.EXCHANGE, data=data)[1]

    def read(self, index: int, size: int) -> bytes:
        return b"".join(
            self._ask(Command.READ, index, offset, min(self.chunk_bytes, size - offset))[1]
            for offset in range(0, size, self.chunk_bytes)
        )

    def write(self, index: int, data: bytes) -> None:
        for offset in range(0, len(data), self.chunk_bytes):
            chunk = data[offset : offset + self.chunk_bytes]
            self._ask(Command.WRITE, index, offset, len(chunk), chunk)

    def _ask(
        self, command: Command, index: int = 0, offset: int = 0, size: int = 0, data: bytes = b""
    ) -> tuple[Status, bytes]:
        seconds = self._target.answer_seconds
        if command == Command.HELLO:
            seconds *= _BOOT_PATIENCE
        elif command not in (Command.WRITE, Command.READ):
            seconds += self._target.run_seconds
        status, reply = self._link.request(command, seconds, index, offset, size, data)
        detail = int.from_bytes(reply[:4], "little")
        if status == Status.NOT_PREPARED:
            raise self._link.error("the target restarted in mid-run; check its power supply")
        if status == Status.BAD_REQUEST:
            raise self._link.error(f"the target refused {command.name.lower()}; flash it again")
        if status == Status.MODEL_FAILED:
            raise ProgramStopped(f"the model returned liteemg_status {detail}; see liteemg.h")
        if status == Status.OVERRUN:
            raise ProgramStopped(f"the model wrote past the end of {self._buffers[detail]}")
        return status, reply


class Device(Server):
    def __init__(self, link: Link, target: Target, manifest: Manifest) -> None:
        self._manifest, program = manifest, manifest.program
        buffers = [f"input {port.name!r}" for port in program.inputs]
        buffers += [f"output {port.name!r}" for port in program.outputs]
        buffers += ["the arena", "the arena in PSRAM"]
        super().__init__(link, target, manifest.digest, manifest.board, buffers)

    def load(self, stored_inputs: Sequence[Array]) -> None:
        for index, stored in enumerate(stored_inputs):
            self.write(index, stored.tobytes())

    def time(self) -> CycleSplit:
        """Run with no observer."""
        return CycleSplit(*_CYCLES.unpack(self._ask(Command.TIME)[1]))

    def reset(self) -> None:
        self._ask(Command.RESET)

    def push(self, samples: Array) -> tuple[int, CycleSplit]:
        """Give a build with a hop up to a window of samples; return the decisions that it made."""
        self.load([samples])
        _, reply = self._ask(Command.PUSH, size=len(samples))
        decisions = int.from_bytes(reply[_CYCLES.size :], "little")
        return decisions, CycleSplit(*_CYCLES.unpack_from(reply))

    def profile(self) -> list[CycleSplit]:
        """Run, and return the cycles of each layer."""
        self._ask(Command.PROFILE)
        table = self.read(len(self._buffers), _CYCLES.size * len(self._manifest.layers))
        return [CycleSplit(*row) for row in _CYCLES.iter_unpack(table)]

    def trace(self) -> list[Observed]:
        """Run, and return the output of each layer."""
        layouts = [plan.layout for plan in self._manifest.layers]
        images = [np.zeros(each.shape.rows * each.row_bytes, np.uint8) for each in layouts]
        sent = [np.zeros(len(image), bool) for image in images]
        for layer, offset, data in self._observations():
            if layer >= len(images) or offset >= len(images[layer]):
                raise ProgramStopped(
                    f"the target sent byte {offset} of layer {layer}, which has none"
                )
            part = images[layer][offset : offset + len(data)]
            part[:] = np.frombuffer(data, np.uint8, len(part))
            sent[layer][offset : offset + len(data)] = True
        return [
            Observed(_elements(image, layout, layout.c_type), _elements(flags, layout, "bool"))
            for image, flags, layout in zip(images, sent, layouts, strict=True)
        ]

    def outputs(self) -> list[Array]:
        """What the last run left in the caller's buffers, each in its tensor's shape and type."""
        program = self._manifest.program
        found = []
        for index, port in enumerate(program.outputs, len(program.inputs)):
            tensor = program.tensors[port.tensor]
            data = self.read(index, tensor.shape.size * tensor.encoding.dtype.itemsize)
            found.append(np.frombuffer(data, tensor.encoding.dtype).reshape(tensor.shape))
        return found

    def _observations(self) -> Iterator[tuple[int, int, bytes]]:
        status, reply = self._ask(Command.TRACE)
        while status == Status.OBSERVED:
            end = 0
            while end < len(reply):
                layer, offset, size = _OBSERVATION.unpack_from(reply, end)
                end += _OBSERVATION.size + size
                yield layer, offset, reply[end - size : end]
            status, reply = self._ask(Command.CONTINUE)


@contextmanager
def connect(target: Target, manifest: Manifest) -> Iterator[Device]:
    """Open a target, check that it runs this build, and initialise the model in junk."""
    with closing(target.open()) as port:
        yield Device(Link(port), target, manifest)


def _elements(image: Array, layout: Layout, c_type: str) -> Array:
    dtype = "float32" if c_type == "float" else c_type.removesuffix("_t")
    strides = (layout.row_bytes, layout.pixel_bytes, layout.item_bytes)
    return np.ndarray(layout.shape, dtype, image, strides=strides)
