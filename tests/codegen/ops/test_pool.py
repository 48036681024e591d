from itertools import combinations

import numpy as np
import pytest

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net
from support.stored import WIDTHS, kernels, stored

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
POOLS = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]


@pytest.mark.parametrize("wide", WIDTHS[:2])
@pytest.mark.parametrize(("op", "attributes"), POOLS)
def test_windows(tmp_path, op, attributes, wide):
    net, outputs = Net(), []
    for channels, window in zip([1, 7, 8, 9, 16, 17] * 2, WINDOWS, strict=True):
        x = stored(net, net.input(1, channels, 9, 8))
        outputs.append(stored(net, net.op(op, x, **window, **attributes)))
    check_model(net.model(*outputs), tmp_path, **wide)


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
    check_model(net.model(net.op(op, signal, kernel_shape=[20]), batch), tmp_path)


@pytest.mark.parametrize("wide", WIDTHS[:2])
@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
def test_every_set_of_axes(tmp_path, op, wide):
    net = Net()
    x, loose = stored(net, net.input(1, 19, 5, 6)), net.input(2, 3, 4, 5)
    every = [axes for count in (1, 2, 3) for axes in combinations((1, 2, -1), count)]
    outputs = [stored(net, net.op(op, x, np.array(axes))) for axes in every]
    outputs += [net.op(op, loose, np.array(axes), keepdims=0) for axes in ([0], [0, 2], [1, 3])]
    check_model(net.model(*outputs, net.op(op, loose)), tmp_path, **wide)


@pytest.mark.parametrize("wide", WIDTHS)
def test_channels_round_the_block(tmp_path, wide):
    net, outputs = Net(), []
    for channels in (2, 8, 15, 16, 17, 32, 150):
        x = stored(net, net.input(1, channels, 3, 7))
        outputs += [net.op("GlobalAveragePool", x), net.op("GlobalMaxPool", x)]
        outputs += [net.op(op, x, np.array([1])) for op in ("ReduceSum", "ReduceMin")]
    check_model(net.model(*(stored(net, name) for name in outputs)), tmp_path, **wide)


@pytest.mark.parametrize("wide", WIDTHS[:2])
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
    check_model(net.model(*outputs), tmp_path, samples, 45, **wide)


def test_three_spatial_axes_are_refused(tmp_path):
    net = Net()
    pooled = net.op("MaxPool", net.input(1, 2, 4, 4, 4), kernel_shape=[2, 2, 2])
    with pytest.raises(InputError, match="two spatial axes"):
        build_model(net.model(pooled), tmp_path)
