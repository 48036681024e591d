import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from liteemg.codegen import limits
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.load import load, read_model, simplify
from liteemg.codegen.lower import lower
from liteemg.common.errors import InputError
from support.in_memory import compile_in_memory, normal_inputs
from support.models import Net


def dense(batch=1):
    net = Net()
    weights = np.random.default_rng(0).standard_normal((40, 30))
    return net.model(net.op("MatMul", net.input(batch, 40), weights))


def assert_same_function(model):
    source = simplify(model)
    sample = [x[0] for x in normal_inputs(source.model)]
    found = FloatModel(source.model).run(sample)
    for name, ours, theirs in zip(
        source.outputs, found, FloatModel(model).run(sample), strict=True
    ):
        assert source.shapes[name] == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    return source


def ops_of(source):
    return [node.op for node in source.nodes]


def with_external_data(folder, **entries):
    folder.mkdir()
    path = folder / "net.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="net.data")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_shapes_that_are_computed_fold_away():
    net = Net()
    x = net.input("batch", 4, 6)
    size = net.op("Concat", net.op("Slice", net.op("Shape", x), [0], [1]), [-1], axis=0)
    twice = [net.op("Relu", net.op("Identity", net.op("Reshape", x, size))) for _ in range(2)]
    model = net.model(net.op("Add", *twice))
    before = model.SerializeToString()
    assert ops_of(assert_same_function(model)) == ["Reshape", "Relu", "Add"]
    assert model.SerializeToString() == before


def test_a_tiny_addend_survives():
    net = Net()
    source = simplify(net.model(net.op("Add", net.input(1, 4), np.float32(1e-10))))
    assert source.scalar(source.nodes[0].inputs[1]) == np.float32(1e-10)


def test_steps_follow_quantised_weights_through_a_transpose():
    net = Net()
    scales = np.float32([0.1, 0.2, 0.4])
    weights = net.op("DequantizeLinear", np.arange(6, dtype=np.int8).reshape(3, 2), scales, axis=0)
    turned = net.op("Transpose", weights)
    source = assert_same_function(net.model(net.op("MatMul", net.input(1, 2), turned)))
    integers = source.constants[turned] / source.constant_steps[turned]
    np.testing.assert_allclose(integers, [[0, 2, 4], [1, 3, 5]], atol=1e-5)


def test_functions_and_decided_branches_are_inlined():
    text = """
        <ir_version: 10, opset_import: ["": 18, "mine": 1]>
        net (float[1, 4] x) => (float[1, 4] y) {
            once = mine.pick(x)
            y = mine.pick(once)
        }
        <domain: "mine", opset_import: ["": 18]>
        pick (a) => (b) {
            size = Size(a)
            four = Constant<value_int = 4>()
            fits = Equal(size, four)
            first = If(fits) <
                then_branch = yes () => (float[1, 4] r) { t = Tanh(a) r = Identity(t) },
                else_branch = no () => (float[1, 4] r) { r = Neg(a) }>
            b = If(fits) <
                then_branch = yes () => (float[1, 4] r) { t = Exp(first) r = Identity(t) },
                else_branch = no () => (float[1, 4] r) { r = Neg(a) }>
        }
    """
    source = assert_same_function(onnx.parser.parse_model(text))
    assert ops_of(source) == ["Tanh", "Exp", "Tanh", "Exp", "Identity"]


@pytest.mark.parametrize("opset", range(7, 26))
def test_every_opset_keeps_its_meaning(opset):
    net = Net(opset)
    x = net.input(1, 2, 3, 4)
    scales = [1.0, 1.0, 2.5, 3.0]
    if opset < 9:
        grown = net.op("Upsample", x, scales=scales)
    elif opset < 11:
        grown = net.op("Upsample" if opset == 9 else "Resize", x, scales)
    else:
        grown = net.op("Resize", x, np.float32([]), scales)
    sides = [0, 0, 1, 0, 0, 0, 0, 2]
    padded = net.op("Pad", x, pads=sides, value=0.5) if opset < 11 else net.op("Pad", x, sides)
    clipped = net.op("Clip", x, min=-0.5) if opset < 11 else net.op("Clip", x, np.float32(-0.5))
    cut = net.op("Slice", x, starts=[1], ends=[9], axes=[3]) if opset < 10 else net.op("Abs", x)
    dropped = net.op("Dropout", x, outputs=2)[0]
    model = net.model(grown, padded, clipped, cut, dropped, net.op("Softmax", x, axis=1))
    assert_same_function(model)
    inputs = normal_inputs(model)
    found = compile_in_memory(model, inputs).run(*inputs)
    for ours, theirs in zip(found, FloatModel(model).run([inputs[0][0]]), strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=2e-3)


def test_a_shrinking_resize_of_opset_10():
    net = Net(10)
    assert_same_function(net.model(net.op("Resize", net.input(1, 2, 9, 8), [1, 1, 0.6, 0.7])))


