"""Where the bits go: each tensor against float, and what each layer costs on its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import FLOAT_BITS, Array, Encoding
from liteemg.codegen.ops.conv_operator import Convolution
from liteemg.codegen.samples import Samples

from . import metrics
from .evaluation import Outputs, Progress, in_batches, pick, quantise_inputs
from .targets import work
from .twin import Probe, Twin, scatter

type Drifts = dict[int, Array]  # by tensor, the mean error of each channel

_WORK_FOR_STATISTICS = 40_000_000_000
_WORK_FOR_ISOLATION = 100_000_000_000
_LEAST_WORK_OF_A_LAYER = 250_000  # however small it is, onnxruntime takes microseconds to start it
_LEAST_SAMPLES, _MOST_TRACED, _MOST_ISOLATED = 4, 1000, 64


@dataclass(frozen=True)
class LayerError:
    """A layer's output, or an input of the model."""

    name: str
    kernel: str
    bits: int
    can_widen: bool  # it has 8 bits, and the file does not fix them
    sqnr_db: float  # of the tensor, with every error before it
    clipped: float  # the share of its float values that its encoding cannot hold
    alone_sqnr_db: float  # of the model's output, if nothing else were in integers
    alone_flips: int  # decisions that this changes
    share: float  # of the noise at the output that all the layers cause, each on its own


@dataclass(frozen=True)
class Picture:
    """A plane of one tensor, for one sample, in real numbers."""

    layer: str
    is_spectrogram: bool
    float: Array
    int8: Array


@dataclass(frozen=True)
class LayerErrors:
    layers: list[LayerError]
    traced_count: int  # samples behind `sqnr_db` and `clipped`
    isolated_count: int  # and behind the rest
    picture: Picture

    @property
    def costliest(self) -> LayerError:
        return max(self.layers, key=lambda layer: layer.share)


