"""The metrics, on predictors whose right score is known."""

import numpy as np
import pytest

from liteemg.trainer.baselines import fit_energy_threshold, fit_lda, hudgins
from liteemg.trainer.cache import load_signals
from liteemg.trainer.corpus import Dataset
from liteemg.trainer.evaluation import disturbed_accuracy, false_wakes, onset_delay, score
from liteemg.trainer.splits import select
from liteemg.trainer.windows import Windows, fit_conditioning


@pytest.fixture
def windows(tmp_path):
    """20 s of rest with two twitches, then 5 s each of gesture, rest and gesture, at 100 Hz."""
    labels = np.repeat([0, 0, 0, 0, 1, 0, 1], 500)
    level = labels + 0.0
    level[[600, 1200]] = 1
    np.savez(tmp_path / "arm.npz", emg=np.stack([level, level], 1), label=labels, rate=100)
    signals = load_signals(
        Dataset(name="arm", folder=tmp_path, files="*.npz", envelope=True), 100.0
    )
    trials = select(signals.trials, signals.trials.start >= 0)
    return Windows(signals, trials, fit_conditioning(signals, trials, (2, 100)), {"0": 0, "1": 1})


def test_the_delay_is_the_time_until_the_answer_holds(windows):
    def once_mostly_filled(x, _):
        return ((x[:, 0] > 0).mean(1) >= 0.7).astype(int)

    def flickering(x, _):
        return np.arange(len(x)) % 2

    assert onset_delay(once_mostly_filled, windows, 0) == {
        "onsets": 2,
        "reached": 2,
        "median_seconds": 0.7,
    }
    assert onset_delay(flickering, windows, 0)["reached"] == 0


def test_a_false_wake_counts_once_and_the_end_of_a_gesture_not_at_all(windows):
    wakes = false_wakes(lambda x, _: x.any((1, 2)).astype(int), windows)
    assert (wakes["wakes"], wakes["awake"]) == (2, 8 / (77 + 17))
    assert wakes["per_hour"] == pytest.approx(2 * 3600 / 23.5)
    stuck = false_wakes(lambda x, _: np.ones(len(x), int), windows)
    assert (stuck["wakes"], stuck["awake"]) == (1, 1)


def test_disturbances_reach_the_predictor(windows):
    accuracy = disturbed_accuracy(lambda x, _: (x > 0).all((1, 2)).astype(int), windows)
    assert accuracy["nothing"] == 1
    assert accuracy["one dead channel"] == pytest.approx(23 / 31)
    threshold = disturbed_accuracy(fit_energy_threshold(windows), windows)
    assert threshold["nothing"] == threshold["1% noise"] == 1 > threshold["motion artefact"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("per_user", [False, True])
def test_lda_learns_from_one_brief_trial_of_each_class(tmp_path, per_user):
    labels = np.repeat([0, 1], 500)
    rng = np.random.default_rng(0)
    for subject in range(1 + per_user):
        emg = rng.normal(size=(1000, 2)) * 10.0 ** np.eye(2)[labels]
        np.savez(tmp_path / f"{subject}.npz", emg=emg, label=labels, rate=1000)
    signals = load_signals(Dataset(name="arms", folder=tmp_path, files="{subject}.npz"), 1000.0)
    trials = select(signals.trials, signals.trials.start >= 0)
    brief = Windows(signals, trials, fit_conditioning(signals, trials, (2, 500)), {"0": 0, "1": 1})
    decisions = fit_lda(brief, True, per_user)(brief.cut(*brief.tile()), brief.subjects)
    assert decisions.tolist() == [0, 1] * (1 + per_user)


def test_scores():
    found = score(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 3)
    assert found["accuracy"] == 0.75
    assert found["macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert found["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]


def test_hudgins_features():
    features = hudgins(np.float32([[[1, -1, 2, 3, 1]]]), 5)
    np.testing.assert_allclose(features, [[[8 / 5, 8 / 4, 2 / 4, 2 / 3]]], rtol=1e-6)
