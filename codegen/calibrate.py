"""Watch the float model on calibration data."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from liteemg.common.errors import InputError
from liteemg.common.parallel import in_parallel

from .encoding import Array, file_values, real_values
from .float_model import FloatModel
from .graph import Graph, Value
from .samples import Samples
from .source import Source

MOST_KEPT_SAMPLES = 256
MOST_KEPT_ELEMENTS = 80_000_000
BATCH_ELEMENTS, MOST_BATCHES_AT_ONCE = 4_000_000, 8
LEAST_CELLS = 64


@dataclass(frozen=True)
class Observed:
    """What one value did. Its elements are pooled into cells: a channel, over some pixels."""

    lows: Array  # every sample x parts x channels
    highs: Array
    power: Array  # every sample's mean square
    kept: Array  # a few whole samples x rows x columns x channels
    # Slow to find and wanted several times: with a scale for each channel, and without.
    usual_ranges: dict[bool, tuple[float, float]] = field(default_factory=dict)


def calibrate(source: Source, graph: Graph, samples: Samples) -> dict[Value, Observed]:
    values = [*graph.inputs, *(operator.output for operator in graph.operators)]
    names = list(dict.fromkeys(value.name for value in values if value.name not in source.inputs))
    model = FloatModel(source.model, names) if names else None
    elements = sum(value.shape.size for value in values)
    kept_count = min(len(samples), MOST_KEPT_SAMPLES, max(MOST_KEPT_ELEMENTS // elements, 1))
    kept = np.linspace(0, len(samples) - 1, kept_count).round().astype(int)
    batch = max(BATCH_ELEMENTS // elements, 1)
    observed = {value: _unobserved(value, len(samples), kept_count) for value in values}

    def observe(start: int) -> None:
        rows = slice(start, start + batch)
        found = {n: array[rows] for n, array in zip(source.inputs, samples.inputs, strict=True)}
        if model:
            feeds = [_as_in_file(value, source, found[value.name]) for value in graph.inputs]
            found.update(zip(names, model.run_batch(feeds), strict=True))
        keep = slice(*np.searchsorted(kept, [start, start + batch]))
        for value in values:
            held = found[value.name]
            if value.given and value.name not in source.inputs:
                held = real_values(held, value.given)
            real = value.arrange(held).astype(np.float32, copy=False)
            _record(observed[value], rows, real)
            observed[value].kept[keep] = real[kept[keep] - start]

    list(in_parallel(observe, range(0, len(samples), batch), MOST_BATCHES_AT_ONCE))
    for value, seen in observed.items():
        if not (np.isfinite(seen.lows).all() and np.isfinite(seen.highs).all()):
            raise InputError(
                f"the float model gives a NaN or an infinity at {value.name!r} on the calibration "
                "data; a logarithm or a division before it needs a small floor"
            )
    return observed


def _as_in_file(value: Value, source: Source, real: Array) -> Array:
    return file_values(real, source.dtypes[value.name], value.given) if value.given else real


def _unobserved(value: Value, count: int, kept_count: int) -> Observed:
    channels = 1 if value.packed else value.shape.channels
    cells = (count, min(-(-LEAST_CELLS // channels), value.shape.size // channels), channels)
    shapes = cells, cells, (count,), (kept_count, *value.shape)
    lows, highs, power, kept = (np.empty(shape, np.float32) for shape in shapes)
    return Observed(lows, highs, power, kept)


def _record(observed: Observed, rows: slice, real: Array) -> None:
    _, parts, channels = observed.lows.shape
    pixels = real.reshape(len(real), -1, channels)
    starts = np.arange(parts + 1) * pixels.shape[1] // parts
    for extreme, cells in ((np.minimum, observed.lows), (np.maximum, observed.highs)):
        if channels < parts:
            cells[rows] = extreme.reduceat(pixels, starts[:-1], axis=1)
        else:  # `reduceat` takes one channel at a time
            for part, (first, end) in enumerate(pairwise(starts)):
                extreme.reduce(pixels[:, first:end], axis=1, out=cells[rows, part])
    observed.power[rows] = np.einsum("spc,spc->s", pixels, pixels) / pixels[0].size
