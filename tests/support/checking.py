"""Compile a small model, and check it against onnxruntime, on the host and in the simulator."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from liteemg.codegen.compiler import compile_model
from liteemg.codegen.encoding import FLOAT_BITS
from liteemg.codegen.options import Options
from liteemg.codegen.storage import load_build
from liteemg.hil import metrics
from liteemg.hil.evaluation import evaluate, open_case, quantise_inputs
from liteemg.hil.targets import prepare_target
from liteemg.hil.trials import run_trials

ORDINARY_SAMPLES = 2


def build_model(model, tmp_path, calibration=None, calibrate=True, **options):
    """Compile, in a new folder, and return the stored build and the path of its calibration."""
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if calibration is None:
        random = np.random.default_rng(0)
        shapes = ([max(dim.dim_value, 1) for dim in v.type.tensor_type.shape.dim] for v in inputs)
        calibration = [random.standard_normal((32, *shape), np.float32) for shape in shapes]
    samples = folder / "calibration.npz"
    np.savez(samples, **{v.name: array for v, array in zip(inputs, calibration, strict=True)})
    onnx.save(model, folder / "net.onnx")
    given = samples if calibrate else None
    compile_model(folder / "net.onnx", folder / "build", given, Options(**options))
    return load_build(folder / "build"), samples


def check_model(
    model, tmp_path, calibration=None, min_sqnr_db=30, targets=("host", "sim"), **options
):
    """`calibration` has, for each input, samples x its shape; by default it is seeded and normal.

    With `calibrate=False` the compiler does not see it, as for a quantised file, and it is only
    the test's inputs. Other `options` are the compiler's.
    """
    build, samples = open_case(*build_model(model, tmp_path, calibration, **options))
    for output in evaluate(build, samples).outputs:
        if output.is_index:
            share = metrics.agreement(output)
            assert share >= 0.9, f"{output.name} agrees with onnxruntime on only {share:.0%}"
        else:
            sqnr_db = metrics.sqnr_db(output.float, output.int8)
            assert sqnr_db >= min_sqnr_db, f"{output.name} is {sqnr_db:.1f} dB from onnxruntime"
    ordinary = quantise_inputs(
        build.manifest.program, [x[:ORDINARY_SAMPLES] for x in samples.inputs]
    )
    check_targets(build, _with_extremes(build.manifest.program, ordinary), targets)
    return build


def check_targets(build, stored_inputs, targets=("host", "sim")):
    """Every layer must equal the integer reference, on these stored inputs."""

    def problem(name):
        with prepare_target(build, name, strict=True) as target:
            return run_trials(target, build.manifest, stored_inputs, timed=1, profile=False).problem

    with ThreadPoolExecutor() as pool:
        problems = dict(zip(targets, pool.map(problem, targets), strict=True))
    failures = [f"{name}: {text}" for name, text in problems.items() if text]
    assert not failures, "\n".join([*failures, f"(the build is in {build.folder})"])


def _with_extremes(program, ordinary):
    """After the ordinary samples: all highest, all lowest, a mix of those two, and uniform noise.

    A float input gets silence, and ordinary samples made much louder and much quieter.
    """
    random = np.random.default_rng(1)
    samples = []
    for port, stored in zip(program.inputs, ordinary, strict=True):
        encoding, shape = program.encoding(port), stored.shape[1:]
        if encoding.bits == FLOAT_BITS:
            extremes = [gain * stored[0] for gain in (0, 1e4, -30, 1e-4)]
        else:
            low, high = encoding.limits
            extremes = [np.full(shape, high), np.full(shape, low)]
            extremes += [random.choice([low, high], shape), random.integers(low, high + 1, shape)]
        samples.append(np.concatenate([stored, np.array(extremes, encoding.dtype)]))
    return samples
