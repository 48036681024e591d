"""How close integer outputs are to float ones, and both to the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from liteemg.codegen.encoding import FLOAT_BITS, Array
from liteemg.codegen.program import Port, Program

from .evaluation import Outputs

EXACT_DB = 200.0  # stands for no error at all, since JSON has no infinity
_SATURATED_SHARE = 0.01
_TOP_LEVEL_SHARE = 0.05  # a steady tone can fill the top level without passing it
_FEWEST_STEPS = 8
_SAMPLES_FOR_FLOAT_STAGES = 16


def power(values: Array) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return EXACT_DB
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.clip(10 * np.log10(np.float64(signal) / noise), -EXACT_DB, EXACT_DB))


def sqnr_db(real: Array, approximation: Array) -> float:
    """Signal power over error power, across all samples. It is NaN if `real` is not finite."""
    with np.errstate(invalid="ignore"):
        return decibels(power(real), power(approximation - real))


def worst_sqnr_db(outputs: Sequence[Outputs]) -> float | None:
    each = [sqnr_db(output.float, output.int8) for output in outputs if not output.is_index]
    return float(np.min(each)) if each else None


def float_problem(output: Outputs) -> str | None:
    finite = np.isfinite(output.float.reshape(len(output.float), -1)).all(axis=1)
    if finite.all():
        return None
    return (
        f"the float model gives a NaN or an infinity in {output.name!r} on input {finite.argmin()}"
    )


def class_count(output: Outputs) -> int:
    if output.is_index:
        return int(max(output.float.max(), output.int8.max())) + 1
    return next((size for size in reversed(output.float.shape[1:]) if size > 1), 2)


def decisions(output: Outputs, values: Array) -> Array:
    """Samples x decisions: the largest along the last axis, or the side that one number is on."""
    rows = values.reshape(len(values), -1)
    if output.is_index:
        return np.asarray(np.rint(rows), int)
    if rows.shape[1] == 1:
        is_probability = output.float.min() >= 0 and output.float.max() <= 1
        return np.asarray(rows > (0.5 if is_probability else 0), int)
    return np.asarray(rows.reshape(len(rows), -1, class_count(output)).argmax(axis=2))


def agreement(output: Outputs) -> float:
    return float(np.mean(decisions(output, output.float) == decisions(output, output.int8)))


@dataclass(frozen=True)
class Truth:
    """The labels, as classes or as a regression's targets, or why they are neither."""

    classes: Array | None = None  # in the shape of `decisions`
    targets: Array | None = None  # in the shape of the output
    problem: str | None = None


def read_truth(output: Outputs, labels: Array | None) -> Truth:
    if labels is None:
        return Truth()
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        return Truth(problem="the labels `y` are not all numbers, so they were not used")
    if output.name == "embedding" and labels.size != output.float.size:
        return Truth(problem="an embedding names no class; `hil enrol` scores the labels `y`")
    rows = labels.reshape(len(labels), -1)
    shape, classes = decisions(output, output.float).shape, class_count(output)
    whole = bool((rows % 1 == 0).all())
    in_range = rows.min() >= 0 and (output.is_index or rows.max() < classes)
    if rows.shape == shape and whole and in_range:
        return Truth(classes=rows.astype(int))
    if rows.size == output.float.size:
        if rows.shape != shape and whole and rows.min() >= 0:
            one_hot = rows.reshape(*shape, classes)
            if (one_hot.sum(axis=2) == 1).all():
                return Truth(classes=one_hot.argmax(axis=2))
        return Truth(targets=labels.astype(np.float64).reshape(output.float.shape))
    return Truth(
        problem=f"the labels `y` were not used: they have shape {labels.shape} and run from "
        f"{rows.min():g} to {rows.max():g}, but output {output.name!r} has shape "
        f"{output.float.shape}, or classes 0 to {classes - 1}"
    )


def range_warnings(program: Program, inputs: Sequence[Array]) -> list[str]:
    """Say if the inputs are of quite another size than the calibration data was."""
    warnings = []
    for port, real in zip(program.inputs, inputs, strict=True):
        is_float = program.encoding(port).bits == FLOAT_BITS
        if problem := (_float_input_problem if is_float else _input_problem)(program, port, real):
            warnings.append(f"{problem}; calibrate on data like them, in the same units")
    return warnings


def _input_problem(program: Program, port: Port, real: Array) -> str | None:
    encoding = program.encoding(port)
    (low, high), step = encoding.real_range, float(encoding.scale.max())
    share = np.count_nonzero((real < low - step) | (real > high + step)) / real.size
    span = f"{real.min():.3g} to {real.max():.3g}"
    if share > _SATURATED_SHARE:
        return (
            f"the inputs saturate: {share:.1%} of the values of {port.name!r} lie outside the "
            f"build's range of {low:.3g} to {high:.3g}, and they run from {span}"
        )
    if 0 < np.ptp(real) < _FEWEST_STEPS * step and (real % 1).any():
        return f"the inputs are too small: {port.name!r} runs from {span}, in steps of {step:.3g}"
    return None


def _float_input_problem(program: Program, port: Port, real: Array) -> str | None:
    """A float input meets its first range in the layers that read it."""
    few = real[:: -(-len(real) // _SAMPLES_FOR_FLOAT_STAGES)]
    for layer in program.layers:
        encoding = program.tensors[layer.output].encoding
        if layer.inputs == (port.tensor,) and encoding.bits != FLOAT_BITS:
            stored = layer.arithmetic.reference(few.reshape(len(few), 1, 1, -1))
            if (share := np.mean(stored == encoding.limits[1])) > _TOP_LEVEL_SHARE:
                return f"the inputs saturate: {share:.1%} of layer {layer.name!r} is at its limit"
    return None
