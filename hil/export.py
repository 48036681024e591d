"""Write a build as a QDQ ONNX file, for tools that read no other form."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import FLOAT_BITS, Array, Encoding, real_values
from liteemg.codegen.graph import ZERO
from liteemg.codegen.ops.conv_arithmetic import IntegerConvolution
from liteemg.codegen.ops.conv_operator import Convolution
from liteemg.codegen.ops.conv_scaling import Scaling
from liteemg.codegen.samples import Samples
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from . import metrics
from .evaluation import FloatReference, open_case, pick
from .twin import Twin, scatter

OPSET = 21  # the first with 16-bit QuantizeLinear
_IR_VERSION = 10
_CHECKED_SAMPLES = 16
_CHANNELS_FIRST = (2, 0, 1)


@dataclass(frozen=True)
class Export:
    count: int  # of samples that the file was run on
    sqnr_db: float  # of its first output in onnxruntime, against the device's


def export_qdq(build: Build | Path | str, inputs: Samples | Path | str, path: Path | str) -> Export:
    """Write `qdq_model(build)`, once onnxruntime has run it on a few of the inputs."""
    build, samples = open_case(build, inputs)
    program, model = build.manifest.program, qdq_model(build)
    few = pick(samples, slice(None, None, -(-len(samples) // _CHECKED_SAMPLES)))
    exported = FloatReference(model, program)(few.inputs)[0]
    exported = real_values(exported, program.encoding(program.outputs[0]))
    sqnr_db = metrics.sqnr_db(program.run(*few.inputs)[0], exported)
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return Export(len(few), sqnr_db)


def qdq_model(build: Build) -> onnx.ModelProto:
    """The float model, with the device's scale on each tensor and its own integer weights.

    A layer with weights becomes a Conv, whatever it was. The others stay in float between their
    quantised tensors, as is usual in a QDQ file.
    """
    twin = Twin.of(build)
    source, model = twin.source, _converted(twin.source.model, twin.source.opset)
    writer = _Writer()

    def is_float(name: str) -> bool:
        return source.dtypes[name] == np.float32

    # The nodes that give each value now give another name, from which the value is quantised.
    holders = {
        name: tensor
        for name, tensor in twin.first_holders().items()
        if is_float(name) and twin.encoding(tensor).bits != FLOAT_BITS
    }
    as_read = {name: f"{name}/dequantised" for name in source.inputs if name in holders}
    as_written = {name: f"{name}/float" for name in holders if name not in as_read}
    for node in model.graph.node:
        node.input[:] = [as_read.get(name, name) for name in node.input]
        node.output[:] = [as_written.get(name, name) for name in node.output]

    for layer, operator in zip(twin.program.layers, twin.graph.operators, strict=True):
        given, result = operator.inputs[:1], operator.output
        if isinstance(operator, Convolution) and result.name in holders and is_float(given[0].name):
            assert isinstance(layer.arithmetic, IntegerConvolution)
            name, wanted = given[0].name, given[0].positions.transpose(_CHANNELS_FIRST)[None]
            image = writer.rearrange(as_read.get(name, name), source.shapes[name], wanted)
            encodings = twin.encoding(layer.inputs[0]), twin.encoding(layer.output)
            image = _convolve(writer, image, wanted.shape, operator, layer.arithmetic, *encodings)
            held = result.positions.transpose(_CHANNELS_FIRST)[None]
            back = held.argsort(axis=None).reshape(source.shapes[result.name])
            as_written[result.name] = writer.rearrange(image, held.shape, back)

    for name, tensor in holders.items():
        encoding, value = twin.encoding(tensor), twin.values[tensor]
        largest = np.full((1, *source.shapes[name]), encoding.scale.max())
        scales = scatter(value, encoding.scale, largest)[0, ...]
        writer.round(as_written.get(name, name), scales, encoding)
        writer.nodes[-1].output[0] = as_read.get(name, name)

    model.graph.node.extend(writer.nodes)
    model.graph.initializer.extend(writer.constants)
    _keep_what_is_needed(model.graph)
    onnx.checker.check_model(model)
    return model


class _Writer:
    """New nodes and constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and name its output. An input that is not a name becomes a constant."""
        name = f"liteemg/{op}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def round(self, name: str, scales: Array, encoding: Encoding) -> str:
        """Quantise and dequantise, with the given scale for each element."""
        axes = [axis for axis in range(scales.ndim) if np.ptp(scales, axis=axis).any()]
        if len(axes) > 1:
            steps = self.add("Div", name, scales)
            return self.add("Mul", self.round(steps, np.ones(()), encoding), scales)
        line = scales[tuple(slice(None) if axis in axes else 0 for axis in range(scales.ndim))]
        zero = np.full(line.shape, encoding.zero, encoding.dtype)
        if encoding.bits == 8:  # onnxruntime's optimiser fails on some graphs with signed ones
            zero = (zero + np.int16(128)).astype(np.uint8)
        numbers = line, zero
        along = {"axis": axes[0]} if axes else {}
        integers = self.add("QuantizeLinear", name, *numbers, **along)
        return self.add("DequantizeLinear", integers, *numbers, **along)

    def rearrange(self, name: str, shape: Sequence[int], positions: Array) -> str:
        """The value whose elements are those at these flat positions of `name`."""
        strides = [
            int(positions.take([1], a).flat[0]) if n > 1 else 0
            for a, n in enumerate(positions.shape)
        ]
        order = np.argsort(strides, kind="stable")[::-1]
        in_order = np.arange(np.prod(shape, dtype=int))
        if np.array_equal(positions.ravel(), in_order):
            same = tuple(shape) == positions.shape
            return name if same else self.add("Reshape", name, positions.shape)
        if np.array_equal(positions.transpose(*order).ravel(), in_order):
            split = self.add("Reshape", name, np.take(positions.shape, order))
            return self.add("Transpose", split, perm=order.argsort().tolist())
        flat = self.add("Reshape", name, [-1])
        if ZERO in positions:  # which is the index of the last element
            flat = self.add("Pad", flat, [0, 1])
        return self.add("Gather", flat, positions.astype(np.int32))

    def _constant(self, value: Any) -> str:
        name = f"liteemg/constant_{len(self.constants)}"
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _convolve(
    writer: _Writer,
    image: str,
    shape: Sequence[int],
    operator: Convolution,
    integer: IntegerConvolution,
    given: Encoding,
    result: Encoding,
) -> str:
    weights, sweeps = integer.weights, (integer.rows, integer.columns)
    input_scale = float(given.scale.max())
    if given.scale.ndim:  # the weights hold the scale of each channel, so the input must lose it
        image = writer.add("Mul", image, (input_scale / given.scale)[:, None, None])

    gains = Scaling(integer.shift, integer.multipliers, integer.multiplier_shift).gains
    sums = integer.bias + integer.input_zero * weights.sum(axis=(1, 2, 3), dtype=np.int64)
    # The device's bias also turns its shifts, which round down, into rounding to the nearest.
    sums = sums + 0.5 - (0 if integer.multipliers is None else 2.0**integer.shift / 2)
    bias = (gains * sums - 0.5 - result.zero) * result.scale
    steps = np.broadcast_to(gains * result.scale / input_scale, len(weights))
    filters = writer.add("DequantizeLinear", weights.transpose(0, 3, 1, 2), steps, axis=0)
    image = writer.add(
        "Conv",
        image,
        filters,
        bias,
        group=integer.groups,
        strides=[sweep.stride for sweep in sweeps],
        dilations=[sweep.dilation for sweep in sweeps],
        pads=[*(sweep.before for sweep in sweeps), *(sweep.after for sweep in sweeps)],
    )
    writer.nodes[-1].doc_string = operator.name

    ends = [sweep.count * sweep.pool for sweep in sweeps]
    padded = [
        size + sweep.before + sweep.after for size, sweep in zip(shape[2:], sweeps, strict=True)
    ]
    if ends != [
        (n - sweep.extent) // sweep.stride + 1 for n, sweep in zip(padded, sweeps, strict=True)
    ]:
        image = writer.add("Slice", image, [0, 0], ends, [2, 3])
    if operator.bounds == (0, inf):
        image = writer.add("Relu", image)
    elif operator.is_clamped:
        image = writer.add("Clip", image, *map(float, operator.bounds))
    if (tile := [sweep.pool for sweep in sweeps]) != [1, 1]:
        image = writer.add("MaxPool", image, kernel_shape=tile, strides=tile)
    return image


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        converted = onnx.version_converter.convert_version(model, max(opset, OPSET))
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(
            f"cannot bring the model to opset {OPSET} ({error}); export it at that opset"
        ) from None
    converted.ir_version = max(converted.ir_version, _IR_VERSION)
    del converted.metadata_props[:]
    converted.metadata_props.extend(model.metadata_props)
    return converted


def _keep_what_is_needed(graph: onnx.GraphProto) -> None:
    """Drop what the outputs no longer depend on, and put each node after those that it reads."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [producers[output.name] for output in graph.output if output.name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [producers[name] for name in nodes[index].input if name in producers]
            pending += needs[index]
    kept = [nodes[index] for index in TopologicalSorter(needs).static_order()]
    read = {name for node in kept for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in read]
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(kept)
    graph.initializer.extend(constants)
