import numpy as np
import onnx
import pytest

from liteemg.codegen.encoding import Encoding
from liteemg.codegen.graph import Operand, Value
from liteemg.codegen.ops.regions import FUNCTIONS
from liteemg.codegen.ops.table import Function
from support.checking import check_model
from support.models import Net
from support.stored import MIXED, NARROW, kernels, stored

STEPS = ("Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu")


@pytest.mark.parametrize("wide", [NARROW, MIXED])
def test_sizes_round_the_block(tmp_path, wide):
    net, outputs = Net(), []
    for channels in (1, 8, 15, 16, 17, 160):
        x = stored(net, net.input(1, channels, 3, 4))
        outputs += [stored(net, net.op("Tanh", net.op("Gelu", x))), net.op("Sigmoid", x)]
        outputs.append(net.op("Neg", stored(net, net.op("Elu", x))))
    check_model(net.model(*outputs), tmp_path, wide=wide)


def test_every_function(tmp_path):
    net = Net(opset=21)
    small, large = net.input(4, 50), net.input(4, 50)
    names = [name for name in FUNCTIONS if name != "Swish"]
    outputs = [net.op(name, large if name in ("Acosh", *STEPS) else small) for name in names]
    outputs += [net.op("Pow", small, 1.5), net.op("Pow", 2.0, small), net.op("Div", 3.0, small)]
    samples = np.random.default_rng(0).uniform(0.05, 0.95, (32, 4, 50)).astype(np.float32)
    check_model(net.model(*outputs), tmp_path, [samples, 1 + 3 * samples], 45, wide=("*",))


def erf_gelu(net, x):
    curve = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)
    return net.op("Mul", net.op("Mul", x, curve), 0.5)


def tanh_gelu(net, x):
    inner = net.op("Add", x, net.op("Mul", 0.044715, net.op("Pow", x, 3.0)))
    curve = net.op("Add", net.op("Tanh", net.op("Mul", inner, 0.7978846)), 1.0)
    return net.op("Mul", net.op("Mul", 0.5, x), curve)


def silu(net, x):
    return net.op("Mul", x, net.op("Sigmoid", x))


def hard_swish(net, x):
    return net.op("Div", net.op("Mul", x, net.op("Clip", net.op("Add", x, 3.0), 0.0, 6.0)), 6.0)


def spelled_elu(net, x):
    return net.op("Where", net.op("Greater", x, 0.0), x, net.op("Sub", net.op("Exp", x), 1.0))


def masked(net, x):
    return net.op("Mul", x, net.op("Cast", net.op("Less", x, 0.0), to=onnx.TensorProto.FLOAT))


def test_a_region_is_one_table(tmp_path):
    regions = [erf_gelu, tanh_gelu, silu, hard_swish, spelled_elu, masked]
    net = Net()
    x = net.input(3, 40)
    build = check_model(net.model(*(region(net, x) for region in regions)), tmp_path, targets=())
    assert len(kernels(build)) == len(regions)
    assert set(kernels(build)) <= {"look_up", "interpolate"}


def test_a_region_leaves_a_clamp_to_the_layer_before(tmp_path):
    net = Net()
    clamped = net.op("Relu", net.op("Add", net.input(3, 40), net.input(3, 40)))
    build = check_model(net.model(silu(net, clamped)), tmp_path, targets=())
    assert [layer.name for layer in build.manifest.program.layers][-2] == "mul3"
    assert clamped in [tensor.name for tensor in build.manifest.program.tensors]


def test_a_value_inside_a_region_may_be_an_output(tmp_path):
    net = Net()
    x = net.input(3, 40)
    gate = net.op("Sigmoid", x)
    check_model(net.model(net.op("Tanh", net.op("Mul", x, gate)), gate), tmp_path, targets=())


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("function", "output_range"),
    [
        (np.log, (-9, 3)),
        (np.sqrt, (0, 3)),
        (np.reciprocal, (-500, 500)),
        (np.floor, (-8, 8)),
        (lambda x: np.tanh(200 * (x - 3)), (-1, 1)),
        (lambda x: np.exp(200 * x), (0, 10)),
    ],
)
def test_steep_functions_are_right_at_every_input(function, output_range, bits):
    value = Value("y", np.zeros((1, 1, 1), int))
    encoding, output = Encoding.spanning(-8, 8, 16), Encoding.spanning(*output_range, bits)
    every = np.arange(-32768, 32768).astype(np.int16)
    with np.errstate(all="ignore"):
        operand = Operand(encoding, every, every)
        table, _ = Function("f", [value], value, function).quantise([operand], output)
        real = function(every * encoding.scale).clip(*output.real_range)
    defined = ~np.isnan(real)
    error = table.reference(every)[defined].astype(int) - output.quantise(real[defined])
    assert np.abs(error).max() <= (1 if bits == 8 else 2)
    assert (table.reference(every)[~defined] == table.reference(every)[32768]).all()
