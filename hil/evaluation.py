"""Run a build's float model and its integer reference over many samples, on the host."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import tensor_dtype_to_np_dtype
from threadpoolctl import threadpool_limits

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import Array, file_offset, file_values, real_values
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.load import read_model
from liteemg.codegen.program import Program
from liteemg.codegen.samples import Samples, load_samples
from liteemg.codegen.storage import load_build
from liteemg.common.errors import InputError
from liteemg.common.parallel import core_count, in_parallel

type Progress = Callable[[str, int, int], None]  # what is being done, how far, out of what

_BATCH_ELEMENTS = 500_000  # of the largest tensor
_BATCH_TOTAL_ELEMENTS = 8_000_000  # of all the tensors, which the study of the layers holds at once
_TIMED_CALLS = 5


def no_progress(activity: str, done: int, total: int) -> None:
    pass


def open_case(build: Build | Path | str, inputs: Samples | Path | str) -> tuple[Build, Samples]:
    """A build and its inputs, read from disk unless they have been already."""
    if not isinstance(build, Build):
        build = load_build(Path(build))
    if not isinstance(inputs, Samples):
        shapes = {port.name: port.shape for port in build.manifest.program.inputs}
        inputs = load_samples(Path(inputs), shapes)
    return build, inputs


def pick(samples: Samples, rows: slice | Array) -> Samples:
    labels = None if samples.labels is None else samples.labels[rows]
    return Samples([array[rows] for array in samples.inputs], labels)


def first_of(samples: Samples, count: int | None) -> Samples:
    if count is not None and count < 1:
        raise InputError(f"the count must be at least 1, not {count}")
    return pick(samples, slice(count))


def quantise_inputs(program: Program, inputs: Sequence[Array]) -> list[Array]:
    pairs = zip(program.inputs, inputs, strict=True)
    return [program.encoding(port).quantise(real) for port, real in pairs]


class FloatReference:
    """An ONNX model in onnxruntime, for batches of real inputs, whatever types its file takes."""

    def __init__(self, model: onnx.ModelProto, program: Program) -> None:
        self._model = FloatModel(model, [port.name for port in program.outputs])
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._inputs = [
            (np.dtype(tensor_dtype_to_np_dtype(types[port.name])), program.encoding(port))
            for port in program.inputs
        ]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = [file_values(real, *kind) for real, kind in zip(inputs, self._inputs, strict=True)]
        return self._model.run_batch(feeds)


@dataclass(frozen=True)
class Outputs:
    """One output of the model, in real numbers, as samples x its shape without a batch axis."""

    name: str
    float: Array
    int8: Array
    is_index: bool  # such as an ArgMax's, which is either right or wrong


@dataclass(frozen=True)
class Evaluation:
    outputs: list[Outputs]
    float_ms: float  # for one sample, in onnxruntime


def evaluate(build: Build, samples: Samples, progress: Progress = no_progress) -> Evaluation:
    program = build.manifest.program
    model = read_model(build.float_model)
    stranger = InputError(f"{build.float_model} is not this build's model; compile it again")
    if not _has_ports(model, program):
        raise stranger
    reference = FloatReference(model, program)
    float_ms = milliseconds(lambda: reference(pick(samples, slice(1)).inputs))

    def both(batch: Samples) -> list[Array]:
        return [*reference(batch.inputs), *program.run(*batch.inputs)]

    batches = in_batches(program, samples, both, "inputs on the host", progress)
    results = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    outputs = []
    for number, port in enumerate(program.outputs):
        held, integer = results[number], results[len(program.outputs) + number]
        if held.size != integer.size:
            raise stranger
        shape = (len(samples), *(port.shape[1:] if port.shape[:1] == (1,) else port.shape))
        encoding = program.encoding(port)
        is_index = held.dtype.kind != "f" and file_offset(held.dtype, encoding) is None
        real = real_values(held, encoding).reshape(shape)
        outputs.append(Outputs(port.name, real, integer.reshape(shape), is_index))
    return Evaluation(outputs, float_ms)


def _has_ports(model: onnx.ModelProto, program: Program) -> bool:
    axes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    outputs = {value.name for value in model.graph.output}
    return all(port.name in outputs for port in program.outputs) and all(
        port.name in axes
        and len(axes[port.name]) in (0, len(port.shape))
        and all(
            axis.dim_value <= 0 or axis.dim_value == size
            for axis, size in zip(axes[port.name], port.shape, strict=False)
        )
        for port in program.inputs
    )


def in_batches[Result](
    program: Program,
    samples: Samples,
    function: Callable[[Samples], Result],
    activity: str,
    progress: Progress,
) -> list[Result]:
    """Apply a function to batches that fit the caches, one on each of the host's cores."""
    sizes = [tensor.shape.size for tensor in program.tensors]
    fitting = min(_BATCH_ELEMENTS // max(sizes), _BATCH_TOTAL_ELEMENTS // sum(sizes))
    size = max(min(fitting, -(-len(samples) // core_count())), 1)
    batches = [pick(samples, slice(at, at + size)) for at in range(0, len(samples), size)]
    results = []
    with threadpool_limits(1):
        for result in in_parallel(function, batches):
            results.append(result)
            progress(activity, min(len(results) * size, len(samples)), len(samples))
    return results


def milliseconds(function: Callable[[], object]) -> float:
    """The median time of a few calls, of which the first may be slow."""
    seconds = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
