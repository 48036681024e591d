"""Random networks: onnxruntime, the integer reference, portable C and PIE must all agree."""

import numpy as np
import pytest

from liteemg.codegen.float_model import FloatModel
from support.checking import check_model
from support.in_memory import compile_in_memory, normal_inputs
from support.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(40))
def test_the_integer_reference_follows_onnxruntime(seed):
    model = random_graph(seed)
    inputs = normal_inputs(model)
    runs = map(FloatModel(model).run, zip(*inputs, strict=True))
    found = compile_in_memory(model, inputs).run(*inputs)
    for expected, output in zip(map(np.stack, zip(*runs, strict=True)), found, strict=True):
        assert np.linalg.norm(output - expected) <= 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(100, 104))
def test_both_targets_equal_the_reference(seed, tmp_path):
    options = {"wide": ("*",) * (seed % 3 == 0), "cores": 1 + seed % 2}
    check_model(random_graph(seed, steps=12), tmp_path, min_sqnr_db=12, **options)
