import numpy as np
import pytest
from scipy.signal import get_window

from liteemg.codegen.encoding import FLOAT_BITS
from liteemg.codegen.ops.spectrogram_arithmetic import SpectrogramArithmetic
from liteemg.common.errors import InputError
from support.checking import build_model, check_model, check_targets
from support.models import Net

LAST = np.array([-1])


def stft(net, signal, size=64, hop=16, **attributes):
    window = get_window("hamming", size)
    return net.op("STFT", signal, np.int64(hop), window, np.int64(size), **attributes)


def power(net, parts):
    return net.op("ReduceSum", net.op("Pow", parts, 2.0), LAST, keepdims=0)


def magnitude(net, parts):
    return net.op("ReduceL2", parts, LAST, keepdims=0)


def log(net, value, floor=1e-3):
    return net.op("Log", net.op("Add", value, floor))


def cut(net, value, axis, begin, end, step=1):
    return net.op("Slice", value, [begin], [end], [axis], [step])


def triangles(bins, bands):
    """Like a mel matrix, whose lowest bands can be too narrow to hold any bin."""
    centres = np.linspace(0, 1, bands + 2) ** 2 * (bins - 1)
    shapes = (centres[band : band + 3] for band in range(bands))
    return np.stack([np.interp(np.arange(bins), shape, [0, 1, 0]) for shape in shapes], axis=1)


def kinds(build):
    return [type(layer.arithmetic).__name__ for layer in build.manifest.program.layers]


def assert_fused(build, count):
    assert [kind for kind in kinds(build) if "Copy" not in kind] == [
        "SpectrogramArithmetic"
    ] * count


def spectrograms(build):
    layers = build.manifest.program.layers
    return [layer for layer in layers if isinstance(layer.arithmetic, SpectrogramArithmetic)]


@pytest.mark.parametrize("sizes", [(32, 64, 128, 256, 512, 2048), (2, 7, 16, 30, 200, 400, 480)])
def test_sizes(sizes, tmp_path):
    net = Net()
    outputs = []
    for index, size in enumerate(sizes):
        hop = size // 4 + 1 + index % 2  # odd hops leave frames unaligned
        parts = stft(net, net.input(2, size + 2 * hop + 1, 1), size, hop)
        outputs.append(log(net, power(net, parts)))
    assert_fused(check_model(net.model(*outputs), tmp_path, min_sqnr_db=60), len(sizes))


def test_formulas(tmp_path):
    net = Net()
    parts = stft(net, net.input(3, 256, 1))
    real, imaginary = (net.op("Gather", parts, np.int64(part), axis=3) for part in (0, 1))
    spelled = net.op("Add", net.op("Mul", imaginary, imaginary), net.op("Pow", real, 2.0))
    mel = triangles(33, 20)
    by_bin = net.op("Transpose", magnitude(net, parts), perm=[0, 2, 1])
    decibels = net.op("Mul", 4.343, net.op("Log", net.op("Clip", spelled, 2.0)))
    outputs = [
        net.op("Div", parts, 8.0),
        cut(net, net.op("Neg", parts), 3, 1, 2),
        power(net, parts),
        net.op("ReduceMean", net.op("Mul", parts, parts), LAST),
        net.op("Min", net.op("Sub", magnitude(net, parts), 2.0), 5.0),
        net.op("Sqrt", net.op("Add", net.op("ReduceSumSquare", parts, LAST), 4.0)),
        net.op("Sub", 20.0, decibels),
        net.op("Log", magnitude(net, net.op("Div", parts, 8.0))),
        log(net, magnitude(net, parts), 0.5),
        log(net, net.op("Pow", net.op("Mul", magnitude(net, parts), 3.0), 2.0)),
        log(net, net.op("Mul", power(net, parts), 1e-4), 1.0),  # spans a fiftieth of an octave
        net.op("MatMul", spelled, mel),
        net.op("Log", net.op("Max", 0.1, net.op("MatMul", net.op("Add", spelled, 1.0), mel))),
        cut(net, log(net, net.op("MatMul", mel.T, by_bin), 1.0), 1, 2, 19),
    ]
    assert_fused(check_model(net.model(*outputs), tmp_path, min_sqnr_db=45), len(outputs))


