"""LiteEMG-FM behind its gate, from raw counts: a minute of a real recording through `edge`."""

import statistics

import numpy as np

from liteemg.cli.tables import kilobytes, print_table
from liteemg.codegen.deploy import deploy_model
from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Setup
from liteemg.hil.replay import Stream, replay

from .cases import MODELS, WORK, case, verdict

TARGETS_MS = {2: 130, 1: 200}  # by cores; only two keep up with whole windows, so they go first
RECORDING, FRAMES = MODELS.parent / "data" / "3dc" / "subject01.npz", slice(52_000, 119_000)
# The deviations are those of the channels that the two models were trained on.
CONDITIONING = """
rate = 1000
channels = 10
[model]
rate = 2000
high_pass = 20
rest = "0"
deviation = [246.38, 494.92, 152.95, 141.53, 130.65, 137.55, 166.43, 149.12, 177.84, 228.86]
[gate]
rate = 250
high_pass = 20
channels = [1, 2, 3, 7, 9, 10]
deviation = [246.38, 494.92, 152.95, 166.43, 177.84, 228.86]
"""


def run() -> bool:
    print("Simulated, with conditioning and the gate. Two cores are a best case.")
    if not ((model := case("liteemg_fm")) and (gate := case("gate"))):
        return True
    conditioning = WORK / "conditioning.toml"
    conditioning.write_text(CONDITIONING)
    setup = Setup(gate=gate.model, gate_calibration=gate.calibration, conditioning=conditioning)
    with np.load(RECORDING) as recording:
        stream = Stream(recording["emg"][FRAMES], recording["label"][FRAMES])

    rows, passed, whole = [], True, {}
    for cores, most_ms in TARGETS_MS.items():
        options = Options(cores=cores, hop=960)
        build = deploy_model(model.model, WORK / "edge", model.calibration, options, setup)
        whole = whole or {
            each.decision.window: each.decision.outputs
            for each in replay(build, stream, whole_windows=True).decided()
        }
        streamed = replay(build, stream)
        decisions = [each.decision for each in streamed.decided()]
        same = sum(np.array_equal(each.outputs, whole.get(each.window)) for each in decisions)
        delays = streamed.delays()
        slowest, work = max(delays["latency_ms"]), streamed.decided(follows=True)
        met = streamed.passed and same == len(whole) and slowest <= most_ms
        passed &= met
        times = (
            statistics.median(delays["latency_ms"]),
            slowest,
            max(each.work_ms for each in work),
            statistics.median(delays["wake_latency_ms"]),
            statistics.median(delays["onset_delay_ms"]),
        )
        counts = str(len(delays["wake_latency_ms"])), f"{same} of {len(whole)}"
        figures = *(f"{ms:,.1f}" for ms in times), kilobytes(build.record.memory.sram_bytes)
        rows.append((str(cores), str(most_ms), *figures, *counts, verdict(met)))
    delay_headings = ">last sample ms", ">slowest", ">work in a hop", ">after a wake", ">from onset"
    other_headings = ">SRAM KB", ">wakes", ">equal whole windows", ""
    print_table((">cores", ">target", *delay_headings, *other_headings), rows)
    return passed