def test_external_data_is_read_in(tmp_path):
    model = read_model(with_external_data(tmp_path / "model"))
    assert model.graph.initializer[0].raw_data == dense().graph.initializer[0].raw_data
    assert not model.graph.initializer[0].external_data


@pytest.mark.parametrize("location", ["../other.data", "absolute", "link.data", "missing.data"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    other = tmp_path / "other.data"
    other.write_bytes(bytes(4800))
    path = with_external_data(tmp_path / "model", location=location.replace("absolute", str(other)))
    (path.parent / "link.data").symlink_to(other)
    with pytest.raises(InputError, match=r"\.data"):
        read_model(path)


def test_external_data_counts_towards_the_limit(tmp_path):
    with pytest.raises(InputError, match="with its data, has"):
        read_model(with_external_data(tmp_path / "model", length=str(2**40)))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04", "half"])
def test_other_files_are_refused(tmp_path, content):
    path = tmp_path / "net.onnx"
    path.write_bytes(dense().SerializeToString()[:2000] if content == "half" else content)
    with pytest.raises(InputError, match=r"net\.onnx is not a valid ONNX model"):
        load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"net\.onnx: No such file"):
        load(tmp_path / "net.onnx")


def test_a_changed_byte_gives_a_program_or_a_message(tmp_path):
    net = Net()
    x = net.op("Conv", net.input(1, 2, 6), np.ones((2, 2, 1)), pads=[1, 1], strides=[1])
    x = net.op("Transpose", net.op("MaxPool", x, kernel_shape=[2]), perm=[0, 2, 1])
    model = net.model(net.op("Softmax", net.op("Reshape", x, [1, -1]), axis=1))
    whole, path, refused = model.SerializeToString(), tmp_path / "net.onnx", 0
    random = np.random.default_rng(0)
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            lower(load(path))
        except InputError:
            refused += 1
    assert len(whole) // 2 < refused < len(whole)


def test_an_open_time_axis_is_refused():
    net = Net()
    with pytest.raises(InputError, match="axis 2 of the input 'x0' has no fixed size"):
        simplify(net.model(net.op("Relu", net.input("batch", 4, "time"))))


def test_a_batch_may_be_any_axis():
    net = Net()
    total = net.op("Add", net.input("n", 4), net.input(2, "n", 4))
    assert simplify(net.model(total)).shapes[total] == (2, 1, 4)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "net.onnx").open("wb") as file:
        file.truncate(limits.MOST_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 268,435,456"):
        load(tmp_path / "net.onnx")


@pytest.mark.parametrize("kind", ["input", "activation", "constant", "long shape"])
def test_a_huge_tensor_is_refused_before_it_is_made(kind):
    net = Net()
    x = net.input(1, 2**40 if kind == "input" else 1)
    if kind == "activation":
        x = net.op("Expand", x, [2**20, 2**20])
    elif kind != "input":
        shape = [2**20, 2**20] if kind == "constant" else [2] * 40 + [1] * 40
        x = net.op("Add", x, net.op("ConstantOfShape", shape))
    with pytest.raises(InputError, match=r"1,099,511,627,776 elements|axes"):
        simplify(net.model(net.op("Relu", x)))


def test_functions_that_multiply_are_refused_before_inlining(tmp_path):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("mine", 1)]

    def twice(op, domain):
        return [helper.make_node(op, [a], [b], domain=domain) for a, b in ("xm", "my")]

    bodies = [twice("Relu", "")] + [twice(f"f{level}", "mine") for level in range(40)]
    functions = [
        helper.make_function("mine", f"f{level}", ["x"], ["y"], body, opsets)
        for level, body in enumerate(bodies)
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph(twice("f40", "mine"), "net", [x], [y])
    onnx.save(helper.make_model(graph, functions=functions, opset_imports=opsets), tmp_path / "n")
    with pytest.raises(InputError, match="nodes, and the limit is 20,000"):
        load(tmp_path / "n")


def test_a_weight_with_too_little_data_is_refused(tmp_path):
    model = dense()
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32([1]), "c0"))
    model.graph.initializer[0].dims[:] = [40, 30]
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="c0"):
        load(tmp_path / "net.onnx")


def test_every_unsupported_node_is_named_and_no_other():
    net = Net()
    x = net.input(1, 2, 4, 4)
    smooth = net.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    found = net.op("Cast", net.op("NonZero", net.op("Relu", smooth)), to=TensorProto.FLOAT)
    net.op("CumSum", x, np.int64(1))  # nothing reads it
    model = net.model(net.op("Sqrt", found), net.op("Tanh", net.op("Hardmax", x)))
    model.graph.node.append(helper.make_node("Custom", [x], ["odd"], "custom", domain="theirs"))
    model.graph.node.append(helper.make_node("Relu", ["odd"], ["after"], "after"))
    model.graph.output.append(helper.make_empty_tensor_value_info("after"))
    with pytest.raises(InputError) as refusal:
        lower(simplify(model))
    named = [line.split()[0] for line in str(refusal.value).splitlines()[1:]]
    assert named == ["Resize", "NonZero", "Hardmax", "theirs.Custom"]
