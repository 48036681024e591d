"""Where the bits go: each tensor against float, and what each layer costs on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import FLOAT_BITS, Array, Encoding
from liteemg.codegen.samples import Samples

from . import metrics
from .evaluation import Outputs, Progress, in_batches, pick, quantise_inputs
from .targets import work
from .twin import Probe, Twin, scatter

_WORK_FOR_STATISTICS = 40_000_000_000
_WORK_FOR_ISOLATION = 100_000_000_000
_LEAST_SAMPLES, _MOST_TRACED, _MOST_ISOLATED = 4, 1000, 64


@dataclass(frozen=True)
class LayerError:
    """A layer's output, or an input of the model."""

    name: str
    kernel: str
    bits: int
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
    probe, cost = Probe(twin), work(manifest)

    def spaced(affordable: int, most: int) -> Samples:
        count = min(max(affordable, _LEAST_SAMPLES), most, len(samples))
        return pick(samples, np.linspace(0, len(samples) - 1, count).round().astype(int))

    traced = spaced(_WORK_FOR_STATISTICS // cost, _MOST_TRACED)
    isolated = spaced(_WORK_FOR_ISOLATION // (cost * len(twin.values)), _MOST_ISOLATED)

    def statistics(batch: Samples) -> Array:
        return np.array([_sums(a, b, twin.encoding(t)) for t, a, b in _pairs(twin, probe, batch)])

    def isolation(batch: Samples) -> Array:
        each = zip(*batch.inputs, strict=True)
        return np.asarray(sum(_isolate(twin, probe, sample, output) for sample in each))

    sums = np.sum(in_batches(twin.program, traced, statistics, "inputs by layer", progress), axis=0)
    alone = np.sum(in_batches(twin.program, isolated, isolation, "layers alone", progress), axis=0)
    total_noise = alone[:, 1].sum() or 1.0

    names = [(port.name, "input") for port in twin.program.inputs]
    names += [(a.name, b.kernel) for a, b in zip(twin.program.layers, manifest.layers, strict=True)]
    layers = [
        LayerError(
            *names[row],
            bits=twin.encoding(tensor).bits,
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


def _pairs(twin: Twin, probe: Probe, batch: Samples) -> Iterator[tuple[int, Array, Array]]:
    """Each tensor, as the float model and as the integer program compute it."""
    program = twin.program
    runs = [probe.run(sample)[0] for sample in zip(*batch.inputs, strict=True)]
    stored = quantise_inputs(program, batch.inputs)

    def pair(tensor: int, integers: Array) -> tuple[int, Array, Array]:
        value, encoding = twin.values[tensor], twin.encoding(tensor)
        real = value.arrange(np.stack([run[value.name] for run in runs]))
        if value.given and encoding.bits != FLOAT_BITS:  # the file's own range may be its ReLU
            real = np.clip(real, *value.given.real_range)
        return tensor, real, encoding.dequantise(integers.reshape(real.shape))

    for port, integers in zip(program.inputs, stored, strict=True):
        yield pair(port.tensor, integers)
    for layer, integers in program.trace(stored):
        yield pair(layer.output, integers)


def _sums(real: Array, integer: Array, encoding: Encoding) -> tuple[float, float, int]:
    """Signal power, noise power, and how many values are clipped."""
    clipped = 0
    if encoding.bits != FLOAT_BITS:
        steps, (low, high) = real / encoding.scale.astype(np.float32), encoding.limits
        beyond = (steps < low - encoding.zero - 1) | (steps > high - encoding.zero + 1)
        clipped = int(np.count_nonzero(beyond))
    return metrics.power(real), metrics.power(integer - real), clipped


def _isolate(twin: Twin, probe: Probe, sample: Sequence[Array], output: Outputs) -> Array:
    """For each tensor: the output's power, its noise, and its flips, from that layer's error alone.

    The layer runs in integers and in float on the same rounded inputs, so the difference holds its
    own weights, arithmetic and rounding, and nothing of the layers before it.
    """
    exact, exact_outputs = probe.run(sample)
    stored = {
        i: t.constant[None] for i, t in enumerate(twin.program.tensors) if t.constant is not None
    }
    rounded = dict(exact)
    for tensor, value in reversed(twin.values.items()):
        encoding = twin.encoding(tensor)
        stored[tensor] = encoding.quantise(value.arrange(exact[value.name][None]))
        rounded[value.name] = scatter(
            value, encoding.dequantise(stored[tensor][0]), rounded[value.name]
        )
    from_rounded, _ = probe.run(sample, rounded)

    results = {port.tensor: stored[port.tensor] for port in twin.program.inputs}
    for layer, operator in zip(twin.program.layers, twin.graph.operators, strict=True):
        if not operator.keeps_encoding:
            results[layer.output] = layer.arithmetic.reference(*(stored[i] for i in layer.inputs))

    def decide(outputs: list[Array]) -> Array:
        return metrics.decisions(output, outputs[0][None])

    holders, signal = twin.first_holders(), sum(map(metrics.power, exact_outputs))
    rows = np.zeros((len(twin.values), 3))
    rows[:, 0] = signal
    for row, (tensor, value) in zip(rows, twin.values.items(), strict=True):
        if tensor not in results:
            continue
        in_float = (from_rounded if holders[value.name] == tensor else rounded)[value.name]
        error = twin.encoding(tensor).dequantise(results[tensor]) - value.arrange(in_float[None])
        if error.any():
            disturbed = value.arrange(exact[value.name][None]) + error
            instead = {value.name: scatter(value, disturbed[0], exact[value.name])}
            _, outputs = probe.run(sample, instead)
            row[1] = sum(metrics.power(a - b) for a, b in zip(outputs, exact_outputs, strict=True))
            row[2] = np.count_nonzero(decide(outputs) != decide(exact_outputs))
    return rows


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