def test_selections(tmp_path):
    net = Net()
    signal = net.input(4, 300, 1)
    spectrum = power(net, stft(net, signal))
    outputs = [
        log(net, cut(net, spectrum, 2, 1, 33)),
        log(net, cut(net, spectrum, 2, 30, 2, -3)),
        log(net, cut(net, spectrum, 1, 3, 14, 2)),
        log(net, net.op("Gather", spectrum, [3, 0])),
        log(net, net.op("Split", spectrum, [5, 28], axis=2, outputs=2)[1]),
        cut(net, log(net, spectrum), 2, 0, 1),
        log(net, power(net, stft(net, signal, onesided=0))),
        log(net, power(net, stft(net, signal, 20, onesided=0))),
    ]
    assert_fused(check_model(net.model(*outputs), tmp_path, min_sqnr_db=60), len(outputs))


def test_movement_before_the_transform_keeps_the_input_float(tmp_path):
    net = Net()
    signal = net.input(3, 150, 1)
    around = [0, 32, 0, 0, 31, 0]
    signals = [net.op("Pad", signal, around, mode=mode) for mode in ("reflect", "constant", "edge")]
    signals.append(net.op("Transpose", net.input(1, 150, 3), perm=[2, 1, 0]))
    signals.append(cut(net, signal, 1, 149, 0, -1))
    signals.append(cut(net, signal, 1, 3, 150))
    outputs = [log(net, power(net, stft(net, each))) for each in signals]
    build = check_model(net.model(*outputs), tmp_path, min_sqnr_db=60)
    assert_fused(build, len(outputs))
    program = build.manifest.program
    assert [program.encoding(port).bits for port in program.inputs] == [FLOAT_BITS] * 2


def test_integer_activations_and_other_readers_of_the_input(tmp_path):
    net = Net()
    signal = net.input(3, 201, 1)
    before = net.op("Tanh", signal)
    outputs = [log(net, power(net, stft(net, each)), 1.0) for each in (signal, before)]
    outputs.append(net.op("Neg", signal))
    build = check_model(net.model(*outputs), tmp_path)
    tensors = build.manifest.program.tensors
    read = sorted(tensors[layer.inputs[0]].encoding.bits for layer in spectrograms(build))
    assert read == [16, FLOAT_BITS]


def test_quantised_file(tmp_path):
    def quantised(value, scale, zero):
        held = net.op("QuantizeLinear", value, scale, np.int8(zero))
        return net.op("DequantizeLinear", held, scale, np.int8(zero))

    net = Net()
    padded = net.op("Pad", quantised(net.input(2, 200, 1), 0.03, 9), [0, 32, 0, 0, 32, 0])
    output = quantised(log(net, power(net, stft(net, padded))), 0.05, -20)
    check_model(net.model(output), tmp_path, calibrate=False, min_sqnr_db=45)


@pytest.mark.parametrize("cores", [1, 2])
def test_layouts_for_convolutions(cores, tmp_path):
    net = Net()
    random = np.random.default_rng(0)
    outputs = []
    for signals in (1, 10, 17):
        logs = log(net, power(net, stft(net, net.input(signals, 500, 1))), 0.1)
        image = net.op("Unsqueeze", net.op("Transpose", logs, perm=[0, 2, 1]), [0])
        outputs.append(net.op("Conv", image, random.normal(size=(8, signals, 3, 3)), pads=[1] * 4))
    bands = net.op("MatMul", magnitude(net, stft(net, net.input(1, 900, 1))), triangles(33, 12))
    sequence = net.op("Transpose", bands, perm=[0, 2, 1])
    outputs.append(net.op("Conv", sequence, random.normal(size=(8, 12, 3)), pads=[1, 1]))
    build = check_model(net.model(*outputs), tmp_path, cores=cores)
    shapes = [build.manifest.program.tensors[layer.output].shape for layer in spectrograms(build)]
    assert sorted(shapes) == [(28, 33, 1), (28, 33, 10), (28, 33, 17), (53, 1, 12)]
    assert sum("Copy" in kind for kind in kinds(build)) == len(outputs)


