"""The real run-time, under ASan, behind a pseudo-terminal with the faults of a real link."""

import random
import struct
from contextlib import closing

import pytest

from liteemg.common.errors import TargetError
from liteemg.hil import device, protocol, targets
from liteemg.hil.harness import build_for_host
from liteemg.hil.process_port import ProcessPort
from liteemg.hil.protocol import Command, Link, Status, encode_frame
from liteemg.hil.verify import verify
from support.boards import BOOT_TEXT, attached, command_of
from support.checking import build_model
from support.models import Net

SECONDS = 30


@pytest.fixture(scope="module")
def firmware(classifier, tmp_path_factory):
    return build_for_host(classifier.build, tmp_path_factory.mktemp("firmware"), sanitise=True)


@pytest.fixture
def port(firmware):
    with closing(ProcessPort("host", [firmware], lambda _, errors: TargetError(errors))) as opened:
        yield opened


def test_noise_and_lost_frames_change_no_result(classifier, firmware, monkeypatch):
    monkeypatch.setattr(protocol, "_FIRST_RETRY_SECONDS", 0.01)
    chance, faults = random.Random(0), []

    def tamper(board, frame):
        at = chance.randrange(len(frame))
        flipped = frame[:at] + bytes([frame[at] ^ 1 << chance.randrange(8)]) + frame[at + 1 :]
        damaged = [b"", flipped, frame[:at], frame * 2, BOOT_TEXT + frame]
        if chance.random() < 0.2:
            faults.append(chance.randrange(len(damaged)))
            return damaged[faults[-1]]
        return frame

    with attached(firmware, tamper) as name:
        report = verify(classifier.build, classifier.inputs, name, count=16)
    assert report.passed and report.count == 16 and len(set(faults)) == 5
    assert report.timing == "none"  # as the firmware says: a serial port alone measures nothing
    assert (
        report.outputs == classifier.build.manifest.program.run(classifier.x[:16])[0][:, 0]
    ).all()


def test_a_reset_in_mid_run_is_an_error_that_quotes_the_panic(classifier, firmware):
    def tamper(board, frame):
        if command_of(frame) == Command.CONTINUE:
            board.reset(b"Guru Meditation Error: Core 0 panic'ed\r\n" + BOOT_TEXT)
        return frame

    with attached(firmware, tamper) as name, pytest.raises(TargetError) as error:
        verify(classifier.build, classifier.inputs, name)
    assert "restarted" in str(error.value) and "Guru Meditation" in str(error.value)


def test_an_unplugged_board_is_an_error(classifier, firmware):
    def tamper(board, frame):
        board.attached = board.frames < 12
        return frame

    with attached(firmware, tamper) as name, pytest.raises(TargetError, match="lost the link"):
        verify(classifier.build, classifier.inputs, name)


def test_a_silent_board_or_an_echo_times_out(classifier, firmware, monkeypatch):
    monkeypatch.setattr(targets, "_BOARD_ANSWER_SECONDS", 0.3)
    with attached(firmware, lambda board, frame: b"") as silent:
        for name in (silent, "loop://"):
            with pytest.raises(TargetError, match="no answer to hello"):
                verify(classifier.build, classifier.inputs, name)


def test_another_version_is_refused_by_number(classifier, firmware, monkeypatch):
    monkeypatch.setattr(device, "VERSION", 2)
    with attached(firmware, lambda board, frame: frame) as name:  # noqa: SIM117
        with pytest.raises(TargetError, match=r"firmware speaks version 1 .* speaks 2"):
            verify(classifier.build, classifier.inputs, name)


def test_any_bytes_survive_the_round_trip(tmp_path):
    """C's COBS and CRC against the libraries', at every length round a full block."""
    net = Net()
    build, _ = build_model(net.model(net.op("Relu", net.input(1, 5000))), tmp_path)
    (tmp_path / "harness").mkdir()
    with closing(
        ProcessPort("host", [build_for_host(build, tmp_path / "harness", True)], None)
    ) as port:
        link, chance = Link(port), random.Random(0)
        link.request(Command.PREPARE, SECONDS)
        for size in [*range(1, 4), *range(240, 262), *range(496, 516), 4095, 4096]:
            for data in (bytes(size), b"\xff" * size, chance.randbytes(size)):
                assert link.request(Command.WRITE, SECONDS, 0, 3, size, data) == (Status.DONE, b"")
                assert link.request(Command.READ, SECONDS, 0, 3, size) == (Status.DONE, data)


def test_requests_out_of_bounds_are_refused(port):
    link = Link(port)
    assert link.request(Command.TIME, SECONDS)[0] == Status.NOT_PREPARED
    link.request(Command.PREPARE, SECONDS)
    for command, *arguments in [
        (Command.READ, 0, 0, 4096),
        (Command.READ, 0, 2**32 - 1, 2),
        (Command.READ, 0, 8, 2**32 - 4),
        (Command.READ, 2, 0, 1),
        (Command.READ, 99, 0, 1),
        (Command.WRITE, 0, 0, 8, b"short"),
        (Command.CONTINUE,),
        (77,),
    ]:
        assert link.request(command, SECONDS, *arguments) == (Status.BAD_REQUEST, b"")


def test_garbage_and_an_abandoned_trace_leave_it_ready(port):
    link, chance = Link(port), random.Random(0)
    link.request(Command.PREPARE, SECONDS)
    for sequence in range(300):
        port.write(chance.randbytes(chance.randrange(600)))
        words = [
            sequence,
            *(chance.choice([chance.randrange(10), chance.getrandbits(32)]) for _ in range(4)),
        ]
        port.write(encode_frame(struct.pack("<5I", *words) + bytes(chance.choice([0, 4, 4097]))))
    assert link.request(Command.TRACE, SECONDS)[0] == Status.OBSERVED
    status, hello = Link(port).request(Command.HELLO, SECONDS)
    assert status == Status.DONE and struct.unpack_from("<2I", hello) == (protocol.VERSION, 4096)
