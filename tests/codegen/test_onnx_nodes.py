"""ONNX's own cases, for each operator that we claim. A case is either right or refused."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from liteemg.codegen.encoding import real_values
from liteemg.codegen.load import simplify
from liteemg.codegen.lower import lower
from liteemg.codegen.operators import supported_operators
from liteemg.common.errors import InputError
from support.in_memory import compile_in_memory

OPERATORS = [op for op in supported_operators() if "." not in op]
TOLERANCE = 0.03  # of the largest expected value; weights have 8 bits
NEWEST_COMPLETE_OPSET = 27  # ONNX writes cases at opsets that onnxruntime has yet to implement
WITHOUT_A_USABLE_CASE = {"If", "Mod", "Where"}  # theirs all vary in more than one tensor
BEYOND_16_BITS = {"test_logsoftmax_large_number"}  # steps of 1 in a range of 10,000


def collect_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        np.random.seed(0)
        everything = collect_testcases()
    found = defaultdict(list)
    for case in everything:
        inputs, outputs = ([*map(as_array, items)] for items in case.data_sets[0])
        graph = case.model.graph
        if len(graph.node) > 1 or case.name in BEYOND_16_BITS:
            continue
        if graph.node[0].op_type == "LayerNormalization":  # its statistics are for training
            del graph.output[1:], graph.node[0].output[1:], outputs[1:]
        if all(map(is_ordinary, inputs + outputs)):
            if graph.node[0].op_type == "Cast":  # every case has a NaN, which no integer holds
                inputs, outputs = ([*map(finite, items)] for items in (inputs, outputs))
            case.data_sets = [(inputs, outputs)]
            opset = case.model.opset_import[0]
            opset.version = min(opset.version, NEWEST_COMPLETE_OPSET)
            found[graph.node[0].op_type].append(case)
    return found


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def finite(array):
    return np.nan_to_num(array, posinf=0, neginf=0)


def is_ordinary(item):
    return isinstance(item, np.ndarray | np.generic) and item.dtype.isbuiltin == 1


@pytest.fixture(scope="module")
def cases():
    return collect_cases()


def variants(case):
    """The model and its inputs: with all but the first constant, then with the floats left free."""
    values = dict(zip((v.name for v in case.model.graph.input), case.data_sets[0][0], strict=True))
    first = [*values][:1]
    floats = [name for name, value in values.items() if value.dtype.kind == "f" or name in first]
    for free in dict.fromkeys([tuple(first), tuple(floats)]):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        fixed = (name for name in values if name not in free)
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(values[n]), n) for n in fixed
        )
        yield model, [np.asarray(values[name])[None] for name in free]


def compiled(model, inputs):
    """The integer program, and the real numbers that the inputs stand for."""
    graph = lower(simplify(model))
    reals = [
        real_values(held, value.given) if value.given else held.astype(np.float32)
        for value, held in zip(graph.inputs, inputs, strict=True)
    ]
    if not all(np.isfinite(real).all() for real in reals):
        raise InputError("no calibration file may hold these")
    return compile_in_memory(model, reals), reals


@pytest.mark.parametrize("op", OPERATORS)
def test_cases_are_right_or_refused(op, cases):
    right = 0
    for case in cases[op]:
        for model, inputs in variants(case):
            try:
                program, reals = compiled(model, inputs)
            except InputError:
                continue
            results = zip(program.outputs, program.run(*reals), case.data_sets[0][1], strict=True)
            for port, found, held in results:
                expected = real_values(np.asarray(held), program.encoding(port))
                slack = TOLERANCE * np.abs(expected).max() + 1e-4
                assert found[0].shape == expected.shape, case.name
                np.testing.assert_allclose(found[0], expected, 0, slack, err_msg=case.name)
            right += 1
    assert bool(right) != (op in WITHOUT_A_USABLE_CASE)
