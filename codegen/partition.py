"""Partition: cut a model in two, and describe the tokens that cross the cut."""

from dataclasses import dataclass
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, helper

from liteemg.common.errors import InputError

from .compiler import Compiled
from .encoding import Array
from .evaluate import declared
from .graph import ZERO
from .model_file import ModelFile
from .source import Source

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MIXING_ALL_TIME = ("Gemm", "MatMul", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "Softmax")
# The layer before one of these does its work for nothing, so no cut should come between them.
_FUSED = ("Relu", "Clip", "BatchNormalization", "QuantizeLinear")
_LISTED_CUTS = 12


@dataclass(frozen=True)
class Tokens:
    """The tensor at the cut, as the link carries it: one step of time after another."""

    steps: int
    run: int  # elements of one step that lie side by side on the device
    layer: int  # that computes it
    bits: int
    zero: int
    scales: Array  # for each element
    positions: Array  # for each element, its flat index in the ONNX tensor, or ZERO

    @property
    def bytes(self) -> int:
        return len(self.positions) * self.bits // 8

    def real(self, stored: Array) -> Array:
        """The ONNX tensor, flat."""
        used = self.positions != ZERO
        real = np.empty(used.sum(), np.float32)
        real[self.positions[used]] = ((stored - float(self.zero)) * self.scales)[used]
        return real


def find_cut(source: Source, named: str | None = None) -> str | None:
    """By default the end of the tokenizer: the smallest tensor of the opening convolutions."""
    cuts = _cuts(source)
    if named is not None:
        if named not in cuts:
            smallest = sorted(cuts, key=lambda name: prod(source.shapes[name]))[:_LISTED_CUTS]
            choices = ", ".join(repr(name) for name in cuts if name in smallest) or "none"
            raise InputError(
                f"{named!r} is no tensor through which the whole model passes, with weights on "
                f"both sides; the smallest such are: {choices}"
            )
        return named
    ops = [node.op for node in source.nodes]
    first = ops.index("Conv") if "Conv" in ops else len(ops)
    end = next((at for at in range(first, len(ops)) if ops[at] in _MIXING_ALL_TIME), len(ops))
    clean = [name for name in cuts if source.consumers[name][0].op not in _FUSED]
    opening = [name for name in clean if first <= source.order[name] < end]
    return min(opening or clean, key=lambda name: prod(source.shapes[name]), default=None)


def _cuts(source: Source) -> list[str]:
    """Each real tensor that, once computed, is all that the rest of the model needs."""
    weighted = [at for at, node in enumerate(source.nodes) if node.op in _WEIGHTED]
    live, cuts = set(source.outputs), []
    for at, node in reversed(list(enumerate(source.nodes))):
        if len(live) == 1 and weighted and weighted[0] <= at < weighted[-1]:
            cuts += [name for name in live & {*node.outputs} if source.dtypes[name] == np.float32]
        live -= set(node.outputs)
        live |= {name for name in node.inputs if name and name not in source.constants}
    return cuts[::-1]


def require_real_ports(model: onnx.ModelProto) -> None:
    """A host has no scales for a file that takes or gives quantised integers."""
    weights = {tensor.name for tensor in model.graph.initializer}
    for port in (*model.graph.input, *model.graph.output):
        is_quantised = port.type.tensor_type.elem_type in (TensorProto.INT8, TensorProto.UINT8)
        if is_quantised and port.name not in weights:
            raise InputError(
                f"{port.name!r} holds 8-bit integers, and a host runs a model in real numbers; "
                "export it with float inputs and outputs, or run it as edge"
            )


def device_half(model: ModelFile, cut: str) -> onnx.ModelProto:
    """From the user's own nodes where it can be, since only those say how weights are quantised."""
    source, nodes = model.source, model.original.graph.node
    has_branches = any(each.HasField("g") for node in nodes for each in node.attribute)
    is_own = not has_branches and any(cut in node.output for node in nodes)
    return _part(model.original if is_own else source.model, source, source.inputs, [cut])


def host_half(model: ModelFile, cut: str) -> onnx.ModelProto:
    return _part(model.source.model, model.source, [cut], model.source.outputs)


def _part(
    whole: onnx.ModelProto, source: Source, inputs: list[str], outputs: list[str]
) -> onnx.ModelProto:
    needed, nodes = set(outputs), []
    for node in reversed(whole.graph.node):
        if needed.difference(inputs, [""]).intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    graph = helper.make_graph(
        nodes[::-1],
        whole.graph.name,
        [declared(name, source.dtypes[name], source.shapes[name]) for name in inputs],
        [declared(name, source.dtypes[name], source.shapes[name]) for name in outputs],
        [weights for weights in whole.graph.initializer if weights.name in needed],
    )
    return helper.make_model(
        graph,
        opset_imports=whole.opset_import,
        ir_version=max(whole.ir_version, 4),  # before that, weights had to be inputs too
        functions=whole.functions,
    )


def find_tokens(compiled: Compiled, cut: str, size: int) -> Tokens | None:
    """None if a whole model never holds the tensor, because its layers were fused across it."""
    program = compiled.manifest.program
    held = [
        (index, operator.output.positions)
        for index, operator in enumerate(compiled.graph.operators)
        if operator.output.name == cut and (operator.output.positions != ZERO).sum() == size
    ]
    if not held:
        return None
    layer, positions = held[0]
    steps, run = len(positions), positions[0].size
    if program.outputs[0].name == cut:  # then it is read from the output, in the file's order
        layer = len(program.layers) - 1
        run = int(positions[1, 0, 0] - positions[0, 0, 0]) if steps > 1 else size
        if run <= 0 or size % (steps * run):
            steps, run = 1, size
        positions = np.arange(size).reshape(-1, steps, run).swapaxes(0, 1)
    encoding = program.tensors[program.layers[layer].output].encoding
    scales = np.broadcast_to(encoding.scale, positions.shape).ravel()
    return Tokens(steps, run, layer, encoding.bits, encoding.zero, scales, positions.ravel())
