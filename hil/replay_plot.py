"""Draw a replay: the signal, the wakes, and the decisions against the labels."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .decisions import Verdict
from .replay import Replay

_COLUMNS = 1500


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} cannot hold a plot; name a .png, .svg or .pdf file")


def plot_replay(result: Replay, path: Path) -> None:
    application, stream = result.deployment.application, result.stream
    classes = application.model.classes
    figure = Figure((12, 4 + 0.2 * len(classes)), layout="constrained")
    heights = (1, 1, 1 + len(classes) / 5)
    signal, gate, decided = figure.subplots(3, sharex=True, height_ratios=heights)

    step = max(len(stream.counts) // _COLUMNS, 2)
    starts = np.arange(len(stream.counts) // step) * step
    blocks = stream.counts[: len(starts) * step].reshape(len(starts), step, -1)
    seconds = starts / application.rate
    signal.fill_between(seconds, blocks.std(axis=1).mean(axis=1), color="0.5", linewidth=0)
    signal.set_ylabel("counts, RMS")

    ends = np.array([each.seconds for each in result.windows])
    verdicts = np.array([each.decision.verdict for each in result.windows])
    gates = np.array([each.decision.gate for each in result.windows])
    trusted = verdicts != Verdict.NO_DECISION
    gate.plot(ends, np.where(trusted, gates, np.nan), ".-", color="0.3", label="gate")
    for verdict, colour, name in (
        (Verdict.DECIDED, "tab:green", "awake"),
        (Verdict.NO_DECISION, "tab:red", "no decision"),
    ):
        shown = verdicts == verdict
        gate.fill_between(ends, shown, step="post", color=colour, alpha=0.2, lw=0, label=name)
    gate.set(ylabel="probability", ylim=(-0.05, 1.05))

    labels = np.where(stream.labels[starts] >= 0, stream.labels[starts], np.nan)
    decided.plot(seconds, labels, "|", color="0.8", markersize=9, label="label")
    points = [(each.seconds + each.ms / 1000, each.decision.label) for each in result.decided()]
    decided.plot(*np.reshape(points, (-1, 2)).T, ".", color="tab:blue", label="decision")
    decided.set_yticks(range(len(classes)), classes, parse_math=False)
    decided.set(xlabel="seconds", ylim=(-0.7, len(classes) - 0.3))
    figure.legend(loc="outside upper right", ncols=5, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)