def test_bins_nine_decades_down_stay_within_a_step(tmp_path):
    random = np.random.default_rng(0)
    spectra = np.fft.rfft(random.normal(size=(16, 4, 2000)))
    spectra[..., 250:] *= 10**-4.5
    signals = np.fft.irfft(spectra).astype(np.float32)
    window = get_window("hann", 256).astype(np.float32)
    net = Net()
    parts = net.op("STFT", net.input(4, 2000, 1), np.int64(60), window)
    stored = net.op("QuantizeLinear", log(net, power(net, parts), 1e-10), 0.13, np.int8(60))
    model = net.model(net.op("DequantizeLinear", stored, 0.13, np.int8(60)))
    build, _ = build_model(model, tmp_path, [signals[..., None]])
    (found,) = build.manifest.program.run(signals)
    frames = np.lib.stride_tricks.sliding_window_view(signals, 256, axis=-1)[:, :, ::60]
    exact = np.log(np.abs(np.fft.rfft(frames.astype(np.float64) * window)) ** 2 + 1e-10)
    assert np.median(exact[..., :25]) - np.median(exact[..., 100:]) > np.log(10**8.5)
    assert np.mean(np.abs(found - exact) <= 0.13) >= 0.9999


def test_silence_and_wild_inputs_saturate(tmp_path):
    """Without a floor, as PyTorch's exporter leaves a model that had `+ 1e-10`."""
    net = Net()
    signal = net.input(6, 130, 1)
    parts, odd = stft(net, signal), stft(net, signal, 30)
    outputs = [net.op("Log", power(net, parts)), net.op("Log", power(net, odd))]
    outputs += [magnitude(net, parts), odd, net.op("Neg", signal)]
    build, _ = build_model(net.model(*outputs), tmp_path)
    samples = np.random.default_rng(0).standard_normal((1, 6, 130, 1), np.float32)
    samples[0, :, :, 0] *= np.array([[0], [1e-42], [1e30], [1], [1], [1]], np.float32)
    samples[0, 3:, ::20, 0] = [[np.nan], [-np.nan], [-np.inf]]
    check_targets(build, [samples])
    program = build.manifest.program
    for port, (found,) in zip(program.outputs[:2], program.run(samples), strict=False):
        lowest, highest = program.encoding(port).real_range
        np.testing.assert_allclose(found[:2], lowest, rtol=1e-6)
        np.testing.assert_allclose(found[2:], highest, rtol=1e-6)


def test_calibrating_on_silence_without_a_floor_is_refused(tmp_path):
    net = Net()
    output = net.op("Log", power(net, stft(net, net.input(2, 100, 1))))
    with pytest.raises(InputError, match="floor"):
        build_model(net.model(output), tmp_path, [np.zeros((4, 2, 100, 1), np.float32)])


def test_lookalikes_are_not_taken_for_a_power(tmp_path):
    net = Net()
    parts = stft(net, net.input(2, 100, 1), 16, 8)
    squares = net.op("Pow", parts, 2.0)
    real, imaginary = (net.op("Gather", squares, np.int64(part), axis=3) for part in (0, 1))
    outputs = [
        net.op("Add", real, net.op("Mul", imaginary, 3.0)),
        net.op("Add", cut(net, real, 2, 0, 8), cut(net, imaginary, 2, 1, 9)),
        net.op("ReduceSum", squares, [0]),
        power(net, net.op("Add", parts, 2.0)),
        power(net, net.op("Relu", parts)),
        net.op("MatMul", net.op("Transpose", power(net, parts), perm=[0, 2, 1]), triangles(11, 3)),
        net.op("Gather", power(net, parts), [1, 1, 4], axis=2),
    ]
    check_model(net.model(*outputs), tmp_path, targets=(), wide=("*",), min_sqnr_db=40)


@pytest.mark.parametrize(
    ("shape", "size", "reason"),
    [((1, 100, 2), 16, "complex"), ((1, 9000, 1), 9000, "the most is 8192")],
)
def test_refusals(shape, size, reason, tmp_path):
    net = Net()
    output = power(net, stft(net, net.input(*shape), size, onesided=0))
    with pytest.raises(InputError, match=reason):
        build_model(net.model(output), tmp_path)
