"""Find what successive windows of one signal have in common.

A layer is local in time if its rows follow the signal. When the window moves on by a hop, such a
layer's output slides by some rows. Only its new rows, and those that touch padding, are computed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import lcm, prod

import numpy as np

from liteemg.common.errors import InputError

from .encoding import FLOAT_BITS, Array
from .graph import ZERO
from .nest import unravel
from .program import Layer, Program

# The shares of a hop after which work is done. The last stage holds up the decision.
STAGE_SHARES = (0, 0.75, 1)


@dataclass(frozen=True)
class Streaming:
    hop: int  # samples from one decision to the next
    window: int
    axis: int  # of the model's input, that is time
    channels: int  # elements in each sample
    stage_samples: tuple[int, ...]  # how much of a hop each stage of its work waits for


@dataclass(frozen=True)
class Carried:
    """A tensor that is kept from window to window."""

    shift: int  # rows in a hop
    stage_rows: tuple[list[range], ...]  # to compute in each stage

    @property
    def computed(self) -> list[range]:
        return [rows for stage in self.stage_rows for rows in stage]


@dataclass(frozen=True)
class _Timeline:
    rate: int  # samples from one row to the next
    clean: Array  # for each row, whether it would be the same in any window
    needs: Array  # for each row, the last sample that it depends on


def plan_streaming(program: Program, hop: int) -> tuple[Streaming, dict[int, Carried]]:
    if len(program.inputs) != 1:
        raise InputError("--hop needs a model with one input")
    shape = program.inputs[0].shape
    axis, timelines = _timelines(program)
    if not timelines:
        raise InputError("no layer at the start of this model is local in time; leave out --hop")
    window, unit = shape[axis], lcm(*(timeline.rate for timeline in timelines.values()))
    if hop % unit or hop >= window:
        nearest = min(max(round(hop / unit), 1), (window - 1) // unit) * unit
        cure = f"the nearest exact hop is {nearest}" if nearest else "this model has none"
        raise InputError(
            f"a hop of {hop} samples is not exact: it must be a multiple of {unit}, "
            f"and less than the window of {window} on the input's axis {axis}; {cure}"
        )
    stages = tuple(sorted({int(share * hop) for share in STAGE_SHARES}))
    streaming = Streaming(hop, window, axis, prod(shape) // window, stages)
    return streaming, _carried(program, streaming, timelines)


def _timelines(program: Program) -> tuple[int, dict[int, _Timeline]]:
    (port,) = program.inputs
    outputs = {each.tensor for each in program.outputs}
    axis, timelines = None, dict[int, _Timeline]()
    for layer in program.layers:
        if layer.inputs == (port.tensor,):
            found = _from_signal(layer.arithmetic.sources(), port.shape)
            axis = found[0] if found and axis is None else axis
            timeline = found[1] if found and found[0] == axis else None
        else:
            timeline = _from_rows(program, layer, timelines)
        if timeline and timeline.clean.sum() > 1 and layer.output not in outputs:
            timelines[layer.output] = timeline
    return axis or 0, timelines


def _from_signal(sources: Array | None, shape: tuple[int, ...]) -> tuple[int, _Timeline] | None:
    if sources is None or len(sources) < 2:
        return None
    middle = len(sources) // 2
    real = sources != ZERO
    places = unravel(np.where(real, sources, 0), shape)
    step = (places[:, middle] - places[:, middle - 1])[:, real[middle] & real[middle - 1]]
    if not step.size or np.count_nonzero(step[:, 0]) != 1 or step[:, 0].max() <= 0:
        return None
    axis = int(step[:, 0].argmax())
    offsets = step[:, :1, None] * (np.arange(len(sources)) - middle)[:, None]
    steady = (places == places[:, middle, None] + offsets).all(axis=0)
    clean = np.where(real[middle], real & steady, ~real).all(axis=1)
    return axis, _Timeline(int(step[axis, 0]), clean, places[axis].max(axis=1))


def _from_rows(program: Program, layer: Layer, known: Mapping[int, _Timeline]) -> _Timeline | None:
    rows = np.arange(program.tensors[layer.output].shape.rows)
    rates, clean, needs = set(), np.ones(len(rows), bool), np.zeros(len(rows), int)
    for index, tensor in enumerate(layer.inputs):
        reach = layer.arithmetic.reach(index)
        if reach is None and program.tensors[tensor].constant is not None:
            continue
        if reach is None or tensor not in known:
            return None
        read = (rows * reach.stride - reach.halo.top)[:, None] + np.arange(reach.size)
        inside = np.clip(read, 0, len(known[tensor].clean) - 1)
        clean &= ((read == inside) & known[tensor].clean[inside]).all(axis=1)
        needs = np.maximum(needs, known[tensor].needs[inside].max(axis=1))
        rates.add(known[tensor].rate * reach.stride)
    return _Timeline(rates.pop(), clean, needs) if len(rates) == 1 else None


def _carried(
    program: Program, streaming: Streaming, timelines: Mapping[int, _Timeline]
) -> dict[int, Carried]:
    available = streaming.window - streaming.hop + np.array(streaming.stage_samples)
    carried: dict[int, Carried] = {}
    for layer, (earlier, later) in program.trace([_two_windows(program, streaming)]):
        timeline = timelines.get(layer.output)
        computed = [t for t in layer.inputs if program.tensors[t].constant is None]
        if not timeline or not all(t in carried or t == program.inputs[0].tensor for t in computed):
            continue
        shift = streaming.hop // timeline.rate
        kept = np.flatnonzero(timeline.clean[:-shift] & timeline.clean[shift:])
        # A layer whose constants differ from row to row has a reach, and still is not local.
        if kept.size and np.array_equal(later[kept], earlier[kept + shift]):
            stage = np.searchsorted(available, timeline.needs, side="right")
            stage[kept] = -1
            runs = tuple(runs_of(stage == number) for number in range(len(available)))
            carried[layer.output] = Carried(shift, runs)
    return carried


def _two_windows(program: Program, streaming: Streaming) -> Array:
    (port,) = program.inputs
    encoding, shape = program.encoding(port), list(port.shape)
    shape[streaming.axis] += streaming.hop
    spread = 1.0 if encoding.bits == FLOAT_BITS else float(encoding.scale) * 2**encoding.bits / 8
    signal = encoding.quantise(np.random.default_rng(0).normal(scale=spread, size=shape))
    starts = (0, streaming.hop)
    return np.stack([signal.take(range(s, s + streaming.window), streaming.axis) for s in starts])


def runs_of(chosen: Array) -> list[range]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return [range(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
