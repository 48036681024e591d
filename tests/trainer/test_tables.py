"""A table as people save it reads as the clean one does, or the message names the cause."""

import numpy as np
import pytest

from liteemg.common.errors import InputError
from liteemg.trainer.readers import read_recordings
from liteemg.trainer.readers.sheet import Choices
from liteemg.trainer.recording import Trial

SIGNAL = np.random.default_rng(0).normal(0, 40, (40, 3)).round(2)
ROWS = [
    f"{n / 1000},{a},{b},{c},{'rest' if n < 25 else 'fist'}" for n, (a, b, c) in enumerate(SIGNAL)
]
CLEAN = "\n".join(["time,flexor,extensor,biceps,label", *ROWS]) + "\n"


def read(tmp_path, text, encoding="utf-8", **choices):
    path = tmp_path / "arm.csv"
    path.write_bytes(text.encode(encoding))
    (recording,) = read_recordings(path, Choices(**{"rate": 1000, **choices}))
    return recording


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda s: f'"{s}"'.replace(",", '","')).replace(".", ","),
    "title": "Left arm, 2 March\nRecorded at 1000 Hz\n\n" + CLEAN,
    "padded title": "Left arm,,,,\n,,,,\n" + CLEAN,
    "units": CLEAN.replace("label\n", "label\ns,mV,mV,mV,\n"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("rest\n", "rest\n\n,,,,\n"),
    "trailing separator": each_line(lambda line: line + ","),
    "upper case": CLEAN.upper(),
    "mixed label spelling": CLEAN.replace("fist", "Fist ", 3),
    "wrapped heading": CLEAN.replace("time", '"time\n(s)"'),
    "a stray quote in the title": '"Left arm\n' + CLEAN,
    "quoted labels": CLEAN.replace("rest", '"rest"'),
    "commented header": "# " + CLEAN,
    "row numbers": ",time"
    + "".join(f"{s}\n{n}," for n, s in enumerate(CLEAN[4:].split("\n")[:-1]))[:-3],
}


@pytest.fixture(params=[60, 2**21], ids=["many blocks", "one block"])
def _blocks(request, monkeypatch):
    monkeypatch.setattr("liteemg.trainer.readers.text.BLOCK_CHARACTERS", request.param)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_saved_forms_read_alike(tmp_path, text):
    recording = read(tmp_path, text)
    np.testing.assert_array_equal(recording.signal, SIGNAL.astype(np.float32))
    assert [name.lower() for name in recording.channels] == ["flexor", "extensor", "biceps"]
    assert recording.trials == (Trial(0, 25, "rest"), Trial(25, 40, "fist"))


@pytest.mark.parametrize("header", ["", "My recording\n", "0,1,2,3,4\n"])
def test_without_names_the_clock_is_no_channel_and_no_row_is_lost(tmp_path, header):
    recording = read(tmp_path, header + "\n".join(ROWS), label=4 if "0" in header else 5)
    np.testing.assert_array_equal(recording.signal, SIGNAL.astype(np.float32))
    assert [trial.label for trial in recording.trials] == ["rest", "fist"]


def test_channels_by_name_pattern_and_position(tmp_path):
    assert read(tmp_path, CLEAN, channels="BICEPS,*or").channels == ("biceps", "flexor", "extensor")
    assert read(tmp_path, CLEAN, channels="2-3").channels == ("flexor", "extensor")


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.1,1,2,rest", "line 9 has 4 cells, not 5"),
        ("0.1,1,2,3,4,rest", "line 9 has 6 cells, not 5"),
        ("0.1,1,NaN,3,rest", "line 9, column 'extensor': NaN"),
        ("0.1,1,,3,rest", "line 9, column 'extensor': NaN or nothing"),
        ("0.1,1,2-2,3,rest", "line 9, column 'extensor': '2-2'"),
        ("0.1,1,1e99,3,rest", "line 9, column 'extensor'"),
        ("0.1,1,2,3,", "line 9, column 'label'"),
        ("0.1,1,2\0\0,3,rest", "line 9 is not UTF-8"),
        ('0.1,1,2,3,"rest', "line 9 has an open quote"),
    ],
)
def test_a_bad_row_is_reported_with_its_file_and_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"arm.csv: {message}"):
        read(tmp_path, "Title\n\n" + CLEAN.replace(ROWS[5], row))


