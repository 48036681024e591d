import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from liteemg.codegen.evaluate import VENDOR
from liteemg.codegen.load import simplify
from liteemg.codegen.lower import lower
from liteemg.common.errors import InputError
from support.checking import check_model
from support.in_memory import compile_in_memory, normal_inputs
from support.models import Net


class Reader(CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x0": sample} for sample in self.samples), None)


def float_network():
    net, random = Net(21), np.random.default_rng(0)

    def conv(x, channels, filters):
        weights = random.standard_normal((filters, channels, 3, 3)) / (3 * channels**0.5)
        return net.op("Conv", x, weights, 0.2 * random.standard_normal(filters), pads=[1] * 4)

    x = net.op("Relu", conv(net.input(1, 3, 8, 8), 3, 8))
    x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    branch = net.op("LeakyRelu", conv(x, 8, 8), alpha=0.1)
    gated = net.op("Mul", net.op("Add", x, branch), net.op("Sigmoid", branch))
    x = net.op("Pad", net.op("Concat", gated, x, axis=1), [0, 0, 1, 0, 0, 0, 0, 1])
    x = net.op("GlobalAveragePool", net.op("AveragePool", x, kernel_shape=[2, 2]))
    x = net.op("Reshape", x, [1, -1])
    x = net.op(
        "Gemm", x, random.standard_normal((12, 16)) / 2, random.standard_normal(12), transB=1
    )
    x = net.op("MatMul", x, random.standard_normal((12, 5)) / 3)
    return net.model(net.op("Softmax", x), x)


@pytest.mark.parametrize(
    ("form", "activations", "extra"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, {}),
        (QuantFormat.QDQ, QuantType.QUInt8, {"AddQDQPairToWeight": True, "DedicatedQDQPair": True}),
        (QuantFormat.QDQ, QuantType.QInt16, {"ActivationSymmetric": True}),
        (QuantFormat.QOperator, QuantType.QUInt8, {}),
        (QuantFormat.QOperator, QuantType.QInt8, {}),
    ],
)
def test_onnxruntimes_quantised_files_need_no_calibration(tmp_path, form, activations, extra):
    model, path = float_network(), tmp_path / "quantised.onnx"
    quantize_static(
        model,
        path,
        Reader(normal_inputs(model, 32)[0]),
        form,
        per_channel=True,
        reduce_range=True,  # or its own kernels saturate on some hosts
        activation_type=activations,
        extra_options=extra,
    )
    check_model(onnx.load(path), tmp_path, calibrate=False, min_sqnr_db=35)


def rounded(net, x, scale, zero=0):
    encoding = np.float32(scale), np.int8(zero)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *encoding), *encoding)


def test_a_range_that_hides_a_relu_clamps_only_its_own_readers(tmp_path):
    net = Net()
    weights = net.op("DequantizeLinear", np.int8([[[100]], [[-50]]]), np.float32(0.01))
    x = rounded(net, net.input(1, 1, 40), 1 / 32)
    shared = net.op("Conv", x, weights)
    private = rounded(net, net.op("Conv", x, weights, pads=[1, 1]), 1 / 64, -128)
    shifted = rounded(net, net.op("Sub", private, np.float32(1)), 1 / 32)
    pooled = net.op("MaxPool", rounded(net, shared, 1 / 32), kernel_shape=[2])
    outputs = rounded(net, shared, 1 / 64, -128), rounded(net, pooled, 1 / 64, 5), shifted
    check_model(net.model(*outputs), tmp_path, calibrate=False, min_sqnr_db=32)


def test_unsigned_inputs_and_outputs(tmp_path):
    net = Net()
    turned = net.op("Transpose", net.input(1, 5, 3, dtype=TensorProto.UINT8), perm=[0, 2, 1])
    real = net.op("DequantizeLinear", turned, np.float32(0.03), np.uint8(100))
    integers = net.op("QuantizeLinear", net.op("Tanh", real), np.float32(1 / 128), np.uint8(128))
    padded = net.op("Pad", integers, [0, 0, 1, 0, 0, 1])  # its 0 is a real -1
    check_model(net.model(padded), tmp_path, calibrate=False, min_sqnr_db=45)


@pytest.mark.parametrize("kind", ["uint8", "int8", "int16", "uint16"])
def test_integer_inputs_that_are_cast_stay_exact(tmp_path, kind):
    net, limits = Net(), np.iinfo(kind)
    x = net.input(1, 20, dtype=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)))
    model = net.model(net.op("Cast", x, to=TensorProto.FLOAT))
    if kind == "uint16":
        with pytest.raises(InputError, match="16-bit activations must be symmetric"):
            lower(simplify(model))
        return
    counts = np.random.default_rng(0).integers(limits.min, limits.max + 1, (8, 1, 20))
    np.testing.assert_array_equal(compile_in_memory(model).run(counts)[0], counts)


@pytest.mark.parametrize("misuse", ["Add", "Cast", "Concat", "DequantizeLinear"])
def test_quantised_integers_are_never_taken_for_their_real_values(misuse):
    net = Net()
    x = net.input(1, 4)
    first, second = (net.op("QuantizeLinear", x, np.float32(s), np.int8(3)) for s in (0.1, 0.2))
    inputs = {"Cast": [first], "DequantizeLinear": [first, np.float32(0.3)]}
    attributes = {"Cast": {"to": TensorProto.FLOAT}, "Concat": {"axis": 1}}.get(misuse, {})
    model = net.model(net.op(misuse, *inputs.get(misuse, [first, second]), **attributes))
    with pytest.raises(InputError, match=f"{misuse} .*integers"):
        lower(simplify(model))


def test_an_old_qoperator_file_with_onnxruntimes_own_operators(tmp_path):
    net = Net(11)
    encoding = [net.constant(np.float32(0.04)), net.constant(np.uint8(120))]
    x = net.op("QuantizeLinear", net.input(1, 20), *encoding)
    model = net.model(x)
    nodes = [
        onnx.helper.make_node("QLinearAdd", [x, *encoding] * 2 + encoding, ["sum"], domain=VENDOR),
        onnx.helper.make_node("Flatten", ["sum"], ["flat"]),
        onnx.helper.make_node("DequantizeLinear", ["flat", *encoding], ["y"]),
    ]
    model.graph.node.extend(nodes)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 20]))
    model.opset_import.add(domain=VENDOR, version=1)
    check_model(model, tmp_path, calibrate=False, min_sqnr_db=50, targets=())


def test_weights_of_four_bits_in_blocks(tmp_path):
    net, random = Net(21), np.random.default_rng(0)
    nibbles = random.integers(-8, 8, 32 * 5).tolist()
    net.constants.append(onnx.helper.make_tensor("nibbles", TensorProto.INT4, (32, 5), nibbles))
    scales = random.uniform(0.05, 0.1, (2, 5))
    weights = net.op("DequantizeLinear", "nibbles", scales, axis=0, block_size=16)
    check_model(net.model(net.op("MatMul", net.input(1, 32), weights)), tmp_path, targets=())
