"""The montage-agnostic encoder, adaptation and the study, on generated EMG."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

from liteemg.cli import adapt as commands
from liteemg.common.conditioning import Filter
from liteemg.common.errors import InputError
from liteemg.trainer.cache import load_signals
from liteemg.trainer.corpus import load_corpus
from liteemg.trainer.evaluation import outputs
from liteemg.trainer.generate import CLASSES, generate_corpus, generate_emg
from liteemg.trainer.models.liteemg_fm import Framing
from liteemg.trainer.models.montage import MontageModel, position_codes
from liteemg.trainer.personal import study
from liteemg.trainer.personal.adaptation import Calibration, adapt
from liteemg.trainer.personal.base import Recipe, positions_of, train_base
from liteemg.trainer.personal.strategies import adapt_run, windows_for
from liteemg.trainer.personal.voting import LOG_LDA, vote
from liteemg.trainer.readers import Choices
from liteemg.trainer.run import Architecture, Run, load_run
from liteemg.trainer.splits import select
from support.checking import check_model
from support.weights import same

QUICK = Recipe(steps=5)
NAMES = ", ".join(f'{label} = "{name}"' for label, name in enumerate(CLASSES))


def command(*arguments):
    result = CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def mixed(corpus, tmp_path_factory):
    """One encoder, trained on bands of 8 and of 10."""
    folder = tmp_path_factory.mktemp("mixed")
    generate_corpus(folder, subjects=2, repetitions=3, channels=10, rate=200, seed=1)
    (folder / "both.toml").write_text(
        f"[datasets.eight]\nfiles = '{corpus.parent}/generated{{subject}}.npz'\n"
        f"classes = {{ {NAMES} }}\n[datasets.ten]\nfiles = 'generated{{subject}}.npz'\n"
    )
    train_base(folder / "both.toml", folder / "run", Recipe(steps=80, turn=0))
    return folder / "run"


@pytest.fixture(scope="module")
def arm(mixed, corpus):
    """The base run, and the signals, calibration and test trials of one arm."""
    signals = load_signals(load_corpus(corpus)[0], 200.0)
    own = signals.trials[signals.trials.subject == "1"]
    return load_run(mixed / "eight"), signals, *(select(own, own.repetition == r) for r in "13")


def test_the_paper_size_has_its_parameters_whatever_the_montage():
    for channels in 8, 16:
        model = MontageModel(53, "paper", Framing.plan(2000, 0.5), [(0, 0)] * channels)
        total, head = (sum(p.numel() for p in m.parameters()) for m in (model, model.head))
        assert round(total / 1e6, 1) == 3.3 and head < total / 100


def test_an_electrode_is_known_by_its_position_and_not_by_its_row():
    torch.manual_seed(0)
    positions, order = [(0, 0), (90, 0), (200, 0), (30, 5)], [2, 0, 3, 1]
    encoder = MontageModel(2, "small", Framing.plan(200, 0.5), positions).encoder
    x = torch.randn(1, 4, 110) * torch.tensor([1, 3, 9, 27])[:, None]
    codes = torch.from_numpy(position_codes(positions))
    torch.testing.assert_close(encoder(x[:, order], codes[order]), encoder(x))
    assert not torch.allclose(encoder(x[:, order]), encoder(x), atol=1e-2)


def test_positions_follow_the_ring_or_the_list(corpus):
    (dataset,) = load_corpus(corpus)
    ring = positions_of(dataset.model_copy(update={"ring": 4}), 6)
    assert ring == ((0, 0), (90, 0), (180, 0), (270, 0), (0, 5), (180, 5))
    with pytest.raises(InputError, match="each of 8 channels"):
        positions_of(dataset.model_copy(update={"positions": ring}), 8)


def test_one_encoder_learns_two_montages_and_compiles(mixed, tmp_path):
    eight, ten = (load_run(mixed / name) for name in ("eight", "ten"))
    assert (eight.architecture.channels, ten.architecture.channels) == (8, 10)
    assert same(eight.model.encoder, ten.model.encoder)
    for name in "eight", "ten":
        metrics = json.loads((mixed / name / "metrics.json").read_text())
        assert metrics["scores"]["none"]["macro_f1"] > 0.8
    x = np.load(mixed / "ten/calibration.npz")["x"][:32, None]
    check_model(onnx.load(mixed / "ten/model.onnx"), tmp_path, [x], min_sqnr_db=20)


def test_prototypes_choose_the_nearest_mean_by_cosine(arm):
    base, signals, calibration, test = arm
    run = adapt_run(base, signals, calibration, "prototype").run
    shown, asked = (windows_for(run, signals, trials) for trials in (calibration, test))
    rows, ends = shown.tile()
    embeddings, x = outputs(base.model.encoder, shown.cut(rows, ends)), asked.cut(*asked.tile())
    means = np.array([embeddings[shown.targets[rows] == n].mean(0) for n in range(6)])
    distances = cdist(
        outputs(base.model.encoder, x) - means.mean(0), means - means.mean(0), "cosine"
    )
    np.testing.assert_array_equal(outputs(run.model, x).argmax(1), distances.argmin(1))


@pytest.mark.parametrize("kind", ["montage", "liteemg-fm"])
def test_each_strategy_moves_what_it_says(arm, kind):
    base, signals, calibration, _ = arm
    if kind == "liteemg-fm":
        plain = Architecture(**{**dict(base.architecture), "positions": (), "depth": 1})
        base = Run(plain.build(6).eval(), plain, base.metadata, frozenset())
    vector = torch.nn.utils.parameters_to_vector
    before, moved = vector(base.model.encoder.parameters()).clone(), {}
    for strategy in "prototype", "probe", "scaled", "full":
        adapted = adapt_run(base, signals, calibration, strategy, steps=2)
        model = adapted.run.model
        moved[strategy] = (vector(model.encoder.parameters()) - before).abs().max().item()
        head = len(vector(model.head.parameters())) / len(vector(model.parameters()))
        assert adapted.changed == {"prototype": 0, "probe": head}.get(strategy, 1)
        assert adapted.steps == 2 * (strategy != "prototype")
        assert same(model.encoder, base.model.encoder) == (strategy in ("prototype", "probe"))
    assert moved["scaled"] == pytest.approx(moved["full"] / 10, rel=0.05)
    assert torch.equal(vector(base.model.encoder.parameters()), before)


def test_a_shortcut_is_tuned_from_the_runs_own_and_prototypes_do_without(arm):
    base, signals, calibration, _ = arm
    plain = base.architecture.model_copy(update={"positions": (), "depth": 1, "shortcut": True})
    torch.manual_seed(1)
    base = Run(plain.build(6).eval(), plain, base.metadata, frozenset())
    assert not adapt_run(base, signals, calibration, "prototype").run.model.shortcut
    tuned = adapt_run(base, signals, calibration, "probe", steps=2).run.model.shortcut
    for after, before in zip(tuned.parameters(), base.model.shortcut.parameters(), strict=True):
        assert 0 < (after - before).abs().max() < 0.01


def test_a_trial_is_decided_by_most_of_its_windows(arm):
    base, signals, _, test = arm
    windows = windows_for(base, signals, test)
    rows, _ = windows.tile()
    answers = windows.targets[rows]
    answers[::3] = (answers[::3] + 1) % 6
    answers[windows.targets[rows] == 5] = 4  # so F1 is 0 for class 5, and 2/3 for class 4
    scores = vote(lambda *_: answers, windows, CLASSES)
    assert (scores["trials"], scores["accuracy"]) == (10, 0.9)
    assert scores["macro_f1"] == pytest.approx((4 + 2 / 3) / 6)
    assert scores["confusion"][4:] == [[0, 0, 0, 0, 1, 0]] * 2


def test_a_new_band_that_lacks_one_gesture_and_adds_another(mixed, tmp_path):
    emg, labels = generate_emg(7, repetitions=2, channels=6, rate=250)
    names = np.array([*CLASSES[:-1], "wave"])[labels]
    np.savez(tmp_path / "me.npz", emg=emg, label=names, rate=250)
    printed = command(
        "adapt", mixed / "eight", tmp_path / "me.npz", "--test", 2, "-o", tmp_path / "me"
    )
    assert "cannot be predicted: fist" in printed and "new gestures: wave" in printed
    scores = json.loads((tmp_path / "me/metrics.json").read_text())["scores"]
    assert list(scores) == ["none", "prototype", "LDA", LOG_LDA]
    assert scores["none"]["classes"] == [*CLASSES, "wave"]  # which it can only miss
    shown = [line.split() for line in printed.partition("decided")[2].splitlines()[1:7]]
    assert [row[1] for row in shown] == scores["prototype"]["classes"] == [*CLASSES[:-1], "wave"]
    counts = [[int(cell.replace(".", "0")) for cell in row[2:]] for row in shown]
    assert counts == scores["prototype"]["confusion"] and list(map(sum, counts)) == [5] + [1] * 5
    assert load_run(tmp_path / "me").metadata.classes == (*CLASSES[:-1], "wave")
    test, session = (
        np.load(tmp_path / "me/test.npz"),
        onnxruntime.InferenceSession(tmp_path / "me/model.onnx"),
    )
    decisions = [session.run(None, {"window": x[None]})[0].argmax() for x in test["x"]]
    assert np.mean(decisions == test["y"]) > 0.8


def test_columns_go_by_name_and_nothing_need_be_held_out(mixed, corpus, tmp_path):
    file = np.load(corpus.parent / "generated1.npz")
    columns = {f"emg {n + 1}": file["emg"][:, n] for n in reversed(range(8))}
    np.savez(tmp_path / "me.npz", **columns, label=np.array(CLASSES)[file["label"]])
    adapt(mixed / "eight", tmp_path / "me.npz", tmp_path / "me", Calibration(), Choices(rate=200))
    base, run = load_run(mixed / "eight"), load_run(tmp_path / "me")
    assert run.metadata == base.metadata and not (tmp_path / "me/test.npz").exists()
    windows = np.load(mixed / "eight/test.npz")
    assert np.mean(outputs(run.model, windows["x"]).argmax(1) == windows["y"]) > 0.7


@pytest.mark.parametrize("high_pass", [0, 45])
def test_a_plain_file_is_conditioned_as_the_run_was(arm, tmp_path, high_pass):
    base = arm[0]
    changes = {"filter": Filter.design(200, 200, high_pass), "mean": (0.0,) * 8}
    conditioning = base.metadata.conditioning.model_copy(update=changes)
    metadata = base.metadata.model_copy(update={"conditioning": conditioning})
    Run(base.model, base.architecture, metadata, frozenset()).save(tmp_path / "base")
    emg, labels = generate_emg(7, repetitions=1, channels=8, rate=200)
    np.savez(tmp_path / "me.npz", emg=emg, label=np.array(CLASSES)[labels], rate=200)
    adapt(*(str(tmp_path / name) for name in ("base", "me.npz", "me")), Calibration())
    assert load_run(str(tmp_path / "me")).metadata.conditioning == conditioning


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "Choose one person"), ({"subject": 1, "test": 1}, "was trained on 10 of the test")],
)
def test_adaptation_refuses(mixed, corpus, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        adapt(mixed / "eight", corpus, tmp_path, Calibration(**settings))
    assert not any(tmp_path.iterdir())


def spoilt(corpus, folder, subject, start):
    """The corpus with one subject's samples, from a share `start` on, replaced by loud noise."""
    shutil.copytree(corpus.parent, folder)
    file = dict(np.load(folder / f"generated{subject}.npz"))
    tail = file["emg"][round(start * len(file["emg"])) :]
    tail[:] = np.random.default_rng(0).integers(-30000, 9000, tail.shape)
    np.savez(folder / f"generated{subject}.npz", **file)
    return load_corpus(folder / corpus.name)[0]


