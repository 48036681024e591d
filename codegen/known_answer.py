"""The test that a model passes at the application's start. liteemg_model.c is the other half.

The model runs on noise, and every byte of every layer goes into one checksum. A float stage may
round otherwise than its reference, so some of its outputs are compared within its tolerance, and
all are then replaced by a shuffle of those. From there on the test is exact again.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from .encoding import FLOAT_BITS, Array
from .program import Program


@dataclass(frozen=True)
class KnownAnswer:
    checksum: int
    probes: dict[int, Array]  # by float layer: an output from each row, and each place in a row


def known_answer(program: Program) -> KnownAnswer:
    (port,) = program.inputs
    encoding = program.encoding(port)
    step = encoding.scale * {8: 1, 16: 64, FLOAT_BITS: 1 / 64}[encoding.bits]
    noise = ((_mixed(prod(port.shape)) >> 25).astype(np.float32) - 64) * step
    checksum, probes, replaced = 0, {}, dict[int, Array]()
    for index, (layer, output) in enumerate(
        program.trace([encoding.quantise(noise[None])], replaced)
    ):
        if layer.arithmetic.tolerance:
            rows = output.reshape(output.shape[1], -1)
            places = np.arange(max(rows.shape))
            probes[index] = rows[places % rows.shape[0], places % rows.shape[1]]
            shuffle = _mixed(output.size) % len(places)
            output = replaced[layer.output] = probes[index][shuffle].reshape(output.shape)
        stored = np.frombuffer(output.tobytes(), np.uint8)
        weights = _mixed(len(stored), index << 24) | 1
        checksum += int((weights * (stored + np.uint32(1))).sum(dtype=np.uint32))
    return KnownAnswer(checksum % 2**32, probes)


def _mixed(count: int, first: int = 0) -> Array:
    mixed = (np.arange(count, dtype=np.uint32) + np.uint32(first % 2**32)) * np.uint32(2654435761)
    return np.asarray((mixed ^ mixed >> 15) * np.uint32(2246822519))
