import numpy as np
import onnx
import pytest

from liteemg.codegen.ops.attention import IntegerAttention
from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net

# Queries, keys, and the widths of a key and of a value.
SIZES = [(1, 1, 1, 1), (3, 7, 5, 9), (2, 8, 16, 16), (4, 17, 8, 3), (3, 24, 41, 20)]
SIZES += [(2, 33, 7, 17), (3, 48, 64, 64), (2, 64, 3, 8), (2, 187, 16, 16), (1, 530, 70, 2)]
EXACT = {"min_sqnr_db": 50, "wide": ("*",), "ranges": "minmax"}
PRECISIONS = pytest.mark.parametrize("options", [{"min_sqnr_db": 27}, EXACT], ids=["s8", "s16"])


def fused(build):
    layers = build.manifest.program.layers
    return [layer for layer in layers if isinstance(layer.arithmetic, IntegerAttention)]


def swapped(net, x):
    return net.op("Transpose", x, perm=[0, 1, 3, 2])


def attend(net, query, key, value, adjust):
    scores = adjust(net.op("MatMul", query, swapped(net, key)))
    return net.op("MatMul", net.op("Softmax", scores), value)


@PRECISIONS
def test_every_size(options, tmp_path):
    net, outputs = Net(), []
    for queries, keys, depth, width in SIZES:
        shapes = ((queries, depth), (keys, depth), (keys, width))
        operands = [net.input(1, 2, *shape) for shape in shapes]
        outputs.append(attend(net, *operands, lambda s, d=depth: net.op("Div", s, d**0.5)))
    assert len(fused(check_model(net.model(*outputs), tmp_path, **options))) == len(SIZES)


@PRECISIONS
def test_masks(options, tmp_path):
    net, random = Net(), np.random.default_rng(0)
    operands = [net.input(1, 3, 5, 4), net.input(1, 3, 19, 4), net.input(1, 3, 19, 6)]
    visible = np.tri(5, 19, 3, bool)
    added = [
        np.where(visible, 0, -np.inf),
        np.where(visible[0], 0, -1e4),
        random.normal(40, 2, (3, 5, 19)),
        random.normal(size=(3, 1, 19)),
        *(net.input(*shape) for shape in [(19,), (5, 19), (3, 1, 19), (3, 5, 19)]),
    ]
    masks = [lambda s, mask=mask: net.op("Add", mask, s) for mask in added]
    masks.append(lambda s: net.op("Where", visible, net.op("Add", s, added[-1]), -1e9))
    masks.append(lambda s: net.op("Mul", net.op("Where", ~visible, -np.inf, s), 0.5))
    model = net.model(*(attend(net, *operands, mask) for mask in masks))
    assert len(fused(check_model(model, tmp_path, cores=2, **options))) == len(masks)


def test_flat_and_peaked_scores(tmp_path):
    net = Net()
    operands = [net.input(1, 2, 12, 8) for _ in range(3)]
    scales = (1e-4, -1.0, 20.0)
    outputs = [attend(net, *operands, lambda s, f=f: net.op("Mul", f, s)) for f in scales]
    check_model(net.model(*outputs), tmp_path, **EXACT | {"min_sqnr_db": 45})


def test_scores_past_the_limit_are_refused(tmp_path):
    net = Net()
    y = attend(net, *(net.input(1, 1, 4, 8) for _ in range(3)), lambda s: net.op("Mul", s, 1e4))
    with pytest.raises(InputError, match="the limit is 4,096"):
        build_model(net.model(y), tmp_path)


