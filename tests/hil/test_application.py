"""The application run-time, in C, with the host's half behind it."""

import itertools
import json
import os
import select
import threading
import tty
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Mode, Setup
from liteemg.common.errors import InputError, TargetError
from liteemg.hil import serve as serving_module
from liteemg.hil.assumptions import Assumptions
from liteemg.hil.coding import decode
from liteemg.hil.companion import Companion
from liteemg.hil.decisions import Settings, Verdict
from liteemg.hil.limits import Limits
from liteemg.hil.pipeline import Pipeline
from liteemg.hil.plan import plan
from liteemg.hil.replay import Stream, as_stream, replay
from liteemg.hil.replay_plot import plot_replay
from liteemg.hil.replayed import prepare_replay, serving
from liteemg.hil.serve import plan_cues, record, serve
from liteemg.hil.verify_scenario import verify_scenario
from liteemg.hil.xtensa.toolchain import RUNTIME, find_toolchain
from liteemg.trainer.readers import read_recordings
from support import band

COUNTS, LABELS = band.gestures([0, 1, 0, 2, 3, 0])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return band.write_files(tmp_path_factory.mktemp("band"))


@pytest.fixture(scope="module")
def rigs(files):
    """For each scenario, its build and its firmware for the host, under ASan and UBSan."""
    made = {}
    with ExitStack() as stack:

        def rig(scenario):
            if scenario not in made:
                built = band.deploy(files, files / scenario, scenario)
                made[scenario] = (
                    built,
                    stack.enter_context(prepare_replay(built, "host", strict=True)),
                )
            return made[scenario]

        yield rig


def run(rig, counts=COUNTS, meddle=lambda device: None, **settings):
    """The host's decisions and the device. `meddle` comes between each exchange and the next."""
    with band.started(*rig, counts) as device:
        meddle(device)
        decisions = []
        for some in Companion(rig[0], Settings(**settings)).converse(device):
            decisions += some
            meddle(device)
    return decisions, device


def differences(rig, decisions, counts=COUNTS, **settings):
    return list(Pipeline(rig[0], counts, Settings(**settings)).differences(decisions))


def within_labels(rig, decisions):
    application = rig[0].application
    for decision in decisions:
        end = application.frames_until(decision.window)
        if len(labels := set(LABELS[max(end - application.frames_until(1), 0) : end])) == 1:
            yield decision, labels.pop()


@pytest.mark.parametrize(
    ("scenario", "mode"),
    [
        ("edge", Mode.EDGE),
        ("edge", Mode.SPLIT),
        ("edge", Mode.OFFLOAD),
        ("split", Mode.SPLIT),
        ("offload", Mode.OFFLOAD),
    ],
)
def test_each_way_to_run_rests_at_rest_and_names_each_gesture(rigs, scenario, mode):
    rig = rigs(scenario)
    decisions, device = run(rig, mode=mode, smoothing=0.3)
    assert [each.window for each in decisions] == list(range(57))
    assert {each.mode for each in decisions} == {mode}
    for decision, label in within_labels(rig, decisions):
        expected = (Verdict.DECIDED, label) if label else (Verdict.RESTING, 0)
        assert (decision.verdict, decision.label) == expected
    assert not differences(rig, decisions, smoothing=0.3)

    twin = Pipeline(rig[0], COUNTS, Settings())
    decided = [each for each in decisions if each.verdict is Verdict.DECIDED]
    for each in decided:
        tolerance = 1e-4 if mode is Mode.OFFLOAD else 0.02
        np.testing.assert_allclose(each.outputs, twin.outputs(each.window, mode), atol=tolerance)
    if mode is not Mode.EDGE:
        assert [(a.window, a.label) for a in device.answers] == [
            (d.window, d.label) for d in decided
        ]


def test_the_twin_notices_a_wrong_decision(rigs):
    rig = rigs("edge")
    decisions, _ = run(rig)
    right = next(each for each, label in within_labels(rig, decisions) if label)
    for wrong in ({"label": 0}, {"gate": 0.6}, {"dead": 1}, {"verdict": Verdict.RESTING}):
        assert differences(rig, [replace(right, **wrong)])
    assert differences(rig, decisions, smoothing=0.9)


@pytest.mark.parametrize(
    ("scenario", "mode"), [("edge", Mode.EDGE), ("edge", Mode.SPLIT), ("split", Mode.SPLIT)]
)
def test_streamed_decisions_are_those_of_whole_windows_across_the_gate(rigs, scenario, mode):
    streamed, _ = run(rigs(scenario), mode=mode)
    whole, _ = run(rigs(scenario), COUNTS, lambda d: setattr(d, "streaming", False), mode=mode)
    verdicts = [each.verdict for each in streamed]
    assert len(list(itertools.groupby(verdicts))) == 5
    for one, other in zip(streamed, whole, strict=True):
        np.testing.assert_array_equal(one.outputs, other.outputs)


