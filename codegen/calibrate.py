"""Watch the float model on calibration data."""

from dataclasses import dataclass

import numpy as np

from liteemg.common.errors import InputError

from .encoding import Array, file_values, real_values
from .float_model import FloatModel
from .graph import Graph, Value
from .samples import Samples
from .source import Source

MOST_KEPT_SAMPLES = 256
MOST_KEPT_ELEMENTS = 80_000_000
LEAST_CELLS = 64


@dataclass(frozen=True)
class Observed:
    """What one value did. Its elements are pooled into cells: a channel, over some pixels."""

    lows: Array  # every sample x parts x channels
    highs: Array
    power: Array  # every sample's mean square
    kept: Array  # a few whole samples x rows x columns x channels


def calibrate(source: Source, graph: Graph, samples: Samples) -> dict[Value, Observed]:
    values = [*graph.inputs, *(operator.output for operator in graph.operators)]
    names = list(dict.fromkeys(value.name for value in values if value.name not in source.inputs))
    model = FloatModel(source.model, names) if names else None
    elements = sum(value.shape.size for value in values)
    kept_count = min(len(samples), MOST_KEPT_SAMPLES, max(MOST_KEPT_ELEMENTS // elements, 1))
    kept = np.linspace(0, len(samples) - 1, kept_count).round().astype(int)
    batch = max(MOST_KEPT_ELEMENTS // 20 // elements, 1)

    parts: dict[Value, list[Observed]] = {value: [] for value in values}
    for start in range(0, len(samples), batch):
        inputs = [array[start : start + batch] for array in samples.inputs]
        found = dict(zip(source.inputs, inputs, strict=True))
        if model:
            feeds = (_as_in_file(value, source, found[value.name]) for value in graph.inputs)
            runs = map(model.run, zip(*feeds, strict=True))
            found.update(zip(names, map(np.stack, zip(*runs, strict=True)), strict=True))
        keep = kept[(kept >= start) & (kept < start + batch)] - start
        for value in values:
            held = found[value.name]
            if value.given and value.name not in source.inputs:
                held = real_values(held, value.given)
            real = value.arrange(held).astype(np.float32, copy=False)
            parts[value].append(_observe(value, real, keep))
    return {value: _joined(parts.pop(value)) for value in values}


def _as_in_file(value: Value, source: Source, real: Array) -> Array:
    return file_values(real, source.dtypes[value.name], value.given) if value.given else real


def _observe(value: Value, real: Array, keep: Array) -> Observed:
    count, channels = len(real), 1 if value.packed else value.shape.channels
    pixels = real.reshape(count, -1, channels)
    parts = min(-(-LEAST_CELLS // channels), pixels.shape[1])
    starts = np.arange(parts) * pixels.shape[1] // parts
    if parts == 1:
        lows, highs = pixels.min(axis=1, keepdims=True), pixels.max(axis=1, keepdims=True)
    else:
        lows, highs = (ufunc.reduceat(pixels, starts, axis=1) for ufunc in (np.minimum, np.maximum))
    finite = np.isfinite(lows).all() and np.isfinite(highs).all()
    if not finite:
        raise InputError(
            f"the float model gives a NaN or an infinity at {value.name!r} on the calibration "
            "data; a logarithm or a division before it needs a small floor"
        )
    power = np.einsum("spc,spc->s", pixels, pixels) / pixels[0].size
    return Observed(lows, highs, power, real[keep])


def _joined(parts: list[Observed]) -> Observed:
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return Observed(*map(np.concatenate, fields))
