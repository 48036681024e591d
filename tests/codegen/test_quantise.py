import numpy as np
import pytest
from onnx import TensorProto

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net


def two_layers(random, channels=16):
    net = Net()
    first = random.normal(size=(32, channels, 3)) / 7
    second = random.normal(size=(8, 32, 1)) / 5
    hidden = net.op("Relu", net.op("Conv", net.input(1, channels, 600), first))

    def in_float(x):
        windows = np.lib.stride_tricks.sliding_window_view(x[:, 0], 3, axis=2)
        return second[..., 0] @ np.maximum(np.einsum("nctk,ock->not", windows, first), 0)

    return net.model(net.op("Conv", hidden, second)), in_float


def sqnr_db(build, in_float, x):
    expected = in_float(x)
    error = build.manifest.program.run(x)[0][:, 0] - expected
    return 10 * np.log10((expected**2).sum() / (error**2).sum())


def test_a_spike_in_calibration_does_not_cost_the_other_samples(tmp_path):
    random = np.random.default_rng(0)
    model, in_float = two_layers(random)
    clean, unseen = random.normal(size=(2, 100, 1, 16, 600)).astype(np.float32)
    spiked = clean.copy()
    spiked[17, 0, 3, 100:104] = 3000
    builds = [build_model(model, tmp_path, [data])[0] for data in (clean, spiked)]
    without, despite = (sqnr_db(build, in_float, unseen) for build in builds)
    assert despite > without - 3 > 27

    covering = build_model(model, tmp_path, [spiked], ranges="minmax")[0].manifest.program
    assert covering.encoding(covering.inputs[0]).real_range[1] >= 2990


def test_a_few_samples_leave_room_for_the_next(tmp_path):
    random, net = np.random.default_rng(0), Net()
    first, second = random.normal(size=(2, 5000, 8))
    hidden = net.op("Relu", net.op("MatMul", net.input(1, 8), first.T))
    x = random.normal(size=(106, 1, 8)).astype(np.float32)
    build, _ = build_model(net.model(net.op("MatMul", hidden, second)), tmp_path, [x[:6]])
    assert sqnr_db(build, lambda x: np.maximum(x[:, 0] @ first.T, 0) @ second, x[6:]) > 18


def test_wide_tensors_are_chosen_by_name(tmp_path):
    random = np.random.default_rng(0)
    model, in_float = two_layers(random)
    x = random.normal(size=(32, 1, 16, 600)).astype(np.float32)
    builds = [build_model(model, tmp_path, [x], wide=w)[0] for w in ((), ("relu1",), ("*",))]
    narrow, one, everything = (sqnr_db(build, in_float, x) for build in builds)
    assert narrow + 1 < one < everything
    assert everything > 60
    with pytest.raises(InputError, match="no layer or tensor is named 'rleu1'"):
        build_model(model, tmp_path, [x], wide=("rleu1",))


def test_a_small_model_that_eight_bits_would_spoil_gets_sixteen(tmp_path):
    net = Net()
    nearly_equal = np.array([[1.0, 1.0], [0.0, 0.01]])
    x = net.op("Relu", net.op("MatMul", net.input(1, 5000, 2), nearly_equal))
    difference = net.op("MatMul", x, np.array([[-1.0], [1.0]]))
    check_model(net.model(difference), tmp_path, min_sqnr_db=30, targets=("host",))


def test_a_ruined_model_is_refused_and_the_layer_named(tmp_path):
    net = Net()
    nearly_equal = np.array([[1.0, 1.0], [0.0, 1e-6]])
    x = net.op("Relu", net.op("MatMul", net.input(1, 2), nearly_equal))
    difference = net.op("MatMul", x, np.array([[-1.0], [1.0]]))
    with pytest.raises(InputError, match=r"ruins the model.*layer 'matmul2'"):
        build_model(net.model(difference), tmp_path)


def test_a_float_model_needs_calibration(tmp_path):
    model, _ = two_layers(np.random.default_rng(0))
    with pytest.raises(InputError, match="pass --calibration"):
        build_model(model, tmp_path, calibrate=False)


