"""Turn a model's input windows back into a sensor's signal, and into its gate's windows."""

from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from liteemg.common.conditioning import Conditioning
from liteemg.common.errors import InputError

from .application import Application
from .encoding import Array
from .samples import Samples, load_samples

type Shapes = dict[str, tuple[int, ...]]


def as_signal(windows: Array, conditioning: Conditioning) -> Array:
    """Windows x frames x channels, that would be conditioned to nearly these windows."""
    design, scale = conditioning.filter, np.array(conditioning.scale, np.float32)
    rows = windows.reshape(len(windows), *conditioning.window)[:, : len(scale)].swapaxes(1, 2)
    rows = rows / np.where(scale, scale, np.inf) + np.array(conditioning.mean, np.float32)
    rows = resample_poly(rows, design.down, design.up, axis=1)
    signal = np.zeros((*rows.shape[:2], len(conditioning.source_channels)), np.float32)
    signal[..., conditioning.channels] = rows
    return signal


def load_gate_samples(
    path: Path, gate: Shapes, model: Shapes, application: Application | None
) -> tuple[Samples, bool]:
    """The gate's inputs, from a file of those or of the model's; and whether it was the latter."""
    try:
        return load_samples(path, gate), False
    except InputError:
        if len(gate) > 1 or min(map(len, (*gate.values(), *model.values()))) < 2:
            raise
        windows = load_samples(path, model).inputs[0]
    (shape,) = gate.values()
    if application and application.gate:
        wanted, length = application.gate.conditioning, shape[-1]
        signals = as_signal(windows, application.model.conditioning)[..., wanted.channels]
        rows = np.stack([wanted.filter.apply(signal).T for signal in signals])[..., -length:]
        made = wanted.normalise(np.pad(rows, ((0, 0), (0, 0), (length - rows.shape[2], 0))))
    else:  # both are taken to cover the same time, and to be z-scored
        rows = windows.reshape(len(windows), -1, windows.shape[-1])
        chosen = np.linspace(0, rows.shape[1] - 1, np.prod(shape[:-1])).round().astype(int)
        made = resample_poly(rows[:, chosen], shape[-1], rows.shape[2], axis=2)
    return Samples([made.astype(np.float32).reshape(-1, *shape)]), True