@pytest.mark.parametrize("scenario", ["split", "offload"])
def test_only_what_is_new_is_sent_while_the_gate_stays_open(rigs, scenario):
    decisions, _ = run(rigs(scenario))
    wake, *later = [each.link_bytes for each in decisions if each.verdict is Verdict.DECIDED][:6]
    assert max(later) < 0.8 * wake


@pytest.mark.parametrize("mode", [Mode.SPLIT, Mode.OFFLOAD])
def test_an_edge_build_decides_by_itself_while_the_link_is_down(rigs, mode):
    def outage(device):
        device.link_is_up = not 5.5 < device.seconds < 6.8

    rig = rigs("edge")
    decisions, device = run(rig, meddle=outage, mode=mode)
    seconds = {w: rig[0].application.frames_until(w) / band.RATE for w in device.moments}
    alone = [m.decision for w, m in device.moments.items() if 5.55 < seconds[w] < 6.8]
    assert len(alone) == 8
    assert {(each.verdict, each.mode) for each in alone} == {(Verdict.DECIDED, Mode.EDGE)}
    assert decisions[-1].mode is mode
    assert not differences(rig, decisions + alone)


def test_a_silent_host_is_given_up_and_half_a_model_then_decides_nothing(rigs):
    with band.started(*rigs("split"), COUNTS) as device:
        for _ in Companion(rigs("split")[0], Settings(threshold=0)).converse(device):
            if device.seconds > 2:
                break
        while not device.ended:
            device.exchange(b"")
    verdicts = [(m.done, m.decision.verdict) for m in device.moments.values()]
    assert {verdict for done, verdict in verdicts if done < 3} == {Verdict.ASKED_HOST}
    assert {verdict for done, verdict in verdicts if done > 3.6} == {Verdict.NO_DECISION}


@pytest.mark.parametrize("scenario", ["split", "offload"])
def test_a_damaged_message_costs_a_decision_and_never_changes_one(rigs, scenario):
    random = np.random.default_rng(0)

    def damage(device):
        def exchange(outgoing):
            incoming = bytearray(type(device).exchange(device, outgoing))
            if incoming and random.random() < 0.1:
                incoming[random.integers(len(incoming))] ^= 0x55
            return bytes(incoming)

        device.exchange = exchange

    sound, _ = run(rigs(scenario), threshold=0)
    damaged, _ = run(rigs(scenario), meddle=damage, threshold=0)
    decided = [each for each in damaged if each.verdict is Verdict.DECIDED]
    assert len(sound) / 2 < len(decided) < len(sound)
    for each in decided:
        np.testing.assert_array_equal(each.outputs, sound[each.window].outputs)


def test_bad_electrodes_are_named_and_stop_decisions_until_they_leave_the_window(rigs):
    counts = COUNTS.copy()
    counts[800:1200, 1] = 300
    counts[2200:2400:4, 3] = 2047
    counts[:, 2] = 0  # which no model reads
    rig = rigs("edge")
    decisions, _ = run(rig, counts)
    states = [(each.dead, each.clipping, each.verdict is Verdict.NO_DECISION) for each in decisions]
    sound = (0, 0, False)
    expected = [sound, (0b10, 0, True), sound, (0, 0b1000, True), sound]
    assert [state for state, _ in itertools.groupby(states)] == expected
    assert not differences(rig, decisions, counts)


def test_a_stall_passes_over_late_windows_and_an_overrun_is_counted(rigs):
    def stall(seconds):
        def meddle(device):
            if 2 < device.seconds < 2.015:
                device.seconds += seconds

        return meddle

    rig = rigs("edge")
    late, _ = run(rig, meddle=stall(1))
    assert (late[-1].late_windows, late[-1].lost_frames) == (57 - len(late), 0)
    assert late[-1].late_windows == 5
    assert not differences(rig, late)
    overrun, _ = run(rig, meddle=stall(3))
    after = [each for each in overrun if each.lost_frames]
    assert after[0].lost_frames == pytest.approx(band.RATE, abs=8)
    assert [each.verdict is Verdict.NO_DECISION for each in after[:7]] == [True] * 5 + [False] * 2


@pytest.mark.parametrize("seconds", [0.4, 1.2])
def test_offload_sends_only_what_the_host_lacks_after_passing_over_windows(rigs, seconds):
    def stall(device):
        device.seconds += seconds * (2 < device.seconds < 2.015)

    sound, _ = run(rigs("offload"), threshold=0)
    late, _ = run(rigs("offload"), meddle=stall, threshold=0)
    after = next(each for each in late if each.late_windows)
    assert (after.link_bytes < 0.9 * sound[0].link_bytes) == (seconds < 0.64)
    for each in late:
        np.testing.assert_array_equal(each.outputs, sound[each.window].outputs)


