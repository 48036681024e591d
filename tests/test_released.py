"""Builds and runs that the released code stored must open, and pass, with today's."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from liteemg.codegen.compiler import compile_model
from liteemg.codegen.deployment import load_deployment
from liteemg.codegen.scenarios import Mode
from liteemg.codegen.storage import _classes
from liteemg.hil.compare import compare
from liteemg.hil.decisions import Settings
from liteemg.hil.enrol import enrol
from liteemg.hil.replay import Stream, replay
from liteemg.hil.verify import verify
from liteemg.hil.verify_scenario import verify_scenario
from liteemg.trainer.reference import load_reference
from support import band
from support.models import Net
from support.random_graphs import random_graph

RELEASE = "359124e4ea7ecf2fae912a80dd5120c14ab91ec2"
# What format 1 stores. A class may gain a field that has a default; all else needs a migration.
STORED = """
Board: name cpu_mhz flash_bytes psram_bytes dcache_bytes dcache_line_bytes icache_bytes
    flash_line_cycles psram_line_cycles
Broadcasting: one_row
Choice: largest last
CopyArithmetic: pieces input_shapes shape dtype zero
Division: lift numerator shift bias unit bits
Encoding: bits scale zero
Exponential: rise nats bits
Factor: stack zero
Framing: starts times hop window zero
FromFloatArithmetic: gain zero low high bits
Halo: top bottom left right
InputMask: stack multiplier shift
IntegerAttention: query key value score_shift exponential division constant_mask input_mask
IntegerConvolution: weights bias groups rows columns input_zero shift multipliers multiplier_shift
    low high bits
IntegerLogSoftmax: roots multiplier shift log_multiplier bias bits
IntegerMatMul: left right division
IntegerNorm: centre epsilon precision gain bias unit shift low high bits
IntegerSoftmax: roots division
Interpolation: entries segment_bits bits
Layer: name arithmetic inputs output
LayerPlan: kernel macs constant_bytes constants_in layout output_in output_offset output_bytes
    live_layers sram_bytes
Layout: shape bits packed halo
LinearLevels: slope bias
LogLevels: origin octave coefficients shift
LookUp: table
Manifest: name digest board cores preload memory layers program streaming
Memory: arena_bytes sram_bytes psram_bytes flash_bytes
Nest: starts counts steps row_step
Panel: stack zero multipliers shift transposed
Piece: input nest rescaling
Port: name shape tensor
Program: tensors layers inputs outputs
ProjectedLength: zeros multipliers shifts floor output_zero bits
Rescale: multipliers bias shift low high bits lane_bits
RescaledChoice: one_row choice rescales
Rescaling: multiplier offset shift
Roots: multiplier shift
ScaledProduct: one_row zeros rescale
ScaledQuotient: one_row zeros multipliers shift output_zero low high bits
Shape: rows columns channels
Span: taps stride dilation before after
SpectrogramArithmetic: framing columns parts base root matrix added levels limits bits signals_last
Stack: count lines width step first
Streaming: hop window axis channels stage_samples
Sweep: count taps stride dilation before after pool
Tensor: name shape encoding packed constant
TwoSlopes: zero rescale
WeightedSum: one_row rescale
Window: rows columns channels
WindowChoice: choice window zero
WindowSum: window zero shift rescale shares
"""
COMPILING = """
import sys
from pathlib import Path

sys.path[:0] = [".", "liteemg/tests"]
from liteemg.codegen import compiler
from liteemg.hil.enrol import enrol
from support import band

assert Path(compiler.__file__).resolve().is_relative_to(Path.cwd())
compiler.compile_model(Path("graph.onnx"), Path("graph"), Path("graph.npz"))
for name in ("edge", "split", "offload"):
    band.deploy(Path(), Path(name), name)
compiler.compile_model(Path("embedding.onnx"), Path("embedding"), Path("spikes.npz"))
enrol(Path("embedding"), Path("spikes.npz"), None, "host", Path("flash.bin"))
"""
TRAINING = """
import sys
from pathlib import Path

sys.path[:0] = ["."]
from liteemg.trainer import training
from liteemg.trainer.generate import generate_corpus
from liteemg.trainer.settings import Settings

assert Path(training.__file__).resolve().is_relative_to(Path.cwd())
training.evaluate = lambda *_: {}  # slow, and no part of the model
settings = Settings(rate=1000, window=1, depth=1, steps=2, batch=4)
training.train(generate_corpus(Path("generated"), subjects=2, repetitions=3), "run", settings)
"""


def test_every_stored_class_takes_the_fields_of_format_1():
    classes = _classes()
    for name, *fields in map(str.split, STORED.replace("\n    ", " ").strip().splitlines()):
        inspect.signature(classes[name.rstrip(":")]).bind(**dict.fromkeys(fields))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder of builds, made by the released code from the repository's history."""
    folder, root = tmp_path_factory.mktemp("released"), Path(__file__).parents[1]
    archive = folder / "release.zip"
    if subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=root).returncode:
        pytest.skip("this checkout lacks the release's commit; fetch the whole history")
    shutil.unpack_archive(archive, folder / "liteemg")
    band.write_files(folder)
    onnx.save(model := random_graph(seed=1, steps=30), folder / "graph.onnx")
    random = np.random.default_rng(0)
    shapes = {
        x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    np.savez(folder / "graph", **{n: random.normal(size=(32, *s)) for n, s in shapes.items()})
    net = Net()
    model = net.model(net.op("MatMul", net.input(1, 24), random.normal(size=(24, 24))))
    model.graph.output[0].name = model.graph.node[-1].output[0] = "embedding"
    onnx.save(model, folder / "embedding.onnx")
    labels = np.arange(40) % 4
    np.savez(folder / "spikes", x=np.eye(24)[labels] + random.normal(size=(40, 24)) / 20, y=labels)
    subprocess.run([sys.executable, "-c", COMPILING], cwd=folder, check=True)
    return folder


def test_a_released_build_verifies_and_compares(released):
    build, inputs = released / "graph", released / "graph.npz"
    assert verify(build, inputs, count=4).passed
    assert compare(build, inputs, count=4).by_layer.costliest.share > 0


def test_a_released_run_opens_and_agrees_with_its_onnx_file(released):
    subprocess.run([sys.executable, "-c", TRAINING], cwd=released, check=True)
    window = np.load(released / "run/test.npz")["x"][:1]
    exported = onnxruntime.InferenceSession(released / "run/model.onnx")
    (logits,) = exported.run(None, {"window": window})
    np.testing.assert_allclose(load_reference(released / "run")(window), logits, atol=1e-4)


def test_released_prototypes_hold_also_after_compiling_again(released):
    build, spikes = released / "embedding", released / "spikes.npz"
    for _ in range(3):
        result = enrol(build, None, spikes, "host", released / "flash.bin")
        assert result.passed and result.decisions == [0, 1, 2, 3] * 10
        compile_model(released / "embedding.onnx", build, spikes)


def test_a_released_application_verifies(released):
    assert verify_scenario(released / "edge", released / "calibration.npz", count=2).passed


@pytest.mark.parametrize(
    ("name", "mode"), [("edge", Mode.SPLIT), ("split", None), ("offload", None)]
)
def test_a_released_application_replays(released, name, mode):
    stream = Stream(*band.gestures([0, 1, 2]))
    result = replay(load_deployment(released / name), stream, "host", Settings(mode))
    assert result.passed and result.decided()
