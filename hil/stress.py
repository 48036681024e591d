"""Qualify a board: hold the densest kernels on it, and check every result's checksum."""

import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from liteemg.codegen.build import Build
from liteemg.codegen.compiler import compile_model
from liteemg.codegen.encoding import Array
from liteemg.codegen.options import Options
from liteemg.common.errors import InputError, TargetError
from liteemg.common.wording import counted

from .boards import Access
from .device import Device, connect
from .report import Check
from .sim import ProgramStopped
from .targets import prepare_target


@dataclass(frozen=True)
class Load:
    """A chain of 3 x 3 convolutions, whose result is small enough to check after every run."""

    side: int
    channels: int
    layers: int
    sram_kb: int


IN_SRAM = Load(side=24, channels=32, layers=10, sram_kb=200)
BEHIND_THE_CACHE = Load(side=8, channels=128, layers=4, sram_kb=64)


@dataclass(frozen=True)
class Stage:
    name: str
    load: Load
    cores: int
    preload: bool
    cure: str


_SUPPLY = "add 220 to 470 uF on 3V3, or use a --board profile with cpu_mhz = 160"
STAGES = (
    Stage("one core", IN_SRAM, 1, False, _SUPPLY),
    Stage("external memory", BEHIND_THE_CACHE, 1, False, "check the --board, and the supply"),
    Stage("preload", BEHIND_THE_CACHE, 1, True, "compile with --no-preload"),
    Stage("two cores", IN_SRAM, 2, False, f"compile with --cores 1, or {_SUPPLY}"),
    Stage("two cores and preload", BEHIND_THE_CACHE, 2, True, "compile with --cores 1"),
)

_OUTPUT_SIDE = 4
_CALIBRATION_SAMPLES = 2


def stress(
    target: str, board: str = Options.board, seconds: float = 60, wait_seconds: float = 0
) -> Iterator[Check]:
    """Flash each of the STAGES in turn, run it for so many seconds, and yield how it went."""
    if not 0 <= seconds < float("inf"):
        raise InputError(f"a stage lasts 0 s or more, not {seconds}")
    for stage in STAGES:
        with tempfile.TemporaryDirectory(prefix="liteemg-") as folder:
            build, real = _compile(stage, board, Path(folder))
            with (
                prepare_target(build, target, access=Access(True, wait_seconds)) as prepared,
                connect(prepared, build.manifest) as device,
            ):
                check = _hold(device, build, real, stage.name, seconds)
        yield check if check.passed else replace(check, detail=f"{check.detail}; {stage.cure}")


def _hold(device: Device, build: Build, real: Array, name: str, seconds: float) -> Check:
    program = build.manifest.program
    stored = program.encoding(program.inputs[0]).quantise(real[None])
    *_, (_, expected) = program.trace([stored])
    checksum = zlib.crc32(expected.tobytes())
    device.load([stored[0]])

    runs = wrong = cycles = 0
    began = time.monotonic()
    try:
        while not runs or time.monotonic() - began < seconds:
            cycles += device.time().total
            wrong += zlib.crc32(device.outputs()[0].tobytes()) != checksum
            runs += 1
    except (TargetError, ProgramStopped) as error:  # which is how a weak supply shows
        return Check(name, False, f"after {counted(runs, 'run')}: {error}")
    detail = f"{wrong:,} of {counted(runs, 'run')} had a wrong checksum"
    if cycles:
        rate = runs * sum(layer.macs for layer in build.manifest.layers) / cycles
        detail += f", at {rate:.1f} MAC/cycle ({device.timing})"
    if device.timing == "measured":
        busy = cycles / (1e6 * device.megahertz) / (time.monotonic() - began)
        detail += f", busy for {busy:.0%} of the time at {device.megahertz} MHz"
    return Check(name, not wrong, detail)


def _compile(stage: Stage, board: str, folder: Path) -> tuple[Build, Array]:
    """The stage's build, and an input for it."""
    load, random = stage.load, np.random.default_rng(0)
    shape = (1, load.channels, load.side, load.side)
    samples = random.standard_normal((_CALIBRATION_SAMPLES, *shape), np.float32)
    np.save(folder / "samples.npy", samples)
    onnx.save(_model(load, shape, random), folder / "load.onnx")
    options = Options("stress", board, stage.cores, load.sram_kb, stage.preload)
    build = compile_model(folder / "load.onnx", folder / "build", folder / "samples.npy", options)
    return build, samples[0]


def _model(load: Load, shape: tuple[int, ...], random: np.random.Generator) -> onnx.ModelProto:
    """No layer has an activation, which would hide faults and leave the multipliers zeros."""
    step = load.side // _OUTPUT_SIDE
    layers = [(load.channels, 3, 1, 1)] * load.layers + [(16, step, step, 0)]
    nodes, weights = [], []
    for index, (filters, size, stride, pad) in enumerate(layers):
        values = random.standard_normal((filters, load.channels, size, size), np.float32)
        weights.append(numpy_helper.from_array(values / values[0].size ** 0.5, f"w{index}"))
        names = [f"x{index}", f"w{index}"], [f"x{index + 1}"]
        nodes.append(helper.make_node("Conv", *names, strides=[stride] * 2, pads=[pad] * 4))
    first = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shape)
    last_shape = (1, 16, _OUTPUT_SIDE, _OUTPUT_SIDE)
    last = helper.make_tensor_value_info(f"x{len(layers)}", onnx.TensorProto.FLOAT, last_shape)
    graph = helper.make_graph(nodes, "load", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
