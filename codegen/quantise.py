"""Quantise: from the float graph to the integer program, a layer at a time.

Each layer sees the calibration samples as the integer layers before it computed them, so that it
can make up for their errors.
"""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np

from liteemg.common.errors import InputError
from liteemg.common.parallel import in_parallel

from .calibrate import Observed
from .encoding import Array, Encoding
from .graph import Graph, Operand, Operator, Value
from .options import Options
from .precision import choose_weight_bits, propose_encodings, widening_cycles
from .program import Arithmetic, Layer, Port, Program, Tensor
from .source import Source

RUINED_DB = 3.0
DAMAGED_DB = 10.0
GOOD_ENOUGH_DB = 20.0
# Below that, tensors get 16 bits at these fractions of the usual noise, if it pays and is cheap.
STRICTER_TOLERANCES = (1 / 16, 0.0)
WORTH_WIDENING_DB = 3.0
MOST_WIDENING_CYCLES = 1_200_000
BATCH_ELEMENTS = 2_000_000


def quantise(
    source: Source, graph: Graph, observed: Mapping[Value, Observed], options: Options
) -> Program:
    weight_bits = choose_weight_bits(graph, options)
    for operator in graph.operators:
        operator.use_weight_bits(weight_bits)
    propose = partial(propose_encodings, graph, observed, options, weight_bits)
    best = first = _Attempt(graph, observed, propose())
    for tolerance in STRICTER_TOLERANCES:
        if best.output_db >= GOOD_ENOUGH_DB:
            break
        proposed = propose(tolerance)
        if 0 < widening_cycles(graph, first.proposed, proposed) <= MOST_WIDENING_CYCLES:
            wider = _Attempt(graph, observed, proposed)
            best = wider if wider.output_db > best.output_db + WORTH_WIDENING_DB else best
    _refuse_if_ruined(graph, best.sqnr_db)

    def ports(values: list[Value]) -> tuple[Port, ...]:
        return tuple(Port(v.name, source.shapes[v.name], best.indices[v]) for v in values)

    tensors, layers = tuple(best.tensors), tuple(best.layers)
    return Program(tensors, layers, ports(graph.inputs), ports(graph.outputs))


class _Attempt:
    """The whole graph, quantised from one choice of encodings."""

    def __init__(
        self, graph: Graph, observed: Mapping[Value, Observed], proposed: Mapping[Value, Encoding]
    ) -> None:
        self._observed, self.proposed = observed, proposed
        self._count = len(observed[graph.inputs[0]].kept) if observed else 0
        self._operands: dict[Value, Operand] = {}
        self._quantised: dict[Hashable, tuple[Arithmetic, Encoding]] = {}
        self.indices: dict[Value, int] = {}
        self.tensors: list[Tensor] = []
        self.layers: list[Layer] = []
        self.sqnr_db: dict[Value, float] = {}

        last_reader = {value: each for each in graph.operators for value in each.inputs}
        for value in graph.inputs:
            if value in last_reader and value not in proposed:
                raise _needs_calibration(value)
            self._define(value, proposed.get(value) or Encoding.spanning(-1, 1, 8))
        for operator in graph.operators:
            self._add(operator)
            for value in set(operator.inputs):
                if last_reader[value] is operator:
                    del self._operands[value]
        self.output_db = min(self.sqnr_db.get(value, np.inf) for value in graph.outputs)

    def _define(self, value: Value, encoding: Encoding, stored: Array | None = None) -> None:
        constant, shape = None, (self._count, *value.shape)
        if value.constant is not None:
            constant = encoding.quantise(value.constant)
            real, stored = np.broadcast_to(value.constant, shape), np.broadcast_to(constant, shape)
        else:
            real = self._observed[value].kept if self._count else np.empty(shape, np.float32)
        stored = encoding.quantise(real) if stored is None else stored
        self._operands[value] = Operand(encoding, stored, real)
        self.indices[value] = len(self.tensors)
        self.tensors.append(Tensor(value.name, value.shape, encoding, value.packed, constant))

    def _add(self, operator: Operator) -> None:
        output = operator.output
        for value in operator.inputs:
            if value not in self.indices:
                self._define(value, value.given or _constant_encoding(value))
        inputs = [self._operands[value] for value in operator.inputs]
        wanted = _output_encoding(operator, inputs, self.proposed)
        # The steps of an unrolled layer share the first one's rounding, and so its bytes.
        encodings = (wanted, *(each.encoding for each in inputs))
        numbers = tuple((each.bits, each.scale.tobytes(), each.zero) for each in encodings)
        key = (operator.signature() if output.role else operator, numbers)
        if key not in self._quantised:
            self._quantised[key] = operator.quantise(inputs, wanted)
        arithmetic, encoding = self._quantised[key]

        largest = max(value.shape.size for value in (output, *operator.inputs))
        step = max(BATCH_ELEMENTS // largest, 1)
        batches = [[x.stored[at : at + step] for x in inputs] for at in range(0, self._count, step)]
        results = list(in_parallel(lambda batch: arithmetic.reference(*batch), batches))
        self._define(output, encoding, np.concatenate(results) if results else None)
        if results:
            self.sqnr_db[output] = _typical_sqnr_db(self._operands[output])
        read = tuple(self.indices[value] for value in operator.inputs)
        self.layers.append(Layer(operator.name, arithmetic, read, self.indices[output]))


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