def layer_errors(
    build: Build, samples: Samples, output: Outputs, progress: Progress
) -> LayerErrors:
    """Measure on evenly spaced samples: as many as take a few seconds. `output` is the first."""
    twin, manifest = Twin.of(build), build.manifest
    probe, groups = Probe(twin), _groups(twin)
    cost = max(work(manifest), _LEAST_WORK_OF_A_LAYER * len(twin.values))

    def spaced(affordable: int, most: int) -> Samples:
        count = min(max(affordable, _LEAST_SAMPLES), most, len(samples))
        return pick(samples, np.linspace(0, len(samples) - 1, count).round().astype(int))

    traced = spaced(_WORK_FOR_STATISTICS // cost, _MOST_TRACED)
    isolated = spaced(_WORK_FOR_ISOLATION // (cost * len(groups)), _MOST_ISOLATED)

    def statistics(batch: Samples) -> list[Array]:
        return [_sums(a, b, twin.encoding(t)) for t, a, b in _pairs(twin, probe, batch)]

    batches = in_batches(twin.program, traced, statistics, "inputs by layer", progress)
    totals = [np.sum(parts, axis=0) for parts in zip(*batches, strict=True)]
    sums = np.array([total[:3].sum(axis=1) for total in totals])
    drifts = {
        tensor: total[3] * value.shape.channels / (len(traced) * value.shape.size)
        for (tensor, value), total in zip(twin.values.items(), totals, strict=True)
    }

    def isolation(batch: Samples) -> Array:
        return _isolate(twin, probe, batch.inputs, drifts, groups, output)

    alone = np.sum(in_batches(twin.program, isolated, isolation, "layers alone", progress), axis=0)
    total_noise = alone[:, 1].sum() or 1.0

    names = [(port.name, "input") for port in twin.program.inputs]
    names += [(a.name, b.kernel) for a, b in zip(twin.program.layers, manifest.layers, strict=True)]
    layers = [
        LayerError(
            *names[row],
            bits=twin.encoding(tensor).bits,
            can_widen=twin.encoding(tensor).bits == 8 and not value.given,
            sqnr_db=metrics.decibels(sums[row, 0], sums[row, 1]),
            clipped=float(sums[row, 2] / (len(traced) * value.shape.size)),
            alone_sqnr_db=metrics.decibels(alone[row, 0], alone[row, 1]),
            alone_flips=int(alone[row, 2]),
            share=float(alone[row, 1] / total_noise),
        )
        for row, (tensor, value) in enumerate(twin.values.items())
    ]
    middle = pick(samples, slice(len(samples) // 2, len(samples) // 2 + 1))
    return LayerErrors(layers, len(traced), len(isolated), _picture(twin, probe, middle, layers))


def _groups(twin: Twin) -> list[list[int]]:
    """Tensors that are judged together: each alone, but for the steps of a recurrent layer."""
    groups = defaultdict(list)
    for layer, operator in zip(twin.program.layers, twin.graph.operators, strict=True):
        if not operator.keeps_encoding:  # or it has no error of its own
            groups[operator.output.role or layer.output].append(layer.output)
    return [*([port.tensor] for port in twin.program.inputs), *groups.values()]


def _pairs(twin: Twin, probe: Probe, batch: Samples) -> Iterator[tuple[int, Array, Array]]:
    """Each tensor, as the float model and as the integer program compute it."""
    program = twin.program
    exact = probe.values(batch.inputs)
    stored = quantise_inputs(program, batch.inputs)

    def pair(tensor: int, integers: Array) -> tuple[int, Array, Array]:
        value, encoding = twin.values[tensor], twin.encoding(tensor)
        real = value.arrange(exact[value.name])
        if value.given and encoding.bits != FLOAT_BITS:  # the file's own range may be its ReLU
            real = np.clip(real, *value.given.real_range)
        return tensor, real, encoding.dequantise(integers.reshape(real.shape))

    for port, integers in zip(program.inputs, stored, strict=True):
        yield pair(port.tensor, integers)
    for layer, integers in program.trace(stored):
        yield pair(layer.output, integers)


def _sums(real: Array, integer: Array, encoding: Encoding) -> Array:
    """For each channel: signal power, noise power, clipped values, and error apart from those."""
    real, integer = (each.reshape(-1, each.shape[-1]) for each in (real, integer))
    held = real
    if encoding.bits != FLOAT_BITS:
        low, high = ((end - encoding.zero) * encoding.scale for end in encoding.limits)
        held = np.clip(real, low.astype(np.float32), high.astype(np.float32))
    powers = (np.einsum("pc,pc->c", x, x, dtype=np.float64) for x in (real, integer - real))
    clipped = np.count_nonzero(np.abs(real - held) > encoding.scale.astype(np.float32), axis=0)
    return np.array([*powers, clipped, (integer - held).sum(axis=0, dtype=np.float64)])


def _own_errors(
    twin: Twin, probe: Probe, inputs: Sequence[Array], exact: dict[str, Array], drifts: Drifts
) -> Iterator[tuple[int, Array]]:
    """The error that each layer adds to its tensor: its weights, arithmetic and rounding.

    The layer runs in integers and in float on the same rounded inputs, so the difference holds
    nothing of the layers before it. A convolution's bias cancels the mean error of those layers,
    which is no fault of its own, so its float form is given inputs with the same correction.
    """
    stored = twin.program.constants(len(inputs[0]))
    rounded, corrected = dict(exact), dict(exact)
    for tensor, value in reversed(twin.values.items()):
        encoding, name = twin.encoding(tensor), value.name
        stored[tensor] = encoding.quantise(value.arrange(exact[name]))
        real = encoding.dequantise(stored[tensor])
        rounded[name] = scatter(value, real, rounded[name])
        corrected[name] = scatter(value, real - drifts[tensor], corrected[name])
    from_rounded, from_corrected = (probe.values(inputs, each) for each in (rounded, corrected))

    def error(tensor: int, integers: Array, in_float: dict[str, Array]) -> tuple[int, Array]:
        value = twin.values[tensor]
        real = value.arrange(in_float[value.name])
        return tensor, twin.encoding(tensor).dequantise(integers) - real

    for port in twin.program.inputs:
        yield error(port.tensor, stored[port.tensor], exact)
    holders = twin.first_holders()
    for layer, operator in zip(twin.program.layers, twin.graph.operators, strict=True):
        if not operator.keeps_encoding:
            integers = layer.arithmetic.reference(*(stored[index] for index in layer.inputs))
            in_float = from_corrected if isinstance(operator, Convolution) else from_rounded
            is_copy = holders[operator.output.name] != layer.output
            yield error(layer.output, integers, rounded if is_copy else in_float)


def _isolate(
    twin: Twin,
    probe: Probe,
    inputs: Sequence[Array],
    drifts: Drifts,
    groups: list[list[int]],
    output: Outputs,
) -> Array:
    """For each tensor: the output's power, noise and flips, with only that layer's own error.

    The effect of a group is that of its last tensor.
    """
    exact, exact_outputs = probe.values(inputs), probe.outputs(inputs)
    decided = metrics.decisions(output, exact_outputs[0])
    errors = dict(_own_errors(twin, probe, inputs, exact, drifts))

    def move(tensor: int) -> tuple[Array, Array]:
        value = twin.values[tensor]
        before = exact[value.name]
        return before, scatter(value, value.arrange(before) + errors[tensor], before)

    effects = dict.fromkeys(twin.values, (0.0, 0))
    for group in groups:
        if moves := {twin.values[each].name: move(each) for each in group if errors[each].any()}:
            outputs = probe.outputs(inputs, moves)
            noise = sum(metrics.power(a - b) for a, b in zip(outputs, exact_outputs, strict=True))
            flips = np.count_nonzero(metrics.decisions(output, outputs[0]) != decided)
            effects[group[-1]] = noise, int(flips)
    signal = sum(map(metrics.power, exact_outputs))
    return np.array([(signal, *effect) for effect in effects.values()])


def _picture(twin: Twin, probe: Probe, sample: Samples, layers: list[LayerError]) -> Picture:
    """The spectrogram if there is one, or else the costliest tensor with two long axes."""

    def rank(row: int) -> tuple[bool, bool, float]:
        shape = sorted(twin.values[tensors[row]].shape)
        return layers[row].kernel.startswith("spectrogram"), shape[1] > 1, layers[row].share

    tensors = list(twin.values)
    row = max(range(len(layers)), key=rank)
    real, integer = next(p[1:] for p in _pairs(twin, probe, sample) if p[0] == tensors[row])
    rows, columns, _ = real.shape[1:]
    if rows > 1 and columns > 1:
        channel = real[0].var(axis=(0, 1)).argmax()
        planes = [each[0, :, :, channel].T for each in (real, integer)]
    else:
        planes = [each.reshape(rows * columns, -1).T for each in (real, integer)]
    if planes[0].shape[1] == 1:
        planes = [plane.T for plane in planes]
    return Picture(layers[row].name, rank(row)[0], *planes)
