"""What the application checks at its start."""

import json
import shutil
import zlib

import numpy as np
import onnx
import pytest
from scipy.signal import get_window

from liteemg.codegen.deployment import load_deployment
from liteemg.codegen.project import content_hash
from liteemg.common.errors import InputError, TargetError
from liteemg.hil import replayed
from liteemg.hil.serve import serve
from support import band
from support.models import Net

COUNTS, _ = band.gestures([0, 1, 2])


def spectral_classifier():
    net, random = Net(), np.random.default_rng(0)
    signals = net.op("Reshape", net.input(1, 4, band.WINDOW), [4, band.WINDOW, 1])
    parts = net.op("STFT", signals, np.int64(16), get_window("hann", 32), np.int64(32))
    power = net.op("ReduceSum", net.op("Pow", parts, 2.0), [-1], keepdims=0)
    x = net.op("Unsqueeze", net.op("Log", net.op("Add", power, 1e-3)), [0])
    x = net.op("Relu", net.op("Conv", x, random.normal(size=(16, 4, 3, 3)), pads=[1] * 4))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model(net.op("Gemm", x, random.normal(size=(16, 4))))


@pytest.fixture(scope="module")
def spectral(tmp_path_factory):
    files = band.write_files(tmp_path_factory.mktemp("spectral"))
    onnx.save(spectral_classifier(), files / "model.onnx")
    edge = band.deploy(files, files / "build", "edge")
    assert any(layer.arithmetic.tolerance for layer in edge.model.manifest.program.layers)
    return edge.folder


@pytest.fixture
def build(spectral, tmp_path):
    return shutil.copytree(spectral, tmp_path / "build")


def change(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def start(build, target="host"):
    return next(serve(load_deployment(build), target, counts=COUNTS))


def test_the_chips_own_kernels_give_the_known_answer(build):
    assert start(build, "sim").window == 0


def test_a_float_stage_may_round_a_step_away(build):
    change(
        build / "src/model_kernels.c",
        b"(level >> 8)",
        b"((level > -30000 ? level - 200 : level) >> 8)",
    )
    assert start(build).window == 0


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("src/model_kernels.c", b"(level >> 8)", b"(level >> 8 ^ 2 * (column == 5))"),
        ("gate/src/model_gate_kernels.c", b"] * ", b"] + "),
    ],
    ids=["one bin two steps away", "the gate"],
)
def test_a_wrong_kernel_is_found(build, file, old, new):
    change(build / file, old, new)
    with pytest.raises(TargetError, match="known-answer"):
        start(build)


def test_one_weight_a_step_away_is_found_by_its_hash_and_without_it(build):
    path = build / "src/model_weights.bin"
    weights = bytearray(sound := path.read_bytes())
    layers = load_deployment(build).model.manifest.layers
    weights[layers[0].constant_bytes + layers[1].constant_bytes // 2] ^= 1
    path.write_bytes(weights)
    with pytest.raises(TargetError, match="hash"):
        start(build)
    hashes = (f"{zlib.crc32(each):#010x}".encode() for each in (sound, weights))
    change(build / "app/liteemg_app_config.c", *hashes)
    with pytest.raises(TargetError, match="known-answer"):
        start(build)


def test_a_program_is_built_again_only_if_a_source_has_changed(build, monkeypatch):
    start(build)
    monkeypatch.setattr(replayed, "compile_for_host", lambda *_: pytest.fail("it was built"))
    assert start(build).window == 0
    change(build / "app/liteemg_app_config.h", b"Generated", b"generated")
    with pytest.raises(pytest.fail.Exception):
        start(build)


def test_an_application_that_does_not_build_names_the_cause(build):
    header, path = build / "app/liteemg_app.h", build / "deployment.json"
    change(header, b"bool streaming;", b"")
    with pytest.raises(InputError, match="could not compile"):
        start(build)
    record = json.loads(path.read_text())
    record["sources"][header.name] = content_hash(header.read_bytes())
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"another version of liteemg.* compile it again"):
        start(build)
    header.unlink()
    with pytest.raises(InputError, match=r"liteemg_app\.h is missing"):
        start(build)
