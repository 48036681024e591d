import itertools

import numpy as np
import pytest

from liteemg.codegen.ops import conv_kernel
from liteemg.codegen.ops.conv_arithmetic import IntegerConvolution
from liteemg.codegen.ops.conv_walk import MOST_START, plan_walk
from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net

AROUND_A_BLOCK = (1, 3, 8, 15, 16, 17, 32, 33)
WIDTHS = {"narrow": (), "wide": ("*",)}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=["stack2", "stack4", "dots"])
def tail(request, monkeypatch):
    """Use one kind of tail wherever it is possible, though small layers do not repay it."""
    kind = request.param
    monkeypatch.setattr(conv_kernel, "_fetch_cycles", lambda blocks: -1e9)
    monkeypatch.setattr(conv_kernel, "STACKS", () if kind == "dots" else (int(kind[-1]),))
    monkeypatch.setattr(conv_kernel, "MOST_DOTS", 4 * (kind == "dots"))
    return kind


def conv(net, random, x, outputs, inputs, *taps, op="Conv", **attributes):
    weights = random.normal(size=(outputs, inputs, *taps)) / np.sqrt(inputs * np.prod(taps))
    if op == "ConvTranspose":
        outputs = inputs * attributes.get("group", 1)
    return net.op(op, x, weights, random.normal(size=outputs) / 4, **attributes)


def narrowed(net, x, scale=0.03, zero=3):
    """An 8-bit output. Without this a model's outputs have 16."""
    parameters = np.float32(scale), np.int8(zero)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *parameters), *parameters)


def quantised(net, integers, steps):
    steps = np.broadcast_to(steps, len(integers)).astype(np.float32)
    zeros = np.zeros(len(integers), np.int8)
    return net.op("DequantizeLinear", integers.astype(np.int8), steps, zeros, axis=0)


def convolutions(build):
    found = (layer.arithmetic for layer in build.manifest.program.layers)
    return [each for each in found if isinstance(each, IntegerConvolution)]


@pytest.mark.parametrize("wide", WIDTHS.values(), ids=WIDTHS)
def test_channels_round_a_block(tmp_path, random, wide):
    net, results = Net(), []
    for inputs, outputs in zip(AROUND_A_BLOCK, reversed(AROUND_A_BLOCK), strict=True):
        x = net.input(1, inputs, 5, 4)
        results.append(conv(net, random, x, outputs, inputs, 3, 3, pads=[1] * 4))
        results.append(narrowed(net, conv(net, random, x, outputs + 1, inputs, 1, 1)))
        if inputs > 1:
            results.append(conv(net, random, x, inputs, 1, 3, 3, group=inputs, pads=[1] * 4))
    check_model(net.model(*results), tmp_path, wide=wide, min_sqnr_db=25)


@pytest.mark.parametrize("wide", WIDTHS.values(), ids=WIDTHS)
def test_strides_dilations_padding_and_groups(tmp_path, random, wide):
    net = Net()
    image, signal, thin = net.input(1, 48, 9, 7), net.input(1, 20, 31), net.input(3, 2, 40)
    results = [
        conv(net, random, image, 10, 48, 3, 2, strides=[2, 1], dilations=[1, 3], pads=[0, 2, 1, 0]),
        conv(net, random, image, 18, 48, 2, 3, strides=[3, 2], auto_pad="SAME_LOWER"),
        conv(net, random, image, 36, 16, 2, 2, group=3, auto_pad="SAME_UPPER"),
        conv(net, random, image, 20, 12, 1, 3, group=4),
        conv(net, random, image, 96, 1, 3, 3, group=48, strides=[2, 2]),
        conv(net, random, image, 48, 1, 7, 7, group=48, pads=[3] * 4),
        conv(net, random, image, 5, 48, 1, 1, pads=[2, 1, 3, 2]),
        conv(net, random, signal, 17, 20, 5, strides=[3], dilations=[2], pads=[8, 0]),
        conv(net, random, signal, 20, 1, 3, group=20, dilations=[4], pads=[8, 0]),
        conv(net, random, thin, 9, 2, 11, strides=[2], pads=[5, 5]),
        conv(net, random, thin, 4, 2, 3, dilations=[9]),
        # Each tap of these reads one element, far from the next.
        conv(net, random, net.input(1, 1, 9, 16), 20, 1, 4, 1, pads=[1, 0, 2, 0]),
        conv(net, random, net.input(1, 1, 200, 131), 8, 1, 150, 1, strides=[9, 40]),
    ]
    check_model(net.model(*results), tmp_path, wide=wide)


