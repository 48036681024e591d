"""Find the first place where a target departs from the integer reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from liteemg.codegen.build import Manifest
from liteemg.codegen.encoding import Array

from .device import Observed


@dataclass(frozen=True)
class Mismatch:
    sample: int
    layer: int  # an index into the program's layers
    name: str
    kernel: str
    element: tuple[int, ...]  # row, column, channel
    expected: float
    found: float | None  # None if the target never reported it
    wrong: int  # how many of the layer's elements differ
    size: int
    where: str = ""  # if the layer was right as it ran, and its result was wrong afterwards

    def __str__(self) -> str:
        row, column, channel = self.element
        found = "was never reported" if self.found is None else f"is {self.found:g}"
        return (
            f"layer {self.layer}, {self.name!r} ({self.kernel}), differs first{self.where}: on "
            f"input {self.sample}, row {row}, column {column}, channel {channel} {found} and "
            f"should be {self.expected:g}; {self.wrong:,} of {self.size:,} elements are wrong"
        )


def first_mismatch(
    manifest: Manifest,
    sample: int,
    stored_inputs: Sequence[Array],
    layers: Sequence[Observed],
    outputs: dict[str, list[Array]],
) -> Mismatch | None:
    """Compare one sample's layers, and then the `outputs` that each named run left its caller."""
    program = manifest.program

    def compare(
        index: int, expected: Array, seen: Observed, tolerance: int = 0, where: str = ""
    ) -> Mismatch | None:
        close = np.abs(seen.values.astype(np.float64) - expected) <= tolerance
        wrong = ~(seen.reported & (close | (seen.values == expected)))
        if not wrong.any():
            return None
        element = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        return Mismatch(
            sample=sample,
            layer=index,
            name=program.layers[index].name,
            kernel=manifest.layers[index].kernel,
            element=element,
            expected=expected[element].item(),
            found=seen.values[element].item() if seen.reported[element] else None,
            wrong=int(wrong.sum()),
            size=wrong.size,
            where=where,
        )

    float_stages = {
        layer.output: np.array(seen.values[None])
        for layer, seen in zip(program.layers, layers, strict=True)
        if layer.arithmetic.tolerance
    }
    trace = program.trace([stored[None] for stored in stored_inputs], float_stages)
    for index, (layer, expected) in enumerate(trace):
        if mismatch := compare(index, expected[0], layers[index], layer.arithmetic.tolerance):
            return mismatch

    producers = {layer.output: index for index, layer in enumerate(program.layers)}
    for run, results in outputs.items():
        for port, result in zip(program.outputs, results, strict=True):
            index = producers[port.tensor]
            seen = Observed(result, np.ones(result.shape, bool))
            where = f" in the output of the {run} run"
            if mismatch := compare(index, layers[index].values, seen, where=where):
                return mismatch
    return None
