"""From `liteemg compile --scenario` to decisions, on the command line."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from liteemg.cli import compile, stream
from liteemg.common.errors import InputError
from support import band


def invoke(module, *arguments):
    result = CliRunner().invoke(module.app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = band.write_files(tmp_path_factory.mktemp("band"))
    counts, labels = band.gestures([0, 2, 0])
    counts[-200:, 0] = 0
    np.savez(folder / "arm.npz", emg=counts * 0.5, label=labels, rate=band.RATE)
    said = invoke(
        compile,
        *(folder / "model.onnx", "--calibration", folder / "calibration.npz", "--scenario", "B"),
        *("--gate", folder / "gate.onnx", "--conditioning", folder / "sensor.toml"),
        *("-o", folder / "build"),
    )
    assert "2.2 KB of tokens" in said
    return folder


def test_serve_prints_a_line_of_json_for_each_window(folder):
    options = ("--target", "host", "--recording", folder / "arm.npz", "--scenario", "A")
    lines = [
        json.loads(x) for x in invoke(stream, "serve", folder / "build", *options).splitlines()
    ]
    assert [line["seconds"] for line in lines] == pytest.approx(np.arange(0.64, 4.81, 0.32))
    assert {(line["class"], line["mode"]) for line in lines[5:9]} == {("pinch", "offload")}
    assert (lines[-1]["verdict"], lines[-1]["dead"]) == ("no_decision", ["emg 1"])


def test_replay_scores_a_part_of_a_recording_and_spares_its_inputs(folder):
    command = ("replay", folder / "build", folder / "arm.npz", "--target", "host")
    said = invoke(stream, *command, "--start", 0.32, "--json", folder / "replay.json")
    assert "dead at some time: emg 1" in said
    assert "1 of 1 gestures were recognised" in said
    result = json.loads((folder / "replay.json").read_text())
    assert (result["passed"], result["latency_ms"], len(result["decisions"])) == (True, None, 13)
    for given in ("arm.npz", "build/host.onnx"):
        with pytest.raises(InputError, match="is an input"):
            invoke(stream, *command, "--json", folder / given)
    with pytest.raises(InputError, match="shorter than the model's window"):
        invoke(stream, *command, "--seconds", 0.5)


def test_record_cues_each_gesture(folder):
    options = ("--target", "host", "--recording", folder / "arm.npz", "--gestures", "up, down")
    lengths = ("--repetitions", 1, "--seconds", 1, "--rest-seconds", 1)
    said = invoke(stream, "record", folder / "build", "-o", folder / "new.npz", *options, *lengths)
    assert said.splitlines()[:4] == [f"1 of 1: {name}" for name in ("rest", "up", "rest", "down")]
    assert set(np.load(folder / "new.npz")["label"]) == {"-", "rest", "up", "down"}
