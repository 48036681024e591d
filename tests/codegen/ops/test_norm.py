import numpy as np
import pytest

from liteemg.codegen.ops.norm import IntegerNorm, inverse_root
from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net

LENGTHS = (1, 7, 8, 15, 16, 17, 32, 41, 100, 496, 512, 1100)


def affine(*shape):
    random = np.random.default_rng(shape)
    return random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape), random.normal(
        size=shape
    )


def norms(build):
    return sum(isinstance(layer.arithmetic, IntegerNorm) for layer in build.manifest.program.layers)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize(("wide", "floor_db"), [((), 33), (("*",), 60)])
def test_every_length(op, wide, floor_db, tmp_path):
    net, random = Net(opset=23), np.random.default_rng(0)
    terms = 2 if op == "LayerNormalization" else 1
    outputs = [net.op(op, net.input(3, n), *affine(n)[:terms], epsilon=0.1) for n in LENGTHS]
    offset = [random.normal(2, 1, (32, 3, n)).astype(np.float32) for n in LENGTHS]
    check_model(net.model(*outputs), tmp_path, offset, floor_db, wide=wide, ranges="minmax")


@pytest.mark.parametrize("wide", [(), ("*",)])
def test_the_longest_row_overflows_nothing(wide, tmp_path):
    net = Net(opset=23)
    x, gain = net.input(1, 32767), np.ones(32767)
    outputs = [net.op(op, x, gain) for op in ("LayerNormalization", "RMSNormalization")]
    positive = np.random.default_rng(0).random((4, 1, 32767), np.float32)
    check_model(net.model(*outputs), tmp_path, [positive], 40, wide=wide, ranges="minmax")


def test_epsilon_of_any_weight(tmp_path):
    net, random, outputs, samples = Net(), np.random.default_rng(0), [], []
    for spread, epsilon in [(1e-7, 1.0), (1e-3, 1e-5), (1e4, 0.0)]:
        x, gain = net.input(2, 3, 20), affine(3, 20)[0]
        outputs.append(net.op("LayerNormalization", x, gain, axis=1, epsilon=epsilon))
        samples.append(random.normal(0, spread, (32, 2, 3, 20)).astype(np.float32))
    check_model(net.model(*outputs), tmp_path, samples, 60, wide=("*",), ranges="minmax")


def test_between_convolutions_with_clamps(tmp_path):
    net, random, outputs = Net(), np.random.default_rng(0), []
    x = net.op("Conv", net.input(1, 4, 18, 17), random.normal(size=(20, 4, 3, 3)), pads=[1] * 4)
    x = net.op("Transpose", x, perm=[0, 2, 3, 1])
    for clamp in [(), (0.0,), (-0.5, 1.0)]:
        y = net.op("LayerNormalization", x, *affine(20), epsilon=1.0 + len(clamp))
        y = net.op("Transpose", net.op("Clip", y, *clamp) if clamp else y, perm=[0, 3, 1, 2])
        outputs.append(net.op("Conv", y, random.normal(size=(3, 20, 3, 3)), pads=[1] * 4))
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=28, cores=2)


def test_the_inverse_root_is_good_to_its_last_bit():
    ends = [np.arange(2**30, 2**30 + 10**5), np.arange(2**32 - 10**5, 2**32)]
    leading = np.concatenate([*ends, np.arange(2**30, 2**32, 9973)])
    found = inverse_root(leading)
    shortfall = 2**30 / np.sqrt(leading) - found
    assert shortfall.min() > -0.01 and shortfall.max() < 1.1 and found.max() <= 32767


def test_instance_and_group_normalisation(tmp_path):
    net = Net(opset=21)
    x = net.input(2, 6, 5, 3)
    instance = net.op("InstanceNormalization", x, *affine(6))
    group = net.op("GroupNormalization", x, *affine(6), num_groups=2)
    check_model(net.model(instance, group), tmp_path, cores=2)


def mean(net, x, axis=-1):
    return net.op("ReduceMean", x, [axis])


def pytorch(net, x, gain, bias):
    centred = net.op("Sub", x, mean(net, x))
    deviation = net.op("Sqrt", net.op("Add", mean(net, net.op("Pow", centred, 2.0)), 0.1))
    return net.op("Add", net.op("Mul", net.op("Div", centred, deviation), gain), bias)


def keras(net, x, gain, bias):
    centre = net.op("GlobalAveragePool", x)
    centred = net.op("Sub", x, centre)
    variance = net.op("GlobalAveragePool", net.op("Mul", centred, centred))
    scale = net.op("Mul", net.op("Reciprocal", net.op("Sqrt", net.op("Add", variance, 0.1))), gain)
    offset = net.op("Add", net.op("Mul", net.op("Neg", centre), scale), bias)
    return net.op("Add", net.op("Mul", x, scale), offset)


def moments(net, x, gain, bias):
    centre = mean(net, x)
    variance = net.op("Sub", mean(net, net.op("Mul", x, x)), net.op("Mul", centre, centre))
    unbiased = net.op("Div", net.op("Mul", variance, 20.0), 19.0)
    scale = net.op("Mul", net.op("Pow", net.op("Add", 0.1, unbiased), -0.5), gain)
    return net.op("Add", net.op("Mul", x, scale), net.op("Sub", bias, net.op("Mul", centre, scale)))


def rms(net, x, gain, bias):
    deviation = net.op("Sqrt", net.op("Add", mean(net, net.op("Pow", x, 2.0)), 0.1))
    return net.op("Mul", gain, net.op("Mul", x, net.op("Div", 1.0, deviation)))


def test_spelled_out_forms_are_one_layer_each(tmp_path):
    net = Net()
    forms = (pytorch, keras, moments, rms)
    outputs = [form(net, net.input(2, 5, 20), *affine(20)) for form in forms]
    build = check_model(net.model(*outputs), tmp_path, min_sqnr_db=60, wide=("*",), ranges="minmax")
    kernels = [layer.kernel for layer in build.manifest.layers if "copy" not in layer.kernel]
    assert norms(build) == len(kernels) == len(forms)


def test_near_misses_keep_their_own_meaning(tmp_path):
    net = Net()
    x, other = net.input(6, 6), net.input(6, 6)

    def deviation(centred):
        return net.op("Sqrt", net.op("Add", mean(net, net.op("Mul", centred, centred)), 0.5))

    centred, across = (net.op("Sub", x, mean(net, x, axis)) for axis in (1, 0))
    misses = [
        net.op("Div", x, deviation(centred)),
        net.op("Div", across, deviation(centred)),
        net.op("Div", other, deviation(x)),
        net.op("Mul", centred, deviation(centred)),
        net.op("Div", net.op("Add", x, mean(net, x)), deviation(centred)),
    ]
    build = check_model(net.model(*misses), tmp_path, targets=(), wide=("*",), ranges="minmax")
    assert not norms(build)


def test_a_scale_that_is_an_input_is_refused(tmp_path):
    net = Net()
    y = net.op("LayerNormalization", net.input(2, 8), net.input(8))
    with pytest.raises(InputError, match="scale or bias is not constant"):
        build_model(net.model(y), tmp_path)
