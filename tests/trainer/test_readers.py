"""Each layout, from a file built to its description and, where there is one, a real file."""

import edfio
import h5py
import numpy as np
import pandas as pd
import pytest
import wfdb
from matio import save_to_mat
from scipy.io import savemat

from liteemg.common.errors import InputError
from liteemg.trainer.inspection import find_faults, inspect
from liteemg.trainer.readers import read_recordings
from liteemg.trainer.readers.sheet import Choices
from liteemg.trainer.recording import number_repetitions
from support.shared import shared_file


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def read(path, **choices):
    (recording,) = read_recordings(path, Choices(**choices))
    return recording


def labels(recording):
    return [trial.label for trial in recording.trials]


@pytest.mark.parametrize("kind", ["npz", "transposed", "mat", "struct", "table", "mat 7.3"])
def test_arrays(tmp_path, kind):
    emg, label = noise(60, 3), np.repeat([0.0, 2.0], 30)
    path = tmp_path / ("arm.npz" if kind in ("npz", "transposed") else "arm.mat")
    variables = {
        "emg": emg.T if kind == "transposed" else emg,
        "label": label,
        "Fs": np.array(500.0),
    }
    if path.suffix == ".npz":
        np.savez(path, **variables)
    elif kind == "table":
        table = pd.DataFrame(emg, columns=list("abc")).assign(label=label)
        save_to_mat(str(path), {"trial": table, "fs": np.array([[500.0]])})
    elif kind == "mat 7.3":
        save_to_mat(str(path), {k: np.atleast_2d(v) for k, v in variables.items()}, version="v7.3")
    else:
        savemat(path, {"trial": variables} if kind == "struct" else variables)
    recording = read(path)
    np.testing.assert_array_equal(recording.signal, emg)
    assert (recording.rate, labels(recording)) == (500, ["0", "2"])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"emg": np.where(np.eye(9, 2, -4), np.nan, 1)}, "sample 5, column 'emg 1': NaN"),
        ({"emg": noise(9, 2), "label": np.zeros(8)}, "'label' has 8 values"),
        ({"emg": noise(9, 2), "rate": 250}, "says 250 Hz, not 100"),
        ({"emg": noise(4, 9, 2)}, "3 axes"),
        ({"emg": np.array([{}, {}])}, "Object arrays"),
    ],
)
def test_bad_arrays(tmp_path, variables, message):
    np.savez(tmp_path / "arm.npz", **variables)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "arm.npz", rate=100)


@pytest.mark.parametrize("suffix", ["npz", "mat", "edf", "bdf", "hea", "csv", "csv.gz", "xlsx"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (path := tmp_path / f"arm.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(InputError, match=f"arm.{suffix}"):
        read(path, rate=100)


def test_edf_annotations_are_labels_and_a_cut_file_is_refused(tmp_path):
    emg, path = noise(2000).astype(float), tmp_path / "arm.edf"
    signals = [edfio.EdfSignal(emg, 500, label="left"), edfio.EdfSignal(emg[:200], 50, label="acc")]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, 2, "Fist")]).write(path)
    recording = read(path)
    np.testing.assert_allclose(recording.signal[:, 0], emg, atol=1e-3)
    assert [(t.start, t.label) for t in recording.trials] == [(0, "-"), (500, "fist"), (1500, "-")]
    assert recording.notes == ("not read as EMG: acc",)
    path.write_bytes(path.read_bytes()[:-700])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("database", "name", "stored", "expected"),
    [
        (1, "S3_A1_E3.mat", [1, 23], ["30", "52"]),
        (2, "S3_E2_A1.mat", [18, 40], ["18", "40"]),
        (2, "S3_E3_A1.mat", [41, 49], ["41", "49"]),
        (2, "S3_E3_A1.mat", [4, 40], ["43", "49"]),
        (3, "S3_E1_A1.mat", [1, 17], ["1", "17"]),
        (4, "S3_E2_A1.mat", [1, 17], ["13", "29"]),
        (5, "S3_E2_A1.mat", [13, 29], ["13", "29"]),
        (6, "S3_D2_T1.mat", [1, 11], ["1", "11"]),
        (7, "S3_E2_A1.mat", [18, 40], ["18", "40"]),
        (8, "S3_E1_A3.mat", [1, 9], ["1", "9"]),
    ],
)
def test_ninapro(tmp_path, database, name, stored, expected):
    stimulus = np.repeat(np.uint8([0, stored[0], 0, stored[1], 0]), 10)[:, None]
    repetition = np.repeat(np.uint8([0, 1, 0, 2, 0]), 10)[:, None]
    prefix = "" if stored == [4, 40] else "re"
    marks = {f"{prefix}stimulus": stimulus, f"{prefix}repetition": repetition}
    savemat(tmp_path / name, {"emg": noise(51, 16), **marks})
    recording = read(tmp_path / name, layout=f"ninapro-db{database}")
    assert labels(recording)[1::2] == expected
    assert [t.repetition for t in number_repetitions(recording.trials, "rest")] == list("11222")
    assert recording.signal.shape == (50, 14 if database == 6 else 16)
    assert (recording.subject, recording.rate) == ("3", {1: 100, 5: 200}.get(database, 2000))


