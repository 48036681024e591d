"""Whole runs, on generated EMG."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy import signal
from typer.testing import CliRunner

from liteemg.cli import data
from liteemg.cli import train as train_commands
from liteemg.codegen.deploy import deploy_model
from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Mode, Setup
from liteemg.common.errors import InputError
from liteemg.hil.verify_scenario import verify_scenario
from liteemg.trainer import training
from liteemg.trainer.corpus import Dataset
from liteemg.trainer.generate import CLASSES, generate_corpus, generate_emg
from liteemg.trainer.prediction import predict
from liteemg.trainer.reference import load_reference
from liteemg.trainer.run import Architecture, load_run
from liteemg.trainer.settings import Settings
from liteemg.trainer.training import prepare, train
from support.weights import same

QUICK = {"window": 1.0, "depth": 1, "batch": 32}


def command(module, *arguments):
    result = CliRunner().invoke(module.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    options = "--window", 1, "--depth", 1, "--steps", 80, "--model-rate", 250
    (folder / "printed").write_text(
        command(train_commands, "train", corpus, "-o", folder, *options)
    )
    return folder


def test_a_run_learns_and_its_files_agree_with_its_metrics(run):
    metrics, test = json.loads((run / "metrics.json").read_text()), np.load(run / "test.npz")
    session = onnxruntime.InferenceSession(run / "model.onnx")
    logits = np.concatenate([session.run(None, {"window": x[None]})[0] for x in test["x"]])
    assert (logits.argmax(1) == test["y"]).mean() == metrics["scores"]["network"]["accuracy"] > 0.85
    np.testing.assert_allclose(load_reference(run)(test["x"]), logits, atol=1e-3)
    assert metrics["scores"]["LDA per user"]["accuracy"] > 0.85
    assert np.load(run / "calibration.npz")["x"].shape == (200, *test["x"].shape[1:])
    for shown in ("LDA per user", "5 fist", "one dead channel", "steady right answer"):
        assert shown in (run / "printed").read_text()


def test_each_path_of_a_run_can_name_the_gesture_alone(run):
    model, test = load_run(run).model, np.load(run / "test.npz")
    x = torch.from_numpy(test["x"])
    first = model.head(model.encoder(x))
    for logits in first, 2 * model(x) - first:
        assert (logits.argmax(1).numpy() == test["y"]).mean() > 0.8


def test_a_run_is_cut_after_both_tokenizers_and_an_edge_build_holds_them_too(run, tmp_path):
    for scenario in Mode.SPLIT, Mode.EDGE:
        folder = tmp_path / scenario.name
        setup, options = Setup(scenario), Options(hop=load_run(run).architecture.framing.hop * 16)
        built = deploy_model(run / "model.onnx", folder, run / "calibration.npz", options, setup)
        assert (built.tokens.steps, len(built.tokens.positions)) == (2, 2 * 2 * 128)
        assert verify_scenario(folder, run / "test.npz", "host", count=2).passed


def test_the_metadata_alone_is_enough_to_condition_a_stream(run, tmp_path):
    """This follows docs/training.md, and shares no code with the trainer."""
    (entry,) = onnx.load(run / "model.onnx").metadata_props
    metadata = json.loads(entry.value)
    assert (entry.key, metadata["format"], metadata["classes"]) == ("liteemg", 1, list(CLASSES))
    conditioning, design = metadata["conditioning"], metadata["conditioning"]["filter"]
    emg, labels = generate_emg(0, repetitions=3, channels=8, rate=200)
    stuffed = np.zeros((len(emg) * design["up"], 8))
    stuffed[:: design["up"]] = (emg - emg[0].astype(float))[:, conditioning["channels"]]
    resampled = signal.lfilter(design["taps"], 1, stuffed, axis=0)[:: design["down"]]
    filtered = signal.sosfilt(design["sections"], resampled, axis=0)
    stream = ((filtered - conditioning["mean"]) * conditioning["scale"]).T.astype(np.float32)

    np.savez(tmp_path / "arm.npz", emg=emg, rate=200)
    out = tmp_path / "decisions.json"
    assert "fist" in command(train_commands, "predict", run, tmp_path / "arm.npz", "--json", out)
    (found,) = json.loads(out.read_text())["recordings"]
    ends = np.round(np.array(found["seconds"]) * design["rate"]).astype(int)
    x = np.stack([stream[:, end - conditioning["window"][1] : end] for end in ends[::20]])
    expected = torch.from_numpy(load_reference(run)(x)).softmax(1)
    np.testing.assert_allclose(found["probabilities"][::20], expected, atol=1e-3)
    truth = np.array(CLASSES)[labels[ends * 200 // 250 - 1]]
    assert (truth == found["decisions"]).mean() > 0.65


def test_predict_says_what_does_not_fit(run, tmp_path):
    emg = generate_emg(repetitions=1, channels=8, rate=400)[0] * 1e-6
    emg[:, 2] = 0
    np.savez(path := tmp_path / "arm.npz", emg=emg, rate=400)
    notes = " ".join(predict(run, path, hop=4)[0].notes)
    assert "emg 3 is dead" in notes and "at 200 Hz" in notes and "is the unit the same" in notes
    for part, message in (emg[:, :5], "has 5 channels"), (emg[:99], "shorter than"):
        np.savez(path, emg=part, rate=400)
        with pytest.raises(InputError, match=message):
            predict(run, path)


def test_predict_refuses_an_endless_hop_and_spares_the_runs_own_files(corpus, run):
    recording = corpus.parent / "generated1.npz"
    with pytest.raises(InputError, match="hop of inf"):
        predict(run, recording, hop=np.inf)
    with pytest.raises(InputError, match="Name a new file"):
        predict(run, recording, json=run / "metrics.json")


@pytest.mark.parametrize("model", ["small", "gate"])
def test_nothing_of_the_test_split_reaches_the_model(tmp_path, model):
    """The weights, the conditioning and the calibration windows survive any change to it."""
    corpus = generate_corpus(tmp_path, subjects=2, repetitions=1, channels=8, rate=200)
    settings = Settings(model=model, by="subject", steps=4, batch=8, window=1)
    train(corpus, tmp_path / "a", settings)
    emg, labels = generate_emg(9, repetitions=1, channels=8, rate=200)
    np.savez(
        tmp_path / "generated2.npz", emg=emg * 3.0 ** np.arange(8), label=labels[::-1], rate=200
    )
    train(corpus, tmp_path / "b", settings)
    a, b = load_run(tmp_path / "a"), load_run(tmp_path / "b")
    assert same(a.model, b.model) and a.metadata == b.metadata
    assert not a.architecture.shortcut  # which is for known arms
    for name, equal in ("calibration.npz", True), ("test.npz", False):
        assert np.array_equal(*(np.load(tmp_path / r / name)["x"] for r in "ab")) == equal


def test_the_gate(corpus, tmp_path):
    metrics = train(corpus, tmp_path, Settings(model="gate", steps=40, batch=16))
    assert (metrics["window"], metrics["rate"]) == ((6, 750), 250)
    assert metrics["scores"]["network"]["confusion"][1] == [0, 10]
    assert metrics["scores"]["network"]["accuracy"] >= 0.9
    threshold = metrics["wakes"]["energy threshold"]
    assert threshold["clean"]["hours"] == pytest.approx(10 * 5 * 62 / 250 / 3600)


def test_pretraining_on_a_mixed_corpus_then_each_way_to_adapt(corpus, tmp_path):
    shutil.copytree(corpus.parent, tmp_path, dirs_exist_ok=True)
    np.savez(
        tmp_path / "legs.npz",
        emg=generate_emg(5, 1, 10, 250)[0],
        repetition=np.repeat([1, 2], 5000),
        rate=250,
    )
    mixed = tmp_path / "corpus.toml"
    mixed.write_text(corpus.read_text() + '[datasets.legs]\nfiles = "legs.npz"\n')
    start = tmp_path / "pretrained"
    errors = train(mixed, start, Settings(pretrain=True, steps=120, learning_rate=0.02, **QUICK))[
        "pretraining"
    ]
    assert set(errors) == {"generated", "legs"}
    assert errors["generated"]["masked_mse"] < errors["generated"]["mean_spectrum_mse"]

    for adapt in ("full", "probe", "prototype"):
        settings = Settings(start=start, adapt=adapt, dataset="generated", steps=30, batch=32)
        metrics = train(mixed, tmp_path / adapt, settings)
        assert metrics["scores"]["network"]["accuracy"] > 0.6
        frozen = same(load_run(start).model.encoder, load_run(tmp_path / adapt).model.encoder)
        assert frozen == (adapt != "full")
        assert load_run(tmp_path / adapt).architecture.shortcut != frozen
    assert not np.load(tmp_path / "full/test.npz")["x"][:, 8:].any()


def test_prototypes_leave_out_the_shortcut_of_the_run_that_they_start_from(
    corpus, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(training, "export_run", lambda *_: 0)
    train(corpus, tmp_path, Settings(start=run, adapt="prototype"))
    assert load_run(run).model.shortcut and not load_run(tmp_path).model.shortcut


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": 1}, "was trained on 20 of the test trials"),
        ({"preset": "control"}, "another window"),
        ({"dataset": "legs"}, "corpus has generated"),
    ],
)
def test_what_cannot_start_from_a_run(corpus, run, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(corpus, tmp_path, Settings(start=run, **settings))


def test_another_runs_folder_is_left_alone(corpus, run):
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(InputError, match=r"another run .*steps"):
        train(corpus, run, Settings(window=1, depth=1, steps=81, rate=250))
    assert before == {path: path.read_bytes() for path in run.iterdir()}


def test_an_overwritten_run_stays_whole_until_the_new_one_is(corpus, run, tmp_path):
    def kill(activity, *_):
        if activity == "evaluating":
            raise KeyboardInterrupt

    folder, done = shutil.copytree(run, tmp_path / "run"), []
    settings = Settings(pretrain=True, steps=2, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        train(corpus, folder, settings, overwrite=True, progress=kill)
    assert all(path.read_bytes() == (folder / path.name).read_bytes() for path in run.iterdir())
    train(corpus, folder, settings, overwrite=True, progress=lambda _, step, __: done.append(step))
    assert not any(done) and load_run(folder).metadata is None  # it resumed after the last step
    kept = {"printed", "run.json", "metrics.json", "model.safetensors", "checkpoint.safetensors"}
    assert {path.name for path in folder.iterdir()} == kept


def test_a_recording_named_like_a_result_is_never_overwritten(corpus, tmp_path):
    (tmp_path / "test.npz").write_text("mine")
    with pytest.raises(InputError, match=r"test\.npz is not from a run"):
        train(corpus, tmp_path, Settings(steps=1), overwrite=True)
    assert (tmp_path / "test.npz").read_text() == "mine"


def test_a_class_that_is_not_tested_is_named(tmp_path):
    emg = np.random.default_rng(0).normal(size=(1000, 2))
    np.savez(tmp_path / "arm.npz", emg=emg, label=np.repeat(list("abcab"), 200), rate=200)
    dataset, settings = Dataset(name="arm", folder=tmp_path, files="arm.npz"), Settings(window=0.5)
    data = prepare(dataset, Architecture.plan(settings, 200, 2), settings)
    assert data.notes == ["arm: in no test trial, and so not scored: c"]


def test_generated_data_says_so_and_replaces_no_real_corpus(tmp_path):
    assert "generated, not recorded" in command(
        data, "data", "generate", "-o", tmp_path, "--rate", 200
    )
    assert "10 channels at 200 Hz" in command(data, "data", "inspect", tmp_path / "generated1.npz")
    (tmp_path / "corpus.toml").write_text("mine")
    with pytest.raises(InputError, match="was not generated"):
        generate_corpus(tmp_path)


def test_reading_needs_no_pytorch():
    code = "import sys, liteemg.trainer.inspection; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("package", "arguments"),
    [("h5py", ["MP101.hdf5"]), ("matplotlib", ["a.npy", "--plot", "a.png"])],
)
def test_a_package_that_loads_late_is_asked_for_by_name(tmp_path, monkeypatch, package, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    np.save("a.npy", np.random.default_rng(0).normal(size=(99, 2)))
    (tmp_path / "MP101.hdf5").touch()
    with pytest.raises(InputError, match=f"needs {package}. Run: pip install"):
        command(data, "data", "inspect", *arguments, "--rate", 200)


def test_a_run_with_drift_resumes_to_the_same_weights_but_not_under_another_recipe(
    corpus, tmp_path, monkeypatch
):
    def kill(_, step, __):
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "Schedule", partial(training.Schedule, save_seconds=0))
    monkeypatch.setattr(training, "export_run", lambda *_: 0)
    settings = Settings(rate=1000, steps=4, **QUICK)
    train(corpus, tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        train(corpus, tmp_path / "broken", settings, progress=kill)
    train(corpus, tmp_path / "broken", settings)
    assert same(*(load_run(tmp_path / name).model for name in ("whole", "broken")))
    monkeypatch.setattr(training, "RECIPE", training.RECIPE + 1)
    assert (
        "an earlier version finished" in train(corpus, tmp_path / "broken", settings)["notes"][-1]
    )
    (tmp_path / "broken" / "metrics.json").unlink()
    with pytest.raises(InputError, match="differs in recipe"):
        train(corpus, tmp_path / "broken", settings)
