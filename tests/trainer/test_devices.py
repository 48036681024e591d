"""The exports of EMG systems, as they are written and as people then change them."""

import pytest

from liteemg.common.errors import InputError
from liteemg.trainer.readers import Choices, read_recordings

DISCOVER = "Application:, Trigno Discover\nDate/Time:, 1/2/2024\nCollection Length (seconds):, 1\n"
# The first lines, and a table in which the EMG is 0.5, -0.25 and 0.125 at 2000 Hz.
EXPORTS = {
    "Trigno Discover 1.4": (
        DISCOVER,
        "EMG A, EMG B, \nmode: 40, mode: 65, \nEMG 1 (2000Hz), ACC X (148Hz), Analog 1 (4444Hz)\n"
        "0.5, 1, 7\n-0.25, , 8\n0.125, , 6\n, , 5\n",
    ),
    "Trigno Discover 1.6": (
        DISCOVER,
        "Avanti 1, , VO2 Master\nmode: 65, , mode: 0\nEMG 1 (mV), ACC X (G), Tidal Vol. (L)\n"
        "2000.0 Hz, 148.1481 Hz, -1 Hz\n0.5, 1, \n-0.25, , \n0.125, , \n",
    ),
    "Trigno Discover 2": (
        DISCOVER,
        "Avanti 1, \nmode: 40, \nEMG 1 Time Series (s), EMG 1 (mV)\n, 2000 Hz\n"
        ", 0.0005 s, , Type, Label\n0, 0.5, , General, E1\n0.0005, -0.25, \n0.001, 0.125, \n",
    ),
    "Delsys": (
        "Label: Arm: EMG 1 Sampling frequency: 2.0e+003 Unit: V\n"
        "Label: Arm: ACC.X 1 Sampling frequency: 1.48e+002 Unit: g\n",
        "X[s],Arm: EMG 1,X[s],Arm: ACC.X 1\n0,0.5,0,1\n0.0005,-0.25,,\n0.001,0.125,,\n",
    ),
    "Noraxon": (
        '"type","name","time_units","begin_time","frequency","count","units"\n'
        '"signal","","s",0.0,2000.0,3,"uV"\n\n',
        '"time","value"\n0.0,0.5\n0.0005,-0.25\n0.001,0.125\n',
    ),
    "Vicon": (
        "Devices\n2000\n",
        ",,Plate,,Trigno EMG,\nFrame,Sub Frame,Fx,Pin,Biceps,AccX\n,,N,V,V,g\n"
        "1,0,9,3,0.5,1\n1,1,7,2,-0.25,2\n1,2,8,4,0.125,1\n",
    ),
}


def read(tmp_path, text, **choices):
    (tmp_path / "export.csv").write_text(text)
    (recording,) = read_recordings(tmp_path / "export.csv", Choices(**choices))
    return recording


def assert_is_the_emg(recording):
    assert (recording.rate, recording.signal.tolist()) == (2000, [[0.5], [-0.25], [0.125]])


@pytest.mark.parametrize(
    "saved",
    [str, str.upper, lambda text: text.replace(",", ";").replace(".", ",")],
    ids=["as exported", "upper case", "decimal commas"],
)
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_emg_alone(tmp_path, name, saved):
    assert_is_the_emg(read(tmp_path, saved("".join(EXPORTS[name]))))


@pytest.mark.parametrize("name", EXPORTS)
def test_moved_columns_give_the_same_or_are_refused(tmp_path, name):
    preamble, table = EXPORTS[name]
    width = table.count(",", 0, table.index("\n")) + 1
    text = preamble + "".join(
        ",".join(s.split(",")[width - 1 :: -1]) + "\n" for s in table.splitlines()
    )
    if name in ("Delsys", "Noraxon"):
        assert_is_the_emg(read(tmp_path, text))
    elif name == "Trigno Discover 1.6":  # only a slow channel strays to another sensor
        assert read(tmp_path, text).channels == ("Avanti 1: EMG 1 (mV)",)
    else:
        with pytest.raises(InputError, match="columns have been moved"):
            read(tmp_path, text)


def test_vicon_with_frames_last_and_an_added_label(tmp_path):
    rows = "0.5,1,0,4\n-0.25,1,1,4\n0.125,1,2,5\n\nTrajectories\n100\n,,Toe\n"
    recording = read(tmp_path, "Devices\n2000\nEMG,,,\nBiceps,Frame,Sub Frame,label\nV,,,\n" + rows)
    assert_is_the_emg(recording)
    assert [trial.label for trial in recording.trials] == ["4", "5"]
    assert "only the Devices section is read" in recording.notes


def test_a_rate_with_a_thousands_mark_is_not_taken_for_two_hertz(tmp_path):
    text = "".join(EXPORTS["Vicon"])
    with pytest.raises(InputError, match="2,000 could be thousands"):
        read(tmp_path, text.replace("2000", '"2,000"'))
    assert_is_the_emg(read(tmp_path, text.replace("2000", '"2,000.0"')))


def test_the_counts_of_opensignals_have_no_decimals(tmp_path):
    device = '{"sensor": ["EMG"], "column": ["nSeq", "CH1"], "sampling rate": 1000}'
    header = f'# OpenSignals Text File Format\n# {{"a": {device}}}\n# EndOfHeader\n'
    recording = read(tmp_path, header + "0\t32.816\n1\t32.740\n2\t32.752\n")
    assert recording.signal[:, 0].tolist() == [32816, 32740, 32752]
    with pytest.raises(InputError, match="2 names for 3 columns"):
        read(tmp_path, header + "0\t1\t32816\n" * 3)
