"""Corpus files, conditioning, splits and windows."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from liteemg.common.conditioning import Filter
from liteemg.common.errors import InputError
from liteemg.trainer.cache import load_signals, source_shape
from liteemg.trainer.corpus import Dataset, Split, load_corpus
from liteemg.trainer.recording import Trial, number_repetitions
from liteemg.trainer.splits import labelled, split_trials
from liteemg.trainer.windows import Windows, fit_conditioning

LABELS = np.repeat([0, 1, 0, 2, 0, 1, 0, 2], 50)


def write_corpus(folder, settings="", files="s{subject}/day{session}.npz"):
    """Channel 1 holds the subject, 2 the session, 3 the repetition, 4 the label and 5 the time."""
    for subject in (1, 2):
        (folder / f"s0{subject}").mkdir(exist_ok=True)
        for session in (1, 2):
            columns = subject, session, np.repeat([1, 2], 200), LABELS, np.arange(400)
            emg = np.stack(np.broadcast_arrays(*columns), 1)
            np.savez(folder / f"s0{subject}/day{session}.npz", emg=emg, label=LABELS, rate=100)
    text = f'[datasets.arm]\nfiles = "{files}"\nchannels = "emg*"\nenvelope = true\nrest = 0\n'
    (folder / "corpus.toml").write_text(text + settings)
    return load_corpus(folder / "corpus.toml")[0]


def sides(dataset, split, length):
    signals = load_signals(dataset, 100.0)
    *trials, _ = split_trials(signals.trials, split)
    conditioning = fit_conditioning(signals, trials[0], (6, length))
    raw = conditioning.model_copy(update={"scale": (1.0,) * 5})
    return [Windows(signals, side, raw, {"0": 0, "1": 1, "2": 2}) for side in trials]


@pytest.mark.parametrize(("channel", "by"), list(enumerate(["subject", "session", "repetition"])))
@pytest.mark.parametrize("length", [20, 120, 500])
def test_no_window_holds_a_sample_of_the_other_side(tmp_path, channel, by, length):
    rng = np.random.default_rng(0)
    for group, side in enumerate(sides(write_corpus(tmp_path), Split(by=by), length), 1):
        for rows, ends in (
            side.tile(),
            side.draw(rng, 300, length),
            side.draw(rng, 300, length, True),
        ):
            x = side.cut(rows, ends)
            assert set(x[:, channel].flat) == {group}
            assert not x[:, 5].any()
        assert set(side.tile()[0]) == set(range(16))  # a short trial is not dropped


def test_a_window_has_the_label_of_its_trial_or_with_transitions_of_its_end(tmp_path):
    training, _ = sides(write_corpus(tmp_path), Split(by="subject"), 20)
    for transitions in (False, True):
        rows, ends = training.draw(np.random.default_rng(0), 3000, 20, transitions)
        labels = training.cut(rows, ends)[:, 3]
        assert (labels[:, -1] == training.targets[rows]).all()
        assert (labels[:, 0] != labels[:, -1]).any() == transitions
        np.testing.assert_allclose(np.bincount(training.targets[rows]) / 3000, 1 / 3, atol=0.03)


def test_the_band_turns_and_other_electrodes_stay(tmp_path):
    training, _ = sides(write_corpus(tmp_path, "ring = 4"), Split(), 20)
    x, turned = (training.cut(*training.tile(), turns=turns) for turns in (0, 1))
    np.testing.assert_array_equal(turned, x[:, [1, 2, 3, 0, 4, 5]])


def test_surplus_channels_are_thinned_evenly_or_chosen_by_variance(tmp_path):
    signals = load_signals(write_corpus(tmp_path), 100.0)
    training, *_ = split_trials(signals.trials, Split(by="subject"))
    assert fit_conditioning(signals, training, (3, 20)).channels == (0, 2, 4)
    assert fit_conditioning(signals, training, (2, 20), by_variance=True).channels == (3, 4)


def test_the_cache_follows_the_files(tmp_path):
    dataset = write_corpus(tmp_path)
    assert len(load_signals(dataset, 100.0).samples) == 1600
    np.savez(tmp_path / "s01/day1.npz", emg=np.ones((70, 5)), rate=100)
    assert len(load_signals(dataset, 100.0).samples) == 1270
    np.savez(tmp_path / "s02/day1.npz", emg=np.ones((70, 5)), rate=200)
    with pytest.raises(InputError, match=r"day1.npz has .* at 200 Hz"):
        load_signals(dataset, 100.0)


def test_a_cached_corpus_is_not_read_again_and_a_broken_off_cache_is(tmp_path, monkeypatch):
    dataset, recordings = write_corpus(tmp_path), Dataset.recordings

    def interrupted(self):
        yield next(recordings(self))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Dataset, "recordings", interrupted)
        load_signals(dataset, 100.0)
    for _ in range(2):
        assert (source_shape(dataset), len(load_signals(dataset, 100.0).samples)) == (
            (100, 5),
            1600,
        )
        monkeypatch.setattr(Dataset, "recordings", None)


def test_a_copied_file_cannot_be_on_both_sides(tmp_path):
    dataset = write_corpus(tmp_path)
    (tmp_path / "s02/day1.npz").write_bytes((tmp_path / "s01/day1.npz").read_bytes())
    with pytest.raises(InputError, match="very samples"):
        sides(dataset, Split(by="subject"), 20)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("rat = 100", "`rat`: there is no such setting"),
        ("rate = -1", "`rate`: input should be greater"),
        ("rate = ", "not a corpus in TOML"),
        ('classes = { 0 = "rest", 1 = "fist" }', "has the label '2'"),
        ("subjects = [9]", "no file matches"),
        ('subjects = [1, 9]\nexclude = ""', "no file is of subject 9"),
        ("split = { train = [1, 2], test = 2 }", "in both"),
        ("split = { test = 3 }", "no repetition 3"),
        ('split = { test = "1-2" }', "each need"),
        ('subjects = 1\nsplit = { by = "subject" }', "needs two subjects"),
    ],
)
def test_a_faulty_corpus_names_the_fault(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        dataset = write_corpus(tmp_path, settings)
        sides(dataset, dataset.split, 20)


def test_a_folder_is_neither_a_corpus_nor_a_recording(tmp_path):
    with pytest.raises(InputError, match="Describe the recordings in TOML"):
        load_corpus(tmp_path)
    with pytest.raises(InputError, match="s01 is a folder"):
        write_corpus(tmp_path, files="s01").first()


def test_a_newer_corpus_is_refused(tmp_path):
    (tmp_path / "corpus.toml").write_text("format = 2\n[something.new]\n")
    with pytest.raises(InputError, match="format 2"):
        load_corpus(tmp_path / "corpus.toml")


def test_a_fraction_of_labels_keeps_every_class_and_spreads_over_subjects():
    trials = pd.DataFrame(
        {"label": list("aaaaaaaabb--"), "subject": list("111122221212"), "start": 0}
    )
    for seed in range(5):
        kept = labelled(trials, 0.25, seed)
        assert list(kept.label) == ["a", "a", "b"]
        assert list(kept.subject[:2]) == ["1", "2"]


@pytest.mark.parametrize(("source", "rate"), [(1000, 2000), (2048, 2000), (1920, 250), (200, 200)])
def test_the_filter_is_causal_and_passes_only_emg(source, rate):
    design, time = Filter.design(source, rate, 20), np.arange(4 * source) / source
    raw = (np.sin(2 * np.pi * 70 * time) + 5 * np.sin(2 * np.pi * 2 * time) + 1000)[:, None]
    filtered = design.apply(raw)
    assert len(filtered) == 4 * rate
    np.testing.assert_array_equal(design.apply(raw[:source]), filtered[:rate])
    hertz, power = signal.periodogram(filtered[rate:, 0], rate, scaling="spectrum")
    assert hertz[power.argmax()] == pytest.approx(70)
    assert power.max() == pytest.approx(0.5, rel=0.02) and power.sum() - power.max() < 1e-4


def test_a_long_recording_is_filtered_alike_a_channel_at_a_time(monkeypatch):
    design, raw = Filter.design(1920, 250, 20), np.random.default_rng(0).normal(9, 1, (999, 3))
    together = design.apply(raw)
    monkeypatch.setattr("liteemg.common.conditioning.LARGEST_BLOCK", 100)
    np.testing.assert_array_equal(design.apply(raw), together)


def test_an_envelope_keeps_its_level():
    np.testing.assert_allclose(Filter.design(100, 200, 0).apply(np.full((99, 1), 3))[50:], 3, 1e-2)


@pytest.mark.parametrize(
    ("files", "name", "fields"),
    [
        (
            "{label}_{repetition}.csv",
            "wrist_flex_12.CSV",
            {"label": "wrist_flex", "repetition": "12"},
        ),
        ("{label}{repetition}.csv", "fist12.csv", {"label": "fist", "repetition": "12"}),
        ("{subject}_{label}.csv", "Zoë_open_hand.csv", {"subject": "zoë", "label": "open_hand"}),
        ("*{subject}.csv", "person11.csv", {"subject": "11"}),
        ("{subject}*.csv", "12_may.csv", {"subject": "12"}),
        ("s1*.csv", "s12.csv", {}),
        ("{label}_*_*.csv", "fist_may_2.csv", {"label": "fist"}),
        ("{subject}_*.csv", "ann_may_2.csv", {"subject": "ann"}),
    ],
)
def test_what_a_name_says(tmp_path, files, name, fields):
    (tmp_path / name).touch()
    assert Dataset(name="arm", folder=tmp_path, files=files).paths() == {tmp_path / name: fields}


def test_a_label_that_could_be_cut_short_is_refused(tmp_path):
    (tmp_path / "wrist_flex_1.csv").touch()
    with pytest.raises(InputError, match="could be 'wrist' or 'wrist_flex'"):
        Dataset(name="arm", folder=tmp_path, files="{label}_*.csv").paths()


@pytest.mark.parametrize(
    ("labels", "repetitions"),
    [("01020102", "11112222"), ("1020102", "1112222"), ("01010", "11222"), ("123123", "111222")],
)
def test_a_pause_by_any_name_joins_the_next_gesture(labels, repetitions):
    trials = [Trial(n, n + 1, label) for n, label in enumerate(labels)]
    assert "".join(t.repetition for t in number_repetitions(trials, "rest")) == repetitions
