import numpy as np
import pytest

from support.checking import check_model
from support.models import Net


def magnitude(net, a, b, floor=0):
    total = net.op("Add", net.op("Pow", a, np.float32(2)), net.op("Mul", b, b))
    return net.op("Sqrt", net.op("Add", total, np.float32(floor)) if floor else total)


def kernels(build):
    return {plan.kernel.rpartition("_")[0] for plan in build.manifest.layers}


def test_sizes_round_a_vector(tmp_path):
    net, outputs = Net(), []
    x = net.input(2, 3, 40)
    for channels, floor in [(1, 0), (7, 1e-12), (8, 0.5), (9, 0), (40, 2)]:
        a, b = (net.op("Slice", x, [i, 0], [i + 1, channels], [0, 2]) for i in (0, 1))
        outputs.append(magnitude(net, a, b, floor))
    build = check_model(net.model(*outputs), tmp_path, min_sqnr_db=58)
    assert kernels(build) == {"copy", "magnitude"}


@pytest.mark.parametrize("floor", [0, 0.3])
def test_eight_bits_in_and_out(tmp_path, floor):
    def rounded(x, scale, zero):
        encoding = np.float32(scale), np.int8(zero)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *encoding), *encoding)

    net = Net()
    a, b = rounded(net.input(4, 20), 0.03, 11), rounded(net.input(4, 20), 0.05, -70)
    model = net.model(rounded(magnitude(net, a, b, floor), 0.02, -100))
    build = check_model(model, tmp_path, min_sqnr_db=50, calibrate=False)
    assert "magnitude" in kernels(build)


def test_quiet_bins_survive_beside_loud_ones(tmp_path):
    net = Net()
    model = net.model(net.op("Log", magnitude(net, net.input(1, 32), net.input(1, 32), 1e-6)))
    random = np.random.default_rng(0)
    calibration = [random.standard_normal((32, 1, 32)) * np.geomspace(0.01, 1, 32) for _ in "ab"]
    check_model(model, tmp_path, calibration, min_sqnr_db=35, wide=("*",))