def test_grabmyo_with_its_real_header(tmp_path):
    header = shared_file("data/containers/session1_participant1_gesture1_trial1.hea")
    (tmp_path / header.name).write_bytes(header.read_bytes())
    np.zeros((10240, 32), "<i2").tofile((tmp_path / header.name).with_suffix(".dat"))
    recording = read(tmp_path / header.name)
    assert recording.channels[15:17] + recording.channels[-1:] == ("F16", "W1", "W12")
    assert recording.signal.shape == (10240, 28)
    assert recording.signal[0, 0] == pytest.approx(-4087 / 105977.13)


def test_grabmyo_rest(tmp_path):
    name, emg = "session2_participant14_gesture17_trial3", noise(100, 3).astype(float)
    wfdb.wrsamp(
        name, 2048, ["mV"] * 3, ["F1", "U1", "W1"], emg, fmt=["16"] * 3, write_dir=str(tmp_path)
    )
    recording = read(tmp_path / f"{name}.hea")
    np.testing.assert_allclose(recording.signal, emg[:, ::2], atol=1e-3)
    assert (recording.subject, recording.session, labels(recording)) == ("14", "2", ["rest"])


def test_capgmyo_b_has_two_ids_for_a_person(tmp_path):
    (folder := tmp_path / "dbb-preprocessed-004").mkdir()
    savemat(folder / "004-007-010.mat", {"data": noise(100, 128), "gesture": 7})
    recording = read(folder / "004-007-010.mat")
    assert (recording.subject, recording.session, recording.signal.shape) == ("2", "2", (100, 128))
    assert (recording.trials[0].label, recording.trials[0].repetition) == ("7", "10")


def test_pinch(tmp_path):
    np.save(path := tmp_path / "subject05_session02_emg.npy", noise(20, 8))
    with pytest.raises(InputError, match=r"needs .*_ann.npy"):
        read(path)
    np.save(tmp_path / "subject05_session02_ann.npy", np.repeat([b"none", b"Pinch2"], 10))
    assert (read(path).subject, read(path).rate, labels(read(path))) == (
        "5",
        200,
        ["rest", "pinch2"],
    )


def test_siat(tmp_path):
    for folder in ("Data", "Labels"):
        (tmp_path / folder).mkdir()
    data = pd.DataFrame(noise(31, 3), columns=["Kinematic: knee", "sEMG: soleus", "sEMG: rectus"])
    data.to_csv(path := tmp_path / "Data/Sub07_KLFT_Data.csv", index=False)
    marks = {"Status": np.repeat([None, "R", "A"], 10), "Group": np.repeat([np.nan, 1, 1], 10)}
    pd.DataFrame(marks).to_csv(tmp_path / "Labels/Sub07_KLFT_Label.csv")
    recording = read(path)
    np.testing.assert_array_equal(recording.signal, data.to_numpy()[:30, 1:])
    assert [(t.label, t.repetition) for t in recording.trials] == [
        ("-", ""),
        ("rest", "1"),
        ("klft", "1"),
    ]
    saved = pd.DataFrame(marks).rename(columns=str.upper).to_csv(sep=";", decimal=",")
    (tmp_path / "Labels/Sub07_KLFT_Label.csv").write_text("Labels\n" + saved.replace(";R;", ";r;"))
    assert read(path).trials == recording.trials
    (tmp_path / "Labels/Sub07_KLFT_Label.csv").write_text(saved.replace(";R;", ";Rr;", 1))
    with pytest.raises(InputError, match=r"Label.csv: line 12, column 'STATUS': 'Rr'"):
        read(path)


