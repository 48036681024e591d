"""Finding, locking, flashing and timing boards. Each is a pty, and PlatformIO is a stand-in."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import serial
from serial import rfc2217
from serial.tools.list_ports_common import ListPortInfo

from liteemg.codegen.project import planned_settings
from liteemg.common.errors import TargetError
from liteemg.hil import boards, flash
from liteemg.hil.boards import Access, holding
from liteemg.hil.harness import FIRMWARE, build_for_host, build_for_simulator
from liteemg.hil.process_port import ProcessPort
from liteemg.hil.protocol import Status, decode_frame, encode_frame
from liteemg.hil.sim import simulator_command
from liteemg.hil.verify import verify
from support import band, stand_in_pio
from support.boards import BOOT_TEXT, attached, command_of
from support.checking import build_model
from support.models import Net


@pytest.fixture(autouse=True)
def bench(tmp_path, monkeypatch):
    """No real port is listed, and the real PlatformIO is never run."""
    usb, pio = [], tmp_path / "bin" / "pio"
    pio.parent.mkdir()
    pio.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{stand_in_pio.__file__}" "$@"\n')
    pio.chmod(0o755)
    monkeypatch.setenv("PATH", f"{pio.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_BOARD", str(tmp_path / "flashed"))
    monkeypatch.setattr(boards.list_ports, "comports", lambda: usb)
    for module in (boards, flash):
        monkeypatch.setattr(module, "user_cache_path", lambda name: tmp_path / "cache")

    def plug(device, serial_number, vendor=0x303A):
        usb.append(port := ListPortInfo(device, skip_link_detection=True))
        port.serial_number, port.vid, port.pid = serial_number, vendor, 0x1001

    def uploads():
        log = tmp_path / "flashed.log"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def boot_what_was_flashed(board, frame):
        if getattr(board, "uploads", 0) < len(uploads()):
            board.uploads, board.command = len(uploads()), [tmp_path / "flashed"]
            board.reset(BOOT_TEXT)
        return frame

    def blank_board():
        return attached(["cat"], boot_what_was_flashed)

    return SimpleNamespace(plug=plug, pio=pio, uploads=uploads, blank_board=blank_board)


@pytest.fixture(scope="module")
def firmware(classifier, tmp_path_factory):
    return build_for_host(classifier.build, tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def hil_verify(classifier, command):
    def run(*options, build=classifier.build.folder):
        return command(
            "hil", "verify", build, "--inputs", classifier.inputs, "--count", 3, *options
        )

    return run


def test_boards_are_listed_with_their_state(bench, command, tmp_path):
    assert command("hil", "boards") == (0, "No USB serial port is attached.\n")
    bench.plug(f"{tmp_path}/a", "F4:12:FA\x1b[2J")
    bench.plug(f"{tmp_path}/b", "0001", vendor=0x10C4)
    bench.plug(f"{tmp_path}/built-in", None, vendor=None)
    with holding("0001"):
        first, second = command("hil", "boards")[1].splitlines()[2:]
    assert "F4:12:FA" in first and "\x1b" not in first and "303a:1001" in first and "free" in first
    assert "CP210x" in second and "in use" in second


def test_a_serial_number_names_one_board_or_none(bench, firmware, hil_verify, tmp_path):
    with attached(firmware) as name:
        bench.plug(name, "F4:12:FA")
        assert hil_verify("--target", "f4:12:fa", "--no-flash")[0] == 0
        bench.plug(f"{tmp_path}/twin", "F4:12:FA")
        status, printed = hil_verify("--target", "F4:12:FA")
    assert status == 3 and "share serial number" in printed
    status, printed = hil_verify("--target", f"{tmp_path}/absent")
    assert status == 3 and "hil boards" in printed and not (tmp_path / "cache/firmware").exists()


def test_a_board_is_locked_under_all_its_names(classifier, bench, firmware, hil_verify, tmp_path):
    with attached(firmware) as name, ExitStack() as held:
        bench.plug(name, "A1")
        (tmp_path / "by-id").symlink_to(name)
        held.enter_context(holding("A1"))
        for alias in (name, tmp_path / "by-id"):
            status, printed = hil_verify("--target", alias)
            assert status == 3 and "in use" in printed and not bench.uploads()

        reports, patient = [], Access(wait_seconds=60)
        waiting = threading.Thread(
            target=lambda: reports.append(
                verify(classifier.build, classifier.inputs, name, 1, access=patient)
            )
        )
        waiting.start()
        waiting.join(0.5)
        assert waiting.is_alive()
        held.close()
        waiting.join()
    assert reports[0].passed


def test_a_board_is_flashed_with_the_users_settings_and_no_radio(bench, own_build, hil_verify):
    with (own_build.folder / "project/sdkconfig.defaults").open("a") as settings:
        settings.write("CONFIG_BT_ENABLED=y")
    before = {p: p.read_bytes() for p in own_build.folder.rglob("*") if p.is_file()}
    with bench.blank_board() as name:
        bench.plug(name, "A1")
        status, printed = hil_verify("--target", "A1", build=own_build.folder)
    assert status == 0 and "PASSED on A1" in printed
    [(project, port)] = bench.uploads()
    lines = Path(project, "sdkconfig.defaults").read_text().splitlines()
    assert port == name and "CONFIG_BT_ENABLED=y" in lines and lines[-1] == "CONFIG_BT_ENABLED=n"
    assert before == {p: p.read_bytes() for p in own_build.folder.rglob("*") if p.is_file()}


def test_another_build_is_refused_until_it_is_flashed(classifier, bench, tmp_path):
    net = Net()
    other = build_model(net.model(net.op("Relu", net.input(1, 16))), tmp_path, name="other")
    with bench.blank_board() as name:
        assert verify(*other, name, 1, access=Access(flash=True)).passed
        with pytest.raises(TargetError, match="stale"):
            verify(classifier.build, classifier.inputs, name, 1)
        assert verify(classifier.build, classifier.inputs, name, 1, access=Access(True)).passed
    (first, _), (second, _) = bench.uploads()
    assert first == second and not list(Path(first).rglob("other*"))


@pytest.mark.parametrize(("scenario", "unflashed_status"), [("offload", 2), ("edge", 0)])
def test_each_program_of_a_scenario_is_flashed_in_turn(
    bench, command, tmp_path, scenario, unflashed_status
):
    build = band.deploy(band.write_files(tmp_path), tmp_path / "build", scenario).folder
    with bench.blank_board() as name:
        arguments = ["--inputs", tmp_path / "calibration.npz", "--count", 2, "--target", name]
        status, printed = command("hil", "verify", build, *arguments)
        assert command("hil", "verify", build, *arguments, "--no-flash")[0] == unflashed_status
    assert status == 0 and "start" in printed
    assert len(bench.uploads()) == 3 and len({project for project, _ in bench.uploads()}) == 1


def test_the_replay_defines_nothing_that_the_boards_port_does(tmp_path):
    edge = band.deploy(band.write_files(tmp_path), tmp_path / "build", "edge", cores=2)
    includes = [f"-I{each}" for each in (FIRMWARE / "runtime", *edge.source_folders)]
    command = ["gcc", "-DESP_PLATFORM", *includes, "-E", FIRMWARE / "replay/application.c"]
    port = "".join(
        (FIRMWARE / "ports/esp_idf" / name).read_text() for name in stand_in_pio.NEEDS_ESP_IDF
    )
    ours, theirs = (
        set(re.findall(r"\b(liteemg_port_\w+)\([^;{]*\) \{", text))
        for text in (subprocess.check_output(command, text=True), port)
    )
    assert "liteemg_port_idle" in ours and "liteemg_port_join_second_core" in theirs
    assert not ours & theirs


def test_platformio_failing_or_hanging_is_status_3(bench, firmware, hil_verify, monkeypatch):
    with attached(firmware) as name:
        bench.pio.write_text("#!/bin/sh\necho 'region dram0_0_seg overflowed'; exit 1\n")
        status, printed = hil_verify("--target", name)
        assert status == 3 and "could not build" in printed and "overflowed" in printed
        bench.pio.write_text("#!/bin/sh\nexec sleep 60\n")
        monkeypatch.setattr(flash, "_BUILD_SECONDS", 0.2)
        status, printed = hil_verify("--target", name)
        assert status == 3 and "did not build" in printed


def test_boards_run_at_once_and_each_has_its_result(firmware, hil_verify, tmp_path):
    both_begun = threading.Barrier(2, timeout=30)

    def in_step(board, frame):
        if board.frames == 1:
            both_begun.wait()
        return frame

    with attached(firmware, in_step) as first, attached(firmware, in_step) as second:
        targets = [f"--target={name}" for name in (first, tmp_path / "absent", second)]
        status, printed = hil_verify(*targets, "--no-flash", "--junit", tmp_path / "r.xml")
    assert status == 3 and printed.count("PASSED") == 2
    suites = [ElementTree.parse(path).getroot() for path in tmp_path.glob("r.*.xml")]
    assert sorted(suite.get("failures") for suite in suites) == ["0", "0", "1"]
    assert hil_verify("--target", "sim", "--target", "sim")[0] == 2


@contextmanager
def port_server(firmware):
    """pyserial's own RFC 2217 server, on the loopback address."""

    def serve():
        with server.accept()[0] as client, closing(ProcessPort("", [firmware], None)) as board:
            lines = serial.serial_for_url("loop://")
            manager = rfc2217.PortManager(lines, SimpleNamespace(write=client.sendall))
            client.settimeout(0.01)
            while True:
                try:
                    if not (received := client.recv(65536)):
                        return
                    board.write(b"".join(manager.filter(received)))
                except TimeoutError:
                    client.sendall(b"".join(manager.escape(board.read(board.in_waiting))))

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        thread = threading.Thread(target=serve)
        thread.start()
        yield f"rfc2217://127.0.0.1:{server.getsockname()[1]}"
        thread.join()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")
