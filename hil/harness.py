"""Join a build's sources, the run-time and a port into one program."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from liteemg.codegen.build import Build, Manifest
from liteemg.codegen.enrolment import can_enrol
from liteemg.codegen.kernel import VECTOR_BYTES, round_up
from liteemg.codegen.render import render
from liteemg.common.errors import InputError
from liteemg.common.parallel import in_parallel

from .xtensa.memory_map import memory_map
from .xtensa.toolchain import build_elf, build_or_blame, host_compiler, run_tool

FIRMWARE = Path(str(files("liteemg.firmware")))
RUNTIME = FIRMWARE / "runtime"

_GUARD_BYTES = 32
# Two stacks and the run-time's messages; the profile of each layer comes on top.
_HARNESS_SRAM_BYTES = 56 << 10
# ESP-IDF links 334 KB of static data at most, of which it and the run-time take some 80.
_BOARD_ROOM_BYTES = 250 << 10
_PROFILE_BYTES = 32
_HOST_FLAGS = ("-std=gnu11", "-ffp-contract=off", "-pthread")
_STRICT_FLAGS = (
    *("-O1", "-Wall", "-Wextra", "-Werror"),
    *("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"),
)


@dataclass(frozen=True)
class PortBuffer:
    """The caller's buffer for an input or an output of the model."""

    name: str
    bytes: int
    in_psram: bool


def place_ports(manifest: Manifest, on_board: bool = False) -> list[PortBuffer]:
    """The inputs, then the outputs. From the smallest up, each lies in SRAM if there is room."""
    program, addresses = manifest.program, memory_map(manifest.board)
    ports = [*program.inputs, *program.outputs]
    tensors = [program.tensors[port.tensor] for port in ports]
    sizes = [round_up(t.shape.size * t.encoding.dtype.itemsize) + VECTOR_BYTES for t in tensors]
    simulated_room = addresses["sram_end"] - addresses["sram_start"] - _HARNESS_SRAM_BYTES
    room = _BOARD_ROOM_BYTES if on_board else simulated_room
    room -= manifest.memory.sram_bytes + _PROFILE_BYTES * len(program.layers)
    in_psram = {}
    for index in sorted(range(len(ports)), key=sizes.__getitem__):
        room -= sizes[index] + _GUARD_BYTES
        in_psram[index] = room < 0
    return [PortBuffer(port.name, sizes[i], in_psram[i]) for i, port in enumerate(ports)]


def most_gestures(manifest: Manifest) -> int:
    """How many a wearer can enrol: none, unless the model's one output is a 16-bit `embedding`."""
    if not can_enrol(manifest.program):
        return 0
    return 64 if manifest.board.psram_bytes else 16


def build_for_simulator(build: Build, folder: Path) -> Path:
    """Cross-compile, in an empty folder, and return the ELF file."""
    manifest = build.manifest
    outside = sum(buffer.bytes for buffer in place_ports(manifest) if buffer.in_psram)
    if outside and outside + manifest.memory.psram_bytes > manifest.board.psram_bytes:
        raise InputError(
            f"board {manifest.board.name} has no room for {outside:,} bytes of inputs and outputs "
            "beside the model; compile with a smaller --sram, or for a board with more PSRAM"
        )
    sources = _gather_sources(build, folder, "simulator.c", _GUARD_BYTES)
    elf = folder / "harness.elf"
    build_elf(sources, elf, manifest.board, [RUNTIME, folder])
    return elf


def build_for_host(build: Build, folder: Path, sanitise: bool = False) -> Path:
    """Compile the portable C, in an empty folder, and return the executable."""
    # ASan guards the buffers itself, against reads too.
    sources = _gather_sources(build, folder, "host.c", 0 if sanitise else _GUARD_BYTES)
    return compile_for_host(sources, folder, [RUNTIME, folder], sanitise)


def compile_for_host(
    sources: list[Path], folder: Path, include_dirs: list[Path], sanitise: bool
) -> Path:
    compiler, folder = host_compiler(), folder.absolute()
    command = [compiler, *_HOST_FLAGS, *(_STRICT_FLAGS if sanitise else ["-O3"])]

    def call(purpose: str, *arguments: str | Path) -> None:
        run_tool([*command, *arguments], f"{purpose} for the host", folder=folder)

    def compile_one(numbered: tuple[int, Path]) -> str:
        index, source = numbered
        includes = [f"-I{each.absolute()}" for each in include_dirs]
        if source.suffix == ".S":  # where .incbin finds the weights
            includes = ["-Xassembler", f"-I{source.parent}"]
        call(f"compile {source.name}", *includes, "-c", source, "-o", f"{index}.o")
        return f"{index}.o"

    def build(units: Sequence[Path], program: Path) -> None:
        objects = in_parallel(compile_one, list(enumerate(map(Path.absolute, units))))
        call("link", *objects, "-lm", "-o", program)

    executable = folder / ("harness.exe" if sys.platform == "win32" else "harness")
    build_or_blame(build, sources, executable, compiler)
    return executable


def _gather_sources(build: Build, folder: Path, port: str, guard_bytes: int) -> list[Path]:
    manifest = build.manifest
    (folder / "model").mkdir()
    shutil.copy(build.source_folder / f"{manifest.name}.h", folder / "model")
    shutil.copy(build.source_folder / "liteemg.h", folder)
    glue = folder / "glue.c"
    glue.write_text(_glue(manifest, place_ports(manifest), guard_bytes), encoding="utf-8")
    return [*build.sources, *sorted(RUNTIME.glob("*.c")), FIRMWARE / "ports" / port, glue]


def board_glue(manifest: Manifest) -> str:
    return _glue(manifest, place_ports(manifest, on_board=True), _GUARD_BYTES)


def _glue(manifest: Manifest, buffers: list[PortBuffer], guard_bytes: int) -> str:
    return render(
        "harness/glue.c.j2",
        name=manifest.name,
        buffers=buffers,
        inputs=len(manifest.program.inputs),
        guard_words=guard_bytes // 4,
        gestures=most_gestures(manifest),
        enrolment_tag=manifest.enrolment_tag,
        has_psram=bool(manifest.board.psram_bytes),
    )
