"""What a network has to beat: Hudgins features with LDA, and an energy threshold."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from .recording import Floats, Integers
from .windows import Windows, evenly

# Windows, and the subject of each, to classes.
type Predictor = Callable[[Floats, NDArray[np.str_]], Integers]

FRAME_SECONDS = 0.2
MOST_FRAMES = 200_000
MISS_COST = 3.0  # of a gesture taken for rest, against the reverse


def hudgins(x: Floats, frame: int, log: bool = False) -> Floats:
    """[windows, channels, samples] to [windows, half-overlapping frames, features].

    The features are mean absolute value, waveform length, zero crossings and slope sign changes.
    """
    frames = np.lib.stride_tricks.sliding_window_view(x, frame, axis=2)[:, :, :: max(frame // 2, 1)]
    slopes = np.diff(frames)
    amplitudes = [np.abs(frames).mean(-1), np.abs(slopes).mean(-1)]
    crossings = [(v[..., 1:] * v[..., :-1] < 0).mean(-1, np.float32) for v in (frames, slopes)]
    features = [np.log(a + 1e-6) for a in amplitudes] if log else amplitudes
    return np.concatenate(features + crossings, axis=1).transpose(0, 2, 1)


def fit_lda(training: Windows, log: bool, per_user: bool) -> Predictor:
    """Equal priors, on frames of 200 ms. A window is decided by the vote of its frames."""
    frame = min(round(FRAME_SECONDS * training.rate), training.length)
    live = len(training.conditioning.channels)
    users = training.subjects if per_user else np.full(len(training.subjects), "")
    rows, ends = _frames_to_fit(training, frame, users)
    batches = training.batches(rows, ends, frame)
    features = np.concatenate([hudgins(x[:, :live], frame, log)[:, 0] for _, x in batches])
    targets, owners = training.targets[rows], users[rows]
    models = {}
    for owner in np.unique(owners):
        own = owners == owner
        count = len(np.unique(targets[own]))
        model = LinearDiscriminantAnalysis("lsqr", 1e-6, priors=np.full(count, 1 / count))
        models[owner] = model.fit(features[own], targets[own])

    def predict(x: Floats, subjects: NDArray[np.str_]) -> Integers:
        owners = subjects if per_user else np.full(len(x), "")
        decisions = np.empty(len(x), np.int64)
        for owner in np.unique(owners):
            frames = hudgins(x[owners == owner, :live], frame, log)
            votes = models[owner].predict(frames.reshape(-1, 4 * live)).reshape(len(frames), -1)
            decisions[owners == owner] = [np.bincount(row).argmax() for row in votes]
        return decisions

    return predict


def _frames_to_fit(
    training: Windows, frame: int, owners: NDArray[np.str_]
) -> tuple[Integers, Integers]:
    """One frame shows no spread, so a class with no more also gets its trial's first and last."""
    rows, ends = evenly(training.tile(frame), MOST_FRAMES)
    kinds = training.trials.groupby([owners, training.targets]).ngroup().to_numpy()[rows]
    lone = rows[np.bincount(kinds)[kinds] == 1]
    first = np.minimum(training.start[lone] + frame, training.stop[lone])
    return np.concatenate([rows, lone, lone]), np.concatenate([ends, first, training.stop[lone]])


def fit_energy_threshold(training: Windows) -> Predictor:
    """The threshold on a window's mean square that costs least on the training split."""

    def energy(x: Floats) -> Floats:
        power: Floats = np.square(x).mean((1, 2))
        return power

    rows, ends = training.tile()
    energies = np.concatenate([energy(x) for _, x in training.batches(rows, ends)])
    order = np.argsort(energies)
    moving = training.targets[rows][order] == 1
    cost = MISS_COST * np.cumsum(moving) / moving.sum() - np.cumsum(~moving) / (~moving).sum()
    threshold = energies[order][cost.argmin() :][:2].mean()
    return lambda x, _: (energy(x) > threshold).astype(np.int64)
