import re

import numpy as np
import pytest

from liteemg.common.errors import InputError
from liteemg.hil.device import connect
from liteemg.hil.streamed import check_stream
from liteemg.hil.targets import prepare_target
from liteemg.hil.verify import verify
from support.checking import build_model
from support.models import Net

RANDOM = np.random.default_rng(0)


def conv(net, x, *shape, **attributes):
    return net.op("Conv", x, RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:])), **attributes)


def read_out(net, x, size):
    """Every element counts, so that no stale row can hide."""
    return net.model(net.op("MatMul", net.op("Flatten", x), RANDOM.normal(size=(size, 24))))


def temporal(channels_last=False):
    net = Net()
    if channels_last:
        x = net.op("Transpose", net.input(1, 203, 3), perm=[0, 2, 1])
    else:
        x = net.input(1, 3, 203)
    x = net.op("Relu", conv(net, x, 20, 3, 7, pads=[3, 3]))
    x = net.op("MaxPool", x, kernel_shape=[2], strides=[2])
    branch = net.op("Sigmoid", conv(net, x, 20, 1, 3, group=20, dilations=[4], pads=[8, 0]))
    x = conv(net, net.op("Add", x, branch), 9, 20, 3, strides=[3], pads=[1, 2])
    x = net.op("AveragePool", x, kernel_shape=[3], pads=[1, 1])
    return read_out(net, net.op("Add", x, RANDOM.normal(size=(1, 9, 34))), 9 * 34)


def spectral():
    net = Net()
    signal = net.op("Reshape", net.input(1, 2, 500), [2, 500, 1])
    spectrum = net.op("STFT", signal, 12, np.hanning(32), 32)
    power = net.op("ReduceSum", net.op("Pow", spectrum, 2.0), [-1], keepdims=0)
    image = net.op("Unsqueeze", net.op("Log", net.op("Add", power, 1e-6)), [0])
    x = net.op("Relu", conv(net, image, 16, 2, 3, 3, pads=[1] * 4))
    x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return read_out(net, conv(net, x, 5, 16, 3, 3, pads=[1] * 4), 5 * 20 * 8)


def branching():
    """Layers that see the whole window read a carried tensor before and after a carried one."""
    net = Net()
    x = conv(net, net.input(1, 3, 60), 16, 3, 3, pads=[1, 1])

    def whole(x, channels):
        return net.op("MatMul", net.op("Flatten", x), RANDOM.normal(size=(channels * 60, 4)))

    early = net.op("ReduceMean", x, [2])
    later = whole(conv(net, x, 48, 16, 3, pads=[2, 0]), 48)
    return net.model(early, later, whole(x, 16))


def long_and_single():
    net = Net()
    return read_out(net, conv(net, net.input(1, 1, 9000), 2, 1, 50, strides=[50]), 2 * 180)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (temporal(), {"hop": 6}),
        (temporal(), {"hop": 48, "sram_kb": 5, "cores": 2}),
        (temporal(channels_last=True), {"hop": 180}),
        (spectral(), {"hop": 24}),
        (spectral(), {"hop": 96, "sram_kb": 12}),
        (branching(), {"hop": 7, "sram_kb": 8}),
        (long_and_single(), {"hop": 100}),
    ],
    ids=["short", "in psram", "long", "spectrogram", "spectrogram in psram", "branches", "single"],
)
@pytest.mark.parametrize("target", ["host", "sim"])
def test_each_decision_is_that_of_its_whole_window(tmp_path, model, options, target):
    build, samples = build_model(model, tmp_path, **options)
    program = build.manifest.program
    (windows,) = np.load(samples).values()
    stored = program.encoding(program.inputs[0]).quantise(windows)
    with prepare_target(build, target, strict=True) as at, connect(at, build.manifest) as device:
        streamed = check_stream(device, build.manifest, stored, hops=40)
    assert (streamed.problem, streamed.decisions) == (None, 41)


