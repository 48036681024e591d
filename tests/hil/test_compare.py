import json
from dataclasses import astuple
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import stats
from sklearn import metrics as sklearn

from liteemg.codegen.samples import Samples
from liteemg.common.errors import InputError
from liteemg.hil import charts, scores
from liteemg.hil.compare import compare
from liteemg.hil.export import export_qdq
from liteemg.hil.page import write_page
from support.checking import build_model
from support.models import Net

RANDOM = np.random.default_rng


def test_scores_equal_scikit_learn(classifier):
    result = compare(classifier.build, classifier.inputs, layers=False)
    (output,), found = result.outputs, result.classification
    np.testing.assert_allclose(output.float, classifier.logits, atol=1e-5)
    for values, own in ((output.float, found.float), (output.int8, found.int8)):
        both = classifier.y, values.argmax(axis=1)
        assert own.accuracy == sklearn.accuracy_score(*both)
        assert own.macro_f1 == pytest.approx(sklearn.f1_score(*both, average="macro"))
        np.testing.assert_allclose(own.recall, sklearn.recall_score(*both, average=None))
        np.testing.assert_array_equal(own.confusion, sklearn.confusion_matrix(*both))


def test_flips_are_listed(classifier):
    faint = Samples([classifier.x * 0.02], classifier.y)
    result = compare(classifier.build, faint, layers=False)
    real, integer = result.outputs[0].float.argmax(axis=1), result.outputs[0].int8.argmax(axis=1)
    expected = [(i, real[i], integer[i], classifier.y[i]) for i in np.flatnonzero(real != integer)]
    assert expected and [astuple(flip) for flip in result.flipped] == expected
    assert result.top1_agreement == pytest.approx(1 - len(expected) / 200)


@pytest.mark.parametrize(("gained", "lost"), [(0.0, 0.0), (0.004, 0.01), (0.1, 0.2)])
def test_the_interval_covers_the_true_difference(gained, lost):
    random, covered = RANDOM(0), 0
    for _ in range(1000):
        kinds = random.choice(3, 300, p=[gained, lost, 1 - gained - lost])
        found = scores.accuracy_difference(kinds != 0, kinds != 1)
        covered += found.low <= gained - lost <= found.high
        assert 0 < found.high - found.low < 0.16
    assert covered >= 935


def test_a_regression_gets_errors_instead(classifier):
    targets = classifier.logits + RANDOM(0).normal(0, 0.1, classifier.logits.shape)
    result = compare(classifier.build, Samples([classifier.x], targets), layers=False)
    assert result.classification is None and result.top1_agreement is None and not result.flipped
    (output,), found = result.outputs, result.regression
    assert found.int8.mae == pytest.approx(sklearn.mean_absolute_error(targets, output.int8))
    assert found.float.rmse == pytest.approx(0.1, 0.1)
    r2 = sklearn.r2_score(targets, output.int8, multioutput="variance_weighted")
    assert found.int8.r2 == pytest.approx(r2)
    sizes = (np.abs(values - targets).mean(axis=1) for values in (output.int8, output.float))
    interval = stats.ttest_rel(*sizes).confidence_interval()
    assert (found.difference.low, found.difference.high) == pytest.approx(tuple(interval))


def test_labels_may_be_columns_floats_or_one_hot_and_others_are_named(classifier):
    def run(labels):
        return compare(classifier.build, Samples([classifier.x], labels), layers=False)

    y = classifier.y
    for labels in (
        y[:, None],
        y.astype(np.float32),
        y.astype(np.uint8),
        np.eye(5)[y],
        np.eye(5, dtype=bool)[y],
    ):
        assert run(labels).classification.float.accuracy == 0.9
    for labels, cause in ((y + 1, "run from 1 to 5"), (y.astype(str), "not all numbers")):
        result = run(labels)
        assert result.classification is None and cause in result.notes[0]


def test_the_layer_that_costs_the_accuracy_is_named(tmp_path, monkeypatch):
    """A wave that the next layer ignores takes up most of one tensor's range."""
    # As in a model so large that the compiler does not widen the tensor by itself.
    monkeypatch.setattr("liteemg.codegen.quantise.MOST_WIDENING_CYCLES", 0)
    random, net = RANDOM(0), Net()
    first = net.op("Conv", net.input(1, 16, 20, 20), random.standard_normal((16, 16, 1, 1)) / 4)
    swamped = net.op("Add", first, np.tile([60.0, -60.0], (1, 16, 20, 10)))
    pooled = net.op("AveragePool", swamped, kernel_shape=[1, 2], strides=[1, 2])
    last = net.op("Conv", pooled, random.standard_normal((16, 16, 1, 1)) / 4)
    build, path = build_model(net.model(last), tmp_path)
    result = compare(build, path)
    layers = {layer.name: layer for layer in result.by_layer.layers}
    assert result.by_layer.costliest is layers[swamped] and layers[swamped].share > 0.9
    assert layers[swamped].sqnr_db > 40 > 20 > layers[pooled].sqnr_db  # so SQNR alone misleads
    assert layers[swamped].alone_sqnr_db == pytest.approx(result.sqnr_db, abs=1)

    cured = compare(*build_model(net.model(last), tmp_path, wide=(swamped,)), layers=False)
    assert cured.sqnr_db > result.sqnr_db + 10


