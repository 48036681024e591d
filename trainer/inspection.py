"""What is in a recording or a corpus, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .corpus import load_datasets
from .readers import read_recordings
from .readers.sheet import Choices
from .recording import UNLABELLED, Floats, Recording, natural

BARS = "▁▂▃▄▅▆▇█"
SKETCH_WIDTH = 20
PLOT_WIDTH = 1500
PLOT_CHANNELS = 32


@dataclass(frozen=True)
class Channel:
    name: str
    mean: float
    deviation: float
    sketch: str  # of the first recording
    faults: str


@dataclass(frozen=True)
class Summary:
    name: str
    rate: float
    samples: int
    channels: list[Channel]
    groups: dict[str, list[str]]  # the subjects, sessions and repetitions
    trial_seconds: dict[str, list[float]]  # by label
    notes: list[str]


def inspect(
    path: Path | str, choices: Choices | None = None, plot: Path | None = None
) -> Iterator[Summary]:
    """Summarise a file, a pattern of files, or each data set of a corpus.

    `plot` shows the first recording.
    """
    path, choices = Path(path), choices or Choices()
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot} is not a picture's name. End it in .png, .svg or .pdf.")
    if path.suffix.lower() == ".toml" or (not path.exists() and set(str(path)) & set("*{")):
        sets = {d.name: (r for _, r in d.recordings()) for d in load_datasets(path, choices)}
    else:
        sets = {str(path): (r for r in read_recordings(path, choices))}
    for name, recordings in sets.items():
        summary, first = _summarise(name, recordings)
        if plot:
            _draw(first, name, plot)
            plot = None
        yield summary


def find_faults(signal: Floats) -> list[str]:
    """Say of each channel whether it is dead, clipped or sound ("")."""
    return [fault for _, _, fault in _examine(signal)]


def _examine(signal: Floats) -> list[tuple[float, float, str]]:
    """Each channel's mean, deviation and fault."""
    means, deviations, clipped = np.array([_measure(np.sort(samples)) for samples in signal.T]).T
    live = deviations[deviations > 0]
    dead = deviations <= (0.01 * np.median(live) if len(live) else 0)
    faults = np.select([dead, clipped > 0], ["dead", "clipped"], "")
    return list(zip(means.tolist(), deviations.tolist(), faults.tolist(), strict=True))


def _measure(ordered: Floats) -> tuple[float, float, bool]:
    """Healthy amplitudes thin out towards an extreme, and clipped ones pile up on it."""
    low, middle, high = ordered[[0, len(ordered) // 2, -1]].tolist()
    counts = np.diff(
        np.flatnonzero(ordered[1:] != ordered[:-1]), prepend=-1, append=len(ordered) - 1
    )
    # An envelope rests on its lowest value, which therefore counts only where it is far off.
    ends = [counts[::-1]] + [counts] * (middle - low > (high - middle) / 4)
    piled = any(c[0] > max(3 * int(c[1:4].max(initial=0)), len(ordered) / 2000, 4) for c in ends)
    centred = np.subtract(ordered, middle, dtype=float)
    offset = centred.mean()
    return middle + offset, max(centred @ centred / len(centred) - offset**2, 0) ** 0.5, piled


def _summarise(name: str, recordings: Iterable[Recording]) -> tuple[Summary, Recording]:
    first, count, samples = None, 0, 0
    moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    faults: dict[str, Counter[str]] = defaultdict(Counter)
    groups: dict[str, set[str]] = defaultdict(set)
    seconds: dict[str, list[float]] = defaultdict(list)
    notes: dict[str, None] = {}
    for recording in recordings:
        first, count, samples = first or recording, count + 1, samples + len(recording.signal)
        each = zip(recording.channels, _examine(recording.signal), strict=True)
        for channel, (mean, deviation, fault) in each:
            moments[channel] += np.multiply(
                len(recording.signal), (1, mean, mean**2 + deviation**2)
            )
            faults[channel][fault] += 1
        groups["subject"].add(recording.subject)
        groups["session"].add(recording.session)
        for trial in recording.trials:
            groups["repetition"].add(trial.repetition)
            label = "(unlabelled)" if trial.label == UNLABELLED else trial.label
            seconds[label].append((trial.stop - trial.start) / recording.rate)
        notes |= dict.fromkeys(recording.notes)
        if recording.rate != first.rate:
            notes[f"the rates differ: some recordings are at {recording.rate:g} Hz"] = None
    if first is None:
        raise InputError(f"{name} holds no recording. Export it again.")

    sketches = dict(zip(first.channels, map(_sketch, first.signal.T), strict=True))
    channels = [
        Channel(
            channel,
            total / n,
            max(squares / n - (total / n) ** 2, 0) ** 0.5,
            sketches.get(channel, ""),
            ", ".join(
                f + f" in {k} of {count}" * (count > 1) for f, k in faults[channel].items() if f
            ),
        )
        for channel, (n, total, squares) in moments.items()
    ]
    named = {kind: sorted(ids - {""}, key=natural) for kind, ids in groups.items() if ids - {""}}
    by_label = {label: seconds[label] for label in sorted(seconds, key=natural)}
    return Summary(name, first.rate, samples, channels, named, by_label, list(notes)), first


def _sketch(samples: Floats) -> str:
    parts = np.array_split(samples, min(SKETCH_WIDTH, len(samples)))
    levels = np.array([part.std(dtype=float) for part in parts])
    return "".join(BARS[round(level / (levels.max() or 1) * (len(BARS) - 1))] for level in levels)


def _draw(recording: Recording, title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names, signal = recording.channels[:PLOT_CHANNELS], recording.signal
    edges = np.unique(np.linspace(0, len(signal), PLOT_WIDTH, endpoint=False).astype(int))
    low, high = np.minimum.reduceat(signal, edges), np.maximum.reduceat(signal, edges)
    labels = sorted({trial.label for trial in recording.trials}, key=natural)
    with rc_context({"text.parse_math": False}), replacing(path) as scratch:
        figure = Figure(figsize=(12, 2.5 + 0.7 * len(names)), layout="constrained")
        top, *axes = figure.subplots(
            len(names) + 1, sharex=True, height_ratios=[3] + [1] * len(names)
        )
        spans = np.array([(trial.start, trial.stop) for trial in recording.trials]) / recording.rate
        top.hlines([labels.index(trial.label) for trial in recording.trials], *spans.T, lw=4)
        top.set_yticks(range(len(labels)), labels, fontsize="small")
        top.set_title(f"{title}: {len(names)} of {len(recording.channels)} channels")
        for n, (axis, name) in enumerate(zip(axes, names, strict=True)):
            axis.fill_between(edges / recording.rate, low[:, n], high[:, n], color="C0", lw=0.5)
            axis.set_ylabel(name, rotation=0, ha="right", va="center")
        axes[-1].set_xlabel("seconds")
        figure.savefig(scratch)
