"""IMU to EMG: cycles from files with known answers, the metrics, and whole runs."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from matio import save_to_mat
from scipy.io import loadmat
from scipy.stats import pearsonr
from sklearn.metrics import r2_score
from typer.testing import CliRunner

from liteemg.cli import imu as commands
from liteemg.common.errors import InputError
from liteemg.trainer.evaluation import outputs
from liteemg.trainer.gait import runs
from liteemg.trainer.gait.cycles import load_cycles
from liteemg.trainer.gait.estimator import Recipe, fit_estimator, load_estimator
from liteemg.trainer.gait.scores import baselines, measure, score
from liteemg.trainer.gait.sources import INPUTS, MUSCLES, Columns, generate_cycles, read_cycles
from support.checking import check_model
from support.shared import shared_file

STRIKES = np.array([0.5, 1.5, 2.7, 3.6, 7.0, 8.1])  # the fourth stride holds a pause
SMALL = "--width", 32, "--batch", 8


def command(*arguments):
    result = CliRunner().invoke(commands.app, ["imu", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def walk(rate):
    """Times, the gait phase from 0 to 1, and raw EMG whose burst is at 30% of each cycle."""
    times = np.arange(9 * rate) / rate
    phase = np.interp(times, [0, *STRIKES, 9], [0.5, *range(1, 7), 6.5]).round(9) % 1
    return times, phase, 5 + np.exp(-(((phase - 0.3) / 0.1) ** 2)) * np.sin(2 * np.pi * 93 * times)


def assert_is_the_walk(cycles, count):
    assert cycles.imu.shape[:2] == (count, 100)
    assert np.abs(cycles.imu - np.sin(np.arange(100) / 50 * np.pi)[:, None]).max() < 0.05
    assert np.abs(cycles.emg.argmax(1) - 30).max() <= 1


def table(**markers):
    _, phase, emg = walk(1000)
    wave = np.sin(2 * np.pi * phase)
    return pd.DataFrame(
        {"Acc x": wave, "Gyro y": wave, "EMG soleus": emg, "strike": phase} | markers
    )


def test_the_camargo_layout(tmp_path):
    for subject, mode in ("AB06", "stair"), ("AB07", "ramp"):
        (slow, phase, _), (fast, _, emg) = walk(200), walk(1000)
        wave = np.where((slow > 2) & (slow < 2.1), np.nan, np.sin(2 * np.pi * phase))
        for sensor, columns in {
            "imu": {"Header": 12 + slow} | dict.fromkeys(INPUTS, wave),
            "emg": {"Header": 12 + fast, "rightexternaloblique": fast}
            | dict.fromkeys(MUSCLES, emg),
            "gcRight": {"Header": 12 + slow, "HeelStrike": 100 * phase},
        }.items():
            (folder := tmp_path / subject / "10_09_18" / mode / sensor).mkdir(parents=True)
            save_to_mat(str(folder / "trial.mat"), {"data": pd.DataFrame(columns)})
    cycles, notes = read_cycles(tmp_path)
    assert_is_the_walk(cycles, 6)
    assert list(zip(cycles.subjects, cycles.modes, strict=True))[2:4] == [
        ("ab06", "stair"),
        ("ab07", "ramp"),
    ]
    assert cycles.emg.shape[2] == 10 and "2 cycles have a gap" in notes[0] and "2.5 s" in notes[1]
    (folder / "trial.mat").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"gcRight.trial\.mat is damaged"):
        read_cycles(tmp_path)


@pytest.mark.parametrize("marker", ["phase", "contact", "count"])
def test_a_table_may_mark_its_cycles_in_three_ways(tmp_path, marker):
    times, phase, _ = walk(1000)
    strike = {
        "phase": phase,
        "contact": 5 * (phase < 0.5),
        "count": np.searchsorted(STRIKES, times),
    }
    table(strike=strike[marker]).to_csv(tmp_path / "ann.csv", sep=";", decimal=",", index=False)
    cycles, _ = read_cycles(tmp_path / "{subject}.csv", Columns(rate=1000))
    assert_is_the_walk(cycles, 4)
    assert set(cycles.subjects) == {"ann"}


def test_no_cycle_spans_two_people(tmp_path):
    both = pd.concat([table(subject="Ann", mode="ramp"), table(subject="Bo", mode="ramp")])
    both.to_csv(tmp_path / "walks.csv", index=False)
    command("cycles", tmp_path / "walks.csv", "--rate", 1000, "-o", tmp_path / "cycles.npz")
    cycles = load_cycles(tmp_path / "cycles.npz")
    assert_is_the_walk(cycles, 8)
    assert list(cycles.subjects) == ["ann"] * 4 + ["bo"] * 4 and set(cycles.modes) == {"ramp"}


@pytest.mark.parametrize(
    ("column", "rows", "name"),
    [
        ("subject", [2000], "Anne"),
        ("subject", [0], "Bo"),
        ("subject", [8999], "Bo"),
        ("subject", range(2000, 3500), "Anne"),
        ("mode", [2000], "stair"),
    ],
)
def test_a_mistyped_subject_or_mode_is_refused_with_its_line(tmp_path, column, rows, name):
    walks = table(subject="Ann", mode="ramp")
    walks.loc[rows, column] = name
    walks.to_csv(tmp_path / "walk.csv", index=False)
    with pytest.raises(InputError, match=f"line {rows[0] + 2}, column '{column}'.*mistyped"):
        read_cycles(tmp_path / "walk.csv", Columns(rate=1000))


def test_one_person_has_one_spelling(tmp_path):
    for subject in "AB06", "ab 6":
        table().to_csv(tmp_path / f"{subject}.csv", index=False)
    with pytest.raises(InputError, match="seem to be one"):
        read_cycles(tmp_path / "{subject}.csv", Columns(rate=1000))


def test_a_change_of_mode_cuts_a_walk_with_a_note_and_another_label_does_not(tmp_path):
    marks = np.where(np.arange(9000) < 2000, "ramp", "stair")
    for column, count in ("label", 4), ("mode", 3):
        table(subject="Ann", **{column: marks}).to_csv(tmp_path / "walk.csv", index=False)
        cycles, notes = read_cycles(tmp_path / "walk.csv", Columns(rate=1000))
        assert_is_the_walk(cycles, count)
        assert any("mode changes" in note for note in notes) == (column == "mode")


@pytest.mark.parametrize(
    ("changes", "columns", "message"),
    [
        ({"EMG soleus": 3.0}, {}, "flat emg soleus"),
        ({"strike": 0}, {}, "no two heel strikes"),
        ({}, {"rate": None}, "rate is not stated"),
        ({}, {"emg": "2-3"}, "both IMU and EMG"),
        ({}, {"strike": "heel"}, "no column 'heel'"),
    ],
)
def test_a_table_that_gives_no_cycles_says_why(tmp_path, changes, columns, message):
    table(**changes).to_csv(tmp_path / "walk.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_cycles(tmp_path / "walk.csv", Columns(**{"rate": 1000} | columns))


def test_the_file_of_cycles_replaces_no_recording_and_knows_its_format(tmp_path):
    cycles, path = generate_cycles(1, 2), tmp_path / "walk.npz"
    np.savez(path, emg=np.ones(9))
    with pytest.raises(InputError, match="Name a new file"):
        cycles.save(path)
    np.savez(path, format=2, **vars(cycles))
    with pytest.raises(InputError, match="format 2"):
        load_cycles(path)


def test_metrics_against_other_libraries():
    truth, estimate = np.random.default_rng(0).random((2, 1, 100, 1))
    truth[0, 20], estimate[0, 55] = 2, 1.5
    a, b = truth.ravel(), estimate.ravel()
    expected = {
        "nrmse": np.linalg.norm(a - b) / 10 / (2 - a.min()),
        "r": pearsonr(a, b).statistic,
        "r2": r2_score(a, b),
        "peak_timing": 0.35,
        "peak_amplitude": 0.25,
    }
    assert {k: v.item() for k, v in measure(truth, estimate).items()} == pytest.approx(expected)


def test_the_real_excerpt_gives_cycles_that_ridge_regression_fits(tmp_path):
    emg = loadmat(shared_file("data/camargo_cycles/testEmgArr.mat"))["emg_arr"].T
    imu = loadmat(shared_file("data/camargo_cycles/testImuArr.mat"))["imu_arr"]
    np.savez(tmp_path / "walk.npz", imu=imu, emg=emg, strike=imu[:, 10] > -1.5, rate=200)
    cycles, _ = read_cycles(tmp_path / "walk.npz", Columns(imu="imu*", envelope=True))
    assert len(cycles) == 51
    assert score(cycles[38:], baselines(cycles[:38], cycles[38:])["ridge"])["all"]["r"] > 0.6


@pytest.mark.parametrize("model", ["geglu", "transformer", "lstm", "cnn-lstm"])
def test_training_stops_early_and_keeps_the_best_epoch(model):
    """The two cycles are opposites, so learning one soon harms the other."""
    one = generate_cycles(1, 2)[[0, 0]]
    pool = replace(one, emg=one.emg * np.float32([1, -1])[:, None, None])
    estimator, losses = fit_estimator(
        pool, Recipe(model=model, width=32, patience=3), lambda *_: None
    )
    assert len(losses) == np.argmin(losses) + 1 + 3
    errors = np.square(estimator.estimate(pool) - pool.emg).mean((1, 2))
    assert np.isclose(errors, min(losses)).any()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gait")
    command("generate", "-o", folder / "cycles.npz", "--subjects", 3, "--cycles", 40)
    command("train", folder / "cycles.npz", "-o", folder / "run", *SMALL, "--epochs", 20)
    return folder / "run"


def test_a_run_learns_compiles_and_scores_outputs(run, tmp_path):
    scores = json.loads((run / "metrics.json").read_text())["scores"]["geglu"]
    assert scores["all"]["r"] > 0.6 and (len(scores["muscles"]), len(scores["modes"])) == (10, 4)
    x = np.load(run / "test.npz")["x"]
    check_model(onnx.load(run / "model.onnx"), tmp_path, [x[:, None]], min_sqnr_db=20)
    np.save(tmp_path / "y.npy", outputs(load_estimator(run).model, x[:7]).reshape(7, -1) / 2)
    target, exact = (
        s["all"] for s in runs.score_outputs(run, tmp_path / "y.npy")["scores"].values()
    )
    assert target["r"] == pytest.approx(exact["r"]) and target["r2"] < exact["r2"]


def test_adaptation_takes_forty_small_steps_with_every_weight(run, tmp_path):
    source = run.parent / "cycles.npz"
    scores = runs.adapt(run, source, tmp_path, subject="generated3")["scores"]
    assert scores["adapted"]["all"]["r"] > scores["unadapted"]["all"]["r"]
    models = (load_estimator(folder).model.parameters() for folder in (run, tmp_path))
    moves = [(a - b).abs().max().item() for a, b in zip(*models, strict=True)]
    assert min(moves) > 0 and max(moves) == pytest.approx(40 * 5e-5, rel=0.2)
    with pytest.raises(InputError, match="learnt from 30 of the test cycles"):
        runs.adapt(run, source, tmp_path / "seen", subject="generated1")


def test_a_study_keeps_the_held_out_subject_out_and_resumes(tmp_path, monkeypatch):
    bases = []

    def watched(*arguments):
        bases.append(result := fit_estimator(*arguments))
        return result

    monkeypatch.setattr(runs, "fit_estimator", watched)
    monkeypatch.setattr(runs, "draw_envelopes", lambda *_: None)
    cycles, recipe = generate_cycles(2, 10), Recipe(width=32, epochs=2)
    other = cycles[np.arange(20)]
    other.imu[:10], other.emg[:10] = 50 - other.imu[:10], 1 - other.emg[:10]
    for name, each in {"a": cycles, "b": other}.items():
        each.save(tmp_path / f"{name}.npz")
        runs.study(tmp_path / f"{name}.npz", tmp_path / name, recipe, "generated1", [0.1])
    (first, first_losses), (second, second_losses) = bases
    assert (first.description, first_losses) == (second.description, second_losses)
    assert all(map(torch.equal, first.model.parameters(), second.model.parameters(), strict=True))

    metrics = runs.study(tmp_path / "b.npz", tmp_path / "b", recipe, shares=[0.1])
    assert len(bases) == 3 and bases[2][0].description != first.description
    each = [fold["scores"]["adapted on 10%"]["all"]["r"] for fold in metrics["folds"].values()]
    assert metrics["scores"]["adapted on 10%"]["all"]["r"] == pytest.approx(sum(each) / 2)
