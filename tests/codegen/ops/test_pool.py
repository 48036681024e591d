from itertools import combinations

import numpy as np
import pytest

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net
from support.stored import MIXED, NARROW, WIDE, kernels, stored

WINDOWS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 1]},
    {"kernel_shape": [1, 4], "strides": [2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 2], "pads": [2, 0, 0, 1]},
    {"kernel_shape": [2, 3], "strides": [2, 3], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 1, 1]},
    {"kernel_shape": [4, 2], "strides": [2, 1], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [4, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [5, 4], "strides": [2, 2], "auto_pad": "VALID"},
    {"kernel_shape": [9, 8]},
]
POOLS = [
    ("MaxPool", {}, NARROW),
    ("MaxPool", {}, WIDE),
    ("AveragePool", {}, MIXED),
    ("AveragePool", {"count_include_pad": 1}, NARROW),
]


@pytest.mark.parametrize(("op", "attributes", "wide"), POOLS)
def test_windows(tmp_path, op, attributes, wide):
    net, outputs = Net(), []
    for channels, window in zip([1, 7, 8, 9, 16, 17] * 2, WINDOWS, strict=True):
        x = stored(net, net.input(1, channels, 9, 8))
        outputs.append(stored(net, net.op(op, x, **window, **attributes)))
    check_model(net.model(*outputs), tmp_path, wide=wide)


def test_either_orientation_is_pooled_without_a_copy(tmp_path):
    net = Net()
    x = net.op("Transpose", stored(net, net.input(1, 20, 9, 8)), perm=[0, 1, 3, 2])
    x = net.op("AveragePool", x, kernel_shape=[3, 2], strides=[1, 2], pads=[1, 0, 1, 1])
    x = net.op("MaxPool", net.op("Relu", x), kernel_shape=[2, 3], pads=[1, 1, 0, 1])
    build = check_model(net.model(x), tmp_path)
    assert kernels(build) == ["sum2x3", "max3x2"]
    assert len(build.manifest.layers) == 5


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_signals_and_batches(tmp_path, op):
    net = Net()
    signal = net.op(op, net.input(1, 20, 45), kernel_shape=[3], strides=[2], pads=[2, 0])
    batch = net.op(op, net.input(3, 5, 6, 7), kernel_shape=[2, 3])
    check_model(net.model(net.op(op, signal, kernel_shape=[20]), batch), tmp_path, targets=())


@pytest.mark.parametrize(
    ("op", "wide"), [("ReduceMean", NARROW), ("ReduceSum", WIDE), ("ReduceMin", NARROW)]
)
def test_every_set_of_axes(tmp_path, op, wide):
    net = Net()
    x, loose = stored(net, net.input(1, 19, 5, 6)), net.input(2, 3, 4, 5)
    every = [axes for count in (1, 2, 3) for axes in combinations((1, 2, -1), count)]
    outputs = [stored(net, net.op(op, x, np.array(axes))) for axes in every]
    outputs += [net.op(op, loose, np.array(axes), keepdims=0) for axes in ([0], [0, 2], [1, 3])]
    check_model(net.model(*outputs, net.op(op, loose)), tmp_path, wide=wide)


@pytest.mark.parametrize("wide", [NARROW, WIDE])
def test_channels_round_the_block(tmp_path, wide):
    net, outputs = Net(), []
    for channels in (2, 8, 15, 16, 17, 160):
        x = stored(net, net.input(1, channels, 3, 7))
        outputs += [net.op("GlobalAveragePool", x), net.op("GlobalMaxPool", x)]
        outputs += [net.op(op, x, np.array([1])) for op in ("ReduceSum", "ReduceMax")]
    check_model(net.model(*(stored(net, name) for name in outputs)), tmp_path, wide=wide)


@pytest.mark.parametrize("wide", [NARROW, WIDE])
def test_long_sums_do_not_overflow(tmp_path, wide):
    net = Net()
    planes, flat = stored(net, net.input(1, 2, 70, 70)), net.input(1, 70_000)
    outputs = net.op("GlobalAveragePool", planes), net.op("ReduceSum", flat, np.array([1]))
    random = np.random.default_rng(0)
    levels = random.uniform(-1, 3, (8, 1, 1)).astype(np.float32)
    samples = [
        levels[..., None, None] + random.random((8, 1, 2, 70, 70), np.float32),
        levels + random.random((8, 1, 70_000), np.float32),
    ]
    check_model(net.model(*outputs), tmp_path, samples, 45, wide=wide)


def test_sums_at_the_limit_of_byte_lanes(tmp_path):
    net, outputs = Net(), []
    for zero, taps in [(-128, 2048), (127, 2048), (-128, 2049)]:
        x = stored(net, net.input(1, 9, taps, 1), scale=1 / 32, zero=zero)
        outputs += [net.op("GlobalAveragePool", x)]
    saturating = net.op("ReduceSum", stored(net, net.input(1, 20, 1000, 1), 1 / 32), np.array([2]))
    check_model(net.model(*outputs, stored(net, saturating, scale=1.0)), tmp_path, min_sqnr_db=40)


@pytest.mark.parametrize(
    ("window", "reason"),
    [
        ({"kernel_shape": [2, 2, 2]}, "two spatial axes"),
        ({"kernel_shape": [1], "strides": [4], "auto_pad": "SAME_UPPER"}, "auto_pad"),
        ({"kernel_shape": [3], "dilations": [2], "auto_pad": "SAME_UPPER"}, "auto_pad"),
        ({"kernel_shape": [2], "dilations": [13], "pads": [1, 1]}, "only padding"),
    ],
)
def test_refusals(tmp_path, window, reason):
    net = Net()
    x = net.input(1, 2, *[12] * len(window["kernel_shape"]))
    with pytest.raises(InputError, match=reason):
        build_model(net.model(net.op("AveragePool", x, **window)), tmp_path)
