import numpy as np
import pytest

from liteemg.common.errors import InputError
from support.checking import build_model, check_model
from support.models import Net

LENGTHS = (2, 7, 8, 9, 15, 16, 17, 32, 41, 100, 497, 1000)


def sweep(op, lengths=LENGTHS):
    net = Net()
    return net.model(*(net.op(op, net.input(3, n)) for n in lengths))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("wide", "floor_db"), [((), 30), (("*",), 55)])
def test_every_length(op, wide, floor_db, tmp_path):
    check_model(sweep(op), tmp_path, min_sqnr_db=floor_db, wide=wide, ranges="minmax")


def test_any_axis_between_other_layers(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    x = net.op("Conv", net.input(1, 4, 18, 17), random.normal(size=(20, 4, 3, 3)) / 6, pads=[1] * 4)
    weights = random.normal(size=(3, 20, 3, 3))
    cases = [("Softmax", 1), ("LogSoftmax", 1), ("Softmax", 2), ("LogSoftmax", 3)]
    outputs = [net.op("Conv", net.op(op, x, axis=a), weights, pads=[1] * 4) for op, a in cases]
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=22, cores=2)


def test_long_rows_that_are_flat_or_peaked(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    logits = [random.normal(0, s, (32, 3, 3000)).astype(np.float32) for s in (1e-3, 4, 300)]
    inputs = [net.input(3, 3000) for _ in logits]
    outputs = [net.op(op, x) for x in inputs for op in ("Softmax", "LogSoftmax")]
    check_model(net.model(*outputs), tmp_path, logits, 40, wide=("*",), ranges="minmax")


@pytest.mark.parametrize("wide", [(), ("*",)])
def test_argmax_and_argmin_break_ties_as_onnx_does(wide, tmp_path):
    net, random = Net(), np.random.default_rng(0)
    shapes = [(2, 5, 17), (1, 300, 2)]
    outputs = [
        net.op(op, x, axis=axis, keepdims=last, select_last_index=last)
        for x in [net.input(*shape) for shape in shapes]
        for op, axis in (("ArgMax", 1), ("ArgMin", -1), ("ArgMax", 0))
        for last in (0, 1)
    ]
    ties = [random.integers(-3, 4, (32, *shape)).astype(np.float32) for shape in shapes]
    check_model(net.model(*outputs), tmp_path, ties, wide=wide)


def test_a_row_past_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is 32,767"):
        build_model(sweep("Softmax", [40_000]), tmp_path)