def test_a_recording_shows_where_frames_went_missing(rigs):
    offload = rigs("offload")
    companion = Companion(offload[0], Settings(Mode.RECORD))
    with band.started(*offload, COUNTS) as device:
        for _ in companion.converse(device):
            device.link_is_up = not 1 < device.seconds < 1.1
    gaps = [number for number, block in enumerate(companion.recorded) if block is None]
    assert len(gaps) == 1
    before = np.concatenate(companion.recorded[: gaps[0]])
    np.testing.assert_array_equal(before, COUNTS[: len(before)])


def test_the_coder_loses_nothing_and_never_grows_a_block_by_more_than_a_byte(rigs):
    random = np.random.default_rng(0)
    with serving(rigs("offload")[0], "host", "coder") as server:
        for size, bits in itertools.product((1, 2, 7, 127, 128), range(17)):
            counts = (random.integers(2**bits, size=size) + 32000).astype(np.int16)
            counts[random.integers(size)] ^= -(bits % 2) << 15
            coded = server.exchange(counts.tobytes())
            np.testing.assert_array_equal(decode(coded, [size])[0], counts)
            assert len(coded) <= 1 + 2 * size
            with pytest.raises(ValueError):
                decode(coded[:-1], [size])
        assert server.exchange(np.array([5, 6, 4], np.int16).tobytes()) == bytes(
            [1, 5, 0, 0b101010]
        )


def test_the_simulator_times_the_three_delays_apart(files, tmp_path):
    edge = band.deploy(files, tmp_path / "build", "edge", cores=2)
    result = replay(edge, Stream(COUNTS, LABELS))
    figures = json.loads(json.dumps(result.as_dict()))
    assert (figures["passed"], figures["timing"], figures["accuracy"]) == (True, "simulated", 1)
    assert 0 < figures["latency_ms"] < figures["wake_latency_ms"] < 5
    assert len(result.onsets_ms()) == 3
    assert 100 < figures["onset_delay_ms"] < 640
    plot_replay(result, tmp_path / "replay.png")
    assert (tmp_path / "replay.png").read_bytes().startswith(b"\x89PNG")


def test_an_edge_build_that_is_told_to_split_streams(rigs):
    stream = Stream(*(each[:1200] for each in (COUNTS, LABELS)))
    result = replay(rigs("edge")[0], stream, settings=Settings(Mode.SPLIT))
    assert result.passed
    wake, steady = (result.decided(follows)[-1].work_ms for follows in (False, True))
    assert steady < 0.8 * wake


def test_the_applications_memory_is_what_the_compiler_says(rigs, tmp_path):
    edge, sizes = rigs("edge")[0], {}
    includes = [f"-I{each}" for each in (*edge.source_folders, RUNTIME / "include")]
    for source in edge.application_folder.glob("*.c"):
        find_toolchain().compile(source, tmp_path / "part.o", includes, ["-O2"])
        with (tmp_path / "part.o").open("rb") as file:
            for section in ELFFile(file).iter_sections():
                kind = section.name.removeprefix(".").split(".")[0]
                sizes[kind] = sizes.get(kind, 0) + section["sh_size"]
    models, stated = [build.manifest.memory for build in edge.builds], edge.record.memory
    sram = sizes["bss"] + sizes["data"] + sum(m.sram_bytes - m.arena_bytes for m in models)
    flash = sum(sizes[k] for k in ("text", "literal", "rodata", "data")) + sum(
        m.flash_bytes for m in models
    )
    for found, bound in (
        (sram, stated.sram_bytes),
        (sizes["ext_ram"], stated.psram_bytes),
        (flash, stated.flash_bytes),
    ):
        assert 0.7 * bound < found <= bound


