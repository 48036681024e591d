import numpy as np
import pytest

from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.load import simplify
from liteemg.codegen.lower import lower
from liteemg.common.errors import InputError
from support.checking import check_model
from support.in_memory import normal_inputs
from support.models import Net

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FEATURES, HIDDEN = 5, 12


def recurrent(op, steps=4, batch=1, states=False, peepholes=False, lengths="", **attributes):
    net, random = Net(), np.random.default_rng(0)
    directions = 1 + (attributes.get("direction") == "bidirectional")
    width = GATES[op] * HIDDEN
    shapes = [(width, FEATURES), (width, HIDDEN), (2 * width,)]
    inputs = [net.input(steps, batch, FEATURES)]
    inputs += [0.3 * random.standard_normal((directions, *shape)) for shape in shapes]
    inputs += [lengths]
    for _ in range(1 + (op == "LSTM")):
        inputs.append(net.input(directions, batch, HIDDEN) if states else "")
    if peepholes:
        inputs.append(random.standard_normal((directions, 3 * HIDDEN)))
    outputs = net.op(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=HIDDEN, **attributes)
    return net.model(*outputs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("states", [False, True])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("RNN", {}),
        ("GRU", {"batch": 3}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.7}),
        ("LSTM", {"batch": 2, "lengths": np.int32([4, 4])}),
        ("LSTM", {"peepholes": True, "clip": 0.7}),
        ("LSTM", {"input_forget": 1, "steps": 1}),
    ],
)
def test_unrolling_keeps_the_meaning(op, options, states, direction):
    model = recurrent(op, states=states, direction=direction, **options)
    source, sample = simplify(model), [x[0] for x in normal_inputs(model)]
    assert op not in {node.op for node in source.nodes}
    results = (FloatModel(each).run(sample) for each in (source.model, model))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "model",
    [
        recurrent("LSTM", steps=3, states=True, direction="bidirectional"),
        recurrent("GRU", steps=10, linear_before_reset=1),
    ],
    ids=["LSTM", "GRU"],
)
def test_on_both_targets(model, tmp_path):
    check_model(model, tmp_path, min_sqnr_db=28)


@pytest.mark.parametrize(
    "options", [{"lengths": np.int32([2])}, {"activations": ["Softsign", "Tanh"]}]
)
def test_other_forms_are_refused_with_the_limits(options):
    with pytest.raises(InputError, match=r"GRU 'gru0'.*whole sequences"):
        lower(simplify(recurrent("GRU", **options)))


def test_too_long_a_sequence_is_refused():
    with pytest.raises(InputError, match=r"LSTM 'lstm0'.* the limit is"):
        simplify(recurrent("LSTM", steps=5000))


@pytest.mark.parametrize("op", GATES)
def test_further_steps_bring_no_further_weights(op, tmp_path):
    models = (recurrent(op, steps) for steps in (4, 12))
    few, many = (check_model(model, tmp_path, targets=()).manifest.layers for model in models)
    products = [[plan for plan in layers if plan.macs] for layers in (few, many)]
    assert len(products[1]) > 2 * len(products[0])
    assert len({sum(plan.constant_bytes > 0 for plan in each) for each in products}) == 1
