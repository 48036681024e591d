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
    "commented header": "# " + CLEAN,
    "row numbers": ",time"
    + "".join(f"{s}\n{n}," for n, s in enumerate(CLEAN[4:].split("\n")[:-1]))[:-3],
}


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
