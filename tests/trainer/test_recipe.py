"""What the default recipe adds, on signals whose statistics are known."""

import numpy as np
import pytest
import torch

from liteemg.trainer.corpus import Dataset
from liteemg.trainer.disturbances import DRIFTING_ARM, tense_muscle
from liteemg.trainer.known_arms import LEVEL_DRIFT, drift_modes
from liteemg.trainer.models.liteemg_fm import Spectrogram
from liteemg.trainer.objectives import Sampler, Waking
from liteemg.trainer.run import Architecture
from liteemg.trainer.settings import Settings
from liteemg.trainer.training import prepare

ARCHITECTURE = Architecture.plan(Settings(window=1), 1000, 8)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Channel 0 tells the gesture. Subject n's channel n strays by 5 dB from trial to trial."""
    folder, rng = tmp_path_factory.mktemp("arms"), np.random.default_rng(0)
    labels = np.tile([0, 1], 8)
    for subject in (1, 2):
        decibels = np.zeros((16, 8))
        decibels[:, 0], decibels[:, subject] = 20 * labels, np.tile([5, 5, -5, -5], 4)
        emg = rng.normal(size=(48000, 8)) * np.repeat(10 ** (decibels / 20), 3000, axis=0)
        np.savez(folder / f"{subject}.npz", emg=emg, label=np.repeat(labels, 3000), rate=1000)
    dataset = Dataset(name="arms", folder=folder, files="{subject}.npz")
    return prepare(dataset, ARCHITECTURE, Settings(test="7-8")).training


def test_drift_is_each_subjects_own_and_leaves_out_what_tells_gestures_apart(training):
    modes = drift_modes(Spectrogram(ARCHITECTURE.framing), training)
    decibels = 10 * modes.mean(3).norm(dim=1) / LEVEL_DRIFT
    np.testing.assert_allclose(decibels, 5 * np.eye(8)[1:3], atol=0.7)


def test_a_wearing_names_the_subject_and_the_slip(training):
    sampler = Sampler([training], crop=0, crop_steps=0, augment=DRIFTING_ARM, transitions=False)
    x, targets, wearings = sampler.labelled(np.random.default_rng(0), 0, 600)
    assert set(wearings) == set(range(6))
    # Channel 0 is far the loudest in a gesture, so wherever it slips to is over-amplified.
    calm = (np.arange(600) >= 450) & (targets == 1) & x.any(2).all(1)
    loudest, slips = x[calm].std(2).argmax(1), wearings[calm] % 3
    assert set(loudest[slips == 1]) == {7} and set(loudest[slips == 2]) == {1}


def test_a_tense_muscle_raises_only_neighbours_around_the_band():
    x = np.ones((200, 8, 1), np.float32)
    tense_muscle(x, np.random.default_rng(0), 15)
    decibels = 20 * np.log10(x[..., 0])
    peaks = decibels.argmax(1)
    assert set(peaks) == set(range(8)) and decibels.min() >= 0 and 13 < decibels.max() <= 15
    assert decibels[np.arange(200), peaks - 3].max() < 0.1


def test_the_gate_weighs_a_miss_thrice_and_lets_a_hopeless_label_go():
    def pull(margin, target):
        logits = torch.tensor([[0.0, margin]], requires_grad=True)
        Waking(torch.nn.Identity(), True)(logits, torch.tensor([target]), None).backward()
        return abs(logits.grad[0, 1].item())

    assert pull(0, 1) == pytest.approx(3 * pull(0, 0))
    assert pull(-10, 1) < 0.01 * pull(0, 1)