def test_the_losses_of_single_layers_add_up_to_the_whole(classifier):
    result = compare(classifier.build, classifier.inputs, count=64)
    noise = sum(10 ** (-layer.alone_sqnr_db / 10) for layer in result.by_layer.layers)
    assert -10 * np.log10(noise) == pytest.approx(result.sqnr_db, abs=1)
    assert result.by_layer.layers[-1].sqnr_db == pytest.approx(result.sqnr_db, abs=0.01)


def test_the_steps_of_a_recurrent_layer_are_judged_together(tmp_path):
    def judged(steps):
        random, net = RANDOM(0), Net()
        weights = random.normal(0, 0.3, (1, 48, 8)), random.normal(0, 0.2, (1, 48, 16))
        _, state = net.op("GRU", net.input(steps, 1, 8), *weights, outputs=2, hidden_size=16)
        result = compare(*build_model(net.model(state), tmp_path))
        noise = sum(10 ** (-layer.alone_sqnr_db / 10) for layer in result.by_layer.layers)
        assert -10 * np.log10(noise) == pytest.approx(result.sqnr_db, abs=1.5)
        return sum(layer.share > 0 for layer in result.by_layer.layers)

    assert judged(4) == judged(12)


def test_clipping_is_counted(classifier):
    program, loud = classifier.build.manifest.program, classifier.x * 3
    low, high = program.encoding(program.inputs[0]).real_range
    result = compare(classifier.build, Samples([loud]))
    assert result.by_layer.layers[0].clipped == pytest.approx(
        np.mean((loud < low) | (loud > high)), 0.05
    )
    assert "the inputs saturate" in result.notes[0]


def test_a_float_model_that_was_replaced_is_refused(classifier, own_build):
    model = onnx.load(own_build.float_model)
    model.graph.node[0].attribute[0].ints[:] = [0, 0, 2, 2]
    model.graph.node[1].op_type = "Tanh"
    onnx.save(model, own_build.float_model)
    with pytest.raises(InputError, match="compile the model again"):
        compare(own_build, classifier.inputs)


def exported_outputs(path, x, optimised):
    settings = onnxruntime.SessionOptions()
    if not optimised:  # the optimiser rounds each bias
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    runs = [session.run(None, {session.get_inputs()[0].name: sample}) for sample in x]
    return [np.stack(values) for values in zip(*runs, strict=True)]


@pytest.mark.parametrize("wide", [(), ("*",)])
def test_exported_layers_give_the_integers_of_the_device(tmp_path, wide):
    random, net = RANDOM(0), Net(opset=13)
    x = net.input(1, 6, 9, 8)

    def weights(*shape):
        return random.standard_normal(shape) * random.uniform(0.1, 1, (shape[0], 1, 1, 1))

    plain = net.op("Conv", x, weights(20, 6, 3, 2), random.normal(size=20), pads=[1, 0, 2, 1])
    outputs = [
        net.op("MaxPool", net.op("Relu", plain), kernel_shape=[2, 3], strides=[2, 3]),
        net.op("Clip", net.op("Conv", x, weights(6, 1, 3, 3), group=6, strides=[2, 1]), -1.0, 2.0),
        net.op("ConvTranspose", x, weights(6, 4, 3, 3), strides=[2, 2], pads=[0, 1, 3, 0]),
        net.op("MatMul", net.op("Transpose", x, perm=[0, 3, 1, 2]), random.normal(size=(9, 5))),
        net.op("Gemm", net.op("Flatten", x), random.normal(size=(432, 7)), random.normal(size=7)),
        net.op("Tanh", x),
    ]
    build, path = build_model(net.model(*outputs), tmp_path, wide=wide)
    export_qdq(build, path, tmp_path / "qdq.onnx")
    program, inputs = build.manifest.program, np.load(path)["x0"]
    on_device = program.run(inputs)
    plain, optimised = (exported_outputs(tmp_path / "qdq.onnx", inputs, x) for x in (False, True))
    for port, exported, device in zip(program.outputs[:-1], plain, on_device, strict=False):
        steps = np.rint(np.abs(exported - device) / program.encoding(port).scale)
        assert steps.max() <= 2 and np.mean(steps == 0) > 0.95, port.name
    np.testing.assert_allclose(plain[-1], on_device[-1], atol=1e-3)
    for exported, device in zip(optimised, on_device, strict=True):
        np.testing.assert_allclose(exported, device, atol=0.01 * np.abs(device).max())


