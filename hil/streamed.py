"""Push a signal through a build with a hop, and check each decision against its whole window."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from liteemg.codegen.build import Manifest
from liteemg.codegen.encoding import Array
from liteemg.codegen.streaming import Streaming

from .device import Device

# A check runs for so many multiplications, within these numbers of hops.
ENOUGH_MACS, FEWEST_HOPS, MOST_HOPS = 500_000_000, 8, 200


@dataclass(frozen=True)
class Streamed:
    decisions: int
    problem: str | None
    last_sample_cycles: int  # the most that any hop took, from its last sample to its decision
    hop_cycles: int  # the most work in any hop


def signal_from(windows: Array, streaming: Streaming, hops: int) -> Array:
    """Join windows end to end, as samples x channels, into enough for so many hops."""
    timed = np.moveaxis(windows, 1 + streaming.axis, 1).reshape(-1, streaming.channels)
    return np.resize(timed, (streaming.window + hops * streaming.hop, streaming.channels))


def check_stream(device: Device, manifest: Manifest, windows: Array, hops: int = 0) -> Streamed:
    """By default there are hops enough to replace every row that is carried, if that is cheap."""
    streaming = manifest.streaming
    assert streaming
    window, hop = streaming.window, streaming.hop
    cheap = ENOUGH_MACS // (sum(layer.macs for layer in manifest.layers) + 1)
    hops = hops or min(window // hop + 1, max(cheap, FEWEST_HOPS), MOST_HOPS)
    signal = signal_from(windows, streaming, hops)
    device.push(signal[::-1][: window // 2])  # which the reset must forget
    device.reset()

    decided: list[list[Array]] = []
    last_sample_cycles, hop_cycles = [0], [0]
    for end in range(window, len(signal) + 1, hop):
        cuts = [0, end] if end == window else [end - hop, end - hop // 2, end - 1, end]
        pushes = [device.push(signal[a:b]) for a, b in pairwise(sorted(set(cuts)))]
        if (counts := [count for count, _ in pushes]) != [0] * (len(pushes) - 1) + [1]:
            problem = f"the pushes up to sample {end} made {counts} decisions, not one at the end"
            return Streamed(len(decided), problem, 0, 0)
        decided.append(device.outputs())
        if end > window:
            last_sample_cycles.append(pushes[-1][1].total)
            hop_cycles.append(sum(cycles.total for _, cycles in pushes))

    wrong = (
        f"streamed decision {number} differs from that of its whole window"
        for number, outputs in enumerate(decided)
        if not _is_right(device, manifest, signal[number * hop :][:window], outputs)
    )
    return Streamed(len(decided), next(wrong, None), max(last_sample_cycles), max(hop_cycles))


def _is_right(device: Device, manifest: Manifest, samples: Array, outputs: list[Array]) -> bool:
    program = manifest.program
    assert manifest.streaming
    axis, shape = manifest.streaming.axis, program.inputs[0].shape
    window = np.moveaxis(samples.reshape(-1, *shape[:axis], *shape[axis + 1 :]), 0, axis)
    results = {layer.output: result[0] for layer, result in program.trace([window[None]])}
    expected = (results[port.tensor] for port in program.outputs)
    if all(map(np.array_equal, outputs, expected, strict=True)):
        return True
    if not any(layer.arithmetic.tolerance for layer in program.layers):
        return False
    # A float stage may differ a little from its reference, but never from itself.
    device.load([window])
    device.time()
    return all(map(np.array_equal, outputs, device.outputs(), strict=True))
