"""Score a classifier on the test split: beside its baselines, disturbed, and over time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import confusion_matrix, f1_score

from liteemg.common.conditioning import Metadata

from .baselines import Predictor, fit_energy_threshold, fit_lda
from .disturbances import add_hum, add_motion, add_noise, change_gain, kill_channel
from .recording import Floats, Integers
from .windows import Windows, evenly, slide

type Disturbance = Callable[[Floats, np.random.Generator], None]

MOST_DISTURBED_WINDOWS = 2000
MOST_ONSETS = 200
LONGEST_DELAY_SECONDS = 4.0
STEADY_SECONDS = 0.5
WAKE_HOP_SECONDS = 0.25
MOTION_LEVEL = 5.0


def outputs(model: torch.nn.Module, x: Floats) -> Floats:
    device = next(model.parameters()).device
    with torch.no_grad():
        result: Floats = model.eval()(torch.from_numpy(x).to(device)).cpu().numpy()
    return result


def evaluate(
    model: torch.nn.Module, metadata: Metadata, training: Windows, test: Windows
) -> dict[str, Any]:
    """Return the part of metrics.json that describes a classifier."""
    network: Predictor = lambda x, _: outputs(model, x).argmax(1)  # noqa: E731
    predictors = {"network": network, **_baselines(metadata, training, test)}
    rows, ends = test.tile()
    truth, count = test.targets[rows], len(metadata.classes)
    metrics: dict[str, Any] = {
        "classes": metadata.classes,
        "test_windows": len(rows),
        "scores": {
            name: score(truth, decide(predictor, test, rows, ends), count)
            for name, predictor in predictors.items()
        },
        "disturbed": disturbed_accuracy(network, test),
    }
    if metadata.rest is not None and (delay := onset_delay(network, test, metadata.rest)):
        metrics["delay"] = delay
    if metadata.task == "gate":
        metrics["wakes"] = {
            name: {"clean": false_wakes(p, test), "motion": false_wakes(p, test, MOTION_LEVEL)}
            for name, p in predictors.items()
            if name in ("network", "energy threshold")
        }
    return metrics


def _baselines(metadata: Metadata, training: Windows, test: Windows) -> dict[str, Predictor]:
    classes_of = training.trials.assign(target=training.targets).groupby("subject").target.nunique()
    known = (
        len(classes_of) > 1 and classes_of.min() > 1 and set(test.subjects) <= set(classes_of.index)
    )
    baselines = {
        "LDA" + " per user" * per_user + ", log amplitudes" * log: fit_lda(training, log, per_user)
        for per_user in ([False, True] if known else [False])
        for log in (False, True)
    }
    if metadata.task == "gate":
        baselines["energy threshold"] = fit_energy_threshold(training)
    return baselines


def decide(
    predictor: Predictor,
    windows: Windows,
    rows: Integers,
    ends: Integers,
    disturb: Disturbance | None = None,
    turns: int = 0,
) -> Integers:
    rng = np.random.default_rng(0)
    decisions = []
    for batch_rows, x in windows.batches(rows, ends, turns=turns):
        if disturb:
            disturb(x[:, : len(windows.conditioning.channels)], rng)
        decisions.append(predictor(x, windows.subjects[batch_rows]))
    return np.concatenate(decisions)


def score(truth: Integers, decisions: Integers, classes: int) -> dict[str, Any]:
    """Row i of the confusion matrix counts the decisions for windows of class i."""
    return {
        "accuracy": float((truth == decisions).mean()),
        "macro_f1": float(f1_score(truth, decisions, labels=np.unique(truth), average="macro")),
        "confusion": confusion_matrix(truth, decisions, labels=range(classes)).tolist(),
    }


def disturbed_accuracy(predictor: Predictor, test: Windows) -> dict[str, float]:
    rows, ends = evenly(test.tile(), MOST_DISTURBED_WINDOWS)

    def accuracy(disturb: Disturbance | None = None, turns: int = 0) -> float:
        decisions = decide(predictor, test, rows, ends, disturb, turns)
        return float((decisions == test.targets[rows]).mean())

    design = test.conditioning.filter
    disturbances: dict[str, Disturbance | None] = {
        "nothing": None,
        "1% noise": partial(add_noise, level=0.01),
        "10% noise": partial(add_noise, level=0.1),
        "one dead channel": kill_channel,
        "gains within 3 dB": partial(change_gain, decibels=3),
        "20% mains hum": partial(add_hum, level=0.2, rate=design.rate),
        "motion artefact": partial(add_motion, level=MOTION_LEVEL, design=design),
    }
    results = {name: accuracy(disturb) for name, disturb in disturbances.items()}
    if test.ring:
        results["band turned by one electrode"] = (accuracy(turns=1) + accuracy(turns=-1)) / 2
    return results


def onset_delay(predictor: Predictor, test: Windows, rest: int) -> dict[str, Any] | None:
    """The time from a gesture's label, after rest, until the answer is right and stays so."""
    hop = max(round(np.clip(test.length / test.rate / 10, 0.05, 0.1) * test.rate), 1)
    steady = round(STEADY_SECONDS * test.rate / hop) + 1
    after_rest = np.roll((test.targets == rest), 1) & (np.roll(test.stop, 1) == test.start)
    has_history = test.start - test.length >= test.earliest
    has_time = test.stop - test.start >= steady * hop
    (onsets,) = np.nonzero(after_rest & has_history & has_time & (test.targets != rest))
    delays = []
    for row, start in zip(*evenly((onsets, test.start[onsets]), MOST_ONSETS), strict=True):
        last = min(test.stop[row], start + round(LONGEST_DELAY_SECONDS * test.rate))
        ends = np.arange(start + hop, last + 1, hop)
        right = decide(predictor, test, np.full(len(ends), row), ends) == test.targets[row]
        held = np.lib.stride_tricks.sliding_window_view(right, steady).all(1)
        delays.append((ends[held.argmax()] - start) / test.rate if held.any() else None)
    reached = [delay for delay in delays if delay is not None]
    if not delays:
        return None
    median = float(np.median(reached)) if reached else None
    return {"onsets": len(delays), "reached": len(reached), "median_seconds": median}


def false_wakes(predictor: Predictor, test: Windows, motion: float = 0) -> dict[str, Any] | None:
    """Slide over each rest, and count the times that the gate opens on nothing but rest."""
    rng, design, length = np.random.default_rng(0), test.conditioning.filter, test.length
    hop = round(WAKE_HOP_SECONDS * test.rate)
    wakes = awake = total = 0
    for row in np.flatnonzero((test.targets == 0) & (test.stop - test.start >= length)):
        samples = test.stop[row] - test.start[row]
        stream = test.cut(np.array([row]), test.stop[[row]], samples)
        for first in range(0, samples, length):
            add_motion(stream[..., first : first + length], rng, motion, design)
        opened = np.concatenate(
            [predictor(x, test.subjects[[row] * len(x)]) for x in slide(stream[0], length, hop)]
        )
        # A gate that is still open from the gesture before has not woken again.
        before = opened[0] if test.start[row] > test.earliest[row] else 0
        wakes += int((np.diff(opened, prepend=before) > 0).sum())
        awake, total = awake + int(opened.sum()), total + len(opened)
    if not total:
        return None
    hours = total * hop / test.rate / 3600
    return {"wakes": wakes, "hours": hours, "per_hour": wakes / hours, "awake": awake / total}
