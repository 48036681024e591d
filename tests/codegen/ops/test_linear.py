import numpy as np
import pytest

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net
from support.stored import MIXED, NARROW, WIDE, kernels, stored

CHANNELS = (1, 7, 8, 15, 16, 17, 160)


@pytest.mark.parametrize("wide", [NARROW, MIXED])
def test_sums_round_the_block(tmp_path, wide):
    net, outputs = Net(), []
    for channels in CHANNELS:
        first, second = (stored(net, net.input(1, channels, 3, 4)) for _ in range(2))
        result = net.op("Add" if channels % 2 else "Sub", first, second)
        outputs.append(stored(net, result))
    check_model(net.model(*outputs), tmp_path, wide=wide)


@pytest.mark.parametrize(("op", "wide"), [("Sub", NARROW), ("Max", MIXED), ("Min", WIDE)])
def test_broadcasting(tmp_path, op, wide):
    random, net, outputs = np.random.default_rng(0), Net(), []
    whole = stored(net, net.input(1, 20, 5, 3))
    for shape in [(1, 20, 1, 1), (1, 1, 5, 3), (1, 20, 5, 1), (1, 1, 1, 3), (1, 1, 1, 1)]:
        outputs.append(net.op(op, stored(net, net.input(*shape)), whole))
        outputs.append(net.op(op, whole, random.standard_normal(shape[1:])))
    outputs.append(net.op(op, net.input(4, 1), net.input(2, 1, 9)))
    outputs = [stored(net, name) for name in outputs[:-1]] + outputs[-1:]
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=28, wide=wide)


@pytest.mark.parametrize("wide", [NARROW, WIDE])
def test_clamps_slopes_and_many_terms(tmp_path, wide):
    random, net = np.random.default_rng(0), Net()
    x, y, z = (stored(net, net.input(1, 20, 3, 4)) for _ in range(3))
    statistics = [random.uniform(0.5, 2, 20) for _ in range(4)]
    results = [
        net.op("Relu", x),
        net.op("Clip", x, -0.5, 1.5),
        net.op("Clip", net.op("Add", x, y), 0.5, 2.0),
        net.op("Clip", net.op("Sub", x, y), "", -0.5),
        net.op("Clip", net.op("Max", x, y), 0.5, 1.0),
        net.op("Min", 0.25, net.op("Neg", y)),
        net.op("Sum", x, y, z, x, random.standard_normal((20, 3, 4))),
        net.op("Mean", x, y, z),
        net.op("PRelu", x, random.uniform(-1, 1, (20, 1, 1))),
        net.op("PRelu", x, random.uniform(-1, 1, (3, 4))),
        net.op("LeakyRelu", y, alpha=0.2),
        net.op("BatchNormalization", z, *statistics),
        net.op("Sub", 1.0, net.op("Relu", z)),
    ]
    check_model(net.model(*(stored(net, name) for name in results)), tmp_path, wide=wide)


def test_clamps_that_saturation_does_not_give(tmp_path):
    net = Net()
    x, y = (stored(net, net.input(1, 40, 3, 4), scale=1 / 32) for _ in range(2))
    clamps = [(-1.0, ""), ("", 1.0), (-1.0, 1.0)]
    results = [net.op("Clip", z, *b) for b in clamps for z in (x, net.op("Add", x, y))]
    outputs = [stored(net, name, scale=1 / 20) for name in results]
    check_model(net.model(*outputs), tmp_path, calibrate=False, min_sqnr_db=36)


def test_channels_of_very_different_sizes(tmp_path):
    gains = np.geomspace(1, 100, 24).reshape(24, 1, 1)
    gains[5] = 0
    net = Net()
    x, y = (net.op("Mul", stored(net, net.input(1, 24, 4, 4)), gains) for _ in range(2))
    total = net.op("Relu", net.op("Add", x, y))
    check_model(net.model(net.op("Div", total, gains + 0.01), net.op("Neg", total)), tmp_path)


def test_gains_offsets_and_clamps_join_the_layer_before(tmp_path):
    random, net = np.random.default_rng(0), Net()
    x = net.op("Add", *(stored(net, net.input(1, 20, 3, 4)) for _ in range(2)))
    x = net.op("BatchNormalization", x, *(random.uniform(0.5, 2, 20) for _ in range(4)))
    x = net.op("Sub", random.standard_normal((20, 1, 1)), net.op("Div", x, 3.0))
    build = check_model(
        net.model(net.op("Clip", net.op("Relu", x), -1.0, 2.0)), tmp_path, targets=()
    )
    assert kernels(build) == ["add"]


def test_a_value_that_is_read_twice_is_not_clamped_in_place(tmp_path):
    net = Net()
    total = net.op("Add", net.input(3, 20), net.input(3, 20))
    check_model(net.model(net.op("Relu", total), net.op("Mul", total, 2.0)), tmp_path, targets=())


def test_old_clip_has_attributes(tmp_path):
    net = Net(opset=9)
    check_model(net.model(net.op("Clip", net.input(2, 9), min=-0.5)), tmp_path, targets=())


def test_a_stated_scale_that_no_multiplier_reaches_is_refused(tmp_path):
    net = Net()
    x, y = (stored(net, net.input(1, 4, 2, 2), scale=1.0) for _ in range(2))
    with pytest.raises(InputError, match="too fine"):
        build_model(net.model(stored(net, net.op("Add", x, y), scale=1e-6)), tmp_path)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda net, x: net.op("Add", x, np.array([0, -np.inf, 1])), "infinite"),
        (lambda net, x: net.op("Clip", x, net.op("ReduceMin", x, keepdims=0)), "not constant"),
        (lambda net, x: net.op("PRelu", x, net.input(2, 3)), "not constant"),
        (lambda net, x: net.op("Sum", x, *(net.input(2, 3) for _ in range(5))), "more than 5"),
    ],
)
def test_refusals(tmp_path, make, reason):
    net = Net()
    with pytest.raises(InputError, match=reason):
        build_model(net.model(make(net, net.input(2, 3))), tmp_path)