FILTERS = np.random.default_rng(0).normal(size=(4, 4, 3)) / 3.5


def through(net, x, scale, zero):
    scale = np.float32(scale)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)


def test_counts_round_a_converters_midpoint_keep_their_detail(tmp_path):
    net = Net()
    model = net.model(net.op("Conv", net.op("Sub", net.input(1, 4, 20), 2048.0), FILTERS))
    counts = np.random.default_rng(0).normal(2048, 10, (32, 1, 4, 20)).astype(np.float32)
    check_model(model, tmp_path, [counts], targets=())


@pytest.mark.parametrize("quantised", [False, True])
def test_one_part_of_a_split_does_not_clamp_its_twin(tmp_path, quantised):
    net = Net()
    twice = net.op("Tile", net.op("Conv", net.input(1, 4, 20), FILTERS), [1, 2, 1])
    one, other = net.op("Split", twice, outputs=2, axis=1, num_outputs=2)
    clamped = through(net, one, 0.02, np.int8(-128)) if quantised else net.op("Relu", one)
    check_model(net.model(clamped, other), tmp_path, targets=())


def test_a_file_with_sixteen_bit_integers_is_calibrated_in_real_numbers(tmp_path):
    net, scale, zero = Net(opset=21), np.float32(0.001), np.int16(0)
    x = net.op("DequantizeLinear", net.input(1, 4, 20, dtype=TensorProto.INT16), scale, zero)
    hidden = net.op("Conv", x, FILTERS)
    last = net.op("Conv", through(net, hidden, scale, zero), FILTERS)
    check_model(net.model(last, hidden), tmp_path, min_sqnr_db=50, targets=())


def test_an_integer_output_has_the_files_scale(tmp_path):
    net, scale = Net(opset=21), np.float32(0.001)
    x = net.op("QuantizeLinear", net.op("Conv", net.input(1, 4, 20), FILTERS), scale, np.int16(0))
    program = check_model(net.model(x), tmp_path).manifest.program
    assert program.encoding(program.outputs[0]).scale == scale


def test_a_bias_that_dwarfs_the_weights(tmp_path):
    net = Net()
    model = net.model(net.op("Conv", net.input(1, 4, 20), FILTERS, np.array([1e9, -1e9, 0, 1])))
    check_model(model, tmp_path, min_sqnr_db=60)


def test_a_bias_that_dwarfs_quantised_weights(tmp_path):
    net, zero = Net(), np.int8(0)
    weights = net.op("DequantizeLinear", (FILTERS * 100).astype(np.int8), np.float32(1e-20), zero)
    x = net.op("Conv", through(net, net.input(1, 4, 20), 0.03, zero), weights, np.ones(4))
    check_model(net.model(through(net, x, 0.03, zero)), tmp_path, calibrate=False)


@pytest.mark.parametrize("rectified", ["square", "numerator"])
def test_a_pair_that_hides_a_relu_is_not_fused_into_a_norm(tmp_path, rectified):
    net = Net()
    x = net.input(1, 4, 20)
    positive = through(net, x, 0.02, np.int8(-128))
    above, below = (x, positive) if rectified == "square" else (positive, x)
    power = net.op("ReduceMean", net.op("Pow", below, 2.0), [-1])
    model = net.model(net.op("Div", above, net.op("Sqrt", net.op("Add", power, 0.1))))
    check_model(model, tmp_path, targets=())


def test_the_bytes_do_not_depend_on_how_the_samples_are_shared_out(tmp_path, monkeypatch):
    model, _ = two_layers(np.random.default_rng(0))
    whole, _ = build_model(model, tmp_path)
    monkeypatch.setattr("liteemg.common.parallel.core_count", lambda: 3)
    for module in ("calibrate", "quantise"):
        monkeypatch.setattr(f"liteemg.codegen.{module}.BATCH_ELEMENTS", 100_000)
    assert build_model(model, tmp_path)[0].manifest.digest == whole.manifest.digest