def test_nothing_of_the_held_out_subject_reaches_the_base_model(corpus, tmp_path):
    datasets = load_corpus(corpus)[0], *(spoilt(corpus, tmp_path / s, s, 0) for s in "12")
    clean, held_out, control = (study.fit_without("1", d, QUICK, quiet) for d in datasets)
    assert same(clean.model, held_out.model) and clean.metadata == held_out.metadata
    assert not same(clean.model, control.model) and clean.metadata != control.metadata


def test_only_the_budget_reaches_an_adaptation(arm, corpus, tmp_path, monkeypatch):
    models = []

    def watched(*arguments, seed):
        models.append((adapted := adapt_run(*arguments, steps=2)).run.model)
        return adapted

    monkeypatch.setattr(study, "adapt_run", watched)
    starts = {"none": 1, "after the first repetition": 1 / 3, "within it": 1 / 4}
    for name, start in starts.items():
        list(study.score_fold(arm[0], spoilt(corpus, tmp_path / name, 1, start), "1", [1]))
    assert list(map(same, models[:4] * 2, models[4:], strict=True)) == [True] * 4 + [False] * 4


def test_a_study_resumes_by_fold(corpus, tmp_path, monkeypatch):
    options = "personal", "study", corpus, "-o", tmp_path, "--steps", 5, "--budget", 9
    command(*options, "--subjects", 2)
    trained, fit_without = [], study.fit_without
    monkeypatch.setattr(
        study, "fit_without", lambda s, *rest: trained.append(s) or fit_without(s, *rest)
    )
    printed = command(*options)
    assert LOG_LDA in printed and "5 fist" in printed and trained == ["1"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    for pool, summary in zip(metrics["confusions"], metrics["summary"], strict=True):
        assert np.sum(pool["confusion"], 1).tolist() == [10] + [2] * 5
        assert np.trace(pool["confusion"]) / 20 == pytest.approx(summary["accuracy"])
    rows = metrics["rows"]
    assert {(row["subject"], row["budget"]) for row in rows} == {
        (s, b) for s in "12" for b in (0, 2)
    }
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="another run"):
        command(*options, "--seed", 1)


def test_the_summary_pairs_subjects():
    rival = np.array([0.1, 0.9, 0.5, 0.3, 0.7])
    rows = [
        {
            "subject": n,
            "method": m,
            "budget": 1,
            "macro_f1": f1,
            "accuracy": 0,
            "steps": 0,
            "changed": 0,
        }
        for m, scores in {"full": rival + np.arange(1, 6) / 100, LOG_LDA: rival}.items()
        for n, f1 in sorted(enumerate(scores), reverse=m == "full")
    ]
    full, lda = study.summarise(rows)
    assert (full["wins"], full["losses"], full["p"], lda["p"]) == (5, 0, 2 / 2**5, None)
    assert (lda["macro_f1"], lda["deviation"]) == pytest.approx((0.5, 0.1**0.5))