def test_the_export_is_nearer_the_device_than_float_is(classifier, tmp_path):
    checked = export_qdq(classifier.build, classifier.inputs, tmp_path / "qdq.onnx")
    assert checked.sqnr_db > compare(classifier.build, classifier.inputs, 16, False).sqnr_db + 10
    model = onnx.load(tmp_path / "qdq.onnx")
    large = [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > 100]
    assert len(large) == 3 and all(tensor.data_type != onnx.TensorProto.FLOAT for tensor in large)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_command_needs_no_compiler_and_writes_its_files(
    classifier, own_build, command, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", str(tmp_path))
    model = onnx.load(own_build.float_model)
    names = ["rest", "<b>fist</b>", "pinch", "öffnen", "point"]
    onnx.helper.set_model_props(model, {"liteemg": json.dumps({"classes": names})})
    onnx.save(model, own_build.float_model)
    status, printed = command(
        *("liteemg", "compare", own_build.folder, "--inputs", classifier.inputs),
        *("--json", tmp_path / "c.json", "--html", tmp_path / "c.html"),
        *("--export", tmp_path / "c.onnx"),
    )
    assert status == 0 and "float on 90.00% of 200 inputs" in printed and "<b>fist</b>" in printed
    result = json.loads((tmp_path / "c.json").read_text())
    assert result["accuracy_float"] == 0.9 and result["classification"]["names"] == names
    assert sum(layer["share"] for layer in result["layers"]) == pytest.approx(1)
    onnx.checker.check_model(tmp_path / "c.onnx", full_check=True)

    page = Page(tmp_path / "c.html")
    assert page.tags.index("h1") < page.tags.index("table") and "b" not in page.tags
    assert page.links and all(link.startswith("data:image/png") for link in page.links)
    assert all(text in page.text for text in [*names, classifier.second, "Memory plan"])


def test_the_page_shows_a_spectrogram_and_many_classes(tmp_path):
    net, random = Net(), RANDOM(0)
    window = np.hanning(65)[:-1]
    parts = net.op("STFT", net.input(1, 640, 1), np.int64(32), window, np.int64(64))
    power = net.op("ReduceSum", net.op("Mul", parts, parts), [-1], keepdims=0)
    flat = net.op("Flatten", net.op("Log", net.op("Add", power, 1e-6)))
    model = net.model(net.op("Gemm", flat, random.normal(size=(19 * 33, 30))))
    tone = np.sin(2 * np.pi * 10 / 64 * np.arange(640))[:, None]
    x = (tone + random.normal(0, 0.1, (30, 1, 640, 1))).astype(np.float32)
    build, _ = build_model(model, tmp_path, [x])
    result = compare(build, Samples([x], np.arange(30)))
    picture = result.by_layer.picture
    assert picture.is_spectrogram and picture.int8.shape == (33, 19)
    assert (picture.float.argmax(axis=0) == 10).all() and (picture.int8.argmax(axis=0) == 10).all()
    write_page(result, tmp_path / "c.html")
    assert len(Page(tmp_path / "c.html").links) == 5
    assert not result.notes
    assert "the inputs saturate" in compare(build, Samples([255 * x]), layers=False).notes[0]


def test_no_two_boxes_of_the_memory_plan_overlap(classifier):
    (arena,) = charts.arenas(classifier.build.manifest)
    assert len(arena.blocks) > 2
    for a, b in combinations(arena.blocks, 2):
        apart = a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset
        assert apart or a.last < b.first or b.last < a.first
    assert all(arena.weight_bytes <= b.offset <= arena.bytes - b.bytes for b in arena.blocks)


def test_several_inputs_and_an_index_as_the_output(tmp_path):
    net = Net()
    total = net.op("Add", net.input(1, 6, 10), net.input(1, 6, 10))
    build, path = build_model(net.model(net.op("ArgMax", total, axis=2, keepdims=0)), tmp_path)
    inputs = list(np.load(path).values())
    result = compare(build, Samples(inputs, sum(inputs).argmax(axis=-1)))
    assert result.sqnr_db is None and result.classification.float.accuracy == 1
    assert result.classification.int8.accuracy == result.top1_agreement > 0.95
    write_page(result, tmp_path / "c.html")
    assert export_qdq(build, path, tmp_path / "qdq.onnx").sqnr_db > 20