def test_mypredict(tmp_path):
    with h5py.File(tmp_path / "MP301.hdf5", "w") as file:
        for title in ("Day_1/Trial_02", "Day_2/MVC"):
            file[f"{title}/EMG_Left_TA"], file[f"{title}/EMG_Right_MA"] = (
                noise(40),
                noise(40, 4, 16),
            )
        file["Day_1/Trial_02/Label"] = np.repeat([-2, 1.9999999, 2.1, 8.8], 10)
    trial, strongest = read_recordings(tmp_path / "MP301.hdf5")
    assert (trial.channels, labels(trial)) == (("EMG_Left_TA",), ["-", "walk", "small steps"])
    assert (strongest.session, labels(strongest)) == ("2", ["-"])


@pytest.mark.parametrize(
    ("name", "rate", "shape", "row", "value"),
    [
        ("openbci/OpenBCI-sampleData-1-blinks-jawClench-alpha.txt", 250, (2594, 8), 0, 61379.36),
        ("openbci/OpenBCI_GUI-v5-blinks-jawClench-alpha.txt", 250, (2595, 8), 0, 61379.36),
        ("openbci/OpenBCI_GUI-v6-blinks-jawClench-alpha.txt", 250, (2595, 8), 0, 61379.36),
        ("opensignals/0_1.txt", 1000, (6000, 2), -1, 32840),
        ("delsys/truncated_trigno_sample.csv", 1259.259, (2519, 2), -1, 0.0002955825),
        ("vicon/analogs.csv", 2000, (2000, 38), 0, -0.0220516),
        ("edf/sub-01_task-typing_emg.edf", 2000, (1000, 32), None, None),
        ("bdf/test_generator_datarec_generator_2.bdf", 500, (15000, 1), None, None),
        ("../containers/wfdb/test01_00s.hea", 500, (4000, 4), None, None),
        ("../ninapro_db1/S1_A1_E1.mat", 100, (101014, 10), None, None),
    ],
)
def test_real_files(name, rate, shape, row, value):
    recording = read(shared_file(f"data/devices/{name}"))
    assert (recording.rate, recording.signal.shape) == (rate, shape)
    assert row is None or recording.signal[row, 0] == np.float32(value)


def test_real_malformed_files():
    with pytest.raises(InputError, match="line 12322 has 17 cells"):
        read(shared_file("data/myo_readings/malformed/19999-2_2.txt"), rate=200)
    with pytest.raises(InputError, match="damaged"):
        read(shared_file("data/devices/edf/sub-01_task-pullstand_emg.edf"))


def test_dead_and_clipped_channels():
    x = noise(5000)
    envelope, counts = np.maximum(np.abs(x), 0.3), (2 * x).round()
    signal = np.stack([x, x * 0 + 7, x / 1000, x.clip(-2, 2), x.clip(-2), envelope, counts], 1)
    assert find_faults(signal) == ["", "dead", "dead", "clipped", "clipped", "", ""]


def test_inspect_a_corpus(corpus, tmp_path):
    (summary,) = inspect(corpus, plot=tmp_path / "arm.svg")
    assert (summary.rate, summary.samples, len(summary.channels)) == (200, 2 * 120 * 200, 8)
    assert summary.trial_seconds["fist"] == [4.0] * 6
    assert summary.groups == {"subject": ["1", "2"], "repetition": ["1", "2", "3"]}
    (named,) = inspect(corpus.parent / "generated{subject}.npz")
    assert (named.samples, named.groups) == (summary.samples, summary.groups)
    assert "fist" in (tmp_path / "arm.svg").read_text()
