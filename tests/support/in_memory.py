"""The compiler's passes as far as the integer program, for tests that need no generated code."""

import numpy as np

from liteemg.codegen.calibrate import calibrate
from liteemg.codegen.load import simplify
from liteemg.codegen.lower import lower
from liteemg.codegen.options import Options
from liteemg.codegen.quantise import quantise
from liteemg.codegen.samples import Samples

FINEST = Options(wide=("*",), ranges="minmax")


def normal_inputs(model, count=16):
    random = np.random.default_rng(0)
    shapes = (
        [dim.dim_value or 1 for dim in v.type.tensor_type.shape.dim] for v in model.graph.input
    )
    return [random.standard_normal((count, *shape), np.float32) for shape in shapes]


def compile_in_memory(model, calibration=None, options=FINEST):
    source = simplify(model)
    graph = lower(source)
    observed = calibrate(source, graph, Samples(calibration)) if calibration else {}
    return quantise(source, graph, observed, options)