def test_mixed_widths_and_a_padding_mask(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    shapes = [(1, 3, 40, 20), (1, 3, 9, 20), (1, 3, 9, 40), (1, 1, 1, 9)]
    *operands, mask = (net.input(*shape) for shape in shapes)
    y = attend(net, *operands, lambda s: net.op("Add", net.op("Mul", s, 0.2), mask))
    samples = [random.standard_normal((32, *shape), np.float32) for shape in shapes]
    samples[3] = np.where(np.arange(9) > 6 + 2 * samples[3][..., :1].clip(-2), np.float32(-1e9), 0)
    build = check_model(net.model(net.op("Tanh", y)), tmp_path, samples, wide=("x1",))
    (layer,) = fused(build)
    tensors = [build.manifest.program.tensors[at] for at in (*layer.inputs[:2], layer.output)]
    assert [tensor.encoding.bits for tensor in tensors] == [8, 16, 8]


def test_long_rows_keep_the_weight_of_their_tails(tmp_path):
    net = Net()
    operands = [net.input(1, 1, 4, 4), net.input(1, 1, 500, 4), net.input(1, 1, 500, 4)]
    outputs = [attend(net, *operands, lambda s, f=f: net.op("Mul", s, f)) for f in (0.5, 1.0, 2.0)]
    check_model(net.model(*outputs), tmp_path, targets=(), **EXACT)


def test_heads_are_read_where_a_convolution_left_them(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    weights = random.normal(size=(96, 8, 1, 1)) * random.uniform(0.1, 0.4, (96, 1, 1, 1))
    mixed = net.op("Conv", net.input(1, 8, 7, 9), weights)
    parts = net.op("Split", net.op("Reshape", mixed, [1, 6, 16, 63]), [2, 2, 2], axis=1, outputs=3)
    y = attend(net, *(swapped(net, part) for part in parts), lambda s: s)
    haloed = net.op("Conv", mixed, random.normal(size=(2, 96, 3, 3)), pads=[1] * 4)
    (layer,) = fused(check_model(net.model(y, haloed), tmp_path, min_sqnr_db=26, cores=2))
    assert len(set(layer.inputs)) == 1


def test_the_transposed_form_and_near_misses(tmp_path):
    net = Net()
    query, key, value = (net.input(1, 2, 6, 6) for _ in range(3))
    scores = net.op("MatMul", key, swapped(net, net.op("Mul", query, 0.4)))
    down, along = (net.op("Softmax", scores, axis=axis) for axis in (2, 3))
    lefts = [swapped(net, down), down, swapped(net, along), net.op("Softmax", scores, axis=1)]
    lefts.append(net.op("Softmax", net.op("Mul", net.op("Add", scores, value), 0.5)))
    outputs = [net.op("MatMul", left, value) for left in lefts]
    build = check_model(net.model(*outputs), tmp_path, targets=(), **EXACT)
    assert [layer.name for layer in fused(build)] == outputs[:1]


def test_a_quantised_file_is_fused_except_across_a_hidden_relu(tmp_path):
    net = Net()

    def qdq(x, step, zero=0):
        encoding = (np.float32(step), np.int8(zero))
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *encoding), *encoding)

    query, key, value = (qdq(net.input(1, 2, 9, 4), 0.03, 5) for _ in range(3))
    scores, outputs = net.op("MatMul", query, swapped(net, key)), []
    for zero in (0, -128):
        weights = qdq(net.op("Softmax", qdq(scores, 0.1, zero)), 1 / 256, -128)
        outputs.append(qdq(net.op("MatMul", weights, value), 0.03))
    build = check_model(net.model(*outputs), tmp_path, min_sqnr_db=28, calibrate=False)
    assert len(fused(build)) == 1


def test_the_operator_of_opset_23(tmp_path):
    net = Net(opset=23)
    split = [net.input(2, 4, 5, 6), net.input(2, 2, 5, 6), net.input(2, 2, 5, 3)]
    joined = [net.input(1, 5, 12), net.input(1, 7, 4), net.input(1, 7, 9)]
    outputs = [
        net.op("Attention", *split, is_causal=1),
        net.op("Attention", *split, np.tri(5, 5, 1, bool), scale=0.3),
        net.op("Attention", *joined, net.input(5, 7), q_num_heads=3, kv_num_heads=1),
    ]
    check_model(net.model(*outputs), tmp_path, **EXACT)
    with pytest.raises(InputError, match="soft cap"):
        build_model(net.model(net.op("Attention", *split, softcap=2.0)), tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_what_pytorch_exports(dynamo, tmp_path):
    torch = pytest.importorskip("torch")

    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.heads = torch.nn.MultiheadAttention(24, 3, batch_first=True)
            self.norm = torch.nn.RMSNorm(24) if dynamo else torch.nn.LayerNorm(24)
            self.register_buffer("hidden", torch.ones(7, 7).triu(1).bool())

        def forward(self, x):
            for need_weights in (False, True):
                for mask in (None, self.hidden):
                    x = x + self.heads(x, x, x, need_weights=need_weights, attn_mask=mask)[0]
            x = self.norm(x).view(1, 7, 2, 12).transpose(1, 2)
            attention = torch.nn.functional.scaled_dot_product_attention
            return attention(x, x, x, is_causal=True) + attention(x, x, x, ~self.hidden)

    torch.manual_seed(0)
    path = tmp_path / "exported.onnx"
    torch.onnx.export(Layers().eval(), (torch.zeros(1, 7, 24),), path, dynamo=dynamo)
    build = check_model(onnx.load(path), tmp_path, targets=(), **EXACT | {"min_sqnr_db": 40})
    assert len(fused(build)) == 6
    assert any("_norm" in layer.kernel for layer in build.manifest.layers)