@pytest.mark.parametrize("wide", WIDTHS.values(), ids=WIDTHS)
def test_tails(tmp_path, random, tail, wide):
    net = Net()
    most = (4 if wide else 8) // (2 if tail == "stack4" else 1) if tail != "dots" else 4
    image, thin = net.input(1, 20, 11, 3), net.input(1, 3, 14, 5)
    signal, wide_rows = net.input(1, 70, 23), net.input(1, 2, 4, 150)
    x = narrowed(net, image)
    integers = quantised(net, random.choice([-128, 127], (18, 20, 3, 3)), np.geomspace(2, 5, 18))
    results = [
        conv(net, random, image, 1, 20, 3, 3, pads=[1] * 4),
        narrowed(net, conv(net, random, image, 16 + most, 20, 1, 1)),
        narrowed(net, conv(net, random, thin, most, 3, 3, 5, strides=[2, 1], pads=[1, 2, 0, 2])),
        net.op("Clip", conv(net, random, signal, 34, 70, 5, strides=[2], dilations=[2]), -0.5, 1.0),
        conv(net, random, wide_rows, 2, 2, 1, 9),
        narrowed(net, net.op("Conv", x, integers, random.normal(size=18) * 1e4), 150, -9),
    ]
    if tail != "dots":
        for x, channels, pool in ((thin, 3, (3, 2)), (image, 20, (2, 1))):
            y = net.op("Relu", conv(net, random, x, 18, channels, 3, 2))
            results.append(narrowed(net, net.op("MaxPool", y, kernel_shape=pool, strides=pool)))
    if tail == "stack2":
        results += [
            narrowed(net, conv(net, random, image, 20, 1, 3, 3, group=20, pads=[1] * 4)),
            conv(net, random, thin, 3, 1, 3, 2, group=3, strides=[2, 2]),
            conv(net, random, wide_rows, 2, 1, 2, 2, group=2),
        ]
    build = check_model(net.model(*results), tmp_path, wide=wide, min_sqnr_db=25)
    assert sum(plan.kernel.endswith(tail) for plan in build.manifest.layers) == len(results)


@pytest.mark.parametrize("options", [{"sram_kb": 8}, {"cores": 2}], ids=["strips", "two cores"])
def test_tails_take_any_number_of_rows(tmp_path, random, tail, options):
    net = Net()
    x = conv(net, random, net.input(1, 3, 27, 8), 18, 3, 3, 3, pads=[1] * 4)
    x = conv(net, random, net.op("Relu", x), 2, 18, 3, 3, pads=[1] * 4)
    build = check_model(net.model(x), tmp_path, min_sqnr_db=25, **options)
    assert sum(plan.kernel.endswith(tail) for plan in build.manifest.layers) == 2


def test_a_tail_is_used_only_where_it_repays_its_fetching(tmp_path, random):
    net = Net()
    shapes = ((24, 16, 400), (24, 16, 4), (1, 64, 400), (32, 16, 400))
    results = [conv(net, random, net.input(1, ins, n), outs, ins, 3) for outs, ins, n in shapes]
    build, _ = build_model(net.model(*(narrowed(net, y) for y in results)), tmp_path)
    kernels = [plan.kernel for plan in build.manifest.layers if plan.macs]
    endings = sorted(kernel.partition("_s8")[2].removeprefix("_scaled") for kernel in kernels)
    assert endings == ["", "", "_dots", "_stack2"]


def test_transposed(tmp_path, random):
    net = Net()
    image, signal = net.input(1, 12, 4, 5), net.input(1, 6, 9)
    up = {"op": "ConvTranspose"}
    results = [
        conv(net, random, image, 12, 7, 3, 3, **up, strides=[2, 2], pads=[1] * 4),
        conv(net, random, image, 12, 3, 2, 3, **up, strides=[3, 1], group=2, dilations=[1, 2]),
        conv(net, random, image, 12, 4, 3, 3, **up, strides=[2, 2], auto_pad="SAME_UPPER"),
        conv(net, random, signal, 6, 5, 4, **up, strides=[2], pads=[4, 1], output_padding=[1]),
    ]
    check_model(net.model(*results), tmp_path)


@pytest.mark.parametrize("wide", WIDTHS.values(), ids=WIDTHS)
def test_clamp_and_pool_are_fused(tmp_path, random, wide):
    net, results = Net(), []
    pools = ((2, 2), (3, 1), (1, 2), (2, 7))
    for pool, (inputs, size) in itertools.product(pools, ((3, 3), (40, 3), (16, 1))):
        x = conv(net, random, net.input(1, inputs, 7, 9), 19, inputs, size, size)
        x = net.op("Clip", x, -0.5, 2.0) if size == 1 else net.op("Relu", x)
        x = net.op("MaxPool", x, kernel_shape=pool, strides=pool)
        results.append(narrowed(net, x, 0.02, -70) if len(results) % 2 else x)
    build = check_model(net.model(*results), tmp_path, wide=wide)
    assert all(plan.kernel.startswith(("copy", "conv", "matmul")) for plan in build.manifest.layers)


