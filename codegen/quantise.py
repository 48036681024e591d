"""Quantise: from the float graph to the integer program, a layer at a time.

Each layer sees the calibration samples as the integer layers before it computed them, so that it
can make up for their errors.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from liteemg.common.errors import InputError

from .calibrate import Observed
from .encoding import Array, Encoding
from .graph import Graph, Operand, Operator, Value
from .options import Options
from .precision import choose_weight_bits, propose_encodings
from .program import Arithmetic, Layer, Port, Program, Tensor
from .source import Source

RUINED_DB = 3.0
DAMAGED_DB = 10.0
BATCH_ELEMENTS = 2_000_000


def quantise(
    source: Source, graph: Graph, observed: Mapping[Value, Observed], options: Options
) -> Program:
    proposed = propose_encodings(graph, observed, options)
    weight_bits = choose_weight_bits(graph, options)
    count = len(observed[graph.inputs[0]].kept) if observed else 0
    last_reader = {value: operator for operator in graph.operators for value in operator.inputs}
    indices: dict[Value, int] = {}
    operands: dict[Value, Operand] = {}
    tensors: list[Tensor] = []
    layers: list[Layer] = []
    sqnr_db: dict[Value, float] = {}
    quantised: dict[Hashable, tuple[Arithmetic, Encoding]] = {}

    def define(value: Value, encoding: Encoding, stored: Array | None = None) -> None:
        constant = None
        if value.constant is not None:
            constant = encoding.quantise(value.constant)
            real, stored = (
                np.broadcast_to(a, (count, *a.shape)) for a in (value.constant, constant)
            )
        else:
            real = observed[value].kept if observed else np.empty((0, *value.shape), np.float32)
        operands[value] = Operand(
            encoding, encoding.quantise(real) if stored is None else stored, real
        )
        indices[value] = len(tensors)
        tensors.append(Tensor(value.name, value.shape, encoding, value.packed, constant))

    for value in graph.inputs:
        if value in last_reader and value not in proposed:
            raise _needs_calibration(value)
        define(value, proposed.get(value) or Encoding.spanning(-1, 1, 8))
    for operator in graph.operators:
        for value in operator.inputs:
            if value not in indices:
                define(value, value.given or _constant_encoding(value))
        operator.use_weight_bits(weight_bits)
        inputs = [operands[value] for value in operator.inputs]
        wanted = _output_encoding(operator, inputs, proposed)
        # The steps of an unrolled layer share the first one's rounding, and so its bytes.
        encodings = (wanted, *(each.encoding for each in inputs))
        numbers = tuple((each.bits, each.scale.tobytes(), each.zero) for each in encodings)
        key = (operator.signature() if operator.output.role else operator, numbers)
        if key not in quantised:
            quantised[key] = operator.quantise(inputs, wanted)
        arithmetic, encoding = quantised[key]
        stored = None
        if count:
            step = max(
                BATCH_ELEMENTS // max(v.shape.size for v in (operator.output, *operator.inputs)), 1
            )
            batches = (
                [each.stored[i : i + step] for each in inputs] for i in range(0, count, step)
            )
            stored = np.concatenate([arithmetic.reference(*batch) for batch in batches])
        define(operator.output, encoding, stored)
        if count:
            sqnr_db[operator.output] = _typical_sqnr_db(operands[operator.output])
        read = tuple(indices[value] for value in operator.inputs)
        layers.append(Layer(operator.name, arithmetic, read, indices[operator.output]))
        for value in set(operator.inputs):
            if last_reader[value] is operator:
                del operands[value]
    _refuse_if_ruined(graph, sqnr_db)

    def ports(values: list[Value]) -> tuple[Port, ...]:
        return tuple(Port(v.name, source.shapes[v.name], indices[v]) for v in values)

    return Program(tuple(tensors), tuple(layers), ports(graph.inputs), ports(graph.outputs))


def _output_encoding(
    operator: Operator, inputs: list[Operand], proposed: Mapping[Value, Encoding]
) -> Encoding:
    if operator.keeps_encoding:
        return inputs[0].encoding
    if operator.output in proposed:
        return proposed[operator.output]
    if bounds := operator.output_range([each.encoding for each in inputs]):
        return Encoding.spanning(*bounds, bits=16)
    raise _needs_calibration(operator.output)


def _constant_encoding(value: Value) -> Encoding:
    assert value.constant is not None
    if not np.isfinite(value.constant).all():
        raise InputError(f"the constant {value.name!r} holds a NaN or an infinity")
    return Encoding.spanning(value.constant.min(), value.constant.max(), bits=16)


def _needs_calibration(value: Value) -> InputError:
    return InputError(
        f"the file gives no scale for {value.name!r}; "
        "pass --calibration with a hundred or so typical inputs"
    )


def _typical_sqnr_db(operand: Operand) -> float:
    """The median over samples, so that a clipped spike does not condemn the model."""
    real = operand.real.reshape(len(operand.real), -1)
    error = operand.encoding.dequantise(operand.stored).reshape(real.shape) - real
    signal, noise = (np.einsum("se,se->s", each, each, dtype=np.float64) for each in (real, error))
    if not signal.any():
        return np.inf
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.median(noise[signal > 0] / signal[signal > 0])))


def _refuse_if_ruined(graph: Graph, sqnr_db: Mapping[Value, float]) -> None:
    for output in graph.outputs:
        if sqnr_db.get(output, np.inf) < RUINED_DB:
            culprit = next(op for op in graph.operators if sqnr_db[op.output] < DAMAGED_DB)
            raise InputError(
                f"quantising ruins the model: output {output.name!r} keeps {sqnr_db[output]:.1f} "
                f"dB SQNR on the calibration data, and layer {culprit.name!r} is the first below "
                f"{DAMAGED_DB:g} dB; give it and its inputs 16 bits with --wide, or use --wide '*'"
            )