def test_a_stream_keeps_much_less_than_its_tensors(tmp_path):
    net = Net()
    x = net.input(1, 1, 4000)
    for inputs, stride in ((1, 1), (48, 1), (48, 1), (48, 100)):
        x = net.op("Relu", conv(net, x, 48, inputs, 3, pads=[1, 1], strides=[stride]))
    build, samples = build_model(read_out(net, x, 48 * 40), tmp_path, hop=200, sram_kb=40)
    assert 0 < build.manifest.memory.psram_bytes < 4000 * 48  # one of its three long tensors
    assert verify(build, samples, count=1).passed


@pytest.mark.parametrize(("board", "sram_kb"), [("n8", 40), ("n16r8", 10)])
def test_a_stream_holds_no_tensor_twice_in_one_memory(tmp_path, board, sram_kb):
    net = Net()
    x = conv(net, net.input(1, 4, 500), 64, 4, 3, pads=[1, 1])
    model = net.model(net.op("GlobalAveragePool", x))
    build, samples = build_model(model, tmp_path, hop=50, board=board, sram_kb=sram_kb)
    assert build.manifest.memory.psram_bytes < 1.5 * 500 * 64
    assert verify(build, samples, target="host", count=1).passed


@pytest.mark.parametrize("board", ["n8", "n16r8"])
def test_every_budget_from_the_one_that_a_refusal_names_is_enough(tmp_path, board):
    net = Net()
    x = conv(net, net.input(1, 4, 60), 16, 4, 3, pads=[1, 1])
    scores = net.op("Softmax", net.op("MatMul", net.op("Transpose", x, perm=[0, 2, 1]), x))
    model = net.model(net.op("MatMul", x, scores))
    with pytest.raises(InputError, match="pass --sram") as refusal:
        build_model(model, tmp_path, hop=5, board=board, sram_kb=0.1)
    needed = int(re.search(r"needs (\d+) KB", str(refusal.value))[1])
    for budget in range(needed, needed + 3):
        build, _ = build_model(model, tmp_path, hop=5, board=board, sram_kb=budget)
        assert build.manifest.memory.sram_bytes <= budget * 1024


def test_a_hop_copies_a_tensor_once_however_many_layers_read_it(tmp_path):
    net = Net()
    x = net.op("Transpose", conv(net, net.input(1, 4, 30), 16, 4, 3), perm=[2, 0, 1])
    weights = RANDOM.normal(size=(1, 64, 16)) / 4, RANDOM.normal(size=(1, 64, 64)) / 12
    _, last = net.op("RNN", x, *weights, hidden_size=64, outputs=2)
    build, samples = build_model(net.model(last), tmp_path, hop=4, sram_kb=4)
    code = (build.source_folder / "model.c").read_text()
    copies = re.findall(r"AT\(\w+, \d+\), AT\(PSRAM, \d+\), (\d+)", code)
    assert copies.count(str(28 * 64)) == 1
    assert verify(build, samples, target="host", count=1).passed


def test_verify_times_the_stream_and_catches_a_fault_in_it_alone(tmp_path):
    build, samples = build_model(spectral(), tmp_path, hop=48)
    report = verify(build, samples, count=2)
    assert report.passed
    assert 0 < report.as_dict()["streaming_latency_ms"] < report.hop_work_ms < report.latency_ms

    source = build.source_folder / "model.c"
    source.write_text(source.read_text().replace("state->stage = 0;", "state->stage = 1;"))
    failed = [check.name for check in verify(build, samples, count=2).checks if not check.passed]
    assert failed == ["streaming"]


@pytest.mark.parametrize(("hop", "nearest"), [(1, 6), (16, 18), (204, 198)])
def test_an_inexact_hop_is_refused_with_the_nearest(tmp_path, hop, nearest):
    with pytest.raises(
        InputError, match=f"multiple of 6.*axis 2; the nearest exact hop is {nearest}$"
    ):
        build_model(temporal(), tmp_path, hop=hop)


def test_a_model_that_is_not_local_in_time_is_refused(tmp_path):
    net = Net()
    with pytest.raises(InputError, match="local in time"):
        build_model(read_out(net, net.input(1, 40), 40), tmp_path, hop=4)
