"""A link's faults, as `hil verify` ends them: in the right result or a clear error, and in time."""

import json
import os
import random
import signal
import threading
import time
from xml.etree import ElementTree

import numpy as np
import pytest

from liteemg.common.errors import TargetError
from liteemg.hil import protocol, targets
from liteemg.hil.fleet import on_each
from liteemg.hil.harness import build_for_host
from liteemg.hil.protocol import Command
from liteemg.hil.verify import verify
from support.boards import BOOT_TEXT, attached, command_of

PANIC = b"Guru Meditation Error: Core  1 panic'ed (LoadProhibited). Exception was unhandled.\r\n"
DUMP = b"A2      : 0x00000000  A3      : 0x3fc9a2f0  A4      : 0x00000010\r\n" * 40


@pytest.fixture(scope="module")
def firmware(classifier, tmp_path_factory):
    return build_for_host(classifier.build, tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def hil_verify(classifier, firmware, command):
    def run(tamper, *options):
        with attached(firmware, tamper) as name:
            arguments = ["--inputs", classifier.inputs, "--target", name, "--no-flash", *options]
            return command("hil", "verify", classifier.build.folder, *arguments)

    return run


def test_a_slow_noisy_boot_is_waited_out(hil_verify):
    ready_at, chance = time.monotonic() + 1.5, random.Random(0)

    def booting(board, frame):
        if time.monotonic() > ready_at:
            return frame
        os.write(board.cable, BOOT_TEXT + chance.randbytes(500))  # text at another baud rate
        return b""

    status, printed = hil_verify(booting, "--count", 2)
    assert status == 0 and "PASSED" in printed


def test_one_frame_in_a_hundred_may_be_lost_or_damaged(
    classifier, hil_verify, tmp_path, monkeypatch
):
    monkeypatch.setattr(protocol, "_FIRST_RETRY_SECONDS", 0.02)
    chance, faults = random.Random(0), []

    def lossy(board, frame):
        if chance.random() >= 0.01:
            return frame
        at = chance.randrange(1, len(frame) - 1)
        faults.append(
            frame[:at] + bytes([frame[at] ^ 4]) + frame[at + 1 :] if len(faults) % 2 else b""
        )
        return faults[-1]

    status, _ = hil_verify(lossy, "--count", 120, "--save-outputs", tmp_path / "outputs.npy")
    assert status == 0 and len(faults) >= 4
    expected = classifier.build.manifest.program.run(classifier.x[:120])[0][:, 0]
    assert np.array_equal(np.load(tmp_path / "outputs.npy"), expected)


@pytest.mark.parametrize("when", [Command.WRITE, Command.TIME, Command.TRACE, Command.READ])
def test_a_reset_at_any_step_is_never_a_pass(hil_verify, when, tmp_path):
    def brown_out(board, frame):
        if command_of(frame) == when:
            board.reset(b"E BOD: Brownout detector was triggered\r\n" + BOOT_TEXT * 30)
        return frame

    status, printed = hil_verify(brown_out, "--junit", tmp_path / "r.xml")
    assert status == 3 and "restarted" in printed and "Brownout detector" in printed
    assert "restarted" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text


def test_a_panic_that_halts_the_board_times_out_and_is_quoted(classifier, firmware, monkeypatch):
    monkeypatch.setattr(targets, "_BOARD_ANSWER_SECONDS", 2)
    monkeypatch.setattr(targets, "_most_cycles", lambda operations: 0)

    def halt(board, frame):
        if command_of(frame) != Command.TIME:
            return frame
        os.write(board.cable, PANIC + DUMP)
        return b""

    with attached(firmware, halt) as name, pytest.raises(TargetError) as error:
        verify(classifier.build, classifier.inputs, name)
    assert "no answer to time in 2 s" in str(error.value) and "LoadProhibited" in str(error.value)


def test_a_board_with_no_firmware_times_out(classifier, firmware, monkeypatch):
    monkeypatch.setattr(targets, "_BOARD_ANSWER_SECONDS", 0.3)

    def drown(board, frame):
        os.write(board.cable, b"invalid header: 0xffffffff\r\n" * 50)
        return b""

    with attached(firmware, drown) as name, pytest.raises(TargetError, match="invalid header"):
        verify(classifier.build, classifier.inputs, name)


def test_no_earlier_pass_outlives_a_missing_board(classifier, command, tmp_path):
    result, junit = tmp_path / "r.json", tmp_path / "r.xml"
    result.write_text('{"passed": true}')
    verifying = ["verify", classifier.build.folder, "--inputs", classifier.inputs, "--json", result]
    for arguments in (verifying, ["stress"]):
        junit.write_text('<testsuites failures="0"/>')
        assert command("hil", *arguments, "--target", tmp_path / "absent", "--junit", junit)[0] == 3
        assert "cannot open" in ElementTree.parse(junit).find(".//failure").text
    assert json.loads(result.read_text())["passed"] is False


def test_ctrl_c_does_not_wait_for_the_boards(request):
    # A job in the background starts with this signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    released, finished = threading.Event(), []

    def job(target):
        if target == "b":
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        finished.append(released.wait(5))

    with pytest.raises(KeyboardInterrupt):
        on_each(["a", "b"], job)
    assert not finished
    released.set()