def test_matrix_products(tmp_path, random):
    net, results = Net(), []
    row, rows, image = net.input(1, 37), net.input(2, 5, 70), net.input(1, 4, 6, 6)
    for outputs in range(1, 18):
        results.append(net.op("Gemm", row, random.normal(size=(outputs, 37)), transB=1))
    results.append(net.op("MatMul", rows, random.normal(size=(70, 33))))
    results.append(net.op("MatMul", rows, random.normal(size=70)))
    bias = random.normal(size=6)
    results.append(
        net.op("Gemm", row, random.normal(size=(1, 6)), bias, transA=1, alpha=-2.0, beta=3.0)
    )
    flat = net.op("Flatten", conv(net, random, image, 20, 4, 3, 3))
    results.append(net.op("MatMul", flat, random.normal(size=(320, 9))))
    check_model(net.model(*results), tmp_path, min_sqnr_db=28)


@pytest.mark.parametrize(("rows", "depth"), [(1, 31), (1, 33), (3, 4801), (350, 150), (2, 2304)])
def test_the_largest_weights_never_saturate_a_sum(tmp_path, random, rows, depth):
    net = Net()
    x = narrowed(net, net.input(1, depth, rows), 1 / 40, 0)
    signs = np.vstack([np.ones(depth), -np.ones(depth), random.choice([-1, 1], (40, depth))])
    signs[2] = np.sign(np.arange(depth) - depth / 2 + 0.25)  # far out, and back again
    integers = np.where(signs > 0, 127, -128)[..., None]
    results = [
        narrowed(net, net.op("Conv", x, quantised(net, integers, 1 / 127)), scale, -5)
        for scale in (depth**0.5 / 30, depth / 38)
    ]
    results.append(net.op("Conv", x, signs[..., None], random.normal(size=42) * depth))
    # Offsets make the large outputs large, and use the whole of each range.
    offsets = np.linspace(-2, 2, 32)[:, None, None, None]
    samples = (random.normal(size=(32, 1, depth, rows)) + offsets).astype(np.float32)
    check_model(net.model(*results), tmp_path, [samples], min_sqnr_db=25)


@pytest.mark.parametrize("spread", [2, 30, 1000])
def test_a_quantised_file_keeps_its_weights_and_scales(tmp_path, random, spread):
    net = Net()
    x = narrowed(net, net.input(1, 24, 6, 6))
    integers = random.integers(-127, 128, (40, 24, 3, 3))
    weights = quantised(net, integers, np.geomspace(1e-3 / spread, 1e-3, 40))
    y = narrowed(net, net.op("Conv", x, weights, random.normal(size=40), pads=[1] * 4), 0.04, -9)
    build = check_model(net.model(y), tmp_path, calibrate=False, min_sqnr_db=40)

    encoding = build.manifest.program.encoding(build.manifest.program.outputs[0])
    assert (encoding.scale, encoding.zero) == (np.float32(0.04), -9)
    (layer,) = convolutions(build)
    largest = slice(None) if spread == 2 else slice(-5, None)
    assert np.array_equal(layer.weights[largest], np.moveaxis(integers, 1, -1)[largest])


def test_filters_of_very_different_sizes_all_survive(tmp_path, random):
    net = Net()
    sizes = np.geomspace(0.01, 1, 32)[:, None, None, None]
    x = net.op("Conv", net.input(1, 16, 8, 8), random.normal(size=(32, 16, 3, 3)) * sizes)
    y = net.op("Conv", net.op("Relu", x), random.normal(size=(8, 32, 1, 1)) / sizes.swapaxes(0, 1))
    check_model(net.model(y), tmp_path, min_sqnr_db=25)


def test_a_causal_pad_costs_no_copy(tmp_path, random):
    net = Net()
    x = conv(net, random, net.input(1, 16, 20), 16, 16, 1)
    y = conv(net, random, net.op("Pad", x, [0, 0, 4, 0, 0, 0]), 16, 16, 3, dilations=[2])
    assert len(check_model(net.model(y), tmp_path).manifest.layers) == 4


@pytest.mark.parametrize("runs", [1, 10_000])
@pytest.mark.parametrize("largest", [20, 64, 128])
def test_no_run_between_drains_can_overflow(random, runs, largest):
    weights = random.integers(-largest, min(largest, 127) + 1, (48, 1000))
    starts = np.resize([MOST_START, -MOST_START], 48)
    walk = plan_walk(np.arange(1000), 1, True, 1008, weights, runs, starts)
    drained = [index in piece.drains for piece in walk.pieces for index in range(len(piece.lanes))]
    assert (len(drained), sum(drained)) == (1000, walk.drains)
    for run in np.split(weights, np.flatnonzero(drained), axis=1):
        assert ((np.where(run > 0, 127, -128) * run).sum(axis=1) + starts).max() < 2**19
        assert ((np.where(run > 0, -128, 127) * run).sum(axis=1) + starts).min() >= -(2**19)
        starts = np.array([[0], [4095]])  # what a drain can leave


def test_refusals_name_the_node(tmp_path):
    net = Net()
    volume = net.op("Conv", net.input(1, 2, 4, 4, 4), np.ones((2, 2, 3, 3, 3)))
    live = net.op("Conv", net.input(1, 2, 8), net.input(3, 2, 3))
    with pytest.raises(InputError, match=r"(?s)conv0.*more than two axes.*conv1.*not constant"):
        build_model(net.model(volume, live), tmp_path)
