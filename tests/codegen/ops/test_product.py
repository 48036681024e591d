import numpy as np
import pytest

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net
from support.stored import MIXED, NARROW, WIDE, kernels, stored

BROADCAST = [(1, 20, 1, 1), (1, 1, 5, 3), (1, 20, 5, 1), (1, 1, 1, 3), (1, 1, 1, 1)]


@pytest.mark.parametrize("wide", [NARROW, WIDE])
def test_products_round_the_block(tmp_path, wide):
    net, results = Net(), []
    for channels in (1, 7, 8, 17, 80):
        x, y = (stored(net, net.input(1, channels, 3, 4)) for _ in range(2))
        gate = stored(net, net.input(1, channels, 1, 1))
        results += [net.op("Mul", x, y), net.op("Mul", gate, x)]
    results.append(net.op("Mul", x, x))
    results.append(net.op("Clip", net.op("Mul", net.op("Mul", y, gate), -2.0), 0.5, 2.0))
    check_model(net.model(*(stored(net, x) for x in results)), tmp_path, min_sqnr_db=25, wide=wide)


@pytest.mark.parametrize(("op", "wide"), [("Mul", MIXED), ("Div", NARROW), ("Div", WIDE)])
def test_broadcasting(tmp_path, op, wide):
    random, net = np.random.default_rng(0), Net()
    whole = stored(net, net.input(1, 20, 5, 3))
    shapes, results = [(1, 20, 5, 3)], []
    for shape in [*BROADCAST, shapes[0]]:
        shapes.append(shape)
        other = stored(net, net.input(*shape))
        results += [net.op(op, whole, other), net.op(op, whole, random.uniform(1, 2, shape))]
    results.append(net.op(op, random.uniform(1, 2, (20, 1, 1)), other))
    results.append(net.op("Clip", net.op(op, other, whole), -0.5, 0.75))
    calibration = [
        random.uniform(1, 3, (32, *s)) * random.choice([-1, 1], (32, *s)) for s in shapes
    ]
    model = net.model(*(stored(net, name) for name in results))
    check_model(model, tmp_path, [samples.astype(np.float32) for samples in calibration], wide=wide)


def test_gates_in_byte_lanes(tmp_path):
    net, outputs = Net(), []
    cases = [
        (15, -128, 1, ("", "")),
        (16, 5, 16, (0.1, "")),
        (40, -128, 40, (-0.5, 0.5)),
        (17, 127, 17, ("", -0.1)),
    ]
    for channels, zero, gates, bounds in cases:
        x = stored(net, net.input(1, channels, 3, 4), scale=1 / 40, zero=zero)
        gate = net.input(1, gates, 1, 1)
        for factor in (stored(net, gate, scale=1 / 40), net.op("Tanh", gate)):
            outputs.append(stored(net, net.op("Clip", net.op("Mul", x, factor), *bounds), 1 / 50))
    build = check_model(net.model(*outputs), tmp_path, wide=("x*", "tanh*"), min_sqnr_db=36)
    assert sum(kernel.startswith("gate") for kernel in kernels(build)) == len(outputs)


def test_squeeze_and_excitation_copies_nothing(tmp_path):
    net = Net()
    x = stored(net, net.input(1, 32, 6, 5))
    gate = net.op("Sigmoid", net.op("GlobalAveragePool", x))
    build = check_model(net.model(net.op("Add", net.op("Mul", x, gate), x)), tmp_path, targets=())
    assert len(build.manifest.layers) == len(kernels(build)) + 3  # the input, `stored`, the output


def test_division_by_a_constant_zero_is_refused(tmp_path):
    net = Net()
    with pytest.raises(InputError, match="infinite"):
        build_model(net.model(net.op("Div", net.input(2, 3), np.array([1.0, 0, 2]))), tmp_path)