def test_a_board_may_be_behind_a_port_server(firmware, hil_verify):
    with port_server(firmware) as url:
        assert hil_verify("--target", url, "--no-flash")[0] == 0


def test_ble_is_refused_for_tests(hil_verify):
    status, printed = hil_verify("--target", "ble://00:00:00:00:00:00")
    assert status == 2 and "no test commands" in printed


def test_measured_time_is_set_beside_the_prediction_and_slow_settings_are_named(
    classifier, hil_verify, tmp_path
):
    """The simulator stands for the board, with its greeting changed to a board's."""
    board = classifier.build.manifest.board
    (tmp_path / "elf").mkdir()
    simulator = list(
        simulator_command(build_for_simulator(classifier.build, tmp_path / "elf"), board)
    )

    def measure(settings):
        def greet(board, frame):
            if command_of(frame) != Status.DONE:
                return frame
            message = bytearray(decode_frame(frame.strip(b"\0")))
            if classifier.build.manifest.digest.encode() in message:
                struct.pack_into("<I", message, 16, 2)
                struct.pack_into("<8I", message, 36, *settings)
            return encode_frame(bytes(message))

        with attached(simulator, greet) as name:
            options = ["--no-flash", "--require-measured", "--json", tmp_path / "r.json"]
            status, printed = hil_verify("--target", name, *options)
        return status, printed, json.loads((tmp_path / "r.json").read_text())

    status, printed, result = measure(planned_settings(board))
    assert status == 0 and result["timing"] == "measured" and "predicted" in printed
    assert result["latency_ms"] == pytest.approx(result["predicted_ms"], rel=0.01)

    slow = planned_settings(board)._replace(cpu_mhz=160, dcache_line_bytes=32, psram_mhz=40)
    status, printed, result = measure(slow)
    [failure] = [check["detail"] for check in result["checks"] if not check["passed"]]
    assert status == 1 and failure.count("the plan has") == 3
    assert "CPU's MHz: 160, and the plan has 240" in failure and "line: 32" in failure
    assert result["latency_ms"] == pytest.approx(1.5 * result["predicted_ms"], rel=0.01)
