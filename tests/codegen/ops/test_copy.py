import itertools

import numpy as np
import pytest

from liteemg.codegen.nest import factor
from support.checking import check_model
from support.models import Net

WIDTHS = pytest.mark.parametrize(("wide", "floor"), [((), 30), (("*",), 60)], ids=["8", "16"])


def channels_last(net, x):
    """Make the compiler hold `x` channels last, in whole vectors."""
    return net.op("MaxPool", x, kernel_shape=[2, 1])


def stored(net, *shape):
    return channels_last(net, net.input(1, *shape))


@WIDTHS
def test_inputs_and_outputs_of_any_width(tmp_path, wide, floor):
    net = Net()
    x, outputs = net.input(3 * 3 * 130), []
    for channels in (1, 3, 15, 16, 17, 32, 130):
        part = net.op("Slice", x, [0], [9 * channels])
        first = net.op("Reshape", part, [1, channels, 3, 3])
        last = net.op("Transpose", net.op("Reshape", part, [1, 3, 3, channels]), perm=[0, 3, 1, 2])
        outputs.append(channels_last(net, first))
        outputs.append(net.op("Transpose", channels_last(net, last), perm=[0, 2, 3, 1]))
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=floor, wide=wide)


def test_every_transpose(tmp_path):
    net = Net()
    x = stored(net, 20, 4, 17)
    turned = (net.op("Transpose", x, perm=[0, *axes]) for axes in itertools.permutations([1, 2, 3]))
    check_model(net.model(*(channels_last(net, each) for each in turned)), tmp_path)


@WIDTHS
def test_slices_of_channels(tmp_path, wide, floor):
    net = Net()
    x = stored(net, 100, 4, 2)
    cuts = [(0, 16, 1), (16, 64, 1), (1, 17, 1), (5, 99, 1), (7, 16, 1), (99, 3, -1), (0, 100, 3)]
    parts = [net.op("Slice", x, [start], [end], [1], [step]) for start, end, step in cuts]
    outputs = [channels_last(net, part) for part in parts]
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=floor, wide=wide)


@pytest.mark.parametrize("wide", [(), ("*",), ("x0", "x2"), ("x1", "concat*", "maxpool[5-9]")])
def test_concatenation_rescales_each_piece(tmp_path, wide):
    net = Net()
    sizes, gains = (32, 21, 40), (1, 0.3, 2)
    pieces = [stored(net, channels, 4, 3) for channels in sizes]
    across = net.op("Concat", *pieces, axis=1)
    down = net.op("Concat", *(net.op("Slice", p, [0], [20], [1]) for p in pieces), axis=2)
    random = np.random.default_rng(0)
    calibration = [
        gain * (random.standard_normal((32, 1, size, 4, 3), np.float32) + gain - 1)
        for size, gain in zip(sizes, gains, strict=True)
    ]
    model = net.model(channels_last(net, across), channels_last(net, down), across)
    check_model(model, tmp_path, calibration, wide=wide)


@WIDTHS
def test_padding_and_irregular_choices(tmp_path, wide, floor):
    net = Net()
    x = stored(net, 18, 6, 5)
    random = np.random.default_rng(0)
    sides = [0, 2, 1, 2, 0, 17, 2, 1]
    results = [net.op("Pad", x, sides, mode=mode) for mode in ("constant", "reflect", "edge")]
    results += [net.op("Pad", x, sides, np.float32(1.5))]
    results += [net.op("Gather", x, random.integers(0, 5, 7), axis=axis) for axis in (1, 2, 3)]
    scattered = net.op("Gather", net.op("Flatten", x), random.integers(0, 450, (3, 4, 5)), axis=1)
    outputs = [channels_last(net, each) for each in (*results, scattered)]
    check_model(net.model(*outputs, results[0], results[1]), tmp_path, min_sqnr_db=floor, wide=wide)


def test_many_pieces_and_none(tmp_path):
    net = Net()
    x = net.input(1, 5, 2, 3)
    pieces = [net.op("Mul", x, np.float32(1 + index / 20)) for index in range(19)]
    joined = [net.op("Concat", *pieces, axis=axis) for axis in (1, 2)]
    padding = net.op("Slice", net.op("Pad", x, [0, 2, 0, 0, 0, 0, 0, 0]), [0], [2], [1])
    build = check_model(net.model(*joined, padding), tmp_path)
    assert max(len(layer.inputs) for layer in build.manifest.program.layers) <= 8


def test_long_strides_and_deep_nests(tmp_path):
    net = Net()
    far = channels_last(net, net.input(1, 3, 2, 17_000))
    deep = net.op("Transpose", net.input(2, 3, 2, 3, 2, 3), perm=[5, 3, 1, 4, 2, 0])
    calibration = [
        np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(np.float32)
        for shape in [(1, 3, 2, 17_000), (2, 3, 2, 3, 2, 3)]
    ]
    narrow = net.op("Slice", far, [0], [17_000], [3], [100])
    check_model(net.model(narrow, deep), tmp_path, calibration, min_sqnr_db=20)


def moves_of(read, shape):
    written = np.indices(read.shape).reshape(3, -1)
    return np.stack([*np.unravel_index(read.ravel(), shape), *written], axis=1)


@pytest.mark.parametrize("seed", range(40))
def test_a_nest_holds_exactly_its_moves(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 7, 3))
    read = np.arange(np.prod(shape)).reshape(shape).transpose(random.permutation(3))
    read = read.take(random.integers(0, read.shape[seed % 3], 4), axis=seed % 3)
    moves = moves_of(read, shape)
    moves = moves[: len(moves) - seed % 2]
    found = factor(moves, len(read)).moves(len(read))
    assert sorted(found.tolist()) == sorted(moves.tolist())


def test_a_transpose_needs_no_table():
    read = np.arange(48 * 512).reshape(48, 8, 64).transpose(1, 2, 0)
    nest = factor(moves_of(read, (48, 1, 512)), 8)
    assert len(nest.starts) == 1
    assert nest.counts == (48, 64)