@pytest.mark.parametrize(
    ("text", "choices", "message"),
    [
        (CLEAN, {"rate": None}, "sampling rate is not stated"),
        (CLEAN, {"channels": "triceps"}, "no column 'triceps'"),
        (CLEAN, {"channels": "2-5"}, "'label' is chosen twice"),
        (CLEAN, {"encoding": "utf-16"}, "not UTF-8"),
        (CLEAN.replace("fist", "öffnen"), {"encoding": "cp1252"}, "line 27 is not UTF-8"),
        (CLEAN.replace("biceps,", ""), {}, "4 names for 5 columns"),
        (CLEAN.replace("biceps", "gesture"), {}, "gesture, label could each"),
        ("7,2\n" + "\n".join(ROWS), {}, "line 1 has 2 cells"),
        ("a;b\n" + "1,234;987\n987;12\n" * 9, {}, "thousands or decimals"),
        ("a;b\n" + "1.234;987\n987;12\n" * 9, {}, "thousands or decimals"),
        ("time,emg\n" + "0,4\n" * 9 + "Total,36\n", {}, "line 11 .*totals"),
        ("a,b\nn/a,n/a\n" + "4,2\n" * 9, {}, "line 2, column 'a'"),
        ("t,a,b\n0,,\n1,,\n" + "2,4,2\n" * 9, {}, "line 2, column 'a'"),
        (CLEAN.replace("fist", "fsit", 1), {}, "line 27: 'fsit' looks like a mistyped 'fist'"),
        ("a,b\n#DIV/0!,7\n" + "4,2\n" * 9, {}, "line 2, column 'a': '#DIV/0!'"),
        ("a,b,c\n(5),(6),7\n" + "4,2,3\n" * 9, {}, "line 2, column 'a'"),
        ("emg\n" + "0,5\n1,25\n" * 9, {}, "commas are decimal"),
        ("time,emg\n", {}, "no rows of numbers"),
        ("", {}, "empty"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, choices, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, **choices)


def test_a_label_that_lasts_an_instant_is_pointed_out(tmp_path):
    (note,) = read(tmp_path, CLEAN.replace("fist", "7", 1), channels="2-4").notes
    assert "line 27" in note and "mistyped" in note


def column_of(cells, separator, beside="7"):
    quote = '"' * (separator == ",")
    rows = [("other", "emg"), *((beside, cell) for cell in cells.split("/") * 4)]
    return "".join(separator.join(quote + cell + quote for cell in row) + "\n" for row in rows)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("cells", "separator", "beside", "values"),
    [
        ("1.652/0.648", ";", "7", [1.652, 0.648]),
        ("1,652/1,64", "\t", "7", [1.652, 1.64]),
        ("1.652/1.648", "\t", "0.001", [1.652, 1.648]),
        ("1,652/2", ",", "0,001", [1.652, 2]),
        ("1,652/1,648.5", ",", "7", [1652, 1648.5]),
        ("1.652/-1.648,5", ";", "7", [1652, -1648.5]),
        ("1.652/1.648.000", ";", "7", [1652, 1648000]),
        ("1 652/1\u202f648,5", ";", "7", [1652, 1648.5]),
        ("1'652/987", ";", "7", [1652, 987]),
        ("0,5/0,25", "\t", "0.001", [0.5, 0.25]),
    ],
)
def test_marks_that_the_file_explains(tmp_path, cells, separator, beside, values):
    recording = read(tmp_path, column_of(cells, separator, beside), channels="emg")
    assert recording.signal[:, 0].tolist() == pytest.approx(values * 4)
    assert not recording.notes


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("cells", "separator", "beside", "refused"),
    [
        ("1,652/32,648", ",", "7", True),
        ("1,652/32,648", "\t", "7", True),
        ("1,652/32,648", ";", "0.001", True),
        ("1.652/32.648", ";", "7", True),
        ("1.652/32.648", "\t", "0,001", True),
        ("987/32.648", "\t", "7", True),
        ("1.652/32.648", ",", "7", False),
        ("1.652/32.648", "\t", "7", False),
        ("1,652/32,648", ";", "7", False),
    ],
)
def test_marks_in_doubt_are_named_and_the_user_decides(tmp_path, cells, separator, beside, refused):
    text = column_of(cells, separator, beside)
    if refused:
        with pytest.raises(InputError, match=r"line \d, column 'emg'.*thousands.*--decimal"):
            read(tmp_path, text)
    else:
        recording = read(tmp_path, text, channels="emg")
        assert recording.signal[1, 0] == np.float32(32.648) and "thousands" in recording.notes[0]
    for decimal, mark in {"point": ".", "comma": ","}.items():
        recording = read(tmp_path, text, channels="emg", decimal=decimal)
        assert recording.signal[1, 0] == np.float32(32.648 if mark in cells else 32648)
        assert not recording.notes
