"""Single layers of many shapes, each against its ceiling, worst first."""

from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import onnx

from liteemg.cli.tables import print_table
from liteemg.codegen.build import Build
from liteemg.codegen.compiler import compile_model
from liteemg.codegen.options import Options
from liteemg.hil.verify import verify
from tests.support.models import Net

from .cases import WORK, verdict

LEAST_SHARE = 0.6  # for dense layers with 16 or more channels each way
REQUANTISING_CYCLES = 7  # for 16 outputs: load the bias, shift, store
CHANNELS = (1, 3, 10, 16, 24, 100)


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    space: tuple[int, ...]
    taps: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    def __str__(self) -> str:
        settings = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        words = [f"{self.inputs} to {self.outputs} on {'x'.join(map(str, self.space))}"]
        words += [f"taps {self.taps}", *(f"{key} {n}" for key, n in settings.items() if n > 1)]
        return ", ".join(words)

    def add_to(self, net: Net, random: np.random.Generator) -> str:
        rank = len(self.space)
        weights = random.normal(
            size=(self.outputs, self.inputs // self.groups, *[self.taps] * rank)
        )
        return net.op(
            "Conv",
            net.input(1, self.inputs, *self.space),
            weights / prod(weights.shape[1:]) ** 0.5,
            group=self.groups,
            strides=[self.stride] * rank,
            dilations=[self.dilation] * rank,
            pads=[self.taps // 2 * self.dilation] * 2 * rank,
        )


LAYERS = (
    *(Layer(count, count, (24, 24)) for count in CHANNELS),
    *(Layer(count, 24, (500,), taps=7) for count in CHANNELS),
    *(Layer(count, count, (30, 30), taps=1) for count in CHANNELS[2:]),
    *(Layer(count, count, (30, 30), groups=count) for count in CHANNELS[1:]),
    Layer(17, 17, (24, 24)),
    Layer(33, 47, (19, 23), taps=1),
    Layer(24, 40, (31, 31), taps=5, stride=2),
    Layer(48, 48, (20, 20), dilation=3),
    Layer(64, 64, (16, 16), groups=4),
    Layer(32, 32, (8,)),
    Layer(100, 100, (13,), taps=5, dilation=2),
    Layer(16, 32, (3000,), taps=9, stride=4),
    Layer(100, 24, (1,), taps=1),
    Layer(640, 128, (1,), taps=1),
    Layer(1000, 500, (1,), taps=1),
    Layer(300, 700, (7,), taps=1),
    Layer(20, 20, (24, 24)),
    Layer(25, 25, (24, 24)),
    Layer(3, 8, (48, 48), stride=2),
    Layer(64, 1, (24, 24)),
)
ATTENTION = ((3, 20, 7), (5, 37, 13), (4, 100, 24), (2, 64, 100))  # heads, tokens, head size


def _compile(net: Net, result: str, random: np.random.Generator) -> Build:
    """With an 8-bit result, as a layer inside a network has."""
    encoding = np.float32(1 / 32), np.int8(0)
    result = net.op("DequantizeLinear", net.op("QuantizeLinear", result, *encoding), *encoding)
    WORK.mkdir(parents=True, exist_ok=True)
    onnx.save(net.model(result), WORK / "layer.onnx")
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in net.inputs}
    samples = {name: random.normal(size=(16, *shape)) for name, shape in shapes.items()}
    np.savez(WORK / "layer.npz", **samples)
    return compile_model(
        WORK / "layer.onnx", WORK / "layer", WORK / "layer.npz", Options(sram_kb=250)
    )


def _measure(build: Build) -> tuple[str, int, int, float]:
    """The kernel, the MACs, the cycles and the ceiling of the layer that multiplies."""
    report = verify(build, WORK / "layer.npz", count=1)
    assert report.bit_exact
    manifest = build.manifest
    plan, timing = max(zip(manifest.layers, report.layers, strict=True), key=lambda p: p[0].macs)
    shape, board = plan.layout.shape, manifest.board
    vectors = shape.rows * shape.columns * ceil(shape.channels / 16)
    line_cycles = {"psram": board.psram_line_cycles, "flash": board.flash_line_cycles}
    # Padding and second copies are the kernel's own cost, so they do not raise its ceiling.
    weight_bytes = min(plan.constant_bytes, plan.macs // (shape.rows * shape.columns))
    traffic = weight_bytes / board.dcache_line_bytes * line_cycles.get(plan.constants_in, 0)
    assert timing.cycles
    ceiling = max(traffic, plan.macs / 16 + vectors * REQUANTISING_CYCLES)
    return plan.kernel, plan.macs, timing.cycles, ceiling


def run() -> bool:
    print(
        "Simulated. A ceiling is the slower of fetching weights, and multiplying and requantising."
    )
    random, found = np.random.default_rng(0), []
    for layer in LAYERS:
        net = Net()
        is_held = layer.groups == 1 and min(layer.inputs, layer.outputs) >= 16
        found.append(
            (str(layer), is_held, *_measure(_compile(net, layer.add_to(net, random), random)))
        )
    for heads, tokens, size in ATTENTION:
        net = Net(opset=23)
        result = net.op("Attention", *(net.input(1, heads, tokens, size) for _ in "qkv"))
        name = f"attention, {heads} heads of {size}, {tokens} tokens"
        found.append((name, False, *_measure(_compile(net, result, random))))

    rows, passed = [], True
    for name, is_held, kernel, macs, cycles, ceiling in sorted(found, key=lambda r: r[-1] / r[-2]):
        met = ceiling / cycles >= LEAST_SHARE
        passed &= met or not is_held
        figures = f"{cycles:,}", f"{macs / cycles:.1f}", f"{ceiling / cycles:.0%}"
        rows.append((name, kernel, *figures, verdict(met) if is_held else ""))
    print_table(("layer", "kernel", ">cycles", ">MAC/cycle", ">of ceiling", ""), rows)
    return passed
