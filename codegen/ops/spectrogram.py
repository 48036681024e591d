"""An STFT, with the power, root, mel matrix and logarithm after it, as one stage in float32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from ..builder import Builder
from ..encoding import Array, Encoding
from ..graph import ZERO, Operand, Operator, Value
from ..matching import Match, matches
from ..program import Arithmetic
from ..source import Node, Source
from .spectrogram_arithmetic import Framing, SpectrogramArithmetic
from .spectrogram_levels import HIGHEST, LOWEST, LinearLevels, LogLevels, level_line
from .spectrogram_match import (
    FOLLOWED_OPS,
    MOST_SAMPLES,
    RESHAPES,
    SELECTIONS,
    Grid,
    Spectrum,
    describe,
    is_shared,
    window_and_hop,
)

_FARTHEST_READER = 32  # nodes


@dataclass(eq=False)
class Spectrogram(Operator):
    spectrum: Spectrum
    framing: Framing
    columns: Array
    signals_last: bool

    needs_wide_input: ClassVar[bool] = True

    def quantise(self, inputs: Sequence[Operand], output: Encoding) -> tuple[Arithmetic, Encoding]:
        spectrum, samples = self.spectrum, inputs[0].encoding
        window = (self.framing.window * samples.scale).astype(np.float32)
        columns, matrix = self.columns, spectrum.matrix
        if matrix is not None:
            matrix = matrix[:, columns]
            columns = np.flatnonzero(matrix.any(axis=1) | (not matrix.any()))
            matrix = matrix[columns]
        slope, bias = level_line(spectrum.gain, spectrum.offset, output)
        levels: LinearLevels | LogLevels = LinearLevels(slope, bias)
        if spectrum.log:
            levels = LogLevels.fit(slope * math.log(2), bias, output.bits)
        bounds = output.quantise(np.array([spectrum.low, spectrum.high]))
        low, high = (int(bound) << 16 - output.bits for bound in bounds)
        arithmetic = SpectrogramArithmetic(
            framing=replace(self.framing, window=window, zero=samples.zero),
            columns=columns,
            parts=spectrum.form == "parts",
            base=spectrum.base,
            root=spectrum.root,
            matrix=matrix,
            added=spectrum.added,
            levels=levels,
            limits=(low, high) if spectrum.clipped else (LOWEST, HIGHEST),
            bits=output.bits,
            signals_last=self.signals_last,
        )
        return arithmetic, output


@matches("STFT", note=f"real signals; a constant window of up to {MOST_SAMPLES} samples")
def match_transform(source: Source, node: Node) -> Match | None:
    window_and_hop(source, node)  # says why, if it cannot be compiled
    return match_spectrogram(source, node)


@matches(*FOLLOWED_OPS, priority=20)
def match_spectrogram(source: Source, node: Node) -> Match | None:
    # Readers that each take a part of one spectrum share its transform.
    if len(node.outputs) > 1 or (
        node.op in RESHAPES + SELECTIONS and is_shared(source, node.inputs[0])
    ):
        return None
    spectrum = describe(source, node.output)
    if spectrum is None or (grid := spectrum.grid()) is None:
        return None
    return Match(spectrum.stft.inputs[:1], partial(_build, node.output, spectrum, grid))


def _build(name: str, spectrum: Spectrum, grid: Grid, builder: Builder) -> None:
    source, stft = builder.source, spectrum.stft
    window, hop = window_and_hop(source, stft)
    begin, end = grid.frames[0] * hop, grid.frames[-1] * hop + len(window)
    samples = source.positions(stft.inputs[0]).reshape(spectrum.extent[0], -1)
    signal, starts, times = _read(builder, stft.inputs[0], samples[grid.signals, begin:end])
    hop *= int(grid.frames[1] - grid.frames[0]) if len(grid.frames) > 1 else 1

    signals_last = _is_read_as_image(source, name)
    if signals_last:
        positions = grid.positions.transpose(1, 2, 0)
    else:
        positions = grid.positions.transpose(1, 0, 2).reshape(len(grid.frames), 1, -1)
    output = builder.result(name, np.ascontiguousarray(positions))
    framing = Framing(starts, times, hop, window)
    builder.add(
        Spectrogram(stft.name, [signal], output, spectrum, framing, grid.columns, signals_last)
    )


def _read(builder: Builder, name: str, samples: Array) -> tuple[Value, Array, Array]:
    """The Value that has these signals x times of an ONNX value, and a Framing's view of it.

    That is the model's own float input if only movement comes between, the same for each signal.
    """
    numbers = builder.view(name).take(samples)
    holders, real = builder.holders(numbers), numbers[0] != ZERO
    if len(holders) == 1 and real.any() and ((numbers != ZERO) == real).all():
        elements = numbers[:, real] - builder.view(holders[0].name).min()
        starts = elements.min(axis=1)
        offsets = elements - starts[:, None]
        if (offsets == offsets[0]).all() and (floats := builder.float_input(holders[0])):
            times = np.full(len(real), ZERO)
            times[real] = offsets[0]
            return floats, starts, times
    signals, length = samples.shape
    in_order = builder.operand(name, samples.reshape(1, 1, -1))
    return in_order, np.arange(signals) * length, np.arange(length)


def _is_read_as_image(source: Source, name: str) -> bool:
    """Whether the first layer with weights to read a value is a 2-D convolution."""
    for _ in range(_FARTHEST_READER):
        if not (readers := source.consumers.get(name)):
            break
        node = readers[0]
        if node.op in ("Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul"):
            return node.op.startswith("Conv") and len(source.shapes.get(node.output, ())) == 4
        name = node.output
    return False
