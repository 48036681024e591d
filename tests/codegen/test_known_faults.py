"""Kinds of fault that users of other compilers for this chip report, each shown by a case."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from support.checking import check_model
from support.models import Net
from support.shared import shared_file


def weights(random, *shape, gain=1):
    return gain * random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


def test_mobilenet_v2_of_width_0_8_is_exact_at_every_layer(tmp_path):
    net, random = Net(), np.random.default_rng(0)

    def conv(x, channels, filters, size=1, stride=1, group=1, clamp=True):
        taps = weights(random, filters, channels // group, size, size, gain=1.4 if clamp else 0.7)
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        x = net.op("Conv", x, taps, 0.2 * random.standard_normal(filters), **geometry)
        return net.op("Clip", x, np.float32(0), np.float32(6)) if clamp else x

    x, channels = conv(net.input(1, 1, 256, 64), 1, 24, size=3, stride=2), 24
    stages = [(16, 1, 1), (24, 2, 2), (24, 3, 2), (48, 4, 2), (80, 3, 1), (128, 3, 2), (256, 1, 1)]
    for stage, (filters, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * channels if stage else channels
            y = conv(x, channels, wide) if stage else x
            y = conv(conv(y, wide, wide, 3, stride, group=wide), wide, filters, clamp=False)
            x, channels = net.op("Add", x, y) if (stride, filters) == (1, channels) else y, filters
    x = net.op("Flatten", net.op("GlobalAveragePool", conv(x, channels, 1280)))
    model = net.model(net.op("Gemm", x, weights(random, 10, 1280), transB=1))
    calibration = [random.standard_normal((4, 1, 1, 256, 64))]
    check_model(model, tmp_path, calibration, min_sqnr_db=25, targets=("sim",))


@pytest.mark.parametrize("channels", [4, 32])
def test_one_outlier_channel_does_not_drown_the_others(tmp_path, channels):
    net, random = Net(), np.random.default_rng(0)
    gains = np.where(np.arange(channels) == 1, 300.0, 1.0)[:, None]
    x = net.op("Conv", net.input(1, 6, 400), weights(random, channels, 6, 3) * gains[..., None])
    x = net.op("Conv", net.op("Relu", x), weights(random, 8, channels, 3) / gains)
    check_model(net.model(x), tmp_path, min_sqnr_db=25, targets=())


def test_conv1d_transpose_and_gather_keep_their_axes_apart(tmp_path):
    net, random, outputs = Net(), np.random.default_rng(0), []
    for steps in (13, 16):
        x = net.op("Transpose", net.input(1, steps, 16), perm=[0, 2, 1])
        x = net.op("Conv", x, weights(random, 16, 16, 3), pads=[1, 1])
        last = net.op("Gather", net.op("Transpose", x, perm=[0, 2, 1]), np.int64(-1), axis=1)
        outputs += [
            net.op("MatMul", last, weights(random, 16, 5)),
            net.op("Gather", x, [3], axis=1),
        ]
    check_model(net.model(*outputs), tmp_path)


def test_a_batch_of_one_in_a_reshape_calibrates_on_many_samples(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    x = net.op("Reshape", net.input("batch", 4, 6), [1, -1])
    model = net.model(net.op("Gemm", x, weights(random, 3, 24), transB=1))
    check_model(model, tmp_path, [random.standard_normal((32, 4, 6))], targets=())


def test_dense_layers_of_1_to_17_outputs(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    x = net.input(1, 21)
    layers = (net.op("Gemm", x, weights(random, size, 21), transB=1) for size in range(1, 18))
    check_model(net.model(*layers), tmp_path)


def test_scales_as_constant_nodes_and_an_empty_optional_input(tmp_path):
    net = Net()
    scale = net.op("Constant", value=onnx.numpy_helper.from_array(np.float32(0.03)))
    zero = net.op("Constant", value=onnx.numpy_helper.from_array(np.int8(0)))
    x = net.op("QuantizeLinear", net.input(1, 20), scale, zero)
    x = net.op(
        "Clip", net.op("DequantizeLinear", x, scale, ""), "", net.op("Constant", value_float=1.0)
    )
    check_model(net.model(x), tmp_path, calibrate=False, targets=())


def test_outputs_that_need_no_computing(tmp_path):
    net = Net()
    x, unused = net.input(1, 20), net.input(1, 3)
    fixed = net.op("Neg", np.float32([[1, 2, 3]]))
    same = [net.op("Relu", x), net.op("Relu", x), net.op("Identity", x)]
    model = net.model(fixed, net.op("Shape", unused), *same)
    model.graph.output.append(model.graph.input[0])
    check_model(model, tmp_path)


def test_names_stay_text_in_the_generated_code(tmp_path):
    names = ["*/ #error x /*", 'a"b\\', "line\n#error y", "??/", "int", "1 é 名", "A.b", "a/b"]
    net = Net()
    inputs = [net.input(1, 4, name=name) for name in names]
    for name in inputs:
        net.nodes.append(helper.make_node("Tanh", [name], [name + " "], name))
    model = net.model(*(name + " " for name in names))
    model.graph.name = model.doc_string = model.producer_name = names[0]
    check_model(model, tmp_path)


def test_the_large_model_compiles_to_little_text_without_torch(tmp_path):
    samples = tmp_path / "windows.npz"
    np.savez(samples, x=np.random.default_rng(0).standard_normal((2, 10, 6000), np.float32))
    script = "import sys; sys.modules['torch'] = None; from liteemg.cli.liteemg import main; main()"
    arguments = [shared_file("models/liteemg_fm/model.onnx"), "--calibration", samples]
    build = tmp_path / "build"
    subprocess.run([sys.executable, "-c", script, "compile", *arguments, "-o", build], check=True)
    texts = [path for path in (build / "src").iterdir() if path.suffix != ".bin"]
    assert sum(path.stat().st_size for path in texts) < 1_000_000