@pytest.fixture
def board(rigs):
    """The offloading application behind a pty, at many times real speed."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    done = threading.Event()

    def pump():
        with band.started(*rigs("offload"), COUNTS) as device:
            while not (done.is_set() or select.select([ours], [], [], 0.05)[0]):
                pass
            os.write(ours, b"ESP-ROM:esp32s3\r\n")
            while not (done.is_set() or device.ended):
                waiting = select.select([ours], [], [], 0.002)[0]
                heard = os.read(ours, 1024) if waiting else b""
                os.write(ours, device.exchange(heard))

    thread = threading.Thread(target=pump)
    thread.start()
    yield os.ttyname(theirs)
    done.set()
    thread.join()
    os.close(ours)
    os.close(theirs)


def test_a_board_is_served_over_a_serial_port_until_it_falls_silent(rigs, board, monkeypatch):
    monkeypatch.setattr(serving_module, "SILENT_SECONDS", 1)
    offload, said = rigs("offload")[0], []
    with pytest.raises(TargetError, match="has said nothing"):
        for decision in serve(offload, board):
            said.append(decision.as_dict(offload.application)["class"])
    assert set(said) >= set(band.CLASSES[1:])


def test_another_builds_firmware_is_refused(rigs, board):
    with pytest.raises(TargetError, match="stale"):
        next(serve(rigs("split")[0], board))


def test_a_mode_that_the_build_lacks_is_refused(rigs):
    with pytest.raises(InputError, match="offload or split, but not as edge"):
        Companion(rigs("split")[0], Settings(Mode.EDGE))


def test_a_recording_is_the_sensors_samples_with_the_cues_and_replays(rigs, tmp_path):
    offload, path, shown = rigs("offload")[0], tmp_path / "me.npz", []
    application = offload.application
    cues = plan_cues(application.model, ["pinch", "wave"], 2, 1.2, 1.0)
    assert record(offload, "host", cues, path, shown.append, COUNTS) == pytest.approx(8.8, abs=0.05)
    assert shown == cues
    (found,) = read_recordings(path)
    trials = [
        (t.label, t.repetition, t.stop - t.start)
        for t in found.trials
        if t.label in ("pinch", "wave")
    ]
    assert trials == [
        ("pinch", "1", 200),
        ("wave", "1", 200),
        ("wave", "2", 200),
        ("pinch", "2", 200),
    ]
    stream = as_stream(application, path, found.signal, found.rate, found.channels)
    np.testing.assert_array_equal(stream.counts, COUNTS[: len(stream.counts)])
    with pytest.raises(InputError, match="exists"):
        record(offload, "host", cues, path, shown.append, COUNTS)
    with pytest.raises(InputError, match="`gain`"):
        as_stream(application, path, found.signal * 1e-6, found.rate, found.channels)
    with pytest.raises(InputError, match="rate = 1000"):
        as_stream(application, path, found.signal, 1000, found.channels)


@pytest.mark.parametrize(
    ("scenario", "whole", "checks"),
    [
        ("edge", False, {"bit-exact", "agreement"}),
        ("offload", False, {"lossless"}),
        ("split", True, {"bit-exact", "agreement", "gate bit-exact", "start"}),
        ("offload", True, {"bit-exact", "lossless", "start"}),
    ],
)
def test_every_build_verifies(files, tmp_path, scenario, whole, checks):
    band.deploy(files, tmp_path, scenario, whole, "sensor.toml" if whole else None, hop=None)
    report = verify_scenario(tmp_path, files / "calibration.npz", "host")
    assert report.passed
    assert checks <= {check.name for check in report.checks}
    assert report.as_dict()["accuracy_int8"] == 1
    assert report.outputs.shape[1:] == (4,)


def test_the_gate_and_the_model_share_the_budget_of_time(rigs, files, tmp_path):
    def verified(**limits):
        inputs = files / "calibration.npz"
        return verify_scenario(rigs("edge")[0].folder, inputs, limits=Limits(**limits), count=1)

    first = verified(max_ms=1000)
    assert first.passed
    baseline = first.as_dict() | {"gate_latency_ms": first.gate_latency_ms / 2}
    (tmp_path / "old.json").write_text(json.dumps(baseline))
    budget = first.slowest_ms + first.gate_latency_ms / 2
    second = verified(max_ms=budget, baseline=tmp_path / "old.json")
    assert {check.name for check in second.checks if not check.passed} == {
        "latency",
        "baseline gate",
    }


def test_verify_notices_a_coder_that_loses_a_bit(files, tmp_path):
    coder = band.deploy(files, tmp_path, "offload", False).application_folder / "liteemg_coding.c"
    coder.write_text(coder.read_text().replace("(uint16_t)counts[0]", "counts[0] & 0xfffe"))
    assert not verify_scenario(tmp_path, files / "calibration.npz", "host").passed


def test_the_plan_sets_the_scenarios_side_by_side(files):
    slow_link = Assumptions(link_bytes_per_second=7000)  # on which a wake leaves a long backlog
    setup = Setup(gate=files / "gate.onnx")
    result = plan(files / "model.onnx", None, Options(hop=band.HOP), setup, slow_link)
    offload, split, edge = result.rows.values()
    assert offload.flash_bytes < split.flash_bytes < edge.flash_bytes
    assert (edge.payload_bytes, edge.link_ms, edge.host_ms) == (0, 0, 0)
    assert 56 * 40 < split.wake_payload_bytes < 1.2 * 56 * 40
    assert split.link_ms == pytest.approx(split.payload_bytes / 7, rel=0.1)
    assert edge.latency_ms < edge.wake_latency_ms < edge.onset_delay_ms
    assert split.battery_hours < edge.battery_hours < 500 / 22
    assert result.as_dict()["recommended"] == "edge"
    slow = replace(result, rows=result.rows | {Mode.EDGE: replace(edge, latency_ms=900)})
    assert slow.recommendation()[0] is Mode.OFFLOAD
